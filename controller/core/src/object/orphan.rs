//! What happens to the record of an object that was deleted without Belay's finalizer running.

use jiff::{SignedDuration, Timestamp};

use crate::model::{Location, NextRecord, RETENTION, Record};

#[derive(Debug, PartialEq)]
pub enum OrphanAction {
    /// Records when the object was found to be deleted. The retention of its journal starts then.
    MarkGone(NextRecord),
    Keep,
    Delete,
}

/// `gone_for` is how long the record has existed since its `gone_at`, if that is set.
pub fn decide(record: &Record, gone_for: Option<SignedDuration>, now: Timestamp) -> OrphanAction {
    if record.unrecovered_run().is_none() {
        return OrphanAction::Delete;
    }
    match gone_for {
        None => OrphanAction::MarkGone(NextRecord(Box::new(Record { gone_at: Some(now), ..record.clone() }))),
        Some(time) if time < RETENTION => OrphanAction::Keep,
        Some(_) => OrphanAction::Delete,
    }
}

/// The lock that is safe to release. The lock of a run that began to apply stays, because it is the only sign that
/// the state lacks changes.
pub fn idle_lock(record: &Record) -> Option<(&Location, &str)> {
    let run = record.current.as_ref()?;
    if run.began_to_apply() || record.pending_recovery.is_some() {
        return None;
    }
    Some((run.inputs.location.as_ref()?, &run.lock_id))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Stage;
    use crate::testing::{at, location, run};

    fn during(stage: Stage) -> Record {
        Record { current: Some(run(stage)), ..Record::default() }
    }

    #[test]
    fn an_unrecovered_apply_keeps_its_record_for_the_retention() {
        let record = during(Stage::Applying);
        let OrphanAction::MarkGone(next) = decide(&record, None, at(1)) else { panic!("not marked") };
        assert_eq!(next.into_record().gone_at, Some(at(1)));
        assert_eq!(decide(&record, Some(RETENTION / 2), at(1)), OrphanAction::Keep);
        assert_eq!(decide(&record, Some(RETENTION), at(1)), OrphanAction::Delete);
    }

    #[test]
    fn only_the_lock_of_a_run_that_applied_nothing_is_released() {
        assert_eq!(idle_lock(&during(Stage::Started)), Some((&location(), "id")));
        assert_eq!(idle_lock(&during(Stage::Applying)), None);
    }
}
