//! What the spec shows of the environment of a runner's pod.

use belay_api::TerraformSpec;
use k8s_openapi::api::core::v1::EnvVar;

use super::variables;

/// The engine reads input variables from the environment variables that have these prefixes.
const VARIABLE_PREFIXES: [&str; 2] = ["TF_VAR_", "TF_CLI_ARGS"];

/// The values in the pod's environment that the controller cannot see.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum PodOnlyValues {
    #[default]
    Nothing,
    /// Values from which a script or a provider could take a path.
    Values,
    /// Values that may set an input variable.
    Variables,
}

pub fn literal_values(spec: &TerraformSpec) -> impl Iterator<Item = String> {
    entries(spec).filter_map(|entry| entry.value)
}

pub fn pod_only_values(spec: &TerraformSpec) -> PodOnlyValues {
    let pod = spec.runner_pod_template.as_ref().and_then(|template| template.spec.as_ref());
    let whole_sources = pod.into_iter().flat_map(|pod| pod.env_from.iter().flatten()).map(|source| {
        let prefix = source.prefix.as_deref().unwrap_or_default();
        let may_set =
            VARIABLE_PREFIXES.iter().any(|name| name.starts_with(prefix) || prefix.starts_with(name));
        if may_set { PodOnlyValues::Variables } else { PodOnlyValues::Values }
    });
    whole_sources.chain(entries(spec).map(|entry| classify_entry(&entry))).max().unwrap_or_default()
}

fn classify_entry(entry: &EnvVar) -> PodOnlyValues {
    let value = entry.value.as_deref().unwrap_or_default();
    // The kubelet expands `$(NAME)`, and a file of variables may come from a volume.
    let is_indirect = value.contains("$(") || value.contains("-var-file");
    let is_reference = entry.value_from.as_ref().is_some_and(|from| from.resource_field_ref.is_none());
    if !is_indirect && !is_reference {
        PodOnlyValues::Nothing
    } else if VARIABLE_PREFIXES.iter().any(|name| entry.name.starts_with(name)) {
        PodOnlyValues::Variables
    } else {
        PodOnlyValues::Values
    }
}

fn entries(spec: &TerraformSpec) -> impl Iterator<Item = EnvVar> {
    let pod = spec.runner_pod_template.as_ref().and_then(|template| template.spec.as_ref());
    pod.into_iter().flat_map(|pod| pod.env.iter().flatten()).cloned().chain(variables::from_pod(spec))
}
