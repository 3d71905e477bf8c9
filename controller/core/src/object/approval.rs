//! Which plans are approved, and what happens to a pending plan.
//!
//! A plan id is derived from the run that planned, so it names exactly one saved plan. The plan is valid only while
//! the code, the inputs and the state that it was made from are unchanged.

use belay_api::names::APPROVE_ANNOTATION;
use belay_api::{Reason, Trigger};

use super::idle::{IdleObservation, InputsSummary, begin_when};
use super::{images, plan_check};
use crate::model::naming::sha256_hex;
use crate::model::{
    ConditionError, DiscardedPlan, InputsSource, ObservedInputs, PendingPlan, PodSource, Record, Run,
    RunKind, RunRequest, Step, Wait,
};
use crate::spec::{Approval, DesiredSpec, Due, Schedule};

const ID_DIGITS: usize = 12;
const TOFU_CONTROLLER_ID_DIGITS: usize = 10;
const MIN_DIGITS: usize = 7;
const MAX_DISCARDED_PLANS: usize = 5;

pub fn plan_id(run: &Run) -> String {
    format!("plan-{:.ID_DIGITS$}", sha256_hex(&run.id))
}

/// The shortest text that approves the plan by its id.
pub fn shortest_id(pending: &PendingPlan) -> String {
    let mut id = plan_id(&pending.run);
    id.truncate(id.len() - (ID_DIGITS - MIN_DIGITS));
    id
}

/// tofu-controller's id for any plan of a revision.
fn tofu_controller_id(revision: &str) -> Option<String> {
    let (reference, hash) = match revision.split_once('@') {
        Some((reference, digest)) => (reference, digest.split_once(':')?.1),
        None => match revision.split_once('/').filter(|(_, hash)| !hash.contains('/')) {
            Some(parts) => parts,
            None => return Some(format!("plan-{}", revision.get(..TOFU_CONTROLLER_ID_DIGITS)?)),
        },
    };
    Some(format!("plan-{reference}-{}", hash.get(..TOFU_CONTROLLER_ID_DIGITS)?))
}

/// True if `text` is `id` or a long enough prefix of it. `id` ends in `digits` digits.
fn matches_id(text: &str, id: &str, digits: usize) -> bool {
    text.len() + digits >= id.len() + MIN_DIGITS
        && id.get(..text.len()).is_some_and(|start| start.eq_ignore_ascii_case(text))
}

/// True if `approvePlan` or the annotation has this id.
fn names(desired: &DesiredSpec, id: &str) -> bool {
    desired
        .approved_id
        .as_deref()
        .into_iter()
        .chain([desired.approval.text()])
        .any(|text| matches_id(text, id, ID_DIGITS))
}

/// Takes the pending plan off the record, if there is one. `cause` completes "it was superseded because ...".
pub fn discard(record: &mut Record, cause: String) {
    let Some(pending) = record.pending.take() else { return };
    record.discarded_plans.insert(0, DiscardedPlan { id: plan_id(&pending.run), cause });
    record.discarded_plans.truncate(MAX_DISCARDED_PLANS);
}

/// The id under which the plan is approved, if it is.
pub fn approved_as(pending: &PendingPlan, desired: &DesiredSpec, record: &Record) -> Option<String> {
    let text = desired.approval.text();
    let id = plan_id(&pending.run);
    let is_destructive = pending.run.report.as_ref().is_none_or(|report| report.is_destructive);
    let is_implied = pending.run.approval_reasons.is_empty() && desired.approval.is_implied(is_destructive);
    if is_implied || names(desired, &id) {
        return Some(id);
    }
    // tofu-controller's id matches every plan of its commit, so it counts only once, and only if it was set after the
    // plan.
    let is_newly_set = pending.run.saved_plan.as_ref().is_some_and(|saved_plan| saved_plan.approval != text);
    tofu_controller_id(&pending.revision).filter(|old| {
        matches_id(text, old, TOFU_CONTROLLER_ID_DIGITS) && is_newly_set && !is_used(old, desired, record)
    })
}

fn is_used(text: &str, desired: &DesiredSpec, record: &Record) -> bool {
    let mut used = record.status_history.applied_plans.iter().chain(&desired.last_applied_plan);
    used.any(|id| id.get(..text.len()).is_some_and(|start| start.eq_ignore_ascii_case(text)))
}

/// Why the value of `approvePlan` does not approve the pending plan. An id that was already used is not reported,
/// unless it was set again.
pub fn refusal(pending: &PendingPlan, desired: &DesiredSpec, record: &Record) -> Option<ConditionError> {
    let text = desired.approval.text();
    let saved_plan = pending.run.saved_plan.as_ref()?;
    if let Some(DiscardedPlan { id, cause }) = record.discarded_plans.iter().find(|it| names(desired, &it.id))
    {
        let field = if matches_id(text, id, ID_DIGITS) { "spec.approvePlan" } else { APPROVE_ANNOTATION };
        let message = format!("{field} {id:?} is refused: that plan was superseded because {cause}.");
        return Some(ConditionError::new(Reason::ApprovalRefused, message));
    }
    if text.is_empty() || text.starts_with("replan") {
        return None;
    }
    let was_set_before_plan = saved_plan.approval == text;
    let cause = if is_used(text, desired, record) {
        if was_set_before_plan {
            return None;
        }
        "it has been used, and an id approves one apply"
    } else if !text.to_lowercase().starts_with("plan-") {
        "it is neither a plan's id nor auto, non-destructive or disable"
    } else if was_set_before_plan
        && tofu_controller_id(&pending.revision)
            .is_some_and(|old| matches_id(text, &old, TOFU_CONTROLLER_ID_DIGITS))
    {
        "it names a commit, and was set before this plan was made"
    } else {
        "it does not name the pending plan. A plan is superseded when its code, its inputs or the state change"
    };
    Some(ConditionError::new(
        Reason::ApprovalRefused,
        format!("spec.approvePlan {text:?} is refused: {cause}."),
    ))
}

