//! Locks that a run may have left in the user's own backend without needing a recovery.
//!
//! A backend can grant a lock and lose its answer, and then nothing tells the run that it holds one. A recovery after
//! every such doubt would fail for good wherever the lock cannot be taken at all. So the run's host is only noted, and
//! the recovery begins when a later run meets a lock that names that host.

use belay_api::Trigger;

use crate::model::{LockInfo, Outcome, Record, Run, RunKind, RunResult};

const MAX_HOSTS: usize = 40;

/// Call this when `run` is taken off the record. Its runner cannot act any more, unless it stays warm after a success.
pub fn note_host(record: &mut Record, run: &Run, outcome: &Outcome) {
    let hosts = &mut record.unconfirmed_lock_hosts;
    match &outcome.result {
        _ if run.inputs.location.is_some() => {}
        // A lock from that host may be a person's.
        _ if run.kind == RunKind::BreakGlass => {}
        RunResult::Locked(_) => {}
        RunResult::Succeeded if !outcome.needs_recovery => {
            // The run has had the lock, so no earlier one holds it. A command may only have read.
            if !run.takes_no_lock && run.trigger != Trigger::Command {
                hosts.clear();
            }
        }
        _ if hosts.iter().any(|host| host == run.pod()) => {}
        _ => {
            hosts.push(run.pod().to_owned());
            if hosts.len() > MAX_HOSTS {
                // The lock is most likely that of the first failure, or of the first one after an outage.
                hosts.remove(MAX_HOSTS / 2);
            }
        }
    }
}

/// Whether `run` has met a lock that an earlier run of the object left. A recovery frees such a lock itself.
pub fn is_left_by_earlier_run(record: &Record, run: &Run, lock: &LockInfo) -> bool {
    run.kind != RunKind::Recover
        && run.inputs.location.is_none()
        && lock.host().is_some_and(|host| record.unconfirmed_lock_hosts.contains(&host))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Stage;
    use crate::run::result::outcome_without_result;
    use crate::testing::{at, run};

    #[test]
    fn a_host_counts_until_a_later_run_has_had_the_lock_and_that_of_a_persons_session_never_does() {
        let mut own = run(Stage::Started);
        own.inputs.location = None;
        let lock = LockInfo { who: format!("runner@{}", own.pod()), ..LockInfo::default() };
        let mut record = Record::default();
        let mut counts_after = |ended: Run, result| {
            note_host(&mut record, &ended, &outcome_without_result(&ended, result, at(0)));
            is_left_by_earlier_run(&record, &own, &lock)
        };
        assert!(!counts_after(Run { kind: RunKind::BreakGlass, ..own.clone() }, RunResult::Superseded));
        assert!(counts_after(own.clone(), RunResult::Superseded));
        assert!(counts_after(Run { takes_no_lock: true, ..own.clone() }, RunResult::Succeeded));
        assert!(counts_after(Run { trigger: Trigger::Command, ..own.clone() }, RunResult::Succeeded));
        assert!(!counts_after(own.clone(), RunResult::Succeeded));
    }
}
