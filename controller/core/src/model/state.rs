//! A state file, its version, and the location of a managed state.

use std::collections::BTreeMap;

use belay_proto::{StateVersion, shorten};
use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::naming::sha256_hex;

/// A lineage is normally a UUID, but anyone who can write the state can make it too long for a record.
const MAX_LINEAGE_BYTES: usize = 256;

/// Selects the Secrets and Leases of the `kubernetes` backend.
pub const BACKEND_SELECTOR: &str = "tfstate=true";

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Location {
    pub namespace: String,
    pub workspace: String,
    pub suffix: String,
    /// The user's labels. They are not part of the state's identity.
    pub labels: BTreeMap<String, String>,
}

impl Location {
    pub fn secret_name(&self) -> String {
        format!("tfstate-{}-{}", self.workspace, self.suffix)
    }

    pub fn lease_name(&self) -> String {
        format!("lock-{}", self.secret_name())
    }

    pub fn identity(&self) -> String {
        format!("{}/{}", self.namespace, self.secret_name())
    }

    /// Terraform finds the state by these labels, and treats it as empty without them.
    pub fn all_labels(&self) -> BTreeMap<String, String> {
        let backend_labels = [
            ("tfstate", "true"),
            ("tfstateSecretSuffix", &self.suffix),
            ("tfstateWorkspace", &self.workspace),
            ("app.kubernetes.io/managed-by", "terraform"),
        ];
        let mut labels = self.labels.clone();
        labels.extend(backend_labels.map(|(key, value)| (key.to_owned(), value.to_owned())));
        labels
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Version {
    pub lineage: String,
    pub serial: u64,
}

impl Version {
    pub fn descends_from(&self, earlier: &Version) -> bool {
        StateVersion::from(self.clone()).descends_from(&earlier.clone().into())
    }

    /// `None` if the runner found no state.
    pub fn found(StateVersion { lineage, serial }: StateVersion) -> Option<Self> {
        (!lineage.is_empty()).then(|| Self { lineage: shorten(lineage, MAX_LINEAGE_BYTES), serial })
    }
}

impl From<Version> for StateVersion {
    fn from(Version { lineage, serial }: Version) -> Self {
        Self { lineage, serial }
    }
}

impl std::fmt::Display for Version {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}/{}", self.lineage, self.serial)
    }
}

/// A state file, and the few fields that the controller reads from it.
#[derive(Clone)]
pub struct State {
    pub content: Bytes,
    pub sha256: String,
    pub version: Version,
    /// True if there is nothing to destroy. Always false for an encrypted state.
    pub is_empty: bool,
}

/// All that the core knows of a state file.
#[derive(Clone, Debug, PartialEq)]
pub struct StateSummary {
    pub sha256: String,
    pub version: Version,
    /// As in [`State::is_empty`].
    pub is_empty: bool,
    /// Before compression.
    pub bytes: usize,
}

impl State {
    pub fn summary(&self) -> StateSummary {
        StateSummary {
            sha256: self.sha256.clone(),
            version: self.version.clone(),
            is_empty: self.is_empty,
            bytes: self.content.len(),
        }
    }

    /// What `output -json` prints. Absent if the state is encrypted, or is not as an engine writes it.
    pub fn outputs_json(&self) -> Option<String> {
        belay_tfstate::outputs_json(&self.content)
    }

    /// The error never quotes the content.
    pub fn parse(content: Bytes) -> Result<Self, String> {
        let header = belay_tfstate::Header::parse(&content).map_err(|error| error.to_string())?;
        Ok(Self {
            sha256: sha256_hex(&content),
            is_empty: header.has_only_data_sources(),
            version: Version { lineage: shorten(header.lineage, MAX_LINEAGE_BYTES), serial: header.serial },
            content,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_encrypted_state_is_never_taken_for_empty() {
        let parse = |text: &'static str| State::parse(Bytes::from(text)).unwrap();
        assert!(parse(r#"{"lineage": "a", "serial": 1, "resources": []}"#).is_empty);
        assert!(parse(r#"{"lineage": "a", "serial": 1, "resources": [{"mode": "data"}]}"#).is_empty);
        assert!(!parse(r#"{"lineage": "a", "serial": 1, "resources": [{"mode": "managed"}]}"#).is_empty);
        assert!(!parse(r#"{"lineage": "a", "serial": 1, "encrypted_data": "..."}"#).is_empty);
    }

    #[test]
    fn an_error_does_not_quote_the_state() {
        let error = State::parse(Bytes::from(r#"{"lineage": "a", "serial": "hunter2"}"#)).err().unwrap();
        assert!(!error.contains("hunter2"), "{error}");
    }
}
