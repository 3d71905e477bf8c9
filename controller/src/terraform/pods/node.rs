//! The node of a pod that is slow to start. Such a pod is not Ready anyway, so it does not change when its node dies.

use belay_core::model::Result;
use belay_core::model::api_error::refusal;
use belay_core::run::active::PodState;
use jiff::SignedDuration;
use k8s_openapi::api::core::v1::{Node, Pod};
use kube::{Api, Client, ResourceExt};
use tracing::warn;

/// The scheduler can still choose a node that has just failed, until that has its taint.
const TAINT_DELAY: SignedDuration = SignedDuration::from_secs(10);

/// `None` if the pod has no node yet, or nothing is wrong with that.
pub async fn failure(client: &Client, pod: &Pod) -> Result<Option<PodState>> {
    let Some(name) = pod.spec.as_ref().and_then(|spec| spec.node_name.as_ref()) else { return Ok(None) };
    match Api::<Node>::all(client.clone()).get_opt(name).await {
        Ok(node) => Ok(state_on(pod, name, node.as_ref())),
        // A role that the chart does not manage may lack this right. The run then waits for its timeout.
        Err(error) if refusal(&error).is_some() => {
            warn!(%error, "cannot read the node of a pod that is slow to start");
            Ok(None)
        }
        Err(error) => Err(error.into()),
    }
}

fn state_on(pod: &Pod, name: &str, node: Option<&Node>) -> Option<PodState> {
    let Some(node) = node else {
        return Some(PodState::NodeLost(format!("its node {name} has been removed")));
    };
    let mut conditions = node.status.iter().flat_map(|status| status.conditions.iter().flatten());
    let ready = conditions.find(|it| it.type_ == "Ready" && it.status != "True")?;
    let cause =
        format!("its node {name} is not Ready ({:.100})", ready.reason.as_deref().unwrap_or(&ready.status));
    // A pod that was put on a node that had long failed tolerates that, and so would the next pod.
    let times = ready.last_transition_time.as_ref().zip(pod.creation_timestamp());
    let has_failed_since =
        times.is_some_and(|(failed, created)| created.0.duration_since(failed.0) < TAINT_DELAY);
    let is_booting = ready.status == "False" && node.creation_timestamp() > pod.creation_timestamp();
    Some(if has_failed_since && !is_booting {
        PodState::NodeLost(cause)
    } else {
        PodState::PendingTransient(cause)
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::testing::at;

    #[test]
    fn a_node_is_lost_only_if_it_has_failed_under_the_pod() {
        let pod = serde_json::from_value(json!({"metadata": {"creationTimestamp": at(100)}})).unwrap();
        let state = |created, status: &str, since| {
            let ready = json!({"type": "Ready", "status": status, "lastTransitionTime": at(since)});
            let node =
                json!({"metadata": {"creationTimestamp": at(created)}, "status": {"conditions": [ready]}});
            state_on(&pod, "a", Some(&serde_json::from_value(node).unwrap()))
        };
        assert_eq!(state(0, "True", 0), None);
        for lost in [
            state(0, "Unknown", 150),
            state(0, "Unknown", 99),
            state(0, "False", 150),
            state(110, "Unknown", 190),
            state_on(&pod, "a", None),
        ] {
            assert!(matches!(lost, Some(PodState::NodeLost(_))), "{lost:?}");
        }
        for awaited in [state(0, "Unknown", 50), state(110, "False", 110)] {
            assert!(matches!(awaited, Some(PodState::PendingTransient(_))), "{awaited:?}");
        }
    }
}
