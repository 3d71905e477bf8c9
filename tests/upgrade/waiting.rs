//! Plans that wait for approval when the upgrade comes.

use belay_tests::api::text;
use belay_tests::{Engine, TestNamespace, condition, release};
use serde_json::json;

use crate::scenario::Scenario;

/// The file's text shows when the plan was made.
const COPY_OF_INPUT: &str = r#"
data "local_file" "input" { filename = "/fake-cloud/input" }
resource "random_id" "name" { byte_length = 4 }
resource "local_file" "it" {
  filename = "/fake-cloud/it-${random_id.name.hex}"
  content  = data.local_file.input.content
}
"#;

fn set_input(ns: &TestNamespace, text: &str) {
    std::fs::write(ns.fake_cloud.path().join("input"), text).unwrap();
}

/// Waits for a pending plan, and returns its id.
async fn pending_plan(ns: &TestNamespace) -> String {
    let status = ns.status_when("app", "a new plan", |status| {
        let id = text(&status["plan"]["pending"]);
        !id.is_empty() && text(&condition(status, "Ready")["message"]).contains(&id)
    });
    text(&status.await["plan"]["pending"])
}

pub async fn a_plan_in_the_objects_own_image_keeps_its_id_and_applies(scenario: Scenario) {
    let mut spec = json!({"approvePlan": ""});
    if scenario.engine == Engine::Tofu {
        spec["runnerPodTemplate"] = json!({"spec": {"image": release::runner_image().await}});
    }
    keeps_its_id_and_applies(scenario, spec).await;
}

pub async fn a_plan_in_the_charts_image_keeps_its_id_and_applies(scenario: Scenario) {
    keeps_its_id_and_applies(scenario, json!({"approvePlan": ""})).await;
}

async fn keeps_its_id_and_applies(scenario: Scenario, spec: serde_json::Value) {
    let ns = &scenario.ns;
    set_input(ns, "planned");
    scenario.create("app", COPY_OF_INPUT, spec).await;
    let id = pending_plan(ns).await;
    set_input(ns, "since");

    scenario.upgrade().await;

    assert_eq!(ns.fake_cloud.resources(), ["input"]);
    ns.edit("app", json!({ "approvePlan": id })).await;
    let status = ns.status_when("app", "the end of the plan", |status| {
        status["plan"]["pending"] != id && condition(status, "Ready")["status"] != "Unknown"
    });
    assert_eq!(status.await["plan"], json!({ "lastApplied": id }));
    ns.ready("app").await;
    assert_eq!(ns.fake_cloud.texts(), ["since", "planned"]);
}
