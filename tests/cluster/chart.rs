//! Tests of the rendered chart. `helm template` does not contact a cluster.

use serde_json::{Value, json};
use tokio::process::Command;

const CHART: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../deploy/chart");

async fn try_render(values: Value, flags: &[&str]) -> Result<Vec<Value>, String> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, values.to_string()).unwrap();
    let mut helm = Command::new("helm");
    helm.args(["template", "belay", CHART, "--namespace=belay-system", "--values"]).arg(file.path());
    let output = helm.args(flags).output().await.unwrap();
    if !output.status.success() {
        return Err(String::from_utf8_lossy(&output.stderr).into_owned());
    }
    Ok(serde_saphyr::from_multiple(&String::from_utf8(output.stdout).unwrap()).unwrap())
}

pub async fn render(values: Value) -> Vec<Value> {
    try_render(values, &[]).await.unwrap()
}

pub fn of_kind<'a>(objects: &'a [Value], kind: &str) -> Vec<&'a Value> {
    objects.iter().filter(|object| object["kind"] == kind).collect()
}

fn pod(objects: &[Value]) -> &Value {
    &of_kind(objects, "Deployment")[0]["spec"]["template"]
}

fn flag(objects: &[Value], name: &str) -> Option<String> {
    let arguments = pod(objects)["spec"]["containers"][0]["args"].as_array().unwrap();
    arguments.iter().find_map(|it| Some(it.as_str()?.strip_prefix(name)?.strip_prefix('=')?.to_owned()))
}

#[tokio::test]
async fn runner_service_accounts_have_no_permissions_and_like_the_crds_survive_an_uninstall() {
    let account =
        json!({"annotations": {"cloud.example/role": "infra"}, "allowedNamespaces": ["a", "b", "a"]});
    let objects =
        render(json!({"runner": {"serviceAccount": account}, "imagePullSecrets": [{"name": "pull"}]})).await;
    let (theirs, others): (Vec<_>, Vec<_>) =
        objects.iter().partition(|it| it.to_string().contains("tf-runner"));
    assert_eq!(theirs.iter().map(|it| &it["metadata"]["namespace"]).collect::<Vec<_>>(), ["a", "b"]);
    for account in theirs {
        assert_eq!(&account["kind"], &json!("ServiceAccount"));
        assert_eq!(&account["imagePullSecrets"][0]["name"], &json!("pull"));
        let annotations = json!({"cloud.example/role": "infra", "helm.sh/resource-policy": "keep"});
        assert_eq!(account["metadata"]["annotations"], annotations);
    }
    // Helm uninstalls only what it renders from templates.
    assert!(others.iter().all(|it| it["kind"] != "CustomResourceDefinition"));
    let with_crds = try_render(json!({}), &["--include-crds"]).await.unwrap();
    assert_eq!(of_kind(&with_crds, "CustomResourceDefinition").len(), 2);
}

#[tokio::test]
async fn runs_wait_for_the_default_service_account_where_the_chart_promises_it() {
    for (account, namespaces) in [
        (json!({}), None),
        (json!({"allowedNamespaces": ["a", "b"]}), Some("a,b")),
        (json!({"allowedNamespaces": ["a"], "name": "other"}), None),
        (json!({"required": true}), Some("*")),
    ] {
        let objects = render(json!({"runner": {"serviceAccount": account}})).await;
        assert_eq!(flag(&objects, "--require-service-account-in").as_deref(), namespaces);
    }
}

#[tokio::test]
async fn events_go_to_flux_by_default_only_where_it_is_installed() {
    let with_flux = ["--api-versions=notification.toolkit.fluxcd.io/v1"];
    for (values, flags, address) in [
        (json!({}), &[][..], None),
        (
            json!({"clusterDomain": "belay.test"}),
            &with_flux,
            Some("http://notification-controller.flux-system.svc.belay.test./"),
        ),
        (json!({"eventsAddress": ""}), &with_flux, None),
    ] {
        assert_eq!(flag(&try_render(values, flags).await.unwrap(), "--events-addr").as_deref(), address);
    }
}

