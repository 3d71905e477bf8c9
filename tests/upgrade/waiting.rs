//! Plans that wait for approval when the upgrade comes, or because of it.

use belay_tests::api::{self, text};
use belay_tests::fake_cloud::ONE_FILE;
use belay_tests::git::{HttpsServer, Repositories, TOKEN};
use belay_tests::{Engine, TestNamespace, condition, release};
use serde_json::json;

use crate::scenario::{Scenario, with_text};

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

pub async fn a_plan_of_a_git_module_keeps_its_id_and_applies(scenario: Scenario) {
    let repositories = Repositories::default();
    let server = HttpsServer::start(&repositories).await;
    repositories.commit("code", &[("main.tf", COPY_OF_INPUT)]);
    let secret = json!({"stringData": {"bearerToken": TOKEN, "ca.crt": server.certificate}});
    scenario.ns.api.create(api::SECRET, "git", secret).await;
    let git = json!({"url": server.url("code"), "secretRef": {"name": "git"}});
    keeps_its_id_and_applies(scenario, json!({"approvePlan": "", "module": {"files": null, "git": git}}))
        .await;
}

pub async fn a_variable_that_only_the_upgrade_lets_win_waits_for_approval(scenario: Scenario) {
    let ns = &scenario.ns;
    let mut spec = with_text("object");
    spec["module"] = json!({"files": {"prod.auto.tfvars": "text = \"file\"\n"}});
    scenario.create("app", ONE_FILE, spec).await;
    ns.ready("app").await;

    scenario.upgrade().await;

    ns.annotate("app", "reconcile.fluxcd.io/requestedAt", "after the upgrade").await;
    let id = pending_plan(ns).await;
    assert_eq!(ns.fake_cloud.texts(), ["file"]);
    ns.annotate("app", "belay.dev/approve", &id).await;
    ns.status_when("app", "the apply", |status| {
        status["plan"]["lastApplied"] == id && condition(status, "Ready")["status"] == "True"
    })
    .await;
    assert_eq!(ns.fake_cloud.texts(), ["object"]);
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
