//! Runs on the `--unusual` cluster, which has only IPv6 and a DNS domain of its own.

use std::net::{Ipv6Addr, SocketAddr};

use belay_tests::api::{self, Api, name_of, text};
use belay_tests::fake_cloud::GATED;
use belay_tests::faults::{self, SPARE_NODE, SpareNode};
use belay_tests::{Engine, TestNamespace, condition};
use serde_json::{Value, json};
use tokio::process::Command;

use crate::pod_faults::{assert_recovered, mid_apply};

#[tokio::test]
async fn a_run_needs_no_ipv4_no_dns_record_and_no_particular_domain() {
    let ns = TestNamespace::new().await;
    let (gate, pod) = mid_apply(&ns, Engine::Terraform, json!({})).await;
    for pod in [&pod, &faults::leader(&ns).await] {
        let addresses = pod["status"]["podIPs"].as_array().unwrap();
        assert!(addresses.iter().all(|it| text(&it["ip"]).parse::<Ipv6Addr>().is_ok()), "{addresses:?}");
    }
    let resolves = async |name: &str| {
        faults::exec(&ns, &pod, &format!("nslookup -type=AAAA {name}.")).await.contains("Name:")
    };
    let record = text(&pod["status"]["podIP"]).replace(':', "-");
    assert!(resolves("kubernetes.default.svc.belay.test").await);
    assert!(!resolves("kubernetes.default.svc.cluster.local").await);
    assert!(!resolves(&format!("{record}.{}.pod.belay.test", ns.name)).await);
    gate.open().await;
    assert_recovered(&ns, &pod, &[]).await;
}

#[tokio::test]
async fn denied_ingress_is_reported_with_the_address_and_the_same_run_continues_once_it_is_allowed() {
    let ns = TestNamespace::new().await;
    let node = SpareNode::take(&ns).await;
    let mut gate = ns.fake_cloud.gate();
    node.inject("deny").await;
    ns.create("app", Engine::Tofu, GATED, node.preference()).await;
    let status = ns.reason_with("app", "RunnerUnreachable", "no answer within 3 s").await;
    let message = text(&condition(&status, "Ready")["message"]);
    let pod = ns.pod("app").await;
    let address = SocketAddr::new(text(&pod["status"]["podIP"]).parse().unwrap(), belay_proto::PORT);
    assert!(message.contains(&address.to_string()) && message.contains("NetworkPolicy"), "{message}");
    assert_eq!(pod["spec"]["nodeName"], SPARE_NODE);

    node.inject("allow").await;
    gate.reached().await;
    ns.reason("app", "Progressing").await;
    node.inject("deny").await;
    assert!(ns.reason("app", "RunnerUnreachable").await.contains(&address.to_string()));
    node.inject("allow").await;
    gate.open().await;
    assert_recovered(&ns, &pod, &[]).await;
    assert_eq!(ns.runs("app").await.iter().map(name_of).collect::<Vec<_>>(), [name_of(&pod)]);
}

/// The objects that a shell command prints, as the API server would store them.
async fn admitted(command: &str, kubectl_flags: &str) -> Vec<Value> {
    let script =
        format!("{command} | kubectl create --dry-run=server --output=json --filename=- {kubectl_flags}");
    let deploy = concat!(env!("CARGO_MANIFEST_DIR"), "/../deploy");
    let output = Command::new("sh").args(["-c", &script]).current_dir(deploy).output().await.unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    serde_json::Deserializer::from_slice(&output.stdout).into_iter().map(Result::unwrap).collect()
}

/// The names of the objects that a label selector matches, according to the API server.
async fn selected(api: &Api, kind: api::Kind, selector: &Value) -> Vec<String> {
    let labels = selector["matchLabels"].as_object().into_iter().flatten();
    let mut terms: Vec<_> = labels.map(|(key, value)| format!("{key}={}", text(value))).collect();
    for expression in selector["matchExpressions"].as_array().into_iter().flatten() {
        assert_eq!(expression["operator"], "Exists");
        terms.push(text(&expression["key"]));
    }
    assert!(!terms.is_empty(), "the selector would match everything");
    api.list_names(kind, &terms.join(",")).await
}

#[tokio::test]
async fn the_charts_policies_and_the_example_select_the_real_pods_and_ports() {
    let ns = TestNamespace::new().await;
    let (gate, pod) = mid_apply(&ns, Engine::Tofu, json!({})).await;
    let controllers = ns.controller().list_names(api::POD, "!belay.dev/terraform").await;
    let chart = format!(
        "helm template belay chart --namespace belay-system --show-only templates/networkpolicy.yaml \
         --set networkPolicy.controller.enabled=true --set 'networkPolicy.runnerNamespaces={{{}}}'",
        ns.name
    );
    let [of_controller, of_runners] = admitted(&chart, "").await.try_into().unwrap();
    let in_namespace = format!("--namespace={}", ns.name);
    let [example] = admitted("cat examples/network-policy.yaml", &in_namespace).await.try_into().unwrap();

    let spec = &of_controller["spec"];
    assert_eq!(selected(&ns.controller(), api::POD, &spec["podSelector"]).await, controllers);
    let health = &faults::leader(&ns).await["spec"]["containers"][0]["readinessProbe"]["httpGet"]["port"];
    assert_eq!(spec["ingress"], json!([{"ports": [{"port": health, "protocol": "TCP"}]}]));
    assert_eq!(spec["egress"], json!([{}]));

    for policy in [of_runners, example] {
        let namespace = text(&policy["metadata"]["namespace"]);
        let spec = &policy["spec"];
        assert_eq!(
            selected(&ns.cluster.within(&namespace), api::POD, &spec["podSelector"]).await,
            [name_of(&pod)]
        );
        let peer = &spec["ingress"][0]["from"][0];
        let port = &pod["spec"]["containers"][0]["ports"][0]["containerPort"];
        assert_eq!(spec["ingress"], json!([{"from": [peer], "ports": [{"port": port, "protocol": "TCP"}]}]));
        assert_eq!(selected(&ns.cluster, api::NAMESPACE, &peer["namespaceSelector"]).await, ["belay-system"]);
        assert_eq!(selected(&ns.controller(), api::POD, &peer["podSelector"]).await, controllers);
    }
    gate.open().await;
    ns.ready("app").await;
}
