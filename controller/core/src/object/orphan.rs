//! The record of an object that has gone without its finalizer.

use jiff::{SignedDuration, Timestamp};

use crate::model::{Location, NextRecord, RETENTION, Record};

#[derive(Debug, PartialEq)]
pub enum OrphanAction {
    /// Notes when the object was found gone, from which its journal's retention counts.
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

/// The lock that is safe to release. That of a run which began to apply stays, as the only sign that the state lacks
/// changes.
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
    fn only_a_run_that_applied_nothing_gives_up_its_lock() {
        assert_eq!(idle_lock(&during(Stage::Started)), Some((&location(), "id")));
        assert_eq!(idle_lock(&during(Stage::Applying)), None);
    }
}