#[tokio::test]
async fn values_in_the_forms_of_tofu_controllers_chart_take_effect() {
    let objects = render(json!({
        "watchAllNamespaces": true, "nameOverride": "", "kubeAPIQPS": 50, "quotaRetryJitterFactor": "0.4",
        "runner": {"grpc": {"maxMessageSize": 4}}, "branchPlanner": {"enabled": false, "pollingInterval": "30s"},
        "extraEnv": {"DISABLE_WEBHOOK_TLS_VERIFY": 1},
        "serviceAccount": {"create": false, "name": "mine"}, "rbac": {"create": false},
        "podLabels": {"team": "net", "app.kubernetes.io/name": "other"}, "podSecurityContext": {"fsGroup": 1337},
        "volumes": [{"name": "big", "emptyDir": {}}], "volumeMounts": [{"name": "big", "mountPath": "/tmp"}],
        "priorityClassName": "high", "terminationGracePeriodSeconds": 250,
        "awsPackage": {"install": true, "repository": "registry.example/modules", "tag": "v1"},
        "egress": {"allow": ["*.a.example", "10.0.0.0/8"], "allowReserved": ["::1"]},
    }))
    .await;
    assert_eq!(objects.iter().map(|it| &it["kind"]).collect::<Vec<_>>(), ["Deployment", "OCIRepository"]);
    assert_eq!(objects[1]["metadata"]["namespace"], "flux-system");
    for (pointer, expected) in [
        ("/metadata/labels/team", json!("net")),
        ("/metadata/labels/app.kubernetes.io~1name", json!("belay")),
        ("/spec/serviceAccountName", json!("mine")),
        ("/spec/securityContext/fsGroup", json!(1337)),
        ("/spec/securityContext/runAsNonRoot", json!(true)),
        ("/spec/priorityClassName", json!("high")),
        ("/spec/terminationGracePeriodSeconds", json!(250)),
        ("/spec/volumes", json!([{"name": "big", "emptyDir": {}}])),
        ("/spec/containers/0/volumeMounts", json!([{"name": "big", "mountPath": "/tmp"}])),
        ("/spec/containers/0/env/2", json!({"name": "DISABLE_WEBHOOK_TLS_VERIFY", "value": "1"})),
    ] {
        assert_eq!(pod(&objects).pointer(pointer), Some(&expected), "{pointer}");
    }
    assert_eq!(flag(&objects, "--egress-allow").unwrap(), "*.a.example,10.0.0.0/8");
    assert_eq!(flag(&objects, "--egress-allow-reserved").unwrap(), "::1");
}

#[tokio::test]
async fn unsupported_values_are_refused_with_a_fix() {
    for (values, words) in [
        (json!({"image": {"repository": "registry.example/tofu-controller"}}), "to Belay's"),
        (json!({"runner": {"image": {"repository": "registry.example/tf-runner"}}}), "runnerPodTemplate"),
        (json!({"watchAllNamespaces": false}), "use RBAC"),
        (json!({"fullnameOverride": "tf"}), "names are fixed"),
        (json!({"branchPlanner": {"enabled": true}}), "spec.planOnly"),
        (json!({"eksSecurityGroupPolicy": {"create": true}}), "in each namespace"),
        (json!({"runner": {"serviceAccount": {"annotations": {"a": "b"}}}}), "allowedNamespaces"),
        (json!({"metrics": {"serviceMonitor": {"enabled": true}}}), "metrics.enabled"),
        (json!({"serviceAccount": {"create": false}}), "serviceAccount.name"),
        (json!({"extraEnv": {"DISABLE_TF_K8S_BACKEND": 1}}), "spec.backendConfig"),
        (json!({"extraEnv": [{"name": "RUNNER_POD_IMAGE", "value": "a"}]}), "runner.image"),
    ] {
        let refusal = try_render(values, &[]).await.unwrap_err();
        assert!(refusal.contains(words), "{refusal}");
    }
}

#[tokio::test]
async fn each_object_is_in_one_shard_whatever_its_label_says() {
    let objects = render(json!({"shards": ["a", "b"]})).await;
    let selector = |it: &&Value| flag(std::slice::from_ref(*it), "--watch-label-selector").unwrap();
    assert_eq!(
        of_kind(&objects, "Deployment").iter().map(selector).collect::<Vec<_>>(),
        [" notin (a,b)", "=a", "=b"].map(|term| format!("sharding.fluxcd.io/key{term}"))
    );
    assert_eq!(flag(&render(json!({})).await, "--watch-label-selector"), None);
}
