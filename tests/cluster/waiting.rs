//! Every wait names its cause, and ends by itself, by a deadline or on request.

use belay_tests::api::{self, Kind, merged, name_of, text};
use belay_tests::http_cloud::{HttpCloud, Reply};
use belay_tests::{Engine, TestNamespace, condition, faults, on_both_engines, stored, until};
use serde_json::{Value, json};

on_both_engines!(an_apply_that_times_out_loses_nothing_and_a_later_change_runs);

const NOTHING: &str = "locals {}";

fn pod(spec: Value) -> Value {
    json!({"retryInterval": "1h", "runnerPodTemplate": {"spec": spec}})
}

/// Reading a pipe that nobody writes holds the engine.
fn pipe(ns: &TestNamespace, name: &str) -> std::path::PathBuf {
    let path = ns.fake_cloud.path().join(name);
    nix::unistd::mkfifo(&path, nix::sys::stat::Mode::from_bits_truncate(0o644)).unwrap();
    path
}

fn held_in_init(ns: &TestNamespace) -> Value {
    pipe(ns, "config");
    pod(json!({"env": [{"name": "TF_CLI_CONFIG_FILE", "value": "/fake-cloud/config"}]}))
}

#[tokio::test]
async fn a_pod_that_cannot_start_says_why_and_starts_once_that_is_fixed() {
    let ns = TestNamespace::new().await;
    let mounting = |volume: Value| {
        pod(
            json!({"volumes": [merged(json!({"name": "it"}), volume)], "volumeMounts": [{"name": "it", "mountPath": "/it"}]}),
        )
    };
    let cases = [
        (
            "account",
            json!({"serviceAccountName": "late", "retryInterval": "1h"}),
            "serviceaccount \"late\" not found",
        ),
        ("volume", mounting(json!({"secret": {"secretName": "late"}})), "secret \"late\" not found"),
        (
            "claim",
            mounting(json!({"persistentVolumeClaim": {"claimName": "absent"}})),
            "\"absent\" not found",
        ),
        ("image", pod(json!({"image": "127.0.0.1:1/absent"})), "127.0.0.1:1/absent"),
    ];
    for (name, spec, _) in &cases {
        ns.create(name, Engine::Tofu, NOTHING, spec.clone()).await;
    }
    for (name, _, cause) in &cases {
        // The scheduler may yet find the claim.
        let reason = if *name == "claim" { "RunnerStarting" } else { "RunnerNotStarted" };
        ns.reason_with(name, reason, cause).await;
    }
    ns.api.create(api::SERVICE_ACCOUNT, "late", json!({})).await;
    ns.api.create(api::SECRET, "late", json!({})).await;
    ns.ready("account").await;
    ns.ready("volume").await;
}

#[tokio::test]
async fn a_refusal_by_a_quota_or_by_admission_is_quoted_with_the_time_of_the_retry() {
    let ns = TestNamespace::new().await;
    ns.api.create(Kind("", "v1", "ResourceQuota"), "none", json!({"spec": {"hard": {"pods": 0}}})).await;
    ns.create("quota", Engine::Tofu, NOTHING, json!({"retryInterval": "1h"})).await;
    let status = ns.reason_with("quota", "RunnerNotStarted", "quota: none").await;
    assert!(status["nextRetryAt"].is_string() && status["reconciliationFailures"] == 1, "{status}");

    let guarded = ns.neighbour().await;
    let restricted = json!({"metadata": {"labels": {"pod-security.kubernetes.io/enforce": "restricted"}}});
    ns.cluster.patch(api::NAMESPACE, &guarded.name, restricted).await;
    guarded.create("app", Engine::Tofu, NOTHING, json!({})).await;
    guarded.reason_with("app", "RunnerNotStarted", "hostPath").await;
}

#[tokio::test]
async fn each_step_before_the_apply_has_a_timeout() {
    let ns = TestNamespace::new().await;
    let within =
        |step: &str, time: &str| json!({"timeouts": {step: time}, "runnerTerminationGracePeriodSeconds": 2});
    let first = json!({"name": "first", "image": "belay.test/terraform:test", "command": ["sleep", "999"]});
    ns.create(
        "start",
        Engine::Tofu,
        NOTHING,
        merged(pod(json!({"initContainers": [first]})), within("start", "1h")),
    )
    .await;
    ns.create("init", Engine::Tofu, NOTHING, merged(held_in_init(&ns), within("init", "1s"))).await;
    pipe(&ns, "input");
    let reader = "data \"local_file\" \"it\" { filename = \"/fake-cloud/input\" }";
    ns.create("plan", Engine::Tofu, reader, merged(pod(json!({})), within("plan", "1s"))).await;

    ns.reason_with("start", "RunnerStarting", "the init container first").await;
    ns.edit("start", within("start", "2s")).await;
    ns.reason_with("start", "RunnerNotStarted", "spec.timeouts.start, 2 s").await;
    for step in ["init", "plan"] {
        ns.reason_with(step, "TimedOut", &format!("spec.timeouts.{step}, which is 1s")).await;
        assert_eq!(ns.lock_holder(step).await, None);
    }
}

