//! Gathers what `run::active` needs to choose a step during a run.

use std::time::Duration;

use belay_api::Reason;
use belay_proto::failure::Kind;
use belay_proto::{LockStatus, RunStatus};

use super::backup;
use crate::model::{Cause, ConditionError, Error, LockInfo, Run, Step, Wait};
use crate::object::required_approval;
use crate::protocol::{Flow, Observed, Query, SessionState, catch};
use crate::run::active::{self, PodObservation, PodState, RunObservation, RunnerConnection};
use crate::run::ahead;
use crate::{Effect, SafetyRule};

pub fn next_step(observed: &Observed, run: &Run) -> Flow<Step> {
    backup::back_up_network_policies(observed)?;
    let step = active::decide(&observation(observed, run)?);
    if matches!(step, Step::Wait(Wait::Progressing(_)))
        && let Some(error) = observed.read::<Option<String>>(Query::JournalError)?
    {
        let message = format!(
            "The apply waits, because its journal cannot be stored in the namespace {}: {error}",
            observed.settings.namespace
        );
        return Ok(Step::Wait(Wait::Degraded(ConditionError::new(Reason::JournalNotStored, message))));
    }
    Ok(step)
}

pub fn observation<'a>(observed: &'a Observed, run: &'a Run) -> Flow<RunObservation<'a>> {
    let Observed { desired, record, settings, .. } = observed;
    let pod: &PodObservation = observed.read(Query::Pod)?;
    let has_ended = run.outcome().is_some() || matches!(pod.state, PodState::Ended(_));
    let connection = match observed.request(Effect::OpenSession)? {
        SessionState::Connected if !has_ended => connection(observed, run)?,
        SessionState::Unreachable { lasting, error } => {
            RunnerConnection::Unreachable { lasting: *lasting, error: error.clone() }
        }
        SessionState::Connected | SessionState::None => RunnerConnection::Unreachable {
            lasting: Duration::MAX,
            error: "its pod is gone or has no address".to_owned(),
        },
    };
    let mut marked_for: Option<Duration> = *observed.read(Query::TakeoverMarkAge)?;
    if !settings.enforces(SafetyRule::LeaseExpiryBeforeTakeover) {
        marked_for = marked_for.map(|_| Duration::MAX);
    }
    let requires_approval = matches!(&connection, RunnerConnection::Connected { status, .. }
        if !required_approval::reasons(record, run, status).is_empty());
    Ok(RunObservation {
        desired,
        run,
        pod: pod.clone(),
        connection,
        marked_for,
        requires_approval,
        recovery_is_skipped: record.pending_recovery.as_ref().is_some_and(|recovery| desired.skips(recovery)),
        creation_timeout: settings.runner_creation_timeout,
        now: observed.now,
    })
}

pub fn is_connected(observed: &Observed) -> Flow<bool> {
    Ok(catch(observed.request::<SessionState>(Effect::OpenSession))? == Ok(&SessionState::Connected))
}

fn connection(observed: &Observed, run: &Run) -> Flow<RunnerConnection> {
    let status = match catch(observed.read::<RunStatus>(Query::RunnerStatus))? {
        Ok(status) => status,
        // The session is about to notice as well, and counts the time from then.
        Err(Error::Retry(Cause::RunnerUnreachable(error))) => {
            return Ok(RunnerConnection::Unreachable { lasting: Duration::ZERO, error });
        }
        Err(error) => {
            return Ok(RunnerConnection::Unreachable { lasting: Duration::ZERO, error: error.to_string() });
        }
    };
    let mut lock = None;
    let mut journal_is_stored = true;
    if let Some(result) = status.result.as_ref().filter(|_| !ahead::has_other_run(run, status)) {
        if result.failure.as_ref().is_some_and(|failure| failure.kind() == Kind::Locked) {
            lock =
                observed.read::<LockStatus>(Query::RunnerLock)?.other_holder().cloned().map(LockInfo::from);
        }
        if result.needs_recovery && result.journal_length > 0 {
            // A failure must not end the observation, or the user's ways out would not be seen.
            journal_is_stored =
                catch(observed.perform(Effect::CompleteJournal(result.journal_length)))?.is_ok();
        }
    }
    Ok(RunnerConnection::Connected { status: Box::new(status.clone()), lock, journal_is_stored })
}
