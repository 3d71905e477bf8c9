//! Which runs may use a warm runner, and how long one is kept.

use std::time::Duration;

use belay_api::Trigger;
use jiff::Timestamp;

use crate::model::{PodSource, Run, RunKind, RunRequest, RunResult, WarmRunner};
use crate::spec::DesiredSpec;

/// A new pod runs `init` again, and so gets new providers and modules. It also gets a new certificate.
const MAX_LIFETIME: Duration = Duration::from_hours(24);

/// A recovery must run on another host than the crashed run, a person may have changed anything in a break-glass pod,
/// and no run follows a destroy.
pub fn can_use_warm_runner(run_request: &RunRequest, desired: &DesiredSpec) -> bool {
    desired.keeps_runner
        && matches!(run_request.kind, RunKind::Apply | RunKind::Plan | RunKind::DriftOnly)
        && run_request.pod_source == PodSource::Live
        && run_request.trigger != Trigger::Command
}

/// The warm runner that an ended run leaves, if its runner should stay.
pub fn after(run: &Run, desired: &DesiredSpec) -> Option<WarmRunner> {
    let outcome = run.outcome().filter(|it| it.result == RunResult::Succeeded && !it.needs_recovery)?;
    Some(WarmRunner {
        pod: run.pod().to_owned(),
        first_run: run.certified_id().to_owned(),
        run_sequence: run.run_sequence().wrapping_add(1),
        pod_spec_hash: run.pod_spec_hash.clone().filter(|_| desired.keeps_runner && !desired.deleting)?,
        created_at: run.warm.as_ref().map_or(run.created_at, |warm| warm.created_at),
        idle_since: outcome.at,
    })
}

pub fn expiry(warm: &WarmRunner, idle_timeout: Duration) -> Timestamp {
    let after = |start: Timestamp, time| start.checked_add(time).unwrap_or(Timestamp::MAX);
    after(warm.idle_since, idle_timeout).min(after(warm.created_at, MAX_LIFETIME))
}

/// `pod_spec_hash` is what a pod would be made from now.
pub fn is_wanted(
    warm: &WarmRunner,
    desired: &DesiredSpec,
    pod_spec_hash: &str,
    idle_timeout: Duration,
    now: Timestamp,
) -> bool {
    desired.keeps_runner
        && !desired.deleting
        && warm.pod_spec_hash == pod_spec_hash
        && now < expiry(warm, idle_timeout)
}
