//! Several objects on one state, of which the release made one the owner.

use belay_tests::api::text;
use belay_tests::world::ONE_FILE;
use belay_tests::{Site, condition};
use serde_json::{Value, json};

use crate::story::{Story, saying};

/// Applied to the owner's state, this would destroy the owner's file.
const ANOTHER_FILE: &str = r#"
resource "local_file" "another" {
  filename = "/world/another"
  content  = "another"
}
"#;

/// Waits for the object's run to end, and requires that it was refused in the name of the owner.
async fn assert_refused(site: &Site, name: &str) {
    let has_ended = |status: &Value| condition(status, "Ready")["status"] != "Unknown";
    let status = site.status_when(name, "the end of the run", has_ended).await;
    let ready = condition(&status, "Ready");
    let names_owner = text(&ready["message"]).contains(&format!("{}/owner", site.namespace));
    assert!(ready["reason"] == "StateNotOwned" && names_owner, "{name}: {ready}");
}

pub async fn the_owner_stays_the_owner_when_the_others_run_first(story: Story) {
    let site = &story.site;
    let destroying = json!({"destroyResourcesOnDeletion": true});
    story.create("owner", ONE_FILE, destroying.clone()).await;
    site.ready("owner").await;
    // The copy has no changes, so its run succeeds and it is next in line for the state.
    story.create("copy", ONE_FILE, destroying.clone()).await;
    site.ready("copy").await;
    story.create("refused", ANOTHER_FILE, destroying).await;
    assert_refused(site, "refused").await;
    let files = story.files();
    let state = story.state().await;

    story.upgrade().await;

    site.request_run("refused").await;
    assert_refused(site, "refused").await;
    story.assert_plans_no_changes("copy").await;
    site.edit("copy", saying("the copy's")).await;
    assert_refused(site, "copy").await;
    site.delete("copy").await;
    site.delete("refused").await;
    assert_eq!(story.files(), files);
    assert_eq!(story.state().await, state);

    site.edit("owner", saying("second")).await;
    site.ready("owner").await;
    assert_eq!(site.world.texts(), ["second"]);
    site.delete("owner").await;
    assert!(site.world.files().is_empty());
}

pub async fn a_suspended_owner_keeps_its_state_from_a_new_object_with_another_path(story: Story) {
    let site = &story.site;
    story.create("owner", ONE_FILE, json!({})).await;
    site.ready("owner").await;
    story.create("copy", ONE_FILE, json!({})).await;
    site.ready("copy").await;
    site.edit("owner", json!({"suspend": true})).await;
    let files = story.files();

    story.upgrade().await;

    // The release's key for a backend of the user's own included the path.
    let module = json!({"files": {"main.tf": null, "other/main.tf": ANOTHER_FILE}});
    story.create("new", "", json!({"module": module, "path": "other"})).await;
    assert_refused(site, "new").await;
    story.assert_plans_no_changes("copy").await;
    site.edit("copy", saying("the copy's")).await;
    assert_refused(site, "copy").await;
    assert_eq!(story.files(), files);

    site.edit("owner", json!({"suspend": null})).await;
    site.edit("owner", saying("second")).await;
    site.ready("owner").await;
    assert_eq!(site.world.texts(), ["second"]);
}
