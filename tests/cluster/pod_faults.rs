//! After each fault the object becomes Ready without help, the lock is free, and each resource exists exactly once.

use belay_tests::api::{self, name_of, text};
use belay_tests::fake_cloud::{GATED, GATED_FILES, Gate};
use belay_tests::{Engine, TestNamespace, condition, faults, on_both_engines, stored, until};
use kube::api::DeleteParams;
use serde_json::{Value, json};

on_both_engines!(
    a_pod_deleted_mid_apply_records_the_call_in_flight,
    a_pod_deleted_with_too_little_grace_keeps_what_had_finished,
    a_killed_runner_loses_no_change,
    a_killed_engine_leaves_no_provider_running,
    a_killed_providers_call_is_reported_as_uncertain,
);

/// Returns the pod of an apply that is held at the gate.
pub async fn mid_apply(ns: &TestNamespace, engine: Engine, more: Value) -> (Gate, Value) {
    let mut gate = ns.fake_cloud.gate();
    ns.create("app", engine, GATED, api::merged(json!({"retryInterval": "1s"}), more)).await;
    gate.reached().await;
    assert_eq!(ns.fake_cloud.resources(), GATED_FILES[..3]);
    (gate, ns.pod("app").await)
}

/// Asserts that the object is Ready and unlocked, that each resource exists once, and that exactly the creates at
/// the `uncertain` addresses are reported.
pub async fn assert_recovered(ns: &TestNamespace, pod: &Value, uncertain: &[&str]) {
    let status = ns.ready("app").await;
    assert_eq!(ns.fake_cloud.resources(), GATED_FILES);
    assert_eq!(ns.lock_holder("app").await, None);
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

/// Deletes all that is stored of the apply's journal, as a restore of etcd can. Returns its blob reference.
pub async fn lose_journal(ns: &TestNamespace) -> Value {
    let uid = text(&ns.api.get(api::TERRAFORM, "app").await.unwrap()["metadata"]["uid"]);
    let record = stored::document(ns, &format!("belay-record-{uid}")).await.unwrap();
    let journal = json!({"group": record["current"]["id"]});
    let batches = stored::chunks(ns, &journal).await;
    assert!(!batches.is_empty());
    for batch in batches {
        ns.controller().delete(api::SECRET, &batch).await;
    }
    journal
}

async fn a_pod_deleted_mid_apply_records_the_call_in_flight(engine: Engine) {
    let ns = TestNamespace::new().await;
    let (gate, pod) = mid_apply(&ns, engine, json!({})).await;
    match engine {
        Engine::Tofu => ns.api.delete(api::POD, &name_of(&pod)).await,
        Engine::Terraform => ns.api.evict(&name_of(&pod)).await,
    }
    assert!(ns.log_with(&pod, "Sent one SIGINT").await.contains("Received SIGTERM"));
    // The engine says so once it has acted on the interrupt.
    ns.log_with(&pod, "Stopping operation").await;
    gate.open().await;

    assert_recovered(&ns, &pod, &[]).await;
    let runs = ns.runs("app").await;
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
    let ns = TestNamespace::new().await;
    let (_gate, pod) = mid_apply(&ns, engine, json!({})).await;
    let grace = if engine == Engine::Tofu { 0 } else { 6 };
    ns.api.delete_with(api::POD, &name_of(&pod), DeleteParams::default().grace_period(grace)).await;
    assert_recovered(&ns, &pod, &["local_file.gated"]).await;
    ns.api.gone(api::POD, &name_of(&pod)).await;
}

async fn a_killed_runner_loses_no_change(engine: Engine) {
    let ns = TestNamespace::new().await;
    let (_gate, pod) = mid_apply(&ns, engine, json!({"onUncertain": "Hold"})).await;
    faults::kill_container(&pod).await;
    let acknowledgement = format!("belay.dev/acknowledge={}", name_of(&pod));
    assert!(ns.reason("app", "UncertainChanges").await.contains(&acknowledgement));
    assert_eq!(ns.event("UncertainChanges").await["type"], "Warning");
    assert!(text(&ns.event("RunnerLost").await["note"]).contains("code 137"));
    assert_eq!(ns.lock_holder("app").await, None);
    let state = ns.state("app").await.unwrap();
    assert_eq!(
        state["resources"]
            .as_array()
            .unwrap()
            .iter()
            .map(|it| it["instances"].as_array().unwrap().len())
            .sum::<usize>(),
        6
    );
    assert_eq!(ns.fake_cloud.resources(), GATED_FILES[..3]);

    ns.annotate("app", "belay.dev/acknowledge", &name_of(&pod)).await;
    assert_recovered(&ns, &pod, &[]).await;
}

async fn a_killed_engine_leaves_no_provider_running(engine: Engine) {
    let ns = TestNamespace::new().await;
    let (gate, pod) = mid_apply(&ns, engine, json!({"alwaysCleanupRunnerPod": false})).await;
    // The runner survives, so it can send the lost journal again.
    if engine == Engine::Tofu {
        lose_journal(&ns).await;
    }
    faults::exec(&ns, &pod, &format!("kill -KILL $(pidof {})", engine.name())).await;
    ns.event("Recovered").await;
    assert!(gate.is_abandoned());
    assert_recovered(&ns, &pod, &["local_file.gated"]).await;
}

async fn a_killed_providers_call_is_reported_as_uncertain(engine: Engine) {
    let ns = TestNamespace::new().await;
    let (_gate, pod) = mid_apply(&ns, engine, json!({})).await;
    let writer = "for fd in /proc/[0-9]*/fd/*; do readlink $fd | grep -q /fake-cloud/gated && kill -KILL $(echo $fd | cut -d/ -f3); done";
    faults::exec(&ns, &pod, writer).await;
    assert_recovered(&ns, &pod, &["local_file.gated"]).await;
}

#[tokio::test]
async fn running_out_of_memory_loses_no_change() {
    let ns = TestNamespace::new().await;
    let limited = json!({"runnerPodTemplate": {"spec": {"resources": {"limits": {"memory": "400Mi"}}}}});
    let (_gate, pod) = mid_apply(&ns, Engine::Tofu, limited).await;
    // Under cgroup v1 the kernel kills the largest process first, so the hogs are many and smaller than the engine.
    let hogs = "for n in $(seq 100); do (head -c 10m /dev/zero | tail -c 10m | sleep 600) & done; wait";
    faults::exec(&ns, &pod, hogs).await;
    assert_recovered(&ns, &pod, &["local_file.gated"]).await;
    ns.event("Recovered").await;
}

#[tokio::test]
async fn a_kill_without_the_tap_still_frees_the_lock_and_names_what_is_lost() {
    let ns = TestNamespace::new().await;
    let (_gate, pod) = mid_apply(&ns, Engine::Tofu, json!({"tap": false, "onUncertain": "Hold"})).await;
    faults::kill_container(&pod).await;
    let message = ns.reason("app", "UncertainChanges").await;
    assert!(message.contains("random_id.early[0]"), "{message}");
    assert_eq!(ns.lock_holder("app").await, None);
    ns.edit("app", json!({"onUncertain": "Continue"})).await;
    assert_eq!(condition(&ns.ready("app").await, "Unprotected")["status"], "True");
}

#[tokio::test]
async fn a_kill_during_the_plan_frees_the_lock() {
    let ns = TestNamespace::new().await;
    // Reading a pipe that nobody writes holds the plan.
    let pipe = ns.fake_cloud.path().join("input");
    nix::unistd::mkfifo(&pipe, nix::sys::stat::Mode::from_bits_truncate(0o644)).unwrap();
    ns.create(
        "app",
        Engine::Tofu,
        "data \"local_file\" \"it\" { filename = \"/fake-cloud/input\" }",
        json!({"retryInterval": "1s"}),
    )
    .await;
    ns.log_with(&ns.pod("app").await, "data.local_file.it: Re").await;
    let lock = ns.lock_holder("app").await.unwrap();
    faults::kill_container(&ns.pod("app").await).await;
    until("the lock to change hands", async || ns.lock_holder("app").await.filter(|holder| *holder != lock))
        .await;
    let triggers: Vec<_> = ns.runs("app").await.iter().map(|run| text(&run["spec"]["trigger"])).collect();
    assert_eq!(triggers, ["Created", "Retry"]);
}

#[tokio::test]
async fn a_recovery_that_is_killed_is_repeated() {
    let ns = TestNamespace::new().await;
    let (_gate, pod) = mid_apply(&ns, Engine::Tofu, json!({})).await;
    // With a pipe for its backend's settings, the recovery's `init` waits for us.
    let hold = ns.fake_cloud.path().join(".hold");
    nix::unistd::mkfifo(&hold, nix::sys::stat::Mode::from_bits_truncate(0o644)).unwrap();
    let env = |env| json!({"runnerPodTemplate": {"spec": {"env": env}}});
    ns.edit("app", env(json!([{"name": "TF_CLI_ARGS_init", "value": "-backend-config=/fake-cloud/.hold"}])))
        .await;
    faults::kill_container(&pod).await;
    ns.reason("app", "Recovering").await;
    ns.log_with(&ns.pod("app").await, "==> Initializing").await;
    let recovery = ns.pod("app").await;
    ns.edit("app", env(Value::Null)).await;
    faults::kill_container(&recovery).await;
    std::fs::remove_file(hold).unwrap();
    assert_recovered(&ns, &pod, &["local_file.gated"]).await;
    assert_eq!(ns.runs("app").await.iter().filter(|run| run["spec"]["trigger"] == "Recovery").count(), 2);
}
