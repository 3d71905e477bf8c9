//! Which state a run uses: the backend that `init` recorded, the environment variables that locate it, and the workspace.
//!
//! Only settings that are known to locate a state are read, so credentials never count. Stored identities are
//! compared with new ones, so any change to what is hashed would make every existing state look like a different one.

mod address;
mod backends;
mod kubeconfig;
mod postgres;
#[cfg(test)]
mod tests;

use std::path::Path;

use belay_proto::StateIdentity;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::record::BackendRecord;
use crate::environment::Environment;

/// These parts are hashed but never shown, because they could hold an unrecognized credential.
const NOT_SHOWN: [&str; 2] = ["query", "settings"];
const SHORT_ID_DIGITS: usize = 8;

/// The values that locate a state within its type of backend. An empty value means the default.
type Parts = Vec<(&'static str, String)>;

/// A backend's settings as the engine resolves them.
struct Settings<'a> {
    record: &'a BackendRecord,
    environment: Environment<'a>,
}

pub fn identify(
    record: &BackendRecord,
    workspace: &str,
    module_dir: &Path,
    environment: Environment<'_>,
) -> StateIdentity {
    let (kind, mut parts) = backends::locate(&Settings { record, environment }, workspace, module_dir);
    parts.retain(|(_, value)| !value.is_empty());
    let id = hex::encode(Sha256::digest(json!([kind, parts]).to_string()));
    parts.retain(|(name, _)| !NOT_SHOWN.contains(name));
    let shown: Vec<String> = parts.iter().map(|(name, value)| format!("{name}={value}")).collect();
    StateIdentity { id, description: format!("{kind} ({})", shown.join(", ")) }
}

/// As in [`belay_proto::RunStatus::state_secret_checksum`].
pub fn secret_checksum(
    record: &BackendRecord,
    workspace: &str,
    module_dir: &Path,
    environment: Environment<'_>,
) -> String {
    let secret = backends::secret_in_own_cluster(&Settings { record, environment }, workspace, module_dir);
    secret.map(|secret| hex::encode(Sha256::digest(secret))).unwrap_or_default()
}

/// True if the backend's settings name a kubeconfig, which may select a different cluster later.
pub fn depends_on_kubeconfig(record: &BackendRecord) -> bool {
    let settings = Settings { record, environment: &|_| None };
    record.kind == "kubernetes"
        && backends::kubeconfig_in_use(&settings).is_some_and(|files| !files.is_empty())
}

/// Describes two different states so that the descriptions differ, even if the difference is redacted or not shown.
pub fn describe_both(states: [&StateIdentity; 2]) -> [String; 2] {
    let [first, second] = states;
    states.map(|state| {
        if first.description == second.description {
            format!("{} with the checksum {:.SHORT_ID_DIGITS$}", state.description, state.id)
        } else {
            state.description.clone()
        }
    })
}

impl Settings<'_> {
    /// The setting at `path`, such as `endpoints/s3`, or else the first of `variables` that is set.
    fn get(&self, path: &str, variables: &[&str]) -> Option<String> {
        let written = match self.value(path) {
            Some(Value::String(text)) => Some(text.clone()),
            Some(Value::Bool(flag)) => Some(flag.to_string()),
            _ => None,
        };
        written.filter(|text| !text.is_empty()).or_else(|| self.variable(variables))
    }

    fn text(&self, path: &str) -> String {
        self.get(path, &[]).unwrap_or_default()
    }

    fn or(&self, path: &str, variables: &[&str], default: &str) -> String {
        self.get(path, variables).unwrap_or_else(|| default.to_owned())
    }

    fn value(&self, path: &str) -> Option<&Value> {
        let mut names = path.split('/');
        let top = self.record.config.get(names.next()?)?;
        names.try_fold(top, |value, name| value.get(name))
    }

    fn variable(&self, names: &[&str]) -> Option<String> {
        names.iter().find_map(|name| (self.environment)(name).filter(|value| !value.is_empty()))
    }
}
