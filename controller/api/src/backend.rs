//! The parts of a spec that say where the state is, and how it is locked.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::DataKind;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct BackendConfig {
    /// Uses the backend that the module declares.
    pub disable: Option<bool>,
    /// HCL for the inside of a terraform block, such as a backend block. It overrides the module's.
    pub custom_configuration: Option<String>,
    /// The last part of the state Secret's name.
    pub secret_suffix: Option<String>,
    /// Keeps the state in this cluster, even where configPath is set.
    pub in_cluster_config: Option<bool>,
    /// A kubeconfig in the runner's pod, with which the engine itself uses the kubernetes backend.
    pub config_path: Option<String>,
    /// Labels for the state's Secret and Lease.
    pub labels: Option<BTreeMap<String, String>>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct BackendConfigsReference {
    pub kind: DataKind,
    pub name: String,
    /// All keys if unset.
    pub keys: Option<Vec<String>>,
    /// Whether the Secret, the ConfigMap or a listed key may be absent.
    pub optional: Option<bool>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Cloud {
    pub organization: String,
    pub workspaces: CloudWorkspaces,
    /// The engine's default if unset. OpenTofu has none.
    pub hostname: Option<String>,
    /// Whoever can read this object can read it. Prefer cliConfigSecretRef.
    pub token: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct CloudWorkspaces {
    pub name: Option<String>,
    /// In place of a name. spec.workspace picks one of the workspaces that have them.
    pub tags: Option<Vec<String>>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct StateLocking {
    /// "yes" frees the lock that lockIdentifier names. The locks of Belay's own dead runs are always freed, and
    /// "auto" frees no others.
    pub force_unlock: Option<ForceUnlock>,
    pub lock_identifier: Option<String>,
    /// How long the engine waits for the lock of your own backend, before the run ends and is tried again.
    pub lock_timeout: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum ForceUnlock {
    Yes,
    No,
    Auto,
}
