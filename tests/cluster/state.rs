use belay_tests::api::{self, text};
use belay_tests::fake_cloud::{GATED, ONE_FILE};
use belay_tests::local_engine::LocalEngine;
use belay_tests::{Engine, TestNamespace, condition, on_both_engines, until};
use serde_json::json;
use tokio::io::AsyncWriteExt;

on_both_engines!(
    a_local_engine_and_belay_take_turns_on_one_state,
    a_local_engine_is_locked_out_while_belay_applies
);

const PETS: &str = r#"
variable "pets" { default = 1 }
resource "random_pet" "it" { count = var.pets }
output "names" { value = join(",", random_pet.it[*].id) }
"#;

fn pets(count: u32) -> serde_json::Value {
    json!({"vars": [{"name": "pets", "value": count}], "writeOutputsToSecret": {"name": "out"}, "retryInterval": "1h"})
}

async fn a_local_engine_and_belay_take_turns_on_one_state(engine: Engine) {
    let ns = TestNamespace::new().await;
    ns.create("app", engine, PETS, pets(1)).await;
    ns.ready("app").await;
    let local = LocalEngine::new(&ns, engine, "app", PETS);
    local.run(&["init"]).await;
    assert_eq!(local.run(&["output", "-raw", "names"]).await, ns.api.secret_text("out", "names").await);

    // At its prompt, the local engine holds the lock.
    let mut apply = local.spawn(&["apply", "-var=pets=2"]);
    let lock = until("the local engine's lock", async || ns.lock_holder("app").await).await;
    ns.edit("app", pets(3)).await;
    let message = ns.reason("app", "LockHeld").await;
    assert!(
        message.contains(&lock) && message.contains("OperationTypeApply") && message.contains('@'),
        "{message}"
    );
    let status = ns.status_when("app", "the lock", |status| status["lock"]["pending"] == lock).await;
    assert_eq!(condition(&status, "StateLocked")["status"], "True");
    assert_eq!(ns.runs("app").await.len(), 1);
    assert_eq!(ns.lock_holder("app").await, Some(lock));

    apply.stdin.take().unwrap().write_all(b"yes\n").await.unwrap();
    let printed = String::from_utf8(apply.wait_with_output().await.unwrap().stdout).unwrap();
    let two_pets = printed.rsplit_once("names = \"").unwrap().1.split('"').next().unwrap().to_owned();
    assert!(condition(&ns.ready("app").await, "StateLocked").is_null());
    let three_pets = ns.api.secret_text("out", "names").await;
    assert_eq!(three_pets.rsplit_once(',').unwrap().0, two_pets);
    local.run(&["plan", "-detailed-exitcode", "-var=pets=3"]).await;
}

async fn a_local_engine_is_locked_out_while_belay_applies(engine: Engine) {
    let ns = TestNamespace::new().await;
    let local = LocalEngine::new(&ns, engine, "app", "");
    local.run(&["init"]).await;
    let mut gate = ns.fake_cloud.gate();
    ns.create("app", engine, GATED, json!({})).await;
    gate.reached().await;

    let refusal = String::from_utf8(local.attempt(&["plan"]).await.stderr).unwrap();
    let pod = ns.pod("app").await;
    let holder = format!("belay@{}", api::name_of(&pod));
    assert!(refusal.contains(&text(&pod["metadata"]["uid"])), "{refusal}");
    assert!(refusal.contains("Error acquiring the state lock") && refusal.contains(&holder), "{refusal}");
    gate.open().await;
    ns.ready("app").await;
    assert_eq!(local.run(&["state", "list"]).await.lines().count(), 9);
}

#[tokio::test]
async fn a_state_larger_than_a_secret_is_stored_whole_and_a_local_engine_refuses_it() {
    let ns = TestNamespace::new().await;
    let code = "resource \"random_bytes\" \"it\" {\n  count = 3\n  length = 400000\n}\n\
                output \"sum\" { value = nonsensitive(sha256(join(\"\", random_bytes.it[*].hex))) }";
    ns.create("app", Engine::Tofu, code, json!({"writeOutputsToSecret": {"name": "out"}})).await;
    ns.ready("app").await;
    let sum = ns.api.secret_text("out", "sum").await;
    assert!(ns.state("app").await.unwrap()["resources"].is_null());
    ns.request_run("app").await;
    assert_eq!(ns.api.secret_text("out", "sum").await, sum);
    assert_eq!(ns.applies("app").await, 1);

    let init = LocalEngine::new(&ns, Engine::Tofu, "app", "").attempt(&["init"]).await;
    assert!(!init.status.success() && String::from_utf8_lossy(&init.stderr).contains("format version"));
}

#[tokio::test]
async fn a_state_that_someone_writes_under_our_lock_is_not_overwritten() {
    let ns = TestNamespace::new().await;
    let local = LocalEngine::new(&ns, Engine::Tofu, "app", PETS);
    local.run(&["init"]).await;
    let mut gate = ns.fake_cloud.gate();
    ns.create("app", Engine::Tofu, GATED, json!({})).await;
    gate.reached().await;
    let run = api::name_of(&ns.pod("app").await);
    local.run(&["apply", "-auto-approve", "-lock=false"]).await;
    let theirs = ns.state("app").await;
    gate.open().await;

    assert!(ns.reason("app", "StateMismatch").await.contains(&format!("belay.dev/skip-recovery={run}")));
    assert_eq!(ns.state("app").await, theirs);
    ns.edit("app", json!({"onUncertain": "Hold"})).await;
    ns.annotate("app", "belay.dev/skip-recovery", &run).await;
    ns.reason("app", "UncertainChanges").await;
    assert_eq!(ns.state("app").await, theirs);
    assert_eq!(ns.lock_holder("app").await, None);
}

#[tokio::test]
async fn a_drift_check_can_skip_the_lock_but_its_apply_cannot() {
    const LEASE: &str = "lock-tfstate-default-app";
    let ns = TestNamespace::new().await;
    ns.create("app", Engine::Tofu, ONE_FILE, json!({"interval": "1s", "plan": {"lock": false}})).await;
    let first = ns.ready("app").await;
    ns.api.patch(api::LEASE, LEASE, json!({"spec": {"holderIdentity": "theirs"}})).await;
    ns.create("twin", Engine::Tofu, ONE_FILE, json!({"backendConfig": {"secretSuffix": "app"}})).await;
    ns.reason("twin", "LockHeld").await;
    let mut seen = std::collections::HashSet::from([text(&first["lastSuccessfulReconcileAt"])]);
    while seen.len() < 3 {
        let is_new = |status: &serde_json::Value| !seen.contains(&text(&status["lastSuccessfulReconcileAt"]));
        let status = ns.status_when("app", "another drift check", is_new).await;
        seen.insert(text(&status["lastSuccessfulReconcileAt"]));
    }

    ns.delete("twin").await;
    std::fs::remove_file(ns.fake_cloud.files().remove(0)).unwrap();
    ns.reason("app", "LockHeld").await;
    assert!(ns.fake_cloud.files().is_empty());
    ns.api.patch(api::LEASE, LEASE, json!({"spec": {"holderIdentity": null}})).await;
    ns.ready("app").await;
    assert_eq!(ns.fake_cloud.texts(), ["first"]);
}
