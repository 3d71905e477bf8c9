//! The gate before an apply: the last checks of a plan, and then the permission to apply it or its wait for approval.

use belay_api::{Reason, Trigger};
use belay_proto::{Blob, RunStatus};

use super::{
    compare, create_run, end_run, first_destroy, inputs, locks, ownership, report, state, succession,
    upstream,
};
use crate::model::{
    Backend, BlobRef, Cause, Error, KnownState, PendingPlan, Record, Resources, Run, RunKind, RunResult,
    SavedPlan, Stage, Version, Wait,
};
use crate::object::ownership::not_owned;
use crate::object::{
    approval, continuity, destroy, images, migration, required_approval, targets, transition, upgrade,
};
use crate::protocol::{Decision, Flow, Freshness, Observed, Query, catch, catch_condition};
use crate::run::apply_gate::{self, InputChange};
use crate::run::plan_report::{self, changes};
use crate::run::pod_source::PodReferences;
use crate::status::events::ObjectEvent;
use crate::{Effect, SafetyRule};

enum Gate {
    /// With the id under which the plan is applied.
    Open(String),
    /// The run ends with this result. The step that follows then says what the object waits for.
    Closed(RunResult),
}

/// All that a recovery would need is stored before the runner may change anything.
pub fn permit(observed: &Observed, run: &Run, status: &RunStatus) -> Flow<Decision> {
    let summary = status.plan.ok_or_else(|| Error::other("the runner has no plan"))?;
    let mut effects = vec![Effect::PermitApply];
    if run.trigger == Trigger::DriftCheck {
        let message = format!("Correcting drift: {}", changes(summary).in_words());
        effects.push(Effect::publish(ObjectEvent::warning(Reason::DriftDetected, message)));
    }
    if run.stage == Stage::Applying {
        return Ok(Decision::act(effects));
    }

    // The checks note what they learn in `next`, which is written whether they pass or not.
    let mut next = observed.record.clone();
    let plan_id = match catch(check(observed, run, status, &mut next))? {
        Ok(Gate::Open(plan_id)) => plan_id,
        Ok(Gate::Closed(result)) => return Ok(end_run(observed, next, result)),
        // The run keeps its slot, and the end of the poll wakes the object.
        Err(Error::Retry(Cause::GitPollPending(_))) => {
            return Ok(report::wait(observed, Wait::Progressing("Terraform Planning")));
        }
        Err(error) => return Ok(end_run(observed, next, RunResult::Failed(error.into_condition()?))),
    };
    let plan = match catch(store_plan(observed))? {
        Err(Error::Retry(Cause::TooLarge(reason))) => {
            return Ok(Decision::act(vec![Effect::CancelRun { reason, within: None }]));
        }
        plan => plan?,
    };
    // Two new objects can have planned against one state before either owned it.
    let keys = ownership::keys_of_run(observed, run, status);
    if !keys.is_empty() {
        ownership::take(observed, &keys, true, Freshness::Live)?;
        if let Some(owner) = ownership::other_owner_after_take(observed, run, status, &keys)? {
            return Ok(end_run(observed, next, RunResult::Failed(not_owned(&owner))));
        }
    }

    note_state_of_run(observed, run, status, &mut next)?;
    next.expect_resources(&run.inputs.state_identity);
    let approved = observed.record.pending.as_ref().filter(|_| run.trigger == Trigger::Approval);
    required_approval::note_apply(&mut next, approved.map_or(run, |pending| &pending.run));
    transition::mark_plan_applied(&mut next, plan_id, &observed.desired);
    next.current = Some(Run {
        stage: Stage::Applying,
        plan: Some(plan),
        changes: Some(changes(summary)),
        report: plan_report::of(status, &mut next, &observed.new_id),
        backend: Backend::reported(status),
        engine: images::note_engine(&mut next, status),
        ..run.clone()
    });
    Ok(Decision::write(next, effects))
}

