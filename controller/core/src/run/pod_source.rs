//! What a run's pod is made from if the live template is unusable, and when no pod may be created at all.

use std::collections::{BTreeMap, BTreeSet};

use belay_api::Reason;

use crate::model::naming::service_account_reference;
use crate::model::{Backend, ConditionError, Inputs, PodSnapshot, PodSource, Run};

/// Everything that a pod would refer to, each as KIND/NAME.
#[derive(Clone, Debug, Default)]
pub struct PodReferences {
    /// The references that exist, each with a checksum. It includes the service accounts of the pod snapshots.
    pub found: BTreeMap<String, String>,
    pub missing: BTreeSet<String>,
    pub missing_optional: BTreeSet<String>,
    /// As in [`PodSnapshot::credentials`].
    pub credentials: String,
    pub namespace_is_terminating: bool,
    /// The volumes that a rescue pod could not mount, by the checksum of a pod snapshot. Read only in a terminating
    /// namespace.
    pub external_volumes: BTreeMap<String, Vec<String>>,
}

impl PodReferences {
    /// An optional Secret that has been deleted counts as missing, because it may have held the credentials.
    pub fn all_exist(&self, earlier: Option<&Inputs>) -> bool {
        !self.namespace_is_terminating
            && self.missing.is_empty()
            && earlier.is_none_or(|earlier| earlier.references.is_disjoint(&self.missing_optional))
    }

    /// Fails if a volume is unavailable. With an empty directory in its place, a provider would find nothing and
    /// report success.
    pub fn source_for_destroy(&self, inputs: &Inputs) -> Result<PodSource, ConditionError> {
        let pod_source = self.source_for_snapshot(inputs, true)?;
        self.lost_volumes(inputs).map_or(Ok(pod_source), Err)
    }

    /// A recovery calls no provider, so it needs a volume only if the state is on it.
    pub fn source_for_recovery(&self, crashed_run: &Run) -> Result<PodSource, ConditionError> {
        let is_own_backend = crashed_run.inputs.location.is_none();
        let pod_source = self.source_for_snapshot(&crashed_run.inputs, is_own_backend)?;
        let may_be_a_file = is_own_backend
            && crashed_run.began_to_apply()
            && crashed_run.backend.as_ref().is_none_or(Backend::is_local);
        self.lost_volumes(&crashed_run.inputs).filter(|_| may_be_a_file).map_or(Ok(pod_source), Err)
    }

    fn lost_volumes(&self, inputs: &Inputs) -> Option<ConditionError> {
        let volumes =
            self.external_volumes.get(&inputs.pod.as_ref()?.blob.sha256).filter(|it| !it.is_empty())?;
        let message = format!(
            "The namespace is being deleted, so no pod can start in it, and none elsewhere can mount these volumes of its \
             pods: {}. Without them a run could report success and leave everything in place. Abandon this object, and \
             then destroy from its stored state, in a namespace that has the volumes.",
            volumes.join(", ")
        );
        Some(ConditionError::new(Reason::RescueImpossible, message))
    }

    /// The pod source for a destroy or a recovery with `inputs`. It fails if a needed cloud identity is lost: a
    /// provider would fall back to the node's role, perhaps in another account, where it finds nothing and reports
    /// success.
    pub fn source_for_snapshot(
        &self,
        inputs: &Inputs,
        needs_identity: bool,
    ) -> Result<PodSource, ConditionError> {
        let Some(pod) = &inputs.pod else {
            return if self.namespace_is_terminating { Err(no_copy()) } else { Ok(PodSource::Live) };
        };
        if !self.namespace_is_terminating {
            if needs_identity && let Some(error) = self.lost_identity(pod) {
                return Err(error);
            }
            return Ok(PodSource::Copy);
        }
        if needs_identity && let Some(identity) = &pod.cloud_identity {
            let message = format!(
                "The namespace is being deleted, so no pod can start in it, and none elsewhere can have the cloud \
                 identity that its pods had ({identity}). Belay does not run as another identity."
            );
            return Err(ConditionError::new(Reason::IdentityLost, message));
        }
        Ok(PodSource::Rescue)
    }

    /// An error for an ordinary run, whose pod would silently start without the default service account.
    pub fn lost_default_identity(&self, earlier: Option<&Inputs>) -> Option<ConditionError> {
        let pod = earlier?.pod.as_ref()?;
        let is_default =
            self.missing_optional.contains(&service_account_reference(pod.service_account.as_ref()?));
        self.lost_identity(pod).filter(|_| is_default)
    }

    fn lost_identity(&self, pod: &PodSnapshot) -> Option<ConditionError> {
        let account = pod.service_account.as_ref()?;
        let identity = pod.cloud_identity.as_ref()?;
        (!self.found.contains_key(&service_account_reference(account))).then(|| {
            let message = format!(
                "The service account {account} is gone, and it was a cloud identity ({identity}). Without it a provider \
                 could act as the node. Create it again, or name another in spec.serviceAccountName."
            );
            ConditionError::new(Reason::IdentityLost, message)
        })
    }

    /// True if `last` failed, and a reference has been created or changed since. A deleted reference does not count,
    /// because a secret store's driver removes its Secret after every pod.
    pub fn are_new_since(&self, last: &Run) -> bool {
        last.error().is_some()
            && self.found.iter().any(|(name, sum)| last.observed.references.get(name) != Some(sum))
    }

    /// True if `last` failed with a pod source that is no longer usable, and `next` replaces it.
    pub fn have_moved_since(&self, last: &Run, next: PodSource) -> bool {
        match (last.pod_source, next) {
            (PodSource::Live, PodSource::Copy) => !self.all_exist(Some(&last.inputs)),
            (before, after) => after == PodSource::Rescue && before != after,
        }
    }
}

/// Checks a destroy's pod after admission. A service account of the same name need not have the same cloud identity.
pub fn stripped_identity(
    last_applied: &PodSnapshot,
    account: Option<&str>,
    identity: Option<&str>,
) -> Option<ConditionError> {
    let lost = last_applied
        .cloud_identity
        .as_ref()
        .filter(|_| identity.is_none() && account == last_applied.service_account.as_deref())?;
    let message = format!(
        "The pod no longer gets the cloud identity that it had ({lost}), so a provider could act as the node. Restore \
         that, or name another account in spec.serviceAccountName."
    );
    Some(ConditionError::new(Reason::IdentityLost, message))
}

pub fn no_copy() -> ConditionError {
    let message = "The namespace is being deleted, so no pod can start in it, and Belay has no copy of the pod to run \
                   elsewhere, as the object has not run since Belay was installed or upgraded.";
    ConditionError::new(Reason::RescueImpossible, message)
}