async fn an_apply_that_times_out_loses_nothing_and_a_later_change_runs(engine: Engine) {
    let ns = TestNamespace::new().await;
    let cloud = HttpCloud::start().await;
    cloud.set_reply("create slow", Reply::Hold);
    let code = cloud.resource("quick", "") + &cloud.resource("slow", "quick");
    ns.create("app", engine, &code, json!({"retryInterval": "1h", "runnerTerminationGracePeriodSeconds": 6}))
        .await;
    cloud.called("create slow").await;
    // Set only now, so that the time runs out at this call however slow the machine is. The edit asks for a new run.
    ns.edit("app", json!({"timeouts": {"apply": "1ms"}, "suspend": true})).await;
    ns.reason_with("app", "TimedOut", "spec.timeouts.apply").await;
    assert!(stored::resources(&ns.state("app").await.unwrap()).contains(&"quick".to_owned()));
    assert_eq!(ns.lock_holder("app").await, None);

    cloud.set_reply("create slow", Reply::Accept);
    ns.edit("app", json!({"timeouts": null, "suspend": null})).await;
    ns.ready("app").await;
    assert_eq!(cloud.calls(), ["create quick", "create slow", "create slow"]);
}

#[tokio::test]
async fn a_cancel_lets_the_call_in_flight_finish_and_nothing_runs_until_it_is_asked_for() {
    let ns = TestNamespace::new().await;
    let cloud = HttpCloud::start().await;
    cloud.set_reply("create first", Reply::Hold);
    let code = cloud.resource("first", "")
        + "resource \"local_file\" \"second\" {\n  filename = \"/fake-cloud/second\"\n  content = terraform_data.first.id\n}";
    ns.create("app", Engine::Tofu, &code, json!({"retryInterval": "1ms"})).await;
    cloud.called("create first").await;
    ns.annotate("app", "belay.dev/cancel", &name_of(&ns.pod("app").await)).await;
    ns.reason_with("app", "Stopping", "it is cancelled").await;
    cloud.set_reply("create first", Reply::Accept);

    let status = ns.reason_with("app", "Cancelled", "belay.dev/cancel").await;
    assert!(status["uncertain"].is_null() && ns.fake_cloud.files().is_empty(), "{status}");
    assert_eq!(
        ns.runs("app").await.iter().map(|run| text(&run["status"]["phase"])).collect::<Vec<_>>(),
        ["Cancelled"]
    );
    assert_eq!(condition(&ns.request_run("app").await, "Ready")["status"], "True");
    assert_eq!(cloud.calls(), vec!["create first".to_owned()]);
    assert_eq!(ns.fake_cloud.resources(), vec!["second".to_owned()]);
}

#[tokio::test]
async fn runners_that_die_during_init_are_named_and_retried_without_blocking_other_objects() {
    let ns = TestNamespace::new().await;
    let limited = json!({"runnerPodTemplate": {"spec": {"resources": {"limits": {"memory": "100Mi"}}}}});
    ns.create("app", Engine::Tofu, NOTHING, merged(held_in_init(&ns), limited)).await;
    let in_init = async |other_than: &Value| {
        let pod = until("a new pod", async || {
            Some(ns.pod("app").await).filter(|it| name_of(it) != name_of(other_than))
        })
        .await;
        until("its engine", async || (!faults::exec(&ns, &pod, "pidof tofu").await.is_empty()).then_some(()))
            .await;
        pod
    };
    let first = in_init(&Value::Null).await;
    faults::kill_container(&first).await;
    let second = in_init(&first).await;
    ns.create("other", Engine::Tofu, NOTHING, json!({})).await;
    // Under cgroup v1 the kernel kills the largest process first, so the hogs are many and smaller than the engine.
    faults::exec(
        &ns,
        &second,
        "for n in $(seq 100); do (head -c 2m /dev/zero | tail -c 2m | sleep 600) & done; wait",
    )
    .await;
    ns.status_when("app", "the cause", |status| {
        text(&condition(status, "Ready")["message"]).contains("OOMKilled")
    })
    .await;
    ns.ready("other").await;

    ns.edit("app", pod(json!({"env": null, "resources": null}))).await;
    ns.ready("app").await;
    assert_eq!(ns.lock_holder("app").await, None);
}

#[tokio::test]
async fn a_module_that_feeds_on_its_own_output_is_flagged_and_slowed_down() {
    let ns = TestNamespace::new().await;
    let code = "variable \"n\" { default = 0 }\noutput \"n\" { value = tostring(var.n + 1) }";
    let feedback = json!({
        "retryInterval": "1h", "writeOutputsToSecret": {"name": "out"},
        "varsFrom": [{"kind": "Secret", "name": "out", "optional": true}],
    });
    ns.create("app", Engine::Tofu, code, feedback).await;
    assert_eq!(ns.event("NotConverging").await["type"], "Warning");
    // A request is answered only once no run is under way, which would never happen without the backoff.
    let status = ns.request_run("app").await;
    assert_eq!(condition(&status, "NotConverging")["status"], "True");
    assert_eq!(ns.api.secret_text("out", "n").await, "7");
}
