//! After a run has ended: frees its lock, removes its pod or keeps it warm, and takes the run off the record.

use std::time::Duration;

use belay_api::{Reason, Trigger};
use belay_proto::RunStatus;

use super::{active, create_run, locks, result};
use crate::model::{Record, Run, RunKind, RunResult, WarmRunner};
use crate::object::{images, transition};
use crate::protocol::{
    Decision, Flow, Observed, Query, SHORTEST_GRACE_SECONDS, SIDECAR_GRACE_SECONDS, catch,
};
use crate::run::active::{PodObservation, PodState};
use crate::run::{ahead, unstored_journal, warm};
use crate::status::events::ObjectEvent;
use crate::status::{self, run_object};
use crate::{Effect, SafetyRule};

/// A warm runner exits by itself if the controller never comes back, but not while it may still be given a run.
const WARM_RUNNER_LINGER: Duration = Duration::from_mins(10);

pub fn complete(observed: &Observed, run: &Run) -> Flow<Decision> {
    let Observed { desired, record, settings, .. } = observed;
    let mut next = record.clone();
    save_plan_and_log(observed, run, &mut next)?;
    // This write is the one that shows the plan, so it notes what `approvePlan` says now.
    if let Some(saved) = next.current.as_mut().and_then(|run| run.saved_plan.as_mut()) {
        create_run::confirm_object(observed)?;
        desired.approval.text().clone_into(&mut saved.approval);
    }
    images::note_end(&mut next, observed.read::<PodObservation>(Query::Pod)?.image.as_ref());
    transition::complete_run(&mut next);
    if !settings.enforces(SafetyRule::RecoveryBeforeNextRun) {
        next.pending_recovery = None;
    }
    // Until a recovery, the state lacks changes, and the lock keeps everyone from using it.
    let needs_recovery = next.pending_recovery.is_some();
    if !needs_recovery || !settings.enforces(SafetyRule::LockUntilRecovered) {
        locks::release(observed, run)?;
        next.note_released_lock(&run.lock_id);
    }
    if needs_recovery && run.began_to_apply() {
        mark_lost_journal_end(observed, run, &mut next)?;
    }
    // Once a run has had the lock, tofu-controller's pod cannot be applying. It would idle for ever.
    let had_lock = run.trigger != Trigger::Command
        && run.result() == Some(&RunResult::Succeeded)
        && !desired.plans_without_lock(run.trigger);
    if had_lock && let Some(migration) = next.migration_state.as_mut().filter(|it| it.may_have_old_runner) {
        observed.perform(Effect::DeleteTofuControllerPod)?;
        migration.may_have_old_runner = false;
    }
    next.warm = remove_pods(observed, run)?;
    next.note_pod(run.pod());
    observed.perform(Effect::UpdateRunObject(Box::new(run_object::derive(run))))?;

    let journaled_run = record.crashed_run().unwrap_or(run);
    let journal = (!needs_recovery && journaled_run.began_to_apply()).then(|| journaled_run.id.clone());
    let mut effects = vec![Effect::CloseRun { run: Box::new(run.clone()), journal }];
    effects.extend(end_event(run, journaled_run, &next).map(Effect::publish));
    let cited =
        next.uncertain.iter().map(|change| &change.run).chain(next.pending.iter().map(|it| &it.run.name));
    effects.push(Effect::PruneRunObjects(cited.cloned().collect()));
    Ok(Decision::write(next, effects))
}

/// No way out of a recovery may depend on the journal's store, so this soon gives up, and names what may be lost.
fn mark_lost_journal_end(observed: &Observed, run: &Run, next: &mut Record) -> Flow<()> {
    let Err(error) = catch(observed.perform(Effect::MarkLostJournalEnd))? else { return Ok(()) };
    let since_end = run.outcome().map(|outcome| observed.now.duration_since(outcome.at).unsigned_abs());
    if since_end.is_some_and(|time| time < unstored_journal::SHORT_TIMEOUT) {
        return Err(error.into());
    }
    transition::add_uncertain(next, &run.name, &[unstored_journal::every_change()]);
    Ok(())
}

