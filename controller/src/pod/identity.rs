//! Whether a pod had credentials that come from what and where it is, which no copy of it can have.

use belay_api::names::RUNNER_CONTAINER;
use k8s_openapi::api::core::v1::{Container, EnvVar, Pod, Volume};
use kube::api::ObjectMeta;

use super::rescue::is_self_contained;

/// Annotations and labels, on the service account or the pod.
const MARKS: [&str; 9] = [
    "aadpodidbinding",
    "azure.workload.identity/client-id",
    "azure.workload.identity/use",
    "eks.amazonaws.com/role-arn",
    "iam.amazonaws.com/role",
    "iam.gke.io/gcp-service-account",
    "iam.gke.io/return-principal-id-as-email",
    "pod-identity.alibabacloud.com/role-name",
    "vault.hashicorp.com/role",
];
/// What the clouds' webhooks inject.
const VARIABLES: [&str; 4] = [
    "ALIBABA_CLOUD_OIDC_TOKEN_FILE",
    "AWS_CONTAINER_CREDENTIALS_FULL_URI",
    "AWS_WEB_IDENTITY_TOKEN_FILE",
    "AZURE_FEDERATED_TOKEN_FILE",
];
/// Where providers look for credentials: folders, and parts of the names of variables that point at files.
const FOLDERS: [&str; 4] = ["/.aws", "/.azure", "/.config/gcloud", "/.kube"];
const POINTERS: [&str; 4] = ["AWS_CONFIG_FILE", "CREDENTIALS", "KUBE_CONFIG", "KUBECONFIG"];

/// `pod` is as the cluster admitted it. Returns the first sign, in words.
pub fn sign(pod: &Pod, service_account: Option<&ObjectMeta>) -> Option<String> {
    let spec = pod.spec.as_ref()?;
    let runner = spec.containers.iter().find(|container| container.name == RUNNER_CONTAINER)?;
    let metas = service_account.into_iter().chain([&pod.metadata]);
    let mut keys =
        metas.flat_map(|meta| meta.annotations.iter().chain(&meta.labels)).flat_map(|map| map.keys());
    let mark = keys.find(|key| MARKS.contains(&key.as_str())).cloned();
    let variable =
        || runner.env.iter().flatten().map(|it| it.name.clone()).find(|it| VARIABLES.contains(&it.as_str()));
    mark.or_else(variable)
        .or_else(|| spec.volumes.iter().flatten().find_map(|volume| credentials_in(volume, runner)))
}

/// A token that only a sidecar mounts, as a mesh's, is none of the engine's.
fn credentials_in(volume: &Volume, runner: &Container) -> Option<String> {
    let path = &runner.volume_mounts.iter().flatten().find(|mount| mount.name == volume.name)?.mount_path;
    let points_here = |it: &EnvVar| {
        POINTERS.iter().any(|part| it.name.contains(part))
            && it.value.as_ref().is_some_and(|file| file.starts_with(path))
    };
    let holds_credentials =
        FOLDERS.iter().any(|it| path.contains(it)) || runner.env.iter().flatten().any(points_here);
    if holds_credentials && !is_self_contained(volume) {
        return Some(format!("files in the volume {}", volume.name));
    }
    let sources = volume.projected.iter().flat_map(|projected| projected.sources.iter().flatten());
    let mut audiences = sources.filter_map(|source| source.service_account_token.as_ref()?.audience.as_ref());
    let token = audiences
        .find(|audience| !audience.is_empty())
        .map(|audience| format!("a token for {audience:.200}"));
    token.or_else(|| volume.csi.as_ref().map(|csi| format!("a volume of {}", csi.driver)))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn sign_of(env: Value, volume: Value, mounted: &str) -> Option<String> {
        let runner = json!({"name": RUNNER_CONTAINER, "env": env, "volumeMounts": [{"name": mounted, "mountPath": "/m"}]});
        sign(
            &serde_json::from_value(json!({"spec": {"containers": [runner], "volumes": [volume]}})).unwrap(),
            None,
        )
    }

    #[test]
    fn injected_credentials_are_told_from_the_clusters_own_token_and_a_meshs() {
        let token = |audience: Value| json!({"name": "v", "projected": {"sources": [{"serviceAccountToken": {"path": "t", "audience": audience}}]}});
        assert_eq!(sign_of(json!([]), token(Value::Null), "v"), None);
        assert_eq!(sign_of(json!([]), token("istio-ca".into()), "other"), None);
        assert_eq!(sign_of(json!([]), token("sts".into()), "v").unwrap(), "a token for sts");
        assert_eq!(
            sign_of(json!([]), json!({"name": "v", "csi": {"driver": "store"}}), "v").unwrap(),
            "a volume of store"
        );
        let host = json!({"name": "v", "hostPath": {"path": "/keys"}});
        let pointer = json!([{"name": "GOOGLE_APPLICATION_CREDENTIALS", "value": "/m/key.json"}]);
        assert_eq!(sign_of(json!([]), host.clone(), "v"), None);
        assert_eq!(sign_of(pointer.clone(), host, "v").unwrap(), "files in the volume v");
        assert_eq!(sign_of(pointer, json!({"name": "v", "secret": {}}), "v"), None);
        let injected = json!([{"name": "AWS_CONTAINER_CREDENTIALS_FULL_URI"}]);
        assert_eq!(sign_of(injected, token(Value::Null), "v").unwrap(), "AWS_CONTAINER_CREDENTIALS_FULL_URI");
    }
}
