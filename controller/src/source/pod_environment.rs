//! What the spec shows of the environment of a runner's pod.

use belay_api::TerraformSpec;
use k8s_openapi::api::core::v1::EnvVar;

use super::variables;

/// The names from which the engine takes the values of variables begin with these.
const VARIABLES: [&str; 2] = ["TF_VAR_", "TF_CLI_ARGS"];

/// Which values only the pod can see.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Unseen {
    #[default]
    Nothing,
    /// Some that a script or a provider could take a path from.
    Values,
    /// Some that may set a variable.
    Variables,
}

pub fn literal_values(spec: &TerraformSpec) -> impl Iterator<Item = String> {
    entries(spec).filter_map(|entry| entry.value)
}

pub fn unseen(spec: &TerraformSpec) -> Unseen {
    let pod = spec.runner_pod_template.as_ref().and_then(|template| template.spec.as_ref());
    let whole_sources = pod.into_iter().flat_map(|pod| pod.env_from.iter().flatten()).map(|source| {
        let prefix = source.prefix.as_deref().unwrap_or_default();
        let may_set = VARIABLES.iter().any(|name| name.starts_with(prefix) || prefix.starts_with(name));
        if may_set { Unseen::Variables } else { Unseen::Values }
    });
    whole_sources.chain(entries(spec).map(|entry| unseen_in(&entry))).max().unwrap_or_default()
}

fn unseen_in(entry: &EnvVar) -> Unseen {
    let value = entry.value.as_deref().unwrap_or_default();
    // The kubelet expands `$(NAME)`, and a file of variables may come from a volume.
    let is_indirect = value.contains("$(") || value.contains("-var-file");
    let is_from_elsewhere = entry.value_from.as_ref().is_some_and(|from| from.resource_field_ref.is_none());
    if !is_indirect && !is_from_elsewhere {
        Unseen::Nothing
    } else if VARIABLES.iter().any(|name| entry.name.starts_with(name)) {
        Unseen::Variables
    } else {
        Unseen::Values
    }
}

fn entries(spec: &TerraformSpec) -> impl Iterator<Item = EnvVar> {
    let pod = spec.runner_pod_template.as_ref().and_then(|template| template.spec.as_ref());
    pod.into_iter().flat_map(|pod| pod.env.iter().flatten()).cloned().chain(variables::from_pod(spec))
}
