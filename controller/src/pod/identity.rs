//! Detects a pod's cloud identity: credentials that depend on its service account or its node, which a copy cannot have.

use belay_api::names::RUNNER_CONTAINER;
use k8s_openapi::api::core::v1::{Container, EnvVar, Pod, Volume};
use kube::api::ObjectMeta;

use super::rescue::is_self_contained;

/// The annotations and labels that grant an identity, on the service account or the pod.
const IDENTITY_KEYS: [&str; 9] = [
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
/// The environment variables that the clouds' admission webhooks inject.
const INJECTED_VARIABLES: [&str; 4] = [
    "ALIBABA_CLOUD_OIDC_TOKEN_FILE",
    "AWS_CONTAINER_CREDENTIALS_FULL_URI",
    "AWS_WEB_IDENTITY_TOKEN_FILE",
    "AZURE_FEDERATED_TOKEN_FILE",
];
/// Where providers look for credentials: directories, and parts of the names of variables that point at files.
const CREDENTIAL_DIRECTORIES: [&str; 4] = ["/.aws", "/.azure", "/.config/gcloud", "/.kube"];
const CREDENTIAL_FILE_VARIABLES: [&str; 4] = ["AWS_CONFIG_FILE", "CREDENTIALS", "KUBE_CONFIG", "KUBECONFIG"];

/// `pod` is as the cluster admitted it. Returns a description of the first evidence of an identity.
pub fn detect_cloud_identity(pod: &Pod, service_account: Option<&ObjectMeta>) -> Option<String> {
    let spec = pod.spec.as_ref()?;
    let runner = spec.containers.iter().find(|container| container.name == RUNNER_CONTAINER)?;
    let metas = service_account.into_iter().chain([&pod.metadata]);
    let mut keys =
        metas.flat_map(|meta| meta.annotations.iter().chain(&meta.labels)).flat_map(|map| map.keys());
    if let Some(key) = keys.find(|key| IDENTITY_KEYS.contains(&key.as_str())) {
        return Some(key.clone());
    }
    if let Some(variable) =
        runner.env.iter().flatten().find(|it| INJECTED_VARIABLES.contains(&it.name.as_str()))
    {
        return Some(variable.name.clone());
    }
    spec.volumes.iter().flatten().find_map(|volume| credentials_in(volume, runner))
}

/// Ignores a volume that only a sidecar mounts, such as a service mesh's token, because the engine cannot read it.
fn credentials_in(volume: &Volume, runner: &Container) -> Option<String> {
    let path = &runner.volume_mounts.iter().flatten().find(|mount| mount.name == volume.name)?.mount_path;
    let points_here = |it: &EnvVar| {
        CREDENTIAL_FILE_VARIABLES.iter().any(|part| it.name.contains(part))
            && it.value.as_ref().is_some_and(|file| file.starts_with(path))
    };
    let holds_credentials = CREDENTIAL_DIRECTORIES.iter().any(|it| path.contains(it))
        || runner.env.iter().flatten().any(points_here);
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

    fn detect(env: Value, volume: Value, mounted: &str) -> Option<String> {
        let runner = json!({"name": RUNNER_CONTAINER, "env": env, "volumeMounts": [{"name": mounted, "mountPath": "/m"}]});
        detect_cloud_identity(
            &serde_json::from_value(json!({"spec": {"containers": [runner], "volumes": [volume]}})).unwrap(),
            None,
        )
    }

    fn token(audience: Value) -> Value {
        let source = json!({"serviceAccountToken": {"path": "t", "audience": audience}});
        json!({"name": "v", "projected": {"sources": [source]}})
    }

    #[test]
    fn a_token_counts_only_with_an_audience_and_in_the_runners_container() {
        assert_eq!(detect(json!([]), token(Value::Null), "v"), None);
        assert_eq!(detect(json!([]), token("istio-ca".into()), "other"), None);
        assert_eq!(detect(json!([]), token("sts".into()), "v").unwrap(), "a token for sts");
    }

    #[test]
    fn a_csi_volume_counts() {
        assert_eq!(
            detect(json!([]), json!({"name": "v", "csi": {"driver": "store"}}), "v").unwrap(),
            "a volume of store"
        );
    }

    #[test]
    fn an_external_volume_counts_only_if_a_credentials_variable_points_into_it() {
        let host = json!({"name": "v", "hostPath": {"path": "/keys"}});
        let pointer = json!([{"name": "GOOGLE_APPLICATION_CREDENTIALS", "value": "/m/key.json"}]);
        assert_eq!(detect(json!([]), host.clone(), "v"), None);
        assert_eq!(detect(pointer.clone(), host, "v").unwrap(), "files in the volume v");
        assert_eq!(detect(pointer, json!({"name": "v", "secret": {}}), "v"), None);
    }

    #[test]
    fn an_injected_variable_counts() {
        let injected = json!([{"name": "AWS_CONTAINER_CREDENTIALS_FULL_URI"}]);
        assert_eq!(detect(injected, token(Value::Null), "v").unwrap(), "AWS_CONTAINER_CREDENTIALS_FULL_URI");
    }
}
