//! An admission policy injects sidecars, as a service mesh does. Each wait here is shorter than the grace period.

use belay_tests::api::{self, Kind, name_of, text};
use belay_tests::fake_cloud::GATED;
use belay_tests::{Engine, TestNamespace, condition, faults, until};
use serde_json::{Value, json};
use tokio::process::Command;

use crate::pod_faults::{assert_recovered, mid_apply};

const POLICY: Kind = Kind("admissionregistration.k8s.io", "v1beta1", "MutatingAdmissionPolicy");
const BINDING: Kind = Kind("admissionregistration.k8s.io", "v1beta1", "MutatingAdmissionPolicyBinding");
const IMAGE: &str = "belay.test/terraform:test";

/// `more` is further fields, in CEL.
fn sidecar(name: &str, on_sigterm: &str, more: &str) -> String {
    let script = format!("trap '{on_sigterm}' TERM; while :; do sleep 600 & wait; done");
    format!(
        "{{'name': dyn({name:?}), 'image': dyn({IMAGE:?}), 'command': dyn(['sh', '-c', {script:?}]), {more}}}"
    )
}

/// A sidecar that ignores SIGTERM. It is the first container, to catch code that assumes the runner is.
fn never_exits() -> (&'static str, String) {
    ("/spec/containers/0", sidecar("deaf", "", "'workingDir': dyn('/')"))
}

/// Adds each value, which is CEL, at its path in every pod of the namespace.
async fn inject(ns: &TestNamespace, additions: &[(&str, String)]) {
    let patches: Vec<_> = additions
        .iter()
        .map(|(path, value)| format!("JSONPatch{{op: 'add', path: '{path}', value: {value}}}"))
        .collect();
    let here = json!({"matchLabels": {"kubernetes.io/metadata.name": ns.name}});
    let rule =
        json!({"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods"]});
    let policy = json!({
        "matchConstraints": {"resourceRules": [rule], "namespaceSelector": here},
        "reinvocationPolicy": "Never",
        "mutations": [{"patchType": "JSONPatch", "jsonPatch": {"expression": format!("[{}]", patches.join(", "))}}],
    });
    ns.cluster.create(POLICY, &ns.name, json!({ "spec": policy })).await;
    ns.cluster.create(BINDING, &ns.name, json!({"spec": {"policyName": ns.name}})).await;
    let probe = ["run", "probe", "--image", IMAGE, "--dry-run=server", "--output=json"];
    until("the policy to be in force", async || kubectl(ns, &probe).await.contains("deaf").then_some(()))
        .await;
}

async fn kubectl(ns: &TestNamespace, arguments: &[&str]) -> String {
    let output = Command::new("kubectl").args(["--namespace", &ns.name]).args(arguments).output();
    String::from_utf8(output.await.unwrap().stdout).unwrap()
}

async fn logged(ns: &TestNamespace, pod: &Value, container: &str, words: &str) {
    let logs = ["logs", &name_of(pod), container];
    until(words, async || kubectl(ns, &logs).await.contains(words).then_some(())).await;
}

async fn pod_when(ns: &TestNamespace, name: &str, what: &str, holds: impl Fn(&Value) -> bool) -> Value {
    until(what, async || ns.api.get(api::POD, name).await.filter(&holds)).await
}

#[tokio::test]
async fn a_run_waits_for_a_late_sidecar_and_not_for_one_that_never_exits_or_for_a_foreign_finalizer() {
    let ns = TestNamespace::new().await;
    let held_back = "'restartPolicy': dyn('Always'), \
        'startupProbe': dyn({'exec': dyn({'command': ['test', '-e', '/tmp/go']}), 'periodSeconds': dyn(1), 'failureThreshold': dyn(600)})";
    let late = ("/spec/initContainers", format!("[{}]", sidecar("late", "", held_back)));
    let finalizers =
        "(has(object.metadata.finalizers) ? object.metadata.finalizers : []) + ['belay.test/foreign']";
    inject(&ns, &[late, never_exits(), ("/metadata/finalizers", finalizers.to_owned())]).await;
    ns.create("app", Engine::Tofu, GATED, json!({})).await;
    let name = name_of(&ns.pod("app").await);
    let is_held = |pod: &Value| pod["status"]["initContainerStatuses"][0]["state"]["running"].is_object();
    let pod = pod_when(&ns, &name, "the late sidecar", is_held).await;
    ns.reason_with("app", "RunnerStarting", "the init container late").await;
    assert!(ns.fake_cloud.files().is_empty());

    kubectl(&ns, &["exec", &name, "--container=late", "--", "touch", "/tmp/go"]).await;
    assert_recovered(&ns, &pod, &[]).await;
    let has_ended = |pod: &Value| ["Succeeded", "Failed"].contains(&text(&pod["status"]["phase"]).as_str());
    let ended = pod_when(&ns, &name, "the sidecars' end", has_ended).await;
    assert_eq!(ended["metadata"]["finalizers"], json!(["belay.test/foreign"]));

    ns.delete("app").await;
    ns.api.patch(api::POD, &name, json!({"metadata": {"finalizers": null}})).await;
    ns.api.gone(api::POD, &name).await;
}

#[tokio::test]
async fn a_runner_that_is_killed_beside_a_living_sidecar_is_recovered_without_a_takeover() {
    let ns = TestNamespace::new().await;
    inject(&ns, &[never_exits()]).await;
    let (_gate, pod) = mid_apply(&ns, Engine::Tofu, json!({})).await;
    faults::kill_container(&pod).await;
    assert!(text(&ns.event("RunnerLost").await["note"]).contains("tf-runner ended with code 137"));
    assert_recovered(&ns, &pod, &["local_file.gated"]).await;
    until("all pods to be deleted", async || ns.api.list(api::POD, "").await.is_empty().then_some(())).await;
}

#[tokio::test]
async fn the_last_state_write_survives_a_sidecar_that_exits_first_on_sigterm() {
    let ns = TestNamespace::new().await;
    let proxy = sidecar("proxy", "echo leaving; exit", "'workingDir': dyn('/')");
    inject(&ns, &[never_exits(), ("/spec/containers/0", proxy)]).await;
    // Even a pod that is to be kept must not linger once someone has deleted it.
    let (gate, pod) = mid_apply(&ns, Engine::Tofu, json!({"alwaysCleanupRunnerPod": false})).await;
    for key in ["traffic.sidecar.istio.io/excludeInboundPorts", "config.linkerd.io/skip-inbound-ports"] {
        assert_eq!(pod["metadata"]["annotations"][key], belay_proto::PORT.to_string());
    }
    ns.api.delete(api::POD, &name_of(&pod)).await;
    logged(&ns, &pod, "proxy", "leaving").await;
    logged(&ns, &pod, "tf-runner", "Stopping operation").await;
    // No later run may remove the pod, or supply the state.
    ns.edit("app", json!({"suspend": true})).await;
    gate.open().await;

    ns.api.gone(api::POD, &name_of(&pod)).await;
    let status =
        ns.status_when("app", "the end", |it| condition(it, "Ready")["reason"] == "RunInterrupted").await;
    assert_eq!(&status["uncertain"], &Value::Null);
    assert_eq!(ns.runs("app").await.len(), 1);
    let state = ns.state("app").await.unwrap();
    assert!(state["resources"].as_array().unwrap().iter().any(|resource| resource["name"] == "gated"));
    assert_eq!(ns.lock_holder("app").await, None);
}