/// Stores the plan, and has the runner finish. The plan becomes pending once its run has ended.
pub fn save_for_approval(observed: &Observed, run: &Run, status: &RunStatus) -> Flow<Decision> {
    if run.saved_plan.is_some() {
        return Ok(Decision::act(vec![Effect::DeclineApply]));
    }
    let mut next = observed.record.clone();
    if let Err(error) = catch_condition(check_state(observed, run, status, &mut next))? {
        return Ok(end_run(observed, next, RunResult::Failed(error)));
    }
    let saved_plan = SavedPlan {
        plan: store_plan(observed)?,
        folders: status.module_folders.clone(),
        state_version: status.state_version.clone().and_then(Version::found),
        approval: String::new(),
    };
    let approval_reasons = required_approval::reasons(&observed.record, run, status);
    next.current = Some(Run { saved_plan: Some(saved_plan), approval_reasons, ..run.clone() });
    Ok(Decision::write(next, vec![Effect::DeclineApply]))
}

fn store_plan(observed: &Observed) -> Flow<BlobRef> {
    observed.request(Effect::StoreRunnerBlob { blob: Blob::Plan, compress: false }).cloned()
}

fn check(observed: &Observed, run: &Run, status: &RunStatus, next: &mut Record) -> Flow<Gate> {
    const SUPERSEDED: Gate = Gate::Closed(RunResult::Superseded);
    create_run::confirm_object(observed)?;
    if succession::note_orphan(observed, run, status, Freshness::Live, next)? {
        return Ok(SUPERSEDED);
    }
    check_state(observed, run, status, next)?;
    let refusal = first_destroy::refusal(observed, run, status)
        .or_else(|| upgrade::destroy_refusal(&observed.desired, &observed.record, run, status));
    if let Some(error) = refusal.or_else(|| targets::refusal(&observed.desired, run, status)) {
        note_state_of_run(observed, run, status, next)?;
        return Err(error.into());
    }

    if run.kind == RunKind::Apply && required_approval::has_new_request(&observed.desired, &observed.record) {
        return Ok(SUPERSEDED);
    }
    let mut plan_id = approval::plan_id(run);
    if run.trigger == Trigger::Approval {
        let (pending, saved) = compare::pending_plan(observed)?;
        if is_stale(pending, saved, run, status) {
            approval::discard(next, "the state was written".to_owned());
            return Ok(SUPERSEDED);
        }
        let Some(approved) = approval::approved_as(pending, &observed.desired, &observed.record) else {
            return Ok(SUPERSEDED);
        };
        plan_id = approved;
    }
    if is_unwanted(observed, run, status, next)? {
        return Ok(SUPERSEDED);
    }
    let destroys =
        run.kind == RunKind::Apply && run.inputs.destroy && status.plan.is_some_and(|plan| plan.destroy > 0);
    if destroys && let Some(error) = destroy::blocking_dependants(&inputs::graph_with_resources(observed)?) {
        note_state_of_run(observed, run, status, next)?;
        // An object that is known to have resources waits for its dependants without a run.
        let is_known = next.resources() == Resources::Some;
        return Ok(if is_known { SUPERSEDED } else { Gate::Closed(RunResult::Failed(error)) });
    }
    Ok(check_lock_and_state(observed, run)?.map_or(Gate::Open(plan_id), Gate::Closed))
}

/// Fails if `run` has planned changes to another object's state, or to another state than the one that was applied.
fn check_state(observed: &Observed, run: &Run, status: &RunStatus, next: &mut Record) -> Flow<()> {
    let keys = ownership::keys_of_run(observed, run, status);
    if let Some(owner) = ownership::find_other_owner(observed, &keys, Freshness::Live)? {
        note_used_state(observed, run, status, next)?;
        let error = not_owned(&owner);
        if run.kind == RunKind::Destroy {
            next.other_owner = Some(owner);
        }
        return Err(error.into());
    }
    migration::check_backend(status, &observed.record)?;
    if status.state_version.is_some() {
        continuity::check_run(&observed.record, run, status)?;
    }
    Ok(())
}

