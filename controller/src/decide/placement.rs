//! What a run's pod is made from when the live template can no longer serve, and when no pod may be made at all.

use std::collections::{BTreeMap, BTreeSet};

use belay_api::Reason;

use crate::problem::Problem;
use crate::runner::references::service_account_reference;
use crate::store::record::{Backend, Inputs, KeptPod, Placement, Run};

/// The state of all that a pod would refer to, each as KIND/NAME.
#[derive(Clone, Debug, Default)]
pub struct Surroundings {
    /// Each with a checksum. It covers the service accounts of the kept pods too.
    pub found: BTreeMap<String, String>,
    pub missing: BTreeSet<String>,
    pub missing_optional: BTreeSet<String>,
    /// As in [`KeptPod::credentials`].
    pub credentials: String,
    pub namespace_is_terminating: bool,
    /// The volumes that a rescue could not mount, by the checksum of a pod's copy. Read only in a terminating namespace.
    pub external_volumes: BTreeMap<String, Vec<String>>,
}

impl Surroundings {
    /// An optional Secret that has gone counts, as it may have held the credentials.
    pub fn are_whole(&self, earlier: Option<&Inputs>) -> bool {
        !self.namespace_is_terminating
            && self.missing.is_empty()
            && earlier.is_none_or(|earlier| earlier.references.is_disjoint(&self.missing_optional))
    }

    /// With an empty folder in place of a volume, a provider would find nothing there and report success.
    pub fn place_destroy(&self, inputs: &Inputs) -> Result<Placement, Problem> {
        let placement = self.place_copy(inputs, true)?;
        self.lost_volumes(inputs).map_or(Ok(placement), Err)
    }

    /// A recovery calls no provider, so it needs a volume only if the state is on it.
    pub fn place_recovery(&self, dead: &Run) -> Result<Placement, Problem> {
        let is_own_backend = dead.inputs.location.is_none();
        let placement = self.place_copy(&dead.inputs, is_own_backend)?;
        let may_be_a_file =
            is_own_backend && dead.began_to_apply() && dead.backend.as_ref().is_none_or(Backend::is_local);
        self.lost_volumes(&dead.inputs).filter(|_| may_be_a_file).map_or(Ok(placement), Err)
    }

    fn lost_volumes(&self, inputs: &Inputs) -> Option<Problem> {
        let volumes =
            self.external_volumes.get(&inputs.pod.as_ref()?.blob.sha256).filter(|it| !it.is_empty())?;
        let message = format!(
            "The namespace is being deleted, so no pod can start in it, and none elsewhere can mount these volumes of its \
             pods: {}. Without them a run could report success and leave everything in place. Let this object go, and \
             then destroy from its kept state, in a namespace that has the volumes.",
            volumes.join(", ")
        );
        Some(Problem::new(Reason::RescueImpossible, message))
    }

    /// For a destroy or a recovery with `inputs`. Without credentials, a provider falls back to the node's role,
    /// perhaps in another account, where it finds nothing and reports success.
    pub fn place_copy(&self, inputs: &Inputs, needs_identity: bool) -> Result<Placement, Problem> {
        match (&inputs.pod, self.namespace_is_terminating) {
            (None, false) => Ok(Placement::Live),
            (None, true) => Err(no_copy()),
            (Some(KeptPod { cloud_identity: Some(sign), .. }), true) if needs_identity => {
                let message = format!(
                    "The namespace is being deleted, so no pod can start in it, and none elsewhere can have the cloud \
                     identity that its pods had ({sign}). Belay does not run as another."
                );
                Err(Problem::new(Reason::IdentityLost, message))
            }
            (Some(_), true) => Ok(Placement::Rescue),
            (Some(pod), false) => {
                self.lost_identity(pod).filter(|_| needs_identity).map_or(Ok(Placement::Copy), Err)
            }
        }
    }

    /// For an ordinary run, whose pod would go without the default service account and say nothing.
    pub fn lost_default_identity(&self, earlier: Option<&Inputs>) -> Option<Problem> {
        let pod = earlier?.pod.as_ref()?;
        let is_default =
            self.missing_optional.contains(&service_account_reference(pod.service_account.as_ref()?));
        self.lost_identity(pod).filter(|_| is_default)
    }

    fn lost_identity(&self, pod: &KeptPod) -> Option<Problem> {
        let (account, sign) = (pod.service_account.as_ref()?, pod.cloud_identity.as_ref()?);
        (!self.found.contains_key(&service_account_reference(account))).then(|| {
            let message = format!(
                "The service account {account} is gone, and it was a cloud identity ({sign}). Without it a provider \
                 could act as the node. Create it again, or name another in spec.serviceAccountName."
            );
            Problem::new(Reason::IdentityLost, message)
        })
    }

    /// Whether `last` failed in surroundings that have been mended since. One that goes is no cause: a secret
    /// store's driver removes its Secret after every pod.
    pub fn are_new_since(&self, last: &Run) -> bool {
        last.problem().is_some()
            && self.found.iter().any(|(name, sum)| last.saw.references.get(name) != Some(sum))
    }

    /// Whether `last` failed in a place that has been given up since, for `next`.
    pub fn have_moved_since(&self, last: &Run, next: Placement) -> bool {
        match (last.placement, next) {
            (Placement::Live, Placement::Copy) => !self.are_whole(Some(&last.inputs)),
            (before, after) => after == Placement::Rescue && before != after,
        }
    }
}

/// For a destroy's pod as it was admitted: an account of the same name need not be the same identity.
pub fn stripped_identity(kept: &KeptPod, account: Option<&str>, sign: Option<&str>) -> Option<Problem> {
    let lost = kept
        .cloud_identity
        .as_ref()
        .filter(|_| sign.is_none() && account == kept.service_account.as_deref())?;
    let message = format!(
        "The pod no longer gets the cloud identity that it had ({lost}), so a provider could act as the node. Restore \
         that, or name another account in spec.serviceAccountName."
    );
    Some(Problem::new(Reason::IdentityLost, message))
}

pub fn no_copy() -> Problem {
    let message = "The namespace is being deleted, so no pod can start in it, and Belay has no copy of the pod to run \
                   elsewhere, as the object has not run since Belay was installed or upgraded.";
    Problem::new(Reason::RescueImpossible, message)
}
