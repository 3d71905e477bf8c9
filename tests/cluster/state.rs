use belay_tests::api::{self, text};
use belay_tests::plain::Plain;
use belay_tests::world::{GATED, ONE_FILE};
use belay_tests::{Engine, Site, condition, on_both_engines, until};
use serde_json::json;
use tokio::io::AsyncWriteExt;

on_both_engines!(
    a_plain_engine_and_belay_take_turns_on_one_state,
    a_plain_engine_is_kept_out_while_belay_applies
);

const PETS: &str = r#"
variable "pets" { default = 1 }
resource "random_pet" "it" { count = var.pets }
output "names" { value = join(",", random_pet.it[*].id) }
"#;

fn pets(count: u32) -> serde_json::Value {
    json!({"vars": [{"name": "pets", "value": count}], "writeOutputsToSecret": {"name": "out"}, "retryInterval": "1h"})
}

async fn a_plain_engine_and_belay_take_turns_on_one_state(engine: Engine) {
    let site = Site::new().await;
    site.create("app", engine, PETS, pets(1)).await;
    site.ready("app").await;
    let plain = Plain::new(&site, engine, "app", PETS);
    plain.run(&["init"]).await;
    assert_eq!(plain.run(&["output", "-raw", "names"]).await, site.api.secret_text("out", "names").await);

    // At its prompt, the plain engine holds the lock.
    let mut apply = plain.spawn(&["apply", "-var=pets=2"]);
    let lock = until("the plain engine's lock", async || site.lock_holder("app").await).await;
    site.edit("app", pets(3)).await;
    let message = site.reason("app", "LockHeld").await;
    assert!(
        message.contains(&lock) && message.contains("OperationTypeApply") && message.contains('@'),
        "{message}"
    );
    let status = site.status_when("app", "the lock", |status| status["lock"]["pending"] == lock).await;
    assert_eq!(condition(&status, "StateLocked")["status"], "True");
    assert_eq!((site.runs("app").await.len(), site.lock_holder("app").await), (1, Some(lock)));

    apply.stdin.take().unwrap().write_all(b"yes\n").await.unwrap();
    let printed = String::from_utf8(apply.wait_with_output().await.unwrap().stdout).unwrap();
    let two_pets = printed.rsplit_once("names = \"").unwrap().1.split('"').next().unwrap().to_owned();
    assert!(condition(&site.ready("app").await, "StateLocked").is_null());
    let three_pets = site.api.secret_text("out", "names").await;
    assert_eq!(three_pets.rsplit_once(',').unwrap().0, two_pets);
    plain.run(&["plan", "-detailed-exitcode", "-var=pets=3"]).await;
}

async fn a_plain_engine_is_kept_out_while_belay_applies(engine: Engine) {
    let site = Site::new().await;
    let plain = Plain::new(&site, engine, "app", "");
    plain.run(&["init"]).await;
    let mut gate = site.world.gate();
    site.create("app", engine, GATED, json!({})).await;
    gate.reached().await;

    let refusal = String::from_utf8(plain.attempt(&["plan"]).await.stderr).unwrap();
    let pod = site.pod("app").await;
    let holder = format!("belay@{}", api::name_of(&pod));
    assert!(refusal.contains(&text(&pod["metadata"]["uid"])), "{refusal}");
    assert!(refusal.contains("Error acquiring the state lock") && refusal.contains(&holder), "{refusal}");
    gate.open().await;
    site.ready("app").await;
    assert_eq!(plain.run(&["state", "list"]).await.lines().count(), 9);
}

#[tokio::test]
async fn force_unlock_frees_only_the_lock_that_it_names() {
    let site = Site::new().await;
    site.api
        .create(api::LEASE, "lock-tfstate-default-app", json!({"spec": {"holderIdentity": "theirs"}}))
        .await;
    site.create("app", Engine::Tofu, ONE_FILE, json!({"tfstate": {"forceUnlock": "auto"}})).await;
    assert!(site.reason("app", "LockHeld").await.contains("lock id theirs"));
    for (id, refusal) in [("", "lockIdentifier is empty"), ("other", "names another lock")] {
        site.edit("app", json!({"tfstate": {"forceUnlock": "yes", "lockIdentifier": id}})).await;
        assert!(site.reason("app", "LockHeld").await.contains(refusal));
        assert_eq!(site.lock_holder("app").await.as_deref(), Some("theirs"));
    }
    site.edit("app", json!({"tfstate": {"lockIdentifier": "theirs"}})).await;
    site.ready("app").await;
    assert!(text(&site.event("ForceUnlock").await["note"]).contains("theirs"));
    // The request is still in the spec, and its lock is gone.
    assert_eq!(condition(&site.request_run("app").await, "Ready")["status"], "True");
}