fn note_used_state(observed: &Observed, run: &Run, status: &RunStatus, next: &mut Record) -> Flow<()> {
    if let Some(used) = ownership::used_state(observed, run, status, Freshness::Live)? {
        next.used_state = Some(used);
    }
    Ok(())
}

/// For a run whose state has passed [`check_state`].
fn note_state_of_run(observed: &Observed, run: &Run, status: &RunStatus, next: &mut Record) -> Flow<()> {
    note_used_state(observed, run, status, next)?;
    if !status.state_is_blank
        && let Some(known) = KnownState::reported(&run.inputs.state_identity, status)
    {
        next.note_state(known);
    }
    Ok(())
}

/// True if the state has been written since the pending plan was made. A backend that could not be read is left to the
/// engine, which refuses a stale plan too.
pub fn is_stale(pending: &PendingPlan, saved: &SavedPlan, run: &Run, status: &RunStatus) -> bool {
    let has_new_version =
        status.state_version.clone().is_some_and(|found| Version::found(found) != saved.state_version);
    has_new_version || pending.run.base_state != run.base_state
}

/// True if other objects, or the inputs, have changed since the run began so that its plan must not be applied.
fn is_unwanted(observed: &Observed, run: &Run, status: &RunStatus, next: &mut Record) -> Flow<bool> {
    let graph = inputs::graph(observed, observed.desired.deleting)?;
    if run.kind == RunKind::Destroy {
        let applied = observed.record.last_applied_inputs.as_ref().unwrap_or(&run.inputs);
        let has_other_users = !ownership::state_users(observed, applied.location.as_ref())?.is_empty();
        return Ok(has_other_users || graph.blocking_dependants(true).is_some());
    }
    // This comes before the inputs are read, so that those have all that the dependencies have applied.
    if !run.inputs.destroy && upstream::first_lag(observed)?.is_some() {
        next.superseded_plans.get_or_insert_default();
        return Ok(true);
    }
    if !observed.settings.enforces(SafetyRule::InputsBeforeApply) {
        return Ok(false);
    }
    let change = input_change(observed, run, status)?;
    let before = observed.record.superseded_plans.unwrap_or_default();
    let is_superseded = apply_gate::is_superseded(change, status, before);
    if is_superseded {
        next.superseded_plans = Some(apply_gate::count(before, change));
    }
    Ok(is_superseded)
}

fn input_change(observed: &Observed, run: &Run, status: &RunStatus) -> Flow<InputChange> {
    observed.perform(Effect::PollGitAgain { run_id: run.id.clone() })?;
    let live = catch_condition(inputs::summary(observed, Freshness::Live))?;
    let Some(live) = live.ok().filter(|live| live.state_identity == run.inputs.state_identity) else {
        return Ok(InputChange::Unusable);
    };
    let references: &PodReferences = observed.read_with(Query::PodReferences, Freshness::Live)?;
    let fingerprint = if run.trigger == Trigger::Approval {
        &compare::pending_plan(observed)?.0.fingerprint
    } else {
        &run.inputs.fingerprint
    };
    let only_code_differs = run.observed.config_hash == Some(live.config_hash_with(references));
    let is_same = live.fingerprint == *fingerprint
        || (only_code_differs && compare::is_still_wanted(observed, run, status)?);
    Ok(if is_same { apply_gate::pod_change(run, references) } else { InputChange::Inputs })
}

/// The plan may have been made without the lock, or someone may have broken the lock since.
fn check_lock_and_state(observed: &Observed, run: &Run) -> Flow<Option<RunResult>> {
    let Some(location) = &run.inputs.location else { return Ok(None) };
    if !observed.settings.enforces(SafetyRule::LockAndStateBeforeApply) {
        return Ok(None);
    }
    if let Some(holder) = locks::acquire(observed, run, location)? {
        return Ok(Some(RunResult::Locked(holder.clone())));
    }
    let stored = state::read(observed, location, Freshness::UnderLock)?.map(|state| &state.sha256);
    Ok((stored != run.base_state.as_ref()).then_some(RunResult::Superseded))
}
