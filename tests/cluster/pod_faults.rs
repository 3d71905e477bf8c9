//! After each fault the object turns Ready unaided, the lock is free, and each resource exists exactly once.

use belay_tests::api::{self, name_of, text};
use belay_tests::world::{GATED, GATED_FILES, Gate};
use belay_tests::{Engine, Site, condition, faults, kept, on_both_engines, until};
use kube::api::DeleteParams;
use serde_json::{Value, json};

on_both_engines!(
    a_pod_deleted_mid_apply_records_the_call_in_flight,
    a_pod_deleted_with_too_little_grace_keeps_what_had_finished,
    a_killed_runner_forgets_nothing,
    a_killed_engine_leaves_no_process_to_act,
    a_killed_provider_leaves_its_call_named,
);

/// Returns the pod of an apply that is held at the gate.
pub async fn mid_apply(site: &Site, engine: Engine, more: Value) -> (Gate, Value) {
    let mut gate = site.world.gate();
    site.create("app", engine, GATED, api::merged(json!({"retryInterval": "1s"}), more)).await;
    gate.reached().await;
    assert_eq!(site.world.resources(), GATED_FILES[..3]);
    (gate, site.pod("app").await)
}

pub async fn assert_mended(site: &Site, pod: &Value, uncertain: &[&str]) {
    let status = site.ready("app").await;
    assert_eq!(site.world.resources(), GATED_FILES);
    assert_eq!(site.lock_holder("app").await, None);
    let named: Vec<_> = status["uncertain"]
        .as_array()
        .into_iter()
        .flatten()
        .map(|it| [&it["address"], &it["action"], &it["run"]].map(text))
        .collect();
    assert_eq!(
        named,
        uncertain
            .iter()
            .map(|address| [address.to_string(), "create".to_owned(), name_of(pod)])
            .collect::<Vec<_>>()
    );
}

/// Deletes all that is stored of the apply's journal, as a restore of etcd can. Returns what finds its Secrets.
pub async fn lose_journal(site: &Site) -> Value {
    let uid = text(&site.api.get(api::TERRAFORM, "app").await.unwrap()["metadata"]["uid"]);
    let record = kept::document(site, &format!("belay-record-{uid}")).await.unwrap();
    let journal = json!({"group": record["current"]["id"]});
    let batches = kept::chunks(site, &journal).await;
    assert!(!batches.is_empty());
    for batch in batches {
        site.controller().delete(api::SECRET, &batch).await;
    }
    journal
}

async fn a_pod_deleted_mid_apply_records_the_call_in_flight(engine: Engine) {
    let site = Site::new().await;
    let (gate, pod) = mid_apply(&site, engine, json!({})).await;
    match engine {
        Engine::Tofu => site.api.delete(api::POD, &name_of(&pod)).await,
        Engine::Terraform => site.api.evict(&name_of(&pod)).await,
    }
    assert!(site.log_with(&pod, "Sent one SIGINT").await.contains("Received SIGTERM"));
    // The engine says so once it has acted on the interrupt.
    site.log_with(&pod, "Stopping operation").await;
    gate.open().await;

    assert_mended(&site, &pod, &[]).await;
    let runs = site.runs("app").await;
    let summary: Vec<_> =
        runs.iter().map(|run| (text(&run["status"]["reason"]), run["status"]["changes"].clone())).collect();
    assert_eq!(text(&runs[0]["status"]["message"]).contains("Evicted"), engine == Engine::Terraform);
    let adding = |add| json!({"add": add, "change": 0, "destroy": 0});
    assert_eq!(
        summary,
        [("RunInterrupted".to_owned(), adding(9)), ("TerraformAppliedSucceed".to_owned(), adding(2))]
    );
}

async fn a_pod_deleted_with_too_little_grace_keeps_what_had_finished(engine: Engine) {
    let site = Site::new().await;
    let (_gate, pod) = mid_apply(&site, engine, json!({})).await;
    let grace = if engine == Engine::Tofu { 0 } else { 6 };
    site.api.delete_with(api::POD, &name_of(&pod), DeleteParams::default().grace_period(grace)).await;
    assert_mended(&site, &pod, &["local_file.gated"]).await;
    site.api.gone(api::POD, &name_of(&pod)).await;
}

async fn a_killed_runner_forgets_nothing(engine: Engine) {
    let site = Site::new().await;
    let (_gate, pod) = mid_apply(&site, engine, json!({"onUncertain": "Hold"})).await;
    faults::kill_container(&pod).await;
    let acknowledgement = format!("belay.dev/acknowledge={}", name_of(&pod));
    assert!(site.reason("app", "UncertainChanges").await.contains(&acknowledgement));
    assert_eq!(site.event("UncertainChanges").await["type"], "Warning");
    assert!(text(&site.event("RunnerLost").await["note"]).contains("code 137"));
    assert_eq!(site.lock_holder("app").await, None);
    let state = site.state("app").await.unwrap();
    assert_eq!(
        state["resources"]
            .as_array()
            .unwrap()
            .iter()
            .map(|it| it["instances"].as_array().unwrap().len())
            .sum::<usize>(),
        6
    );
    assert_eq!(site.world.resources(), GATED_FILES[..3]);

    site.annotate("app", "belay.dev/acknowledge", &name_of(&pod)).await;
    assert_mended(&site, &pod, &[]).await;
}

