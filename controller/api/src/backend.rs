//! The parts of a spec that say where the state is, and how it is locked.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::DataKind;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct BackendConfig {
    /// Turns off managed state, and uses the backend that the module declares. The other fields of
    /// `backendConfig` then have no effect.
    ///
    /// Default: `false`.
    pub disable: Option<bool>,
    /// HCL for the inside of a `terraform` block, such as `backend "s3" {}`. It overrides the module's
    /// backend.
    pub custom_configuration: Option<String>,
    /// The last part of the names of the state's Secret and Lease. Setting it also allows managed state to
    /// override a backend that the module declares.
    ///
    /// Default: the object's name.
    pub secret_suffix: Option<String>,
    /// Uses managed state even if `configPath` is set.
    ///
    /// Default: `false`.
    pub in_cluster_config: Option<bool>,
    /// The path of a kubeconfig in the runner pod. The engine then uses its own `kubernetes` backend with
    /// that kubeconfig, in place of managed state.
    pub config_path: Option<String>,
    /// Labels for the state's Secret and Lease.
    pub labels: Option<BTreeMap<String, String>>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct BackendConfigsReference {
    /// The kind of the object to read.
    pub kind: DataKind,
    /// The name of the Secret or ConfigMap.
    pub name: String,
    /// The keys to read. A missing key is an error unless `optional` is set.
    ///
    /// Default: all keys.
    pub keys: Option<Vec<String>>,
    /// Allows the Secret, the ConfigMap or a listed key to be missing. The missing settings are left out.
    ///
    /// Default: `false`.
    pub optional: Option<bool>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Cloud {
    /// The organization that has the workspace.
    pub organization: String,
    /// Selects the workspace. Set either `name` or `tags`.
    pub workspaces: CloudWorkspaces,
    /// The host name of the service.
    ///
    /// Default: the engine's default, which OpenTofu does not have.
    pub hostname: Option<String>,
    /// An API token. Anyone who can read this object can read it, so prefer `cliConfigSecretRef`.
    pub token: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct CloudWorkspaces {
    /// The name of the workspace.
    pub name: Option<String>,
    /// The tags of the candidate workspaces. `spec.workspace` selects one of them, which must already exist.
    pub tags: Option<Vec<String>>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct StateLocking {
    /// `yes` releases someone else's lock if its id is `lockIdentifier`. Put `yes` and `no` in quotes. `auto`
    /// acts like `no`, because Belay always releases the locks of its own crashed runs. See
    /// docs/state.md#releasing-a-lock.
    ///
    /// Default: `no`.
    pub force_unlock: Option<ForceUnlock>,
    /// The id of the lock that `forceUnlock` releases, from `status.lock.pending`.
    pub lock_identifier: Option<String>,
    /// How long the engine waits for the lock of your own backend before the run ends and is retried, such as
    /// `30s`. For managed state, the controller waits for the lock without starting a pod.
    ///
    /// Default: `0s`.
    pub lock_timeout: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum ForceUnlock {
    Yes,
    No,
    Auto,
}
