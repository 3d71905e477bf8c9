//! Stores the result of a finished runner: the state first, then the outputs, then the record. The runner keeps its
//! result until it is released, so all of this is safe to repeat.

mod inventory;
mod managed_state;
mod pending_plan;

use belay_api::request::ShownPlan;
use belay_api::{Reason, Trigger};
use belay_proto::{Blob, RunStatus};

use super::succession;
use super::{outputs, ownership};
use crate::Effect;
use crate::model::{
    Backend, BlobRef, Error, KnownState, LockInfo, Outcome, Record, Run, RunKind, RunResult, Stage, TextPlan,
};
use crate::object::idle::uncertainty;
use crate::object::{
    approval, commits, continuity, destroy, images, migration, own_locks, targets, transition, upgrade,
};
use crate::protocol::{Decision, Flow, Freshness, Observed, Query, catch, catch_condition};
use crate::run::active::PodObservation;
use crate::run::plan_report::{self, changes};
use crate::run::result::{is_own_lock, result_of};
use crate::status::events::ObjectEvent;

/// A longer list would crowd the record.
const MAX_FOLDER_BYTES: usize = 16 << 10;

pub fn store(observed: &Observed, run: &Run, status: &RunStatus, lock: Option<LockInfo>) -> Flow<Decision> {
    let report =
        status.result.as_ref().ok_or_else(|| Error::other("the runner has finished without a result"))?;
    let mut next = observed.record.clone();
    let is_left_behind =
        lock.as_ref().is_some_and(|lock| own_locks::is_left_by_earlier_run(&next, run, lock));
    let takes_no_lock =
        run.takes_no_lock && !is_left_behind && !lock.as_ref().is_some_and(|lock| is_own_lock(run, lock));
    let mut outcome = reported_outcome(observed, run, status, report, lock)?;
    if is_left_behind {
        (outcome.result, outcome.needs_recovery) = (RunResult::Superseded, true);
    }
    if offers(report, Blob::State) {
        managed_state::store(observed, run, report, &mut outcome, &mut next)?;
    }
    check_own_backend(observed, run, status, &mut outcome, &mut next);
    succession::note_orphan(observed, run, status, Freshness::Cached, &mut next)?;
    // Targets that match nothing, or another region, make a plan without changes, which never comes to the gate.
    if outcome.result == RunResult::Succeeded
        && let Some(error) = targets::refusal(&observed.desired, run, status)
            .or_else(|| upgrade::destroy_refusal(&observed.desired, &observed.record, run, status))
    {
        outcome.result = RunResult::Failed(error);
    }
    // A run that met a lock has not read a managed state, and an apply has noted its state at the gate.
    if !matches!(outcome.result, RunResult::Locked(_))
        && !is_left_behind
        && !run.began_to_apply()
        && let Some(used) = ownership::used_state(observed, run, status, Freshness::Cached)?
    {
        next.used_state = Some(used);
    }
    if destroy::has_emptied_state(run, &outcome, &observed.desired)
        && let Some(known) =
            next.known_state.as_mut().filter(|known| known.identity == run.inputs.state_identity)
    {
        known.is_empty = true;
    }
    outputs::store(observed, run, status, &mut outcome, &mut next)?;
    write_readable_plan(observed, report, &mut outcome)?;
    if let Some(inventory) = &report.inventory {
        inventory::write(observed, inventory)?;
    }
    save_text_plan(observed, run, status, &mut next)?;
    // The pod may have only moments left, so a run that changed the state does not wait for its log here.
    if !offers(report, Blob::State) {
        observed.perform_best_effort(Effect::StoreLog { catch_up: true })?;
    }

    let crashed_run_name = &observed.record.crashed_run().unwrap_or(run).name;
    transition::add_uncertain(&mut next, crashed_run_name, &report.uncertain);
    let superseded = pending_plan::discard_if_outdated(run, status, &mut outcome, &mut next);
    if let Some(plan) = status.plan.as_ref().filter(|_| !run.loads_pending_plan()) {
        next.status_history.has_lock_file = status.has_lock_file;
        if !plan.has_changes {
            next.release_check = upgrade::check_after_empty_plan(&observed.desired, &next, run, status);
        }
    }
    if matches!(run.kind, RunKind::Apply | RunKind::Destroy) && status.plan.is_some() {
        next.status_history.unprotected = Some(status.unprotected.clone()).filter(|why| !why.is_empty());
    }
    let folder_bytes: usize = status.module_folders.iter().map(|folder| folder.len() + 1).sum();
    next.current = Some(Run {
        stage: Stage::Ended(outcome),
        takes_no_lock,
        changes: status.plan.map(changes),
        report: plan_report::of(status, &mut next, &observed.new_id),
        folders: if folder_bytes <= MAX_FOLDER_BYTES { status.module_folders.clone() } else { Vec::new() },
        file_use: commits::file_use(&observed.record, run, status),
        engine: images::note_engine(&mut next, status),
        backend: run.backend.clone().or(Backend::reported(status)),
        ..run.clone()
    });
    let events = result_events(report, crashed_run_name, &next);
    Ok(Decision::write(next, superseded.into_iter().chain(events).map(Effect::publish).collect()))
}

