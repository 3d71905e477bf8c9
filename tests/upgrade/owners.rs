//! Several objects on one state, of which the release made one the owner.

use belay_tests::api::text;
use belay_tests::fake_cloud::ONE_FILE;
use belay_tests::{TestNamespace, condition};
use serde_json::{Value, json};

use crate::scenario::{Scenario, with_text};

/// Applied to the owner's state, this would destroy the owner's file.
const ANOTHER_FILE: &str = r#"
resource "local_file" "another" {
  filename = "/fake-cloud/another"
  content  = "another"
}
"#;

/// Waits for the object's run to end, and asserts that it was refused with a message that names the owner.
async fn assert_refused(ns: &TestNamespace, name: &str) {
    let has_ended = |status: &Value| condition(status, "Ready")["status"] != "Unknown";
    let status = ns.status_when(name, "the end of the run", has_ended).await;
    let ready = condition(&status, "Ready");
    let names_owner = text(&ready["message"]).contains(&format!("{}/owner", ns.name));
    assert!(ready["reason"] == "StateNotOwned" && names_owner, "{name}: {ready}");
}

pub async fn the_owner_stays_the_owner_when_the_others_run_first(scenario: Scenario) {
    let ns = &scenario.ns;
    let destroying = json!({"destroyResourcesOnDeletion": true});
    scenario.create("owner", ONE_FILE, destroying.clone()).await;
    ns.ready("owner").await;
    // The copy has no changes, so its run succeeds and it is next in line for the state.
    scenario.create("copy", ONE_FILE, destroying.clone()).await;
    ns.ready("copy").await;
    scenario.create("refused", ANOTHER_FILE, destroying).await;
    assert_refused(ns, "refused").await;
    let files = scenario.files();
    let state = scenario.state().await;

    scenario.upgrade().await;

    ns.request_run("refused").await;
    assert_refused(ns, "refused").await;
    scenario.assert_plans_no_changes("copy").await;
    ns.edit("copy", with_text("the copy's")).await;
    assert_refused(ns, "copy").await;
    ns.delete("copy").await;
    ns.delete("refused").await;
    assert_eq!(scenario.files(), files);
    assert_eq!(scenario.state().await, state);

    ns.edit("owner", with_text("second")).await;
    ns.ready("owner").await;
    assert_eq!(ns.fake_cloud.texts(), ["second"]);
    ns.delete("owner").await;
    assert!(ns.fake_cloud.files().is_empty());
}

pub async fn a_suspended_owner_keeps_its_state_from_a_new_object_with_another_path(scenario: Scenario) {
    let ns = &scenario.ns;
    scenario.create("owner", ONE_FILE, json!({})).await;
    ns.ready("owner").await;
    scenario.create("copy", ONE_FILE, json!({})).await;
    ns.ready("copy").await;
    ns.edit("owner", json!({"suspend": true})).await;
    let files = scenario.files();

    scenario.upgrade().await;

    // In the release, the ownership key of a user's backend included the module's path.
    let module = json!({"files": {"main.tf": null, "other/main.tf": ANOTHER_FILE}});
    scenario.create("new", "", json!({"module": module, "path": "other"})).await;
    assert_refused(ns, "new").await;
    scenario.assert_plans_no_changes("copy").await;
    ns.edit("copy", with_text("the copy's")).await;
    assert_refused(ns, "copy").await;
    assert_eq!(scenario.files(), files);

    ns.edit("owner", json!({"suspend": null})).await;
    ns.edit("owner", with_text("second")).await;
    ns.ready("owner").await;
    assert_eq!(ns.fake_cloud.texts(), ["second"]);
}
