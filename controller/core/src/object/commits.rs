//! Whether new code needs a run. It does not if the last run left nothing to do, and none of that run's files has
//! changed.

use belay_api::Trigger;
use belay_proto::RunStatus;

use super::idle::{IdleObservation, InputsSummary};
use crate::model::{Comparison, FileUse, Inputs, PendingPlan, Record, Run};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum InputsChange {
    Same,
    /// Only the code differs, and its files have not been compared yet.
    Uncompared,
    Changed,
}

/// Compares the live inputs with those of the last run.
pub fn classify_inputs(observation: &IdleObservation<'_>, live: &InputsSummary) -> InputsChange {
    let Some(last) = &observation.record.last else { return InputsChange::Changed };
    let is_settled = last.left_nothing_to_do();
    match comparison(observation.record) {
        Some(compared) if compared.fingerprint == live.fingerprint => {
            if compared.is_same {
                InputsChange::Same
            } else {
                InputsChange::Changed
            }
        }
        // After a comparison, even a return to the last run's own commit needs a new one, so that status names that
        // commit.
        None if last.inputs.fingerprint == live.fingerprint => InputsChange::Same,
        _ if is_settled
            && !last.folders.is_empty()
            && last.observed.config_hash == observation.observed_inputs().config_hash =>
        {
            InputsChange::Uncompared
        }
        _ if last.inputs.fingerprint == live.fingerprint => InputsChange::Same,
        _ => InputsChange::Changed,
    }
}

/// The later revision that needed no run, because its files are the same as those of the last run.
pub fn skipped_revision(record: &Record) -> Option<&str> {
    let compared = comparison(record).filter(|compared| compared.is_same)?;
    (compared.revision != record.last.as_ref()?.inputs.revision).then_some(&compared.revision)
}

/// As in [`Run::cause`], for a run that is about to start with `inputs`.
pub fn cause_of_run(record: &Record, trigger: Trigger, inputs: &Inputs) -> Option<String> {
    let last = record.last.as_ref().filter(|last| {
        last.inputs.revision != inputs.revision || last.inputs.code_digest != inputs.code_digest
    })?;
    if trigger != Trigger::InputsChanged {
        return None;
    }
    match comparison(record).filter(|compared| compared.fingerprint == inputs.fingerprint) {
        Some(compared) => compared.cause.clone(),
        None if last.left_nothing_to_do() => {
            Some("the source has changed, and so has another input".to_owned())
        }
        None => Some("the source has changed, and the last run failed or left changes".to_owned()),
    }
}

/// A run that applies an approved plan starts from what planning has read.
pub fn inherited_file_use(record: &Record, trigger: Trigger) -> Option<FileUse> {
    record.pending.as_ref().filter(|_| trigger == Trigger::Approval)?.run.file_use.clone()
}

/// All that `run` depends on in its source. Absent if that is not known.
pub fn file_use(record: &Record, run: &Run, status: &RunStatus) -> Option<FileUse> {
    let earlier = record.last.as_ref().and_then(|last| last.file_use.as_ref());
    let earlier_applies = earlier.map(|it| it.opened_by_apply.as_slice()).unwrap_or_default();
    let Some(reported) = FileUse::reported(status) else {
        // A run that failed before its plan passes on what earlier applies have opened.
        let unobserved = Some("the last run did not report them".to_owned());
        let passed_on = FileUse { unobserved, ..FileUse::default() }.with_earlier_applies(earlier_applies);
        return (!earlier_applies.is_empty()).then_some(passed_on);
    };
    let own = if run.trigger == Trigger::Approval {
        reported.with_planning(run.file_use.as_ref()?)
    } else {
        reported
    };
    Some(own.with_earlier_applies(earlier_applies))
}

/// True if a plan of 775f34c has the live commit, whose files differ only because this release delivers others.
pub fn is_only_upgrade(pending: &PendingPlan, live: &InputsSummary) -> bool {
    pending.run.file_use.is_none()
        && pending.revision == live.revision
        && !live.release_differences.is_empty()
}

fn comparison(record: &Record) -> Option<&Comparison> {
    record
        .comparison
        .as_ref()
        .filter(|compared| record.last.as_ref().is_some_and(|last| last.id == compared.run))
}
