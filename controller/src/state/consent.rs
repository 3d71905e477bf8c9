//! A state's history is keyed by the name of its namespace, and another tenant can later get that name. So a version
//! that was stored for an earlier namespace can be read only with a cluster administrator's consent. The consent is a
//! ConfigMap in Belay's own namespace.

use belay_core::model::Result;
use belay_core::model::naming::sha256_hex;
use belay_core::model::{Location, StateRevision};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{ConfigMap, Namespace};
use kube::{Api, ResourceExt};

use super::secret::StateStore;

/// The namespace that currently has the name.
pub(super) struct PresentNamespace {
    pub uid: String,
    created_at: Timestamp,
}

impl PresentNamespace {
    pub fn wrote(&self, revision: &StateRevision) -> bool {
        match &revision.namespace_uid {
            Some(uid) => *uid == self.uid,
            None => revision.at >= self.created_at,
        }
    }

    /// The name of the ConfigMap that lets this namespace read `revision`. It is specific to this namespace and to
    /// the one that wrote `revision`.
    fn consent_name(&self, revision: &StateRevision) -> String {
        let earlier = revision.namespace_uid.as_deref().unwrap_or_default();
        format!("belay-restore-{:.16}", sha256_hex(format!("{earlier}/{}", self.uid)))
    }
}

impl StateStore {
    pub(super) async fn namespace(&self, location: &Location) -> Result<PresentNamespace> {
        let namespace = Api::<Namespace>::all(self.client.clone()).get_metadata(&location.namespace).await?;
        Ok(PresentNamespace {
            uid: namespace.uid().unwrap_or_default(),
            created_at: namespace.creation_timestamp().map_or(Timestamp::MAX, |time| time.0),
        })
    }

    /// Returns `None` if `revision` may be read. Otherwise it returns what a cluster administrator must do.
    pub(super) async fn missing_consent(
        &self,
        namespace: &PresentNamespace,
        revision: &StateRevision,
    ) -> Result<Option<String>> {
        if namespace.wrote(revision) {
            return Ok(None);
        }
        let name = namespace.consent_name(revision);
        let own_namespace = self.documents.secrets.namespace().unwrap_or_default();
        let consents = Api::<ConfigMap>::namespaced(self.client.clone(), own_namespace);
        if consents.get_metadata_opt(&name).await?.is_some() {
            return Ok(None);
        }
        Ok(Some(format!(
            "It was stored for an earlier namespace of this name, so a cluster administrator must consent first, with \
             `kubectl create configmap {name} -n {own_namespace}`."
        )))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{at, revision};

    fn namespace(uid: &str, created_at: i64) -> PresentNamespace {
        PresentNamespace { uid: uid.into(), created_at: at(created_at) }
    }

    #[test]
    fn a_revision_belongs_to_the_namespace_with_its_uid_or_without_a_uid_to_an_older_namespace() {
        let version = revision("first", "a", 1);
        assert!(namespace("first", 5).wrote(&version));
        assert!(!namespace("second", -5).wrote(&version));
        let without_uid = StateRevision { namespace_uid: None, ..version };
        assert!(namespace("first", -5).wrote(&without_uid));
        assert!(!namespace("second", 5).wrote(&without_uid));
    }

    #[test]
    fn a_consent_is_for_one_pair_of_namespaces() {
        let name = |earlier, present| namespace(present, 0).consent_name(&revision(earlier, "a", 1));
        assert_ne!(name("first", "second"), name("first", "third"));
        assert_ne!(name("first", "third"), name("second", "third"));
    }
}