/// The next step of an object that has a pending plan.
pub fn next(
    observation: &IdleObservation<'_>,
    pending: &PendingPlan,
    live: &InputsSummary,
    schedule: &Schedule,
) -> Result<Step, ConditionError> {
    let IdleObservation { desired, record, pod_references, now, .. } = observation;
    let run = &pending.run;
    let id = approved_as(pending, desired, record);
    let text = desired.approval.text();
    // An attempt that failed before the apply has not used the plan.
    let attempt = record.last.as_ref().filter(|last| last.id != run.id);
    let is_requested = desired.has_request_since(attempt.or(Some(run)));
    let wants_another = is_requested
        || (desired.readable.is_some() && desired.readable != run.readable)
        || (text.starts_with("replan")
            && run.saved_plan.as_ref().is_some_and(|saved_plan| saved_plan.approval != text));
    let needs_approval = desired.run_kind == RunKind::Apply
        && (desired.approval != Approval::Auto || !run.approval_reasons.is_empty());
    // If an approval and a request for a new plan arrive together, the approved plan is tried once first.
    let may_drop = id.is_none() || (attempt.is_some() && is_requested);
    let observed = observation.observed_inputs();
    let cause = changed_inputs(&run.observed, &observed)
        .or_else(|| {
            images::is_plan_image_gone(record).then(|| "the image that made it does not start".to_owned())
        })
        .or_else(|| (!needs_approval).then(|| "the object stopped waiting for approvals".to_owned()))
        .or_else(|| (wants_another && may_drop).then(|| "a new plan was requested".to_owned()));
    if let Some(cause) = cause {
        return Ok(Step::DropPlan(cause));
    }
    if pending.fingerprint != live.fingerprint {
        return Ok(Step::CompareCode);
    }
    if id.is_none() && *now < plan_check::due_at(pending, record, schedule) {
        return Ok(Step::Wait(Wait::Approval));
    }
    let due = match attempt {
        _ if id.is_none() => Due::Now(Trigger::PlanCheck),
        Some(last) => {
            schedule.next_after(last, record.failures, desired, pod_references.are_new_since(last), *now)
        }
        None => Due::Now(Trigger::Approval),
    };
    schedule.check_retry(&due, attempt, record.failures)?;
    let (kind, trigger) =
        if id.is_some() { (RunKind::Apply, Trigger::Approval) } else { (RunKind::Plan, Trigger::PlanCheck) };
    let stored = Box::new(run.inputs.clone());
    // What else this hash covers has just been compared.
    let has_same_credentials = run.observed.config_hash == observed.config_hash;
    Ok(begin_when(due, |_| RunRequest {
        kind,
        trigger,
        inputs: if has_same_credentials {
            InputsSource::Stored(stored)
        } else {
            InputsSource::StoredWithLiveCredentials(stored)
        },
        location: run.inputs.location.clone(),
        pod_source: PodSource::Live,
        observed,
        is_best_effort: false,
    }))
}

/// Completes "it was superseded because ...", if an input other than the code has changed.
fn changed_inputs(planned: &ObservedInputs, live: &ObservedInputs) -> Option<String> {
    if planned.checksums.is_empty() {
        return Some("its inputs changed".to_owned());
    }
    let changed = planned.checksums.iter().filter(|(kind, sum)| live.checksums.get(kind) != Some(sum));
    let names: Vec<_> = changed.map(|(kind, _)| kind.description()).collect();
    (!names.is_empty()).then(|| format!("of a change to {}", names.join(", and to ")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn old_ids_are_those_of_tofu_controller() {
        for (revision, id) in [
            ("feature/x@sha1:b8e362c206e3d0cbb7ed", "plan-feature/x-b8e362c206"),
            ("main/b8e362c206e3d0cbb7ed", "plan-main-b8e362c206"),
            ("sha256:c3ab8ff13720e8ad", "plan-sha256:c3a"),
        ] {
            assert_eq!(tofu_controller_id(revision).unwrap(), id);
        }
        assert_eq!([tofu_controller_id("short"), tofu_controller_id("main@sha1:1")], [None, None]);
    }

    #[test]
    fn seven_digits_are_enough_and_six_are_not() {
        let named = [
            "plan-main-b8e362c206",
            "PLAN-MAIN-B8E362C",
            "plan-main-b8e362",
            "plan-main-b8e362c2067",
            "plan-",
            "",
        ];
        assert_eq!(
            named.map(|text| matches_id(text, "plan-main-b8e362c206", 10)),
            [true, true, false, false, false, false]
        );
    }
}