/// Stores what could not be stored with the result. A runner that has finished still has its plan and its last events,
/// though a new leader may not have reached it yet.
fn save_plan_and_log(observed: &Observed, run: &Run, next: &mut Record) -> Flow<()> {
    let pod: &PodObservation = observed.read(Query::Pod)?;
    let mut has_finished =
        run.changes.is_some() && run.outcome().is_some_and(|outcome| !outcome.needs_recovery);
    let has_text_plan = next.request_log.plan.as_ref().is_some_and(|plan| plan.about.run == run.name);
    if !(has_finished && has_text_plan)
        && active::is_connected(observed)?
        && let Ok(status) = catch(observed.read::<RunStatus>(Query::RunnerStatus))?
        && !ahead::has_other_run(run, status)
    {
        has_finished |= status.result.is_some();
        if !has_text_plan {
            result::save_text_plan(observed, run, status, next)?;
        }
    }
    observed
        .perform_best_effort(Effect::StoreLog { catch_up: has_finished && pod.state == PodState::Running })
}

/// Removes the run's pod, unless it stays warm or is kept for its log, and any pod that was kept before.
fn remove_pods(observed: &Observed, run: &Run) -> Flow<Option<WarmRunner>> {
    let pod: &PodObservation = observed.read(Query::Pod)?;
    let warm = keep_warm(observed, run, pod)?;
    if warm.is_none() {
        remove_own_pod(observed, run, pod)?;
        observed.perform(Effect::DeletePodSecrets)?;
    }
    // The first run of a warm runner has removed the others.
    if warm.is_none() || run.warm.is_none() {
        for name in observed.read::<Vec<String>>(Query::OtherPods)? {
            observed.perform_after_write(Effect::DeleteIdlePod(name.clone()))?;
        }
    }
    Ok(warm)
}

/// Releases a runner that should stay, and returns it if it does.
fn keep_warm(observed: &Observed, run: &Run, pod: &PodObservation) -> Flow<Option<WarmRunner>> {
    let Some(warm) = warm::after(run, &observed.desired) else { return Ok(None) };
    if pod.state == PodState::Absent || pod.is_deleted {
        return Ok(None);
    }
    let stay = observed.settings.warm_runner_idle_timeout.saturating_add(WARM_RUNNER_LINGER);
    if catch(observed.request::<bool>(Effect::ReleaseRunner(stay)))? != Ok(&true) {
        return Ok(None);
    }
    observed.perform_after_write(Effect::SetPodBusy(false))?;
    Ok(Some(warm))
}

fn remove_own_pod(observed: &Observed, run: &Run, pod: &PodObservation) -> Flow<()> {
    let is_released = catch(observed.request::<bool>(Effect::ReleaseRunner(Duration::ZERO)))? == Ok(&false);
    if pod.state == PodState::Absent {
        return Ok(());
    }
    let grace_seconds = if !is_released {
        // The runner would wait out its grace period, frozen or holding a result that nobody needs.
        Some(SHORTEST_GRACE_SECONDS)
    } else if pod.is_deleted {
        // A kubelet does not shorten a wait that it has begun, and a drain would wait for a sidecar.
        Some(0)
    } else if observed.desired.keeps_runner {
        None
    } else {
        Some(SIDECAR_GRACE_SECONDS)
    };
    // The runner may have stayed, and be running a later run for another controller.
    let may_be_reused = !is_released && run.pod_spec_hash.is_some();
    let effect = Effect::RemovePod { grace_seconds, only_if_unchanged: may_be_reused };
    if may_be_reused { observed.perform_after_write(effect) } else { observed.perform(effect) }
}

/// For an end that never becomes the Ready condition, because something else follows at once.
fn end_event(run: &Run, crashed_run: &Run, next: &Record) -> Option<ObjectEvent> {
    match (run.result()?, run.kind) {
        (RunResult::Failed(_), RunKind::Recover) => None,
        (RunResult::Failed(error), kind)
            if kind == RunKind::BreakGlass || next.pending_recovery.is_some() =>
        {
            Some(error.clone().into())
        }
        (RunResult::Succeeded, RunKind::Recover) => {
            let is_whole = next.uncertain.iter().all(|change| change.run != crashed_run.name);
            let exception = if is_whole { "" } else { ", but for those in status.uncertain," };
            let message = format!(
                "Recovered run {}: its changes are in the state{exception} and its lock is free",
                crashed_run.name
            );
            Some(ObjectEvent::normal(Reason::Recovered, message))
        }
        (RunResult::Succeeded, RunKind::Destroy) => {
            let (reason, message) = status::success(run, false);
            Some(ObjectEvent::normal(reason, message))
        }
        _ => None,
    }
}
