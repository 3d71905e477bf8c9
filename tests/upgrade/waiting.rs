//! Plans that wait for approval when the upgrade comes.

use belay_tests::api::text;
use belay_tests::{Engine, Site, condition, release};
use serde_json::json;

use crate::story::Story;

/// The file's text shows when the plan was made.
const COPY_OF_INPUT: &str = r#"
data "local_file" "input" { filename = "/world/input" }
resource "random_id" "name" { byte_length = 4 }
resource "local_file" "it" {
  filename = "/world/it-${random_id.name.hex}"
  content  = data.local_file.input.content
}
"#;

fn set_input(site: &Site, text: &str) {
    std::fs::write(site.world.path().join("input"), text).unwrap();
}

/// Waits for a pending plan other than `earlier`, and returns its id.
async fn pending_plan(site: &Site, earlier: &str) -> String {
    let status = site.status_when("app", "a new plan", |status| {
        let id = text(&status["plan"]["pending"]);
        !id.is_empty() && id != earlier && text(&condition(status, "Ready")["message"]).contains(&id)
    });
    text(&status.await["plan"]["pending"])
}

pub async fn a_plan_in_the_objects_own_image_keeps_its_id_and_applies(story: Story) {
    let site = &story.site;
    let mut spec = json!({"approvePlan": ""});
    if story.engine == Engine::Tofu {
        spec["runnerPodTemplate"] = json!({"spec": {"image": release::runner_image().await}});
    }
    set_input(site, "planned");
    story.create("app", COPY_OF_INPUT, spec).await;
    let id = pending_plan(site, "").await;
    set_input(site, "since");

    story.upgrade().await;

    assert_eq!(site.world.resources(), ["input"]);
    site.edit("app", json!({ "approvePlan": id })).await;
    let status = site.status_when("app", "the end of the plan", |status| {
        status["plan"]["pending"] != id && condition(status, "Ready")["status"] != "Unknown"
    });
    assert_eq!(status.await["plan"], json!({ "lastApplied": id }));
    site.ready("app").await;
    assert_eq!(site.world.texts(), ["since", "planned"]);
}

/// The chart's new image may have another version of the engine, which could not apply the plan.
pub async fn a_plan_in_the_charts_image_is_superseded_and_its_id_approves_nothing(story: Story) {
    let site = &story.site;
    set_input(site, "planned");
    story.create("app", COPY_OF_INPUT, json!({"approvePlan": ""})).await;
    let old_id = pending_plan(site, "").await;
    set_input(site, "since");

    story.upgrade().await;

    let new_id = pending_plan(site, &old_id).await;
    site.edit("app", json!({ "approvePlan": old_id })).await;
    site.trouble("app", "TerraformPlannedWithChanges", "superseded").await;
    assert_eq!(site.world.resources(), ["input"]);
    site.edit("app", json!({ "approvePlan": new_id })).await;
    site.ready("app").await;
    assert_eq!(site.world.texts(), ["since", "since"]);
}