#[tokio::test]
async fn a_missing_older_or_damaged_state_stalls_the_object() {
    const SECRET: &str = "tfstate-default-app";
    let site = Site::new().await;
    site.create("app", Engine::Tofu, ONE_FILE, json!({})).await;
    site.ready("app").await;
    let data = async || json!({"data": site.api.get(api::SECRET, SECRET).await.unwrap()["data"]});
    let older = data().await;
    site.edit(
        "app",
        json!({"vars": [{"name": "text", "value": "second"}], "backendConfig": {"labels": {"new": "label"}}}),
    )
    .await;
    site.ready("app").await;
    let latest = data().await;
    let stalled = async |reason: &str, words: &str| {
        let status = site
            .status_when("app", words, |status| {
                text(&condition(status, "Stalled")["message"]).contains(words)
            })
            .await;
        assert_eq!(condition(&status, "Stalled")["reason"], reason);
        text(&condition(&status, "Stalled")["message"])
    };

    site.api.patch(api::SECRET, SECRET, older).await;
    site.request_run("app").await;
    stalled("StateMismatch", "holds an older state").await;
    site.api.patch(api::SECRET, SECRET, json!({"stringData": {"tfstate": "not gzip"}})).await;
    stalled("StateUnreadable", "cannot be read").await;
    site.api.delete(api::SECRET, SECRET).await;
    stalled("StateMismatch", "is missing").await;
    // Restored by hand, without any label.
    site.api.create(api::SECRET, SECRET, latest).await;
    site.reason("app", "TerraformPlannedNoChanges").await;
    assert_eq!(site.world.texts(), ["second"]);

    site.api.delete(api::SECRET, SECRET).await;
    site.request_run("app").await;
    let message = stalled("StateMismatch", "is missing").await;
    site.annotate("app", "belay.dev/accept-state", message.rsplit_once('=').unwrap().1).await;
    site.ready("app").await;
    assert_eq!(site.world.texts(), ["second"; 2]);
}

#[tokio::test]
async fn a_state_larger_than_a_secret_is_kept_whole_and_a_plain_engine_refuses_it() {
    let site = Site::new().await;
    let code = "resource \"random_bytes\" \"it\" {\n  count = 3\n  length = 400000\n}\n\
                output \"sum\" { value = nonsensitive(sha256(join(\"\", random_bytes.it[*].hex))) }";
    site.create("app", Engine::Tofu, code, json!({"writeOutputsToSecret": {"name": "out"}})).await;
    site.ready("app").await;
    let sum = site.api.secret_text("out", "sum").await;
    assert!(site.state("app").await.unwrap()["resources"].is_null());
    site.request_run("app").await;
    assert_eq!((site.api.secret_text("out", "sum").await, site.applies("app").await), (sum, 1));

    let init = Plain::new(&site, Engine::Tofu, "app", "").attempt(&["init"]).await;
    assert!(!init.status.success() && String::from_utf8_lossy(&init.stderr).contains("format version"));
}

#[tokio::test]
async fn a_state_that_someone_writes_under_our_lock_is_not_overwritten() {
    let site = Site::new().await;
    let plain = Plain::new(&site, Engine::Tofu, "app", PETS);
    plain.run(&["init"]).await;
    let mut gate = site.world.gate();
    site.create("app", Engine::Tofu, GATED, json!({})).await;
    gate.reached().await;
    let run = api::name_of(&site.pod("app").await);
    plain.run(&["apply", "-auto-approve", "-lock=false"]).await;
    let theirs = site.state("app").await;
    gate.open().await;

    assert!(site.reason("app", "StateMismatch").await.contains(&format!("belay.dev/skip-recovery={run}")));
    assert_eq!(site.state("app").await, theirs);
    site.edit("app", json!({"onUncertain": "Hold"})).await;
    site.annotate("app", "belay.dev/skip-recovery", &run).await;
    site.reason("app", "UncertainChanges").await;
    assert_eq!((site.state("app").await, site.lock_holder("app").await), (theirs, None));
}

#[tokio::test]
async fn a_drift_check_can_do_without_the_lock_and_its_apply_cannot() {
    const LEASE: &str = "lock-tfstate-default-app";
    let site = Site::new().await;
    site.create("app", Engine::Tofu, ONE_FILE, json!({"interval": "1s", "plan": {"lock": false}})).await;
    let first = site.ready("app").await;
    site.api.patch(api::LEASE, LEASE, json!({"spec": {"holderIdentity": "theirs"}})).await;
    site.create("twin", Engine::Tofu, ONE_FILE, json!({"backendConfig": {"secretSuffix": "app"}})).await;
    site.reason("twin", "LockHeld").await;
    let mut seen = std::collections::HashSet::from([text(&first["lastSuccessfulReconcileAt"])]);
    while seen.len() < 3 {
        let is_new = |status: &serde_json::Value| !seen.contains(&text(&status["lastSuccessfulReconcileAt"]));
        let status = site.status_when("app", "another drift check", is_new).await;
        seen.insert(text(&status["lastSuccessfulReconcileAt"]));
    }

    site.delete("twin").await;
    std::fs::remove_file(site.world.files().remove(0)).unwrap();
    site.reason("app", "LockHeld").await;
    assert!(site.world.files().is_empty());
    site.api.patch(api::LEASE, LEASE, json!({"spec": {"holderIdentity": null}})).await;
    site.ready("app").await;
    assert_eq!(site.world.texts(), ["first"]);
}
