//! What a run's pod is made from when the live template can no longer serve, and when no pod may be made at all.

use std::collections::{BTreeMap, BTreeSet};

use belay_api::Reason;

use crate::model::naming::service_account_reference;
use crate::model::{Backend, ConditionError, Inputs, PodSnapshot, PodSource, Run};

/// The state of all that a pod would refer to, each as KIND/NAME.
#[derive(Clone, Debug, Default)]
pub struct PodReferences {
    /// Each with a checksum. It covers the service accounts of the kept pods too.
    pub found: BTreeMap<String, String>,
    pub missing: BTreeSet<String>,
    pub missing_optional: BTreeSet<String>,
    /// As in [`PodSnapshot::credentials`].
    pub credentials: String,
    pub namespace_is_terminating: bool,
    /// The volumes that a rescue could not mount, by the checksum of a pod's copy. Read only in a terminating namespace.
    pub external_volumes: BTreeMap<String, Vec<String>>,
}

impl PodReferences {
    /// An optional Secret that has gone counts, as it may have held the credentials.
    pub fn all_exist(&self, earlier: Option<&Inputs>) -> bool {
        !self.namespace_is_terminating
            && self.missing.is_empty()
            && earlier.is_none_or(|earlier| earlier.references.is_disjoint(&self.missing_optional))
    }

    /// With an empty folder in place of a volume, a provider would find nothing there and report success.
    pub fn place_destroy(&self, inputs: &Inputs) -> Result<PodSource, ConditionError> {
        let pod_source = self.place_copy(inputs, true)?;
        self.lost_volumes(inputs).map_or(Ok(pod_source), Err)
    }

    /// A recovery calls no provider, so it needs a volume only if the state is on it.
    pub fn place_recovery(&self, crashed_run: &Run) -> Result<PodSource, ConditionError> {
        let is_own_backend = crashed_run.inputs.location.is_none();
        let pod_source = self.place_copy(&crashed_run.inputs, is_own_backend)?;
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
             pods: {}. Without them a run could report success and leave everything in place. Let this object go, and \
             then destroy from its kept state, in a namespace that has the volumes.",
            volumes.join(", ")
        );
        Some(ConditionError::new(Reason::RescueImpossible, message))
    }

    /// For a destroy or a recovery with `inputs`. Without credentials, a provider falls back to the node's role,
    /// perhaps in another account, where it finds nothing and reports success.
    pub fn place_copy(&self, inputs: &Inputs, needs_identity: bool) -> Result<PodSource, ConditionError> {
        match (&inputs.pod, self.namespace_is_terminating) {
            (None, false) => Ok(PodSource::Live),
            (None, true) => Err(no_copy()),
            (Some(PodSnapshot { cloud_identity: Some(sign), .. }), true) if needs_identity => {
                let message = format!(
                    "The namespace is being deleted, so no pod can start in it, and none elsewhere can have the cloud \
                     identity that its pods had ({sign}). Belay does not run as another."
                );
                Err(ConditionError::new(Reason::IdentityLost, message))
            }
            (Some(_), true) => Ok(PodSource::Rescue),
            (Some(pod), false) => {
                self.lost_identity(pod).filter(|_| needs_identity).map_or(Ok(PodSource::Copy), Err)
            }
        }
    }

    /// For an ordinary run, whose pod would go without the default service account and say nothing.
    pub fn lost_default_identity(&self, earlier: Option<&Inputs>) -> Option<ConditionError> {
        let pod = earlier?.pod.as_ref()?;
        let is_default =
            self.missing_optional.contains(&service_account_reference(pod.service_account.as_ref()?));
        self.lost_identity(pod).filter(|_| is_default)
    }

    fn lost_identity(&self, pod: &PodSnapshot) -> Option<ConditionError> {
        let (account, sign) = (pod.service_account.as_ref()?, pod.cloud_identity.as_ref()?);
        (!self.found.contains_key(&service_account_reference(account))).then(|| {
            let message = format!(
                "The service account {account} is gone, and it was a cloud identity ({sign}). Without it a provider \
                 could act as the node. Create it again, or name another in spec.serviceAccountName."
            );
            ConditionError::new(Reason::IdentityLost, message)
        })
    }

    /// Whether `last` failed in surroundings that have been mended since. One that goes is no cause: a secret
    /// store's driver removes its Secret after every pod.
    pub fn are_new_since(&self, last: &Run) -> bool {
        last.problem().is_some()
            && self.found.iter().any(|(name, sum)| last.observed.references.get(name) != Some(sum))
    }

    /// Whether `last` failed in a place that has been given up since, for `next`.
    pub fn have_moved_since(&self, last: &Run, next: PodSource) -> bool {
        match (last.pod_source, next) {
            (PodSource::Live, PodSource::Copy) => !self.all_exist(Some(&last.inputs)),
            (before, after) => after == PodSource::Rescue && before != after,
        }
    }
}

/// For a destroy's pod as it was admitted: an account of the same name need not be the same identity.
pub fn stripped_identity(
    kept: &PodSnapshot,
    account: Option<&str>,
    sign: Option<&str>,
) -> Option<ConditionError> {
    let lost = kept
        .cloud_identity
        .as_ref()
        .filter(|_| sign.is_none() && account == kept.service_account.as_deref())?;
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
