//! Reads a runner's state from its Pod. The pod's phase is not reliable: a sidecar can keep it Running, and the control
//! plane can mark it Failed while it still runs on an unreachable node.

use std::net::SocketAddr;
use std::time::Duration;

use belay_api::names::RUNNER_CONTAINER;
use belay_core::run::active::{PodObservation, PodState, SLOW_START_THRESHOLD};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{
    ContainerStateTerminated, ContainerStatus, Event, Pod, PodCondition, PodStatus,
};

const FATAL_WAIT_REASONS: [&str; 4] =
    ["CreateContainerError", "ErrImageNeverPull", "ImagePullBackOff", "InvalidImageName"];
/// The kubelet's reason for a container that was running, and that its runtime does not know.
const CONTAINER_IS_GONE: &str = "ContainerStatusUnknown";
const NORMAL_WAIT_REASONS: [&str; 2] = ["ContainerCreating", "PodInitializing"];

pub fn observation(pod: Option<&Pod>, now: Timestamp) -> PodObservation {
    let Some(pod) = pod else {
        return PodObservation {
            uid: String::new(),
            state: PodState::Absent,
            is_deleted: false,
            shortened_grace: None,
            eviction: None,
            lost_node: None,
            looks_released: false,
            image: None,
        };
    };
    let spec_grace = pod.spec.as_ref().and_then(|spec| spec.termination_grace_period_seconds);
    let shortened = pod.metadata.deletion_grace_period_seconds.filter(|granted| Some(*granted) < spec_grace);
    // A pod's deletion timestamp is the end of its grace period.
    let left = pod
        .metadata
        .deletion_timestamp
        .as_ref()
        .map(|end| Duration::try_from(end.0.duration_since(now)).unwrap_or_default());
    PodObservation {
        uid: pod.metadata.uid.clone().unwrap_or_default(),
        state: pod.status.as_ref().map_or(PodState::Starting, state),
        is_deleted: left.is_some(),
        shortened_grace: left
            .zip(shortened)
            .map(|(left, granted)| left.min(Duration::from_secs(granted.unsigned_abs()))),
        eviction: eviction(pod),
        lost_node: lost_node(pod),
        looks_released: left.is_none()
            && eviction(pod).is_none()
            && pod.status.as_ref().is_some_and(looks_released),
        image: super::image::of(pod),
    }
}

pub fn eviction(pod: &Pod) -> Option<String> {
    let cause = condition(pod.status.as_ref()?, "DisruptionTarget", "True")?;
    Some(format!("{:.300}", cause.message.as_deref().or(cause.reason.as_deref()).unwrap_or_default()))
}

/// When a node stops reporting, the control plane marks its pods as not ready, but leaves ContainersReady true.
fn lost_node(pod: &Pod) -> Option<String> {
    let status = pod.status.as_ref()?;
    condition(status, "Ready", "False").and(condition(status, "ContainersReady", "True"))?;
    pod.spec.as_ref().filter(|spec| spec.readiness_gates.is_none())?.node_name.clone()
}

/// The kubelet gives a reason to a pod that it has stopped itself, and may then lose its container too.
fn looks_released(status: &PodStatus) -> bool {
    let runner = status.container_statuses.iter().flatten().filter(|it| it.name == RUNNER_CONTAINER);
    let mut ends = runner.flat_map(|it| it.state.iter().chain(&it.last_state)).flat_map(|it| &it.terminated);
    status.reason.is_none()
        && ends.any(|end| end.exit_code == 0 || end.reason.as_deref() == Some(CONTAINER_IS_GONE))
}

fn condition<'a>(pod: &'a PodStatus, kind: &str, status: &str) -> Option<&'a PodCondition> {
    pod.conditions.iter().flatten().find(|it| it.type_ == kind && it.status == status)
}

pub fn is_slow(pod: &Pod, now: Timestamp) -> bool {
    pod.metadata.creation_timestamp.as_ref().is_some_and(|created| {
        Duration::try_from(now.duration_since(created.0)).is_ok_and(|age| age >= SLOW_START_THRESHOLD)
    })
}

/// For a pod whose status says only that it is starting. A volume or a network that fails shows only in Events.
pub fn explain_slow_start(pod: &Pod, events: &[Event]) -> PodState {
    let mut inits = pod.status.iter().flat_map(|status| status.init_container_statuses.iter().flatten());
    let is_awaited =
        |it: &&ContainerStatus| !it.ready && it.state.as_ref().is_some_and(|state| state.running.is_some());
    if let Some(init) = inits.find(is_awaited) {
        return PodState::StartingSlowly(format!(
            "It waits for the init container {}, whose log may say why.",
            init.name
        ));
    }
    let is_warning = |event: &Event| event.type_.as_deref() == Some("Warning");
    let node_events = events.iter().filter(|event| event.reason.as_deref() != Some("FailedScheduling"));
    // Timestamps are in whole seconds, and a kubelet reports the cause and then a shorter summary, so prefer the longer.
    let Some(latest) = node_events.max_by_key(|event| {
        (event.last_timestamp.clone(), is_warning(event), event.message.as_ref().map(String::len))
    }) else {
        return PodState::StartingSlowly("Neither a scheduler nor a node has picked it up yet.".to_owned());
    };
    let reason = latest.reason.as_deref().unwrap_or_default();
    let message = latest.message.as_deref().unwrap_or_default();
    if !is_warning(latest) {
        return PodState::StartingSlowly(format!("Its latest Event: {message}"));
    }
    if reason == "FailedMount" && message.ends_with("not found") {
        return PodState::MissingReference(format!("{reason}: {message}"));
    }
    PodState::PendingTransient(format!("{reason}: {message}"))
}

