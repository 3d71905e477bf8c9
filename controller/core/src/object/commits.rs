//! Whether new code needs a run. It does not if the last run left nothing to do, and none of that run's files has
//! changed.

use super::idle::{IdleObservation, InputsSummary};
use crate::model::{Comparison, Record};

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

fn comparison(record: &Record) -> Option<&Comparison> {
    record
        .comparison
        .as_ref()
        .filter(|compared| record.last.as_ref().is_some_and(|last| last.id == compared.run))
}