fn reported_outcome(
    observed: &Observed,
    run: &Run,
    status: &RunStatus,
    report: &belay_proto::RunResult,
    lock: Option<LockInfo>,
) -> Flow<Outcome> {
    let pod: &PodObservation = observed.read(Query::Pod)?;
    let applies_nothing = run.kind.only_plans() || run.saved_plan.is_some();
    Ok(Outcome {
        at: observed.now,
        needs_recovery: report.needs_recovery || lock.as_ref().is_some_and(|lock| is_own_lock(run, lock)),
        result: result_of(run, &observed.desired, report, lock, pod.eviction.as_deref()),
        applied: report.applied,
        errored_state: None,
        left_changes: applies_nothing && status.plan.is_some_and(|plan| plan.has_changes),
    })
}

/// Notes the state that the runner found in the user's own backend, unless that is not the state to go on from.
fn check_own_backend(
    observed: &Observed,
    run: &Run,
    status: &RunStatus,
    outcome: &mut Outcome,
    next: &mut Record,
) {
    if let Err(error) = migration::check_backend(status, &observed.record) {
        // A destroy that finds no state has not succeeded.
        if outcome.result == RunResult::Succeeded && run.trigger != Trigger::Command {
            outcome.result = RunResult::Failed(error);
        }
        return;
    }
    if status.state_version.is_none() {
        return;
    }
    match continuity::check_run(&observed.record, run, status) {
        Ok(()) => KnownState::reported(&run.inputs.state_identity, status)
            .into_iter()
            .for_each(|it| next.note_state(it)),
        Err(error) if continuity::fails(run, &outcome.result) => outcome.result = RunResult::Failed(error),
        Err(_) => {}
    }
}

/// A failure fails a run that has otherwise succeeded.
fn write_readable_plan(
    observed: &Observed,
    report: &belay_proto::RunResult,
    outcome: &mut Outcome,
) -> Flow<()> {
    if offers(report, Blob::ReadablePlan)
        && let Err(error) = catch_condition(observed.perform(Effect::WriteReadablePlan))?
        && outcome.result == RunResult::Succeeded
    {
        outcome.result = RunResult::Failed(error);
    }
    Ok(())
}

/// People read the plan's text and its model after the pod has gone. A failure to store them never stops a run.
pub fn save_text_plan(observed: &Observed, run: &Run, status: &RunStatus, next: &mut Record) -> Flow<()> {
    let Some(summary) = status.plan else { return Ok(()) };
    let store = |blob| -> Flow<Option<BlobRef>> {
        if !status.result.as_ref().is_some_and(|report| offers(report, blob)) {
            return Ok(None);
        }
        match catch(observed.request::<BlobRef>(Effect::StoreRunnerBlob { blob, compress: true }))? {
            Err(Error::Conflict) => Err(Error::Conflict.into()),
            stored => Ok(stored.ok().cloned()),
        }
    };
    let Some(text) = store(Blob::TextPlan)? else { return Ok(()) };
    let model = store(Blob::PlanModel)?;
    let about = ShownPlan {
        id: approval::plan_id(run),
        run: run.name.clone(),
        revision: run.inputs.revision.clone(),
        at: observed.now,
        changes: changes(summary),
        later_warnings: Vec::new(),
    };
    next.request_log.plan = Some(TextPlan { about, text, model });
    Ok(())
}

fn result_events(
    report: &belay_proto::RunResult,
    crashed_run_name: &str,
    record: &Record,
) -> Vec<ObjectEvent> {
    let mut events = Vec::new();
    if !report.freed_lock_id.is_empty() {
        let message = format!(
            "Freed the state lock {}, which the crashed run {crashed_run_name} held",
            report.freed_lock_id
        );
        events.push(ObjectEvent::normal(Reason::ForceUnlock, message));
    }
    if !report.uncertain.is_empty() {
        events.push(uncertainty(record).into());
    }
    events
}

fn offers(report: &belay_proto::RunResult, blob: Blob) -> bool {
    report.blobs().any(|offered| offered == blob)
}
