//! An object that is removed in mid-apply leaves a record with a journal, and a state that lacks that run's changes.
//! The next object on that state recovers the run, or else names it. Otherwise it would create the resources again.

use belay_api::Reason;
use belay_api::names::SKIP_RECOVERY_ANNOTATION;

use super::transition;
use crate::model::{ConditionError, Record, Run, RunResult, Stage};
use crate::run::result::outcome_without_result;

/// The run whose changes the state of `orphan` lacks, unless a person has acknowledged that.
pub fn unfinished_run(orphan: &Record) -> Option<&Run> {
    let is_open =
        |run: &&Run| !is_skipped(orphan, run) || orphan.uncertain.iter().any(|it| it.run == run.name);
    orphan.unrecovered_run().filter(is_open)
}

/// True if the recovery of `run` has been given up, so that it is only left to name the run.
pub fn is_skipped(orphan: &Record, run: &Run) -> bool {
    orphan.skipped.as_ref().is_some_and(|skipped| skipped.id == run.id)
}

/// True if `record` would lose track of resources of its own by moving to the state with these keys.
pub fn has_other_resources(record: &Record, keys: &[String]) -> bool {
    let owns_another =
        record.other_owner.is_none() && record.state_key.as_ref().is_some_and(|key| !keys.contains(key));
    owns_another && record.applied_state().is_some_and(|applied| !applied.is_empty)
}

/// `record`, with the unfinished work of `orphan`. The runner of that must no longer be able to act.
pub fn take_over(record: &Record, orphan: &Record, now: jiff::Timestamp) -> Record {
    let end = |mut run: Run| {
        if run.outcome().is_none() {
            let message = format!("The object {} was removed during this run.", orphan.name);
            let lost = RunResult::Failed(ConditionError::new(Reason::RunnerLost, message));
            run.stage = Stage::Ended(outcome_without_result(&run, lost, now));
        }
        // The run was for no generation of this object.
        Run { generation: 0, pod_spec_hash: None, ..run }
    };
    Record {
        current: orphan.current.clone().map(end),
        pending_recovery: orphan.pending_recovery.clone(),
        last_applied_inputs: orphan.last_applied_inputs.clone(),
        known_state: orphan.known_state.clone(),
        last_applied_state: orphan.last_applied_state.clone(),
        uncertain: if orphan.uncertain.is_empty() { &record.uncertain } else { &orphan.uncertain }.clone(),
        predecessor: Some(orphan.uid.clone()),
        found_orphan: None,
        other_owner: None,
        earlier_state: None,
        pending: None,
        last: None,
        failures: 0,
        ..record.clone()
    }
}

/// What is left of `orphan` once another record has its work. The garbage collector deletes that.
pub fn without_work(orphan: &Record) -> Record {
    Record { current: None, pending_recovery: None, skipped: None, ..orphan.clone() }
}

/// Goes on without a recovery, so that any change of `run` is uncertain.
pub fn dismiss(record: &mut Record, orphan: &Record, run: &Run) {
    let detail = "An earlier object on this state made this run, which was not recovered. Any of its changes may be \
                  missing from the state.";
    let everything = belay_proto::UncertainChange {
        address: "*".to_owned(),
        action: "unknown".to_owned(),
        detail: detail.to_owned(),
    };
    transition::add_uncertain(record, &run.name, &[everything]);
    record.dismissed_orphan = Some(orphan.uid.clone());
    record.found_orphan = None;
}

/// `cause` says why this object does not recover the run.
pub fn refusal(orphan: &Record, run: &Run, cause: &str) -> ConditionError {
    let changes = run.changes.unwrap_or_default();
    // The message ends with the annotation's value, for scripts.
    let message = format!(
        "The object {}/{} was removed while its run {} applied to this state, with {} to add, {} to change and {} to \
         destroy. The state may lack those changes, so a run could create resources again. {cause} Import what exists, \
         and go on by annotating this object with {SKIP_RECOVERY_ANNOTATION}={2}",
        orphan.namespace, orphan.name, run.name, changes.add, changes.change, changes.destroy
    );
    ConditionError::new(Reason::StateMismatch, message)
}