async fn a_killed_engine_leaves_no_process_to_act(engine: Engine) {
    let site = Site::new().await;
    let (gate, pod) = mid_apply(&site, engine, json!({"alwaysCleanupRunnerPod": false})).await;
    // The runner lives on, and so can store it again.
    if engine == Engine::Tofu {
        lose_journal(&site).await;
    }
    faults::exec(&site, &pod, &format!("kill -KILL $(pidof {})", engine.name())).await;
    site.event("Recovered").await;
    assert!(gate.is_abandoned());
    assert_mended(&site, &pod, &["local_file.gated"]).await;
}

async fn a_killed_provider_leaves_its_call_named(engine: Engine) {
    let site = Site::new().await;
    let (_gate, pod) = mid_apply(&site, engine, json!({})).await;
    let writer = "for fd in /proc/[0-9]*/fd/*; do readlink $fd | grep -q /world/gated && kill -KILL $(echo $fd | cut -d/ -f3); done";
    faults::exec(&site, &pod, writer).await;
    assert_mended(&site, &pod, &["local_file.gated"]).await;
}

#[tokio::test]
async fn running_out_of_memory_forgets_nothing() {
    let site = Site::new().await;
    let limited = json!({"runnerPodTemplate": {"spec": {"resources": {"limits": {"memory": "400Mi"}}}}});
    let (_gate, pod) = mid_apply(&site, Engine::Tofu, limited).await;
    // Under cgroup v1 the kernel kills the largest process first, so the hogs are many and smaller than the engine.
    let hogs = "for n in $(seq 100); do (head -c 10m /dev/zero | tail -c 10m | sleep 600) & done; wait";
    faults::exec(&site, &pod, hogs).await;
    assert_mended(&site, &pod, &["local_file.gated"]).await;
    site.event("Recovered").await;
}

#[tokio::test]
async fn a_kill_without_the_tap_still_frees_the_lock_and_names_what_is_lost() {
    let site = Site::new().await;
    let (_gate, pod) = mid_apply(&site, Engine::Tofu, json!({"tap": false, "onUncertain": "Hold"})).await;
    faults::kill_container(&pod).await;
    let message = site.reason("app", "UncertainChanges").await;
    assert!(message.contains("random_id.early[0]"), "{message}");
    assert_eq!(site.lock_holder("app").await, None);
    site.edit("app", json!({"onUncertain": "Continue"})).await;
    assert_eq!(condition(&site.ready("app").await, "Unprotected")["status"], "True");
}

#[tokio::test]
async fn a_kill_during_the_plan_frees_the_lock() {
    let site = Site::new().await;
    // Reading a pipe that nobody writes holds the plan.
    let pipe = site.world.path().join("input");
    nix::unistd::mkfifo(&pipe, nix::sys::stat::Mode::from_bits_truncate(0o644)).unwrap();
    site.create(
        "app",
        Engine::Tofu,
        "data \"local_file\" \"it\" { filename = \"/world/input\" }",
        json!({"retryInterval": "1s"}),
    )
    .await;
    site.log_with(&site.pod("app").await, "data.local_file.it: Re").await;
    let lock = site.lock_holder("app").await.unwrap();
    faults::kill_container(&site.pod("app").await).await;
    until("the lock to change hands", async || {
        site.lock_holder("app").await.filter(|holder| *holder != lock)
    })
    .await;
    let triggers: Vec<_> = site.runs("app").await.iter().map(|run| text(&run["spec"]["trigger"])).collect();
    assert_eq!(triggers, ["Created", "Retry"]);
}

#[tokio::test]
async fn a_recovery_that_is_killed_is_repeated() {
    let site = Site::new().await;
    let (_gate, pod) = mid_apply(&site, Engine::Tofu, json!({})).await;
    // With a pipe for its CLI configuration, the recovery's engine waits for us.
    let hold = site.world.path().join(".hold");
    nix::unistd::mkfifo(&hold, nix::sys::stat::Mode::from_bits_truncate(0o644)).unwrap();
    let env = |env| json!({"runnerPodTemplate": {"spec": {"env": env}}});
    site.edit("app", env(json!([{"name": "TF_CLI_CONFIG_FILE", "value": "/world/.hold"}]))).await;
    faults::kill_container(&pod).await;
    site.reason("app", "Recovering").await;
    site.log_with(&site.pod("app").await, "==> Initializing").await;
    let recovery = site.pod("app").await;
    site.edit("app", env(Value::Null)).await;
    faults::kill_container(&recovery).await;
    std::fs::remove_file(hold).unwrap();
    assert_mended(&site, &pod, &["local_file.gated"]).await;
    assert_eq!(site.runs("app").await.iter().filter(|run| run["spec"]["trigger"] == "Recovery").count(), 2);
}
