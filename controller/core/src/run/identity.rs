//! Checks that a pod, as the cluster admitted it, has its cloud identity. Without one a provider falls back on the
//! node's role, which may be in another account.

use std::collections::BTreeSet;

use belay_api::Reason;
use belay_api::names::DEFAULT_SERVICE_ACCOUNT;

use crate::model::{ConditionError, PodSnapshot};

#[derive(Clone, Debug, Default)]
pub struct PodIdentity {
    /// The service account that Belay gave the pod.
    pub service_account: Option<String>,
    /// As in [`PodSnapshot::cloud_identity`].
    pub cloud_identity: Option<String>,
    /// The clouds in which the pod has a workload identity.
    pub clouds: BTreeSet<String>,
    /// As in [`PodSnapshot::account_clouds`].
    pub account_clouds: BTreeSet<String>,
    pub missed_injection: Option<MissedInjection>,
}

/// A cloud's admission webhook has let the pod pass unchanged, as it does while it is down.
#[derive(Clone, Debug, PartialEq)]
pub struct MissedInjection {
    /// The annotation or the label that asks for the identity.
    pub key: &'static str,
    /// The environment variable that the webhook should have set.
    pub variable: &'static str,
}

/// `earlier` is the pod of the last applied inputs. The run is retried, because a new pod may get the identity.
pub fn missing(
    pod: &PodIdentity,
    earlier: Option<&PodSnapshot>,
    needs_account: bool,
) -> Option<ConditionError> {
    let earlier = earlier.filter(|earlier| earlier.service_account == pod.service_account);
    let cause = if needs_account && pod.service_account.is_none() {
        format!(
            "Belay is installed to run as the service account {DEFAULT_SERVICE_ACCOUNT} in this namespace, and that does \
             not exist. Create it, or name another in spec.serviceAccountName."
        )
    } else if let Some(MissedInjection { key, variable }) = &pod.missed_injection {
        format!(
            "{key} asks for a cloud identity, but no admission webhook gave the pod {variable}. If this lasts, repair \
             that webhook, or remove {key}."
        )
    } else {
        let cloud = earlier?.account_clouds.difference(&pod.clouds).next()?;
        format!(
            "The pod's service account no longer gives it the identity in {cloud} that the last applied run had. If this \
             lasts, restore that identity, or name another account in spec.serviceAccountName."
        )
    };
    let message = format!("The engine was not started, because a provider could act as the node. {cause}");
    Some(ConditionError::new(Reason::IdentityMissing, message))
}
