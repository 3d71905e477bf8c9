//! Turns the rules of `object` and `run` into the next record and the effects.
//!
//! ```text
//! idle -> create_run -> active -> start -> apply -> result -> cleanup -> idle
//!      -> finalizer                requests go before any step, and report ends the reconcile
//! ```

mod active;
mod apply;
mod backup;
mod checks;
mod cleanup;
mod compare;
mod create_run;
mod finalizer;
mod first_destroy;
mod idle;
mod inputs;
mod locks;
mod outputs;
mod ownership;
mod report;
mod requests;
mod restore;
mod result;
mod start;
mod state;
mod stray_pods;
mod succession;
mod upstream;

pub use self::report::on_error;
use crate::model::{Error, Record, Run, RunResult, Stage, Step};
use crate::object::idle::uncertainty;
use crate::object::{approval, transition};
use crate::protocol::{Decision, Flow, Interrupt, Observed, catch, catch_condition};
use crate::{Effect, SafetyRule};

/// The shell's next move for one object.
pub fn decide(observed: &Observed) -> Decision {
    match next(observed) {
        Ok(decision) => decision,
        Err(Interrupt::Decision(decision)) => *decision,
        Err(Interrupt::Error(error)) => Decision::Wait(on_error(observed, error)),
    }
}

fn next(observed: &Observed) -> Flow<Decision> {
    if let Some(decision) = finalizer::admit(observed)? {
        return Ok(decision);
    }
    if observed.record.current.is_none()
        && let Some(decision) = stray_pods::next(observed)?
    {
        return Ok(decision);
    }
    let step = catch(match &observed.record.current {
        Some(run) => active::next_step(observed, run),
        None => idle::next_step(observed),
    })?;
    // Requests are served even if the observation failed, since a request may be what fixes the object.
    if let Some(decision) = requests::serve(observed, step.as_ref().ok())? {
        return Ok(decision);
    }
    take_step(observed, step?)
}

fn take_step(observed: &Observed, step: Step) -> Flow<Decision> {
    let run = || current_run(observed);
    match step {
        Step::Wait(wait) => Ok(report::wait(observed, wait)),

        Step::Acknowledge => {
            let runs = &observed.desired.acknowledged_runs;
            Ok(update(observed, |record| record.uncertain.retain(|change| !runs.contains(&change.run))))
        }
        Step::AcceptState => state::accept(observed),
        Step::SkipRecovery => skip_recovery(observed),
        Step::BreakLease(location, lock) => Ok(locks::break_lease(location, &lock)),
        Step::DropPlan(cause) => Ok(update(observed, |record| approval::discard(record, cause))),
        Step::CompareCode => compare::with_pending_plan(observed),
        Step::CompareCommit => compare::with_last_run(observed),
        Step::Begin(request) => create_run::create(observed, request),
        Step::HandOver(successor) => ownership::hand_over(observed, &successor),
        Step::RemoveFinalizer => finalizer::remove(observed),

        Step::CreatePod => start::create_pod(observed),
        Step::DiscardWarmRunner => Ok(start::discard_warm_runner(observed, run()?)),
        Step::ReplacePod(cause) => {
            let record = with_run_ended(observed, observed.record.clone(), RunResult::Superseded);
            Ok(Decision::write(record, vec![Effect::publish(cause)]))
        }
        Step::Start => end_on_condition(observed, start::start(observed, run()?)),
        Step::Review => checks::review(observed),
        Step::PermitApply(status) => apply::permit(observed, run()?, &status),
        Step::SavePendingPlan(status) if !observed.settings.enforces(SafetyRule::ApprovalBeforeApply) => {
            apply::permit(observed, run()?, &status)
        }
        Step::SavePendingPlan(status) => apply::save_for_approval(observed, run()?, &status),
        Step::StoreLockId(id) => Ok(locks::store_engine_lock_id(observed, run()?, id)),
        Step::RecordStopReason(reason) => Ok(update_run(observed, |run| run.stop_reason = Some(reason))),
        Step::Cancel { reason, within } => {
            Ok(Decision::act(vec![Effect::CancelRun { reason: reason.to_owned(), within }]))
        }
        Step::KillPod => Ok(Decision::act(vec![Effect::KillPod])),
        Step::BreakLockThroughRunner(lock) => locks::break_through_runner(observed, &lock),
        Step::StoreResult(status, lock) => result::store(observed, run()?, &status, lock),
        Step::NoteRunnerAhead(sign) => restore::note_runner_ahead(observed, run()?, sign),
        Step::AdoptApply(status) => restore::adopt_apply(observed, run()?, &status),
        Step::MarkForTakeover => {
            Ok(update_run(observed, |run| run.takeover_mark = Some(observed.new_id.clone())))
        }
        Step::CancelTakeover => Ok(update_run(observed, |run| run.takeover_mark = None)),
        Step::End(result) => Ok(end_run(observed, observed.record.clone(), result)),
        Step::CleanUp => cleanup::complete(observed, run()?),
    }
}

fn skip_recovery(observed: &Observed) -> Flow<Decision> {
    if let Some(crashed_run) = observed.record.crashed_run() {
        locks::release(observed, crashed_run)?;
    }
    let record = observed.record_with(transition::skip_recovery);
    let warning = (!record.uncertain.is_empty()).then(|| Effect::publish(uncertainty(&record)));
    Ok(Decision::write(record, warning.into_iter().collect()))
}

fn current_run(observed: &Observed) -> Flow<&Run> {
    Ok(observed.record.current.as_ref().ok_or_else(|| Error::other("no run is under way"))?)
}

fn update(observed: &Observed, change: impl FnOnce(&mut Record)) -> Decision {
    Decision::write(observed.record_with(change), Vec::new())
}

fn update_run(observed: &Observed, change: impl FnOnce(&mut Run)) -> Decision {
    update(observed, |record| {
        if let Some(run) = &mut record.current {
            change(run);
        }
    })
}

/// Writes `record`, with its run ended. For a run that has no result to fetch from its runner.
fn end_run(observed: &Observed, record: Record, result: RunResult) -> Decision {
    Decision::write(with_run_ended(observed, record, result), Vec::new())
}

fn with_run_ended(observed: &Observed, mut record: Record, result: RunResult) -> Record {
    if let Some(run) = &mut record.current {
        run.stage = Stage::Ended(crate::run::result::outcome_without_result(run, result, observed.now));
    }
    record
}

/// Before the apply, an error for the user fails the run.
fn end_on_condition(observed: &Observed, step: Flow<Decision>) -> Flow<Decision> {
    let fail = |error| end_run(observed, observed.record.clone(), RunResult::Failed(error));
    Ok(catch_condition(step)?.unwrap_or_else(fail))
}
