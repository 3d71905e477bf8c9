use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{
    Affinity, Container, EnvFromSource, EnvVar, HostAlias, ResourceRequirements, SecurityContext, Toleration,
    Volume, VolumeMount,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct RunnerPodTemplate {
    /// Labels and annotations for the pod.
    pub metadata: Option<RunnerPodMetadata>,
    /// Settings for the pod and for its container `tf-runner`. They mean the same as in a Pod.
    pub spec: Option<RunnerPodSpec>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct RunnerPodMetadata {
    /// Labels to add to the pod.
    pub labels: Option<BTreeMap<String, String>>,
    /// Annotations to add to the pod. They override Belay's own, which ask cluster-autoscaler and Karpenter
    /// not to evict the pod.
    pub annotations: Option<BTreeMap<String, String>>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RunnerPodSpec {
    /// The container image. It needs only an engine on its `PATH`, because an init container copies the
    /// runner in.
    ///
    /// Default: the chart's `runner.image`.
    pub image: Option<String>,
    /// Environment variables for the runner and the engine.
    pub env: Option<Vec<EnvVar>>,
    /// Secrets and ConfigMaps whose keys become environment variables, such as cloud credentials.
    pub env_from: Option<Vec<EnvFromSource>>,
    /// Labels that the pod's node must have.
    pub node_selector: Option<BTreeMap<String, String>>,
    /// The pod's scheduling constraints.
    pub affinity: Option<Affinity>,
    /// The taints that the pod tolerates.
    pub tolerations: Option<Vec<Toleration>>,
    /// More volumes for the pod. It already has `temp` at `/tmp`, and `home` at `/home/runner`.
    pub volumes: Option<Vec<Volume>>,
    /// More volume mounts for the runner's container.
    pub volume_mounts: Option<Vec<VolumeMount>>,
    /// More init containers for the pod.
    pub init_containers: Option<Vec<Container>>,
    /// Entries for the pod's `/etc/hosts`.
    pub host_aliases: Option<Vec<HostAlias>>,
    /// The pod's priority class.
    pub priority_class_name: Option<String>,
    /// Replaces the security context of the runner's container.
    ///
    /// Default: user 65532, a read-only root file system, and the `restricted` Pod Security level.
    pub security_context: Option<SecurityContext>,
    /// The CPU and memory requests and limits of the runner's container.
    pub resources: Option<ResourceRequirements>,
}
