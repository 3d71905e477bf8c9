//! The values of one object's gauges. They are derived from stored data, so a restart does not change them.

use belay_api::names::condition;
use belay_api::{Reason, TerraformStatus, Trigger};
use belay_core::model::{LockInfo, Record, Run, RunKind, RunResult, Stage, Wait};
use jiff::Timestamp;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct ObjectGauges {
    pub ready_status: String,
    /// One of a fixed set, so it is safe as a label.
    pub ready_reason: String,
    pub is_stalled: bool,
    pub is_suspended: bool,
    pub has_drift: bool,
    pub needs_recovery: bool,
    pub uncertain_changes: usize,
    pub plan_warnings: usize,
    pub awaits_approval_since: Option<Timestamp>,
    /// The holder of the state lock, `belay` or `other`, and when the lock was taken.
    pub lock: Option<(&'static str, Timestamp)>,
    pub succeeded_at: Option<Timestamp>,
}

impl ObjectGauges {
    /// `status` must be the one that was just derived, because users can edit the stored status.
    pub fn of(status: &TerraformStatus, record: &Record, wait: &Wait) -> Self {
        let find = |kind: &str| status.conditions.iter().find(|it| it.type_ == kind);
        let crashed_run = record.pending_recovery.as_ref().map(|recovery| &recovery.crashed_run);
        let locking_run = crashed_run.or(record.current.as_ref().filter(|run| run.stage != Stage::Launching));
        let other_lock_since = find(condition::STATE_LOCKED).map(|locked| {
            other_holder(record, wait).and_then(created).unwrap_or(locked.last_transition_time.0)
        });
        let pending = record.pending.as_ref().and_then(|pending| pending.run.outcome());
        let ready = find(condition::READY);
        Self {
            ready_status: ready.map(|it| it.status.clone()).unwrap_or_default(),
            ready_reason: ready.map(|it| it.reason.clone()).unwrap_or_default(),
            is_stalled: find(condition::STALLED).is_some(),
            is_suspended: *wait == Wait::Suspended,
            has_drift: record.last.as_ref().is_some_and(|last| {
                found_drift(last) && last.outcome().is_some_and(|outcome| !outcome.applied)
            }),
            needs_recovery: crashed_run.is_some(),
            uncertain_changes: record.uncertain.len(),
            plan_warnings: status.plan.as_ref().map_or(0, |plan| plan.warnings.len()),
            awaits_approval_since: pending.map(|outcome| outcome.at),
            lock: other_lock_since
                .map(|since| ("other", since))
                .or(locking_run.map(|run| ("belay", run.created_at))),
            succeeded_at: record.status_history.succeeded_at,
        }
    }

    pub fn unreadable() -> Self {
        Self {
            ready_status: "False".to_owned(),
            ready_reason: Reason::InvalidSpec.to_string(),
            is_stalled: true,
            ..Self::default()
        }
    }
}

pub fn found_drift(run: &Run) -> bool {
    let has_changes = run.began_to_apply() || run.outcome().is_some_and(|outcome| outcome.left_changes);
    has_changes && (run.trigger == Trigger::DriftCheck || run.kind == RunKind::DriftOnly)
}

fn other_holder<'a>(record: &'a Record, wait: &'a Wait) -> Option<&'a LockInfo> {
    let latest = record.pending_recovery.as_ref().map_or(&record.last, |recovery| &recovery.last_attempt);
    match (wait, latest.as_ref().and_then(Run::result)) {
        (Wait::Locked(holder), _) | (_, Some(RunResult::Locked(holder))) => Some(holder),
        _ => None,
    }
}

/// A stored lock has an RFC 3339 time. The engine prints times as `2026-01-02 03:04:05.6 +0000 UTC`.
fn created(holder: &LockInfo) -> Option<Timestamp> {
    match holder.created.split(' ').collect::<Vec<_>>().as_slice() {
        [date, time, offset, ..] => format!("{date}T{time}{offset}").parse().ok(),
        _ => holder.created.parse().ok(),
    }
}