pub fn address(pod: &Pod) -> Option<SocketAddr> {
    Some(SocketAddr::new(pod.status.as_ref()?.pod_ip.as_ref()?.parse().ok()?, belay_proto::PORT))
}

fn state(status: &PodStatus) -> PodState {
    let mut containers = status.init_container_statuses.iter().chain(&status.container_statuses).flatten();
    let runner = containers
        .clone()
        .find(|container| container.name == RUNNER_CONTAINER)
        .and_then(|runner| runner.state.as_ref());
    let pod_message = [&status.reason, &status.message]
        .into_iter()
        .flatten()
        .map(|text| text.trim())
        .collect::<Vec<_>>()
        .join(": ");
    if let Some(ended) = runner.and_then(|state| state.terminated.as_ref()) {
        return PodState::Ended(if pod_message.is_empty() {
            describe_exit(RUNNER_CONTAINER, ended)
        } else {
            pod_message
        });
    }
    if runner.is_some_and(|state| state.running.is_some()) {
        return PodState::Running;
    }
    if status.phase.as_deref() == Some("Failed") {
        let failed = containers.find_map(|container| {
            let ended = container.state.as_ref()?.terminated.as_ref().filter(|ended| ended.exit_code != 0)?;
            Some(describe_exit(&container.name, ended))
        });
        return PodState::PendingFatal(failed.unwrap_or(pod_message));
    }
    containers.find_map(classify_wait).or_else(|| unscheduled(status)).unwrap_or(PodState::Starting)
}

fn describe_exit(container: &str, ended: &ContainerStateTerminated) -> String {
    let reason = ended.reason.as_deref().unwrap_or("no reason given");
    // After a signal the message is only the end of the log, which does not say why.
    let message = ended
        .message
        .as_deref()
        .filter(|_| ended.exit_code <= 128)
        .map(|message| format!(": {}", message.trim()));
    format!(
        "the container {container} ended with code {} ({reason}){}",
        ended.exit_code,
        message.unwrap_or_default()
    )
}

fn classify_wait(container: &ContainerStatus) -> Option<PodState> {
    let waiting = container.state.as_ref()?.waiting.as_ref()?;
    let reason = waiting.reason.as_deref().filter(|reason| !NORMAL_WAIT_REASONS.contains(reason))?;
    let cause = format!("{reason}: {}", waiting.message.as_deref().unwrap_or_default());
    Some(match reason {
        "CreateContainerConfigError" => PodState::MissingReference(cause),
        _ if FATAL_WAIT_REASONS.contains(&reason) => PodState::PendingFatal(cause),
        _ => PodState::PendingTransient(cause),
    })
}

fn unscheduled(status: &PodStatus) -> Option<PodState> {
    let condition = condition(status, "PodScheduled", "False")?;
    Some(PodState::PendingTransient(format!(
        "it cannot be scheduled: {}",
        condition.message.as_deref().unwrap_or_default()
    )))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::testing::at;

    fn state_of(status: Value) -> PodState {
        observation(Some(&serde_json::from_value(json!({ "status": status })).unwrap()), at(0)).state
    }

    fn runner(state: Value) -> Value {
        json!([{"name": RUNNER_CONTAINER, "state": state}])
    }

    #[test]
    fn only_the_state_of_the_runners_container_ends_a_run() {
        let killed =
            runner(json!({"terminated": {"exitCode": 137, "reason": "OOMKilled", "message": "log"}}));
        let ended = PodState::Ended("the container tf-runner ended with code 137 (OOMKilled)".into());
        assert_eq!(state_of(json!({"phase": "Running", "containerStatuses": killed})), ended);
        let on_a_lost_node = json!({"phase": "Failed", "reason": "NodeLost", "containerStatuses": runner(json!({"running": {}}))});
        assert_eq!(state_of(on_a_lost_node), PodState::Running);
    }

    #[test]
    fn a_waiting_container_is_classified_by_its_reason() {
        let waiting = |reason| {
            state_of(
                json!({"containerStatuses": runner(json!({"waiting": {"reason": reason, "message": "why"}}))}),
            )
        };
        assert_eq!(waiting("ContainerCreating"), PodState::Starting);
        assert_eq!(waiting("ErrImagePull"), PodState::PendingTransient("ErrImagePull: why".into()));
        assert_eq!(waiting("ImagePullBackOff"), PodState::PendingFatal("ImagePullBackOff: why".into()));
    }

    #[test]
    fn a_clean_exit_or_a_missing_container_looks_like_a_release_unless_the_pod_was_stopped() {
        let looks_released =
            |pod: Value| observation(Some(&serde_json::from_value(pod).unwrap()), at(0)).looks_released;
        let ended = |code, reason| runner(json!({"terminated": {"exitCode": code, "reason": reason}}));
        let gone = ended(137, CONTAINER_IS_GONE);
        let not_yet_ended =
            json!([{"name": RUNNER_CONTAINER, "state": {"waiting": {}}, "lastState": gone[0]["state"]}]);
        for containers in [ended(0, "Completed"), gone.clone(), not_yet_ended] {
            assert!(looks_released(json!({"status": {"containerStatuses": containers}})), "{containers}");
        }
        for pod in [
            json!({"status": {"containerStatuses": ended(137, "OOMKilled")}}),
            json!({"status": {"containerStatuses": gone, "reason": "Evicted"}}),
            json!({"status": {"containerStatuses": gone}, "metadata": {"deletionTimestamp": at(0)}}),
        ] {
            assert!(!looks_released(pod.clone()), "{pod}");
        }
    }

    #[test]
    fn an_ipv6_address_is_dialled_in_brackets() {
        let pod = serde_json::from_value(json!({"status": {"podIP": "fd00::7"}})).unwrap();
        assert_eq!(address(&pod).unwrap().to_string(), "[fd00::7]:30000");
    }
}
