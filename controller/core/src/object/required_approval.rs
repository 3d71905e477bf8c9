//! Plans that wait for approval whatever `approvePlan` says: after a request for that, and after an upgrade.

use belay_proto::{RunStatus, shorten};

use super::idle::InputsSummary;
use super::{approval, upgrade};
use crate::model::{ApprovalRequest, Record, Run};
use crate::spec::DesiredSpec;

const MAX_REASONS: usize = 10;
const MAX_REASON_BYTES: usize = 500;
const REQUESTED: &str =
    "Someone has asked for that with `belay require-approval`, as after a restore of the cluster.";

pub fn has_new_request(desired: &DesiredSpec, record: &Record) -> bool {
    let known = record.approval_request.as_ref().map(|request| &request.token);
    desired.approval_token.is_some() && desired.approval_token.as_ref() != known
}

/// The pending plan goes, because a restored cluster can have it and its approval although it has been applied.
pub fn note_request(desired: &DesiredSpec, record: &mut Record) {
    if has_new_request(desired, record) {
        record.approval_request =
            desired.approval_token.clone().map(|token| ApprovalRequest { token, is_open: true });
        approval::discard(record, "a new approval was required".to_owned());
    }
}

/// The reasons that are known when a run begins.
pub fn reasons_before_plan(record: &Record, live: &InputsSummary) -> Vec<String> {
    let is_requested = record.approval_request.as_ref().is_some_and(|request| request.is_open);
    let requested = is_requested.then(|| REQUESTED.to_owned());
    limited(requested.into_iter().chain(upgrade::input_differences(record, live).iter().cloned()))
}

/// All the reasons, once `run` has planned.
pub fn reasons(record: &Record, run: &Run, status: &RunStatus) -> Vec<String> {
    limited(run.approval_reasons.iter().cloned().chain(upgrade::runner_differences(record, status)))
}

/// Called for the write that permits the apply of the plan that `planned_by` made.
pub fn note_apply(record: &mut Record, planned_by: &Run) {
    record.release_check.take_if(|_| planned_by.checks_release);
    if let Some(request) = &mut record.approval_request {
        request.is_open &= planned_by.approval_reasons.is_empty();
    }
}

fn limited(reasons: impl Iterator<Item = String>) -> Vec<String> {
    let mut reasons: Vec<_> = reasons.map(|reason| shorten(reason, MAX_REASON_BYTES)).collect();
    if reasons.len() > MAX_REASONS {
        let rest = reasons.split_off(MAX_REASONS);
        reasons.push(format!("There are {} more reasons.", rest.len()));
    }
    reasons
}
