//! Serves users' requests, between the choice of a step and the step itself.

mod lock;
mod migration;
mod state;

use std::time::Duration;

use belay_api::request::{Payload, Response};
use belay_api::{AnyJson, Reason, Trigger};
use belay_proto::shorten;
use kube::ResourceExt;
use serde::Serialize;

use super::{active, create_run, end_run, inputs, ownership, report, update};
use crate::Effect;
use crate::model::{
    Cause, CompletedRequest, ConditionError, Error, InputsSource, ObservedInputs, PodSource, Record, RunKind,
    RunRequest, Step, Wait,
};
use crate::object::idle::InputsSummary;
use crate::object::ownership::managed_key;
use crate::object::plan_check;
use crate::object::requests::{
    self, RESPONSE_TTL, RequestAction, RequestHandler, RequestObservation, StateLocation,
};
use crate::protocol::{Decision, Flow, Freshness, Interrupt, Observed, Query, catch};
use crate::run::active::BLOCKED_REQUEUE;
use crate::run::pod_source::PodReferences;

/// After this many, the object takes a step, so that a flood of requests keeps neither a run nor other objects waiting.
const MAX_ACTIONS_IN_A_ROW: usize = 4;
const MAX_MESSAGE_BYTES: usize = 4000;

/// Absent if `step` is to be taken.
pub fn serve(observed: &Observed, step: Option<&Step>) -> Flow<Option<Decision>> {
    if observed.request_actions >= MAX_ACTIONS_IN_A_ROW {
        // The step of a command run stands only once it is known that someone still waits for it.
        let is_command_run =
            observed.record.current.as_ref().is_some_and(|run| run.trigger == Trigger::Command);
        return Ok(
            is_command_run.then(|| report::wait(observed, Wait::Progressing("Reconciliation in progress")))
        );
    }
    let Some(action) = next_action(observed, step)? else { return Ok(None) };
    let mut decision = match action {
        RequestAction::Settle(write) => state::settle(observed, &write, None)?,
        RequestAction::EndCommandRun(result) => end_run(observed, observed.record.clone(), result),
        RequestAction::EndMigration => update(observed, |record| record.request_log.migration = None),
        RequestAction::Expire(id) => expire(observed, &id)?,
        RequestAction::Close(id) => close(observed, &id)?,
        RequestAction::Serve(id, handler) => match catch(handle(observed, &id, handler, step))? {
            Ok(decision) => decision,
            Err(error) if error == Error::Conflict || observed.record.request_log.pending_write.is_some() => {
                return Err(error.into());
            }
            // The object's own work must go on, so it is left to the user to try again.
            Err(error) => respond(observed, &id, refusal(explain(error))),
        },
    };
    if let Decision::Act(action) = &mut decision {
        action.serves_request = true;
    }
    Ok(Some(decision))
}

/// When the requests next need a reconcile.
pub fn requeue_after(observed: &Observed) -> Option<Duration> {
    if observed.request_actions >= MAX_ACTIONS_IN_A_ROW {
        return Some(Duration::ZERO);
    }
    let expiry = observed.record.request_log.completed.first()?.at.checked_add(RESPONSE_TTL).ok()?;
    Some(report::time_until(observed, expiry).max(BLOCKED_REQUEUE))
}

fn next_action(observed: &Observed, step: Option<&Step>) -> Flow<Option<RequestAction>> {
    let Observed { desired, record, .. } = observed;
    let requests = &requests::parse(observed.object.annotations(), &record.uid);
    let is_any_open = requests.keys().any(|id| !record.request_log.has_handled(id));
    Ok(requests::next(&RequestObservation {
        requests,
        record,
        step,
        state_location: &if is_any_open { state_location(observed)? } else { StateLocation::Unknown },
        deleting: desired.deleting,
        is_writing: !observed.has_interrupted_write,
        run_takes_lock: record.current.as_ref().is_none_or(|run| !desired.plans_without_lock(run.trigger)),
        runner_is_reached: record.current.is_some() && active::is_connected(observed)?,
        now: observed.now,
    }))
}

/// The state of the run that is under way, or else the one that the next run would have.
fn state_location(observed: &Observed) -> Flow<StateLocation> {
    let record = &observed.record;
    let unfinished = record.current.as_ref().or(record.crashed_run()).map(|run| &run.inputs);
    let to_destroy = record.last_applied_inputs.as_ref().filter(|_| observed.desired.deleting);
    let earlier = record.last.as_ref().map(|last| &last.inputs).or(record.last_applied_inputs.as_ref());
    let location = if let Some(inputs) = unfinished.or(to_destroy) {
        inputs.location.clone()
    } else if let Ok(location) = super::state::selected_location(observed)? {
        location
    } else if let Some(inputs) = earlier {
        inputs.location.clone()
    } else {
        return Ok(StateLocation::Unknown);
    };
    let Some(location) = location else {
        return Ok(record.other_owner.clone().map_or(StateLocation::Own, StateLocation::OwnedByOther));
    };
    let other_owner = ownership::find_other_owner(observed, &[managed_key(&location)], Freshness::Live)?;
    Ok(other_owner.map_or(StateLocation::Managed(location), StateLocation::OwnedByOther))
}

fn handle(observed: &Observed, id: &str, handler: RequestHandler, step: Option<&Step>) -> Flow<Decision> {
    let response = match handler {
        RequestHandler::Confirm(message) => done(message),
        RequestHandler::Refuse(why) => refusal(why),
        RequestHandler::SendPlan => send_plan(observed, id)?,
        RequestHandler::SendHistory(location) => {
            with_result(observed.read::<belay_api::request::StateHistory>(Query::StateHistory(location))?)
        }
        RequestHandler::SendState(location, version) => state::send(observed, id, &location, version)?,
        RequestHandler::SendPulledState => state::send_pulled(observed, id)?,
        RequestHandler::DescribeLock(location) => with_result(lock::describe(observed, location)?),
        RequestHandler::BreakLease { location, id: lock_id, force } => {
            return lock::break_lease(observed, id, location, &lock_id, force);
        }
        RequestHandler::BreakThroughRunner { lock, force } => {
            return lock::break_through_runner(observed, id, &lock, force);
        }
        RequestHandler::Write { location, source, basis, force } => {
            return state::write(observed, id, location, source, basis, force);
        }
        RequestHandler::StartCommandRun => return start_command_run(observed, step),
        RequestHandler::ReadAppliedState => return migration::read_applied_state(observed, id, step),
        RequestHandler::StorePulledState { was_encrypted } => {
            return migration::store_pulled_state(observed, was_encrypted);
        }
        RequestHandler::WriteMigratedState(state) => return migration::write(observed, id, state, step),
        RequestHandler::ConfirmMigration => return Ok(migration::confirm(observed, id)),
    };
    Ok(respond(observed, id, response))
}

fn send_plan(observed: &Observed, id: &str) -> Flow<Response> {
    let Some(plan) = &observed.record.request_log.plan else {
        return Ok(refusal(
            "No plan with changes has been kept for this object. `belay runs` lists its runs.",
        ));
    };
    let payload: &Payload = observed.request(Effect::SendPlan(id.to_owned(), plan.text.clone()))?;
    let mut about = plan.about.clone();
    if observed.record.pending.as_ref().is_some_and(|pending| pending.run.name == about.run) {
        about.later_warnings = plan_check::later_warnings(&observed.record).to_vec();
    }
    Ok(Response { payload: Some(payload.clone()), ..with_result(&about) })
}

fn start_command_run(observed: &Observed, step: Option<&Step>) -> Flow<Decision> {
    let location = live_inputs(observed, step)?.location;
    let references: &PodReferences = observed.read(Query::PodReferences)?;
    if let Some(error) = references.lost_default_identity(observed.record.last_applied_inputs.as_ref()) {
        return Err(error.into());
    }
    create_run::create(observed, RunRequest { location, ..command_run(references) })
}

/// A run that plans nothing, with the live inputs, on the user's own backend.
fn command_run(references: &PodReferences) -> RunRequest {
    RunRequest {
        kind: RunKind::Plan,
        trigger: Trigger::Command,
        inputs: InputsSource::Live,
        location: None,
        pod_source: PodSource::Live,
        observed: ObservedInputs { references: references.found.clone(), ..ObservedInputs::default() },
        is_best_effort: false,
    }
}

/// Fails with why the object cannot run.
fn live_inputs(observed: &Observed, step: Option<&Step>) -> Flow<InputsSummary> {
    let obstacle = || refuse(requests::obstacle(step.unwrap_or(&Step::Wait(Wait::Suspended))));
    inputs::if_readable(observed)?.ok_or_else(obstacle)
}

/// Removes the annotation of a response that nobody has fetched.
fn expire(observed: &Observed, id: &str) -> Flow<Decision> {
    match catch(observed.perform(Effect::RemoveRequestAnnotation(id.to_owned())))? {
        Err(Error::Conflict) => Err(Error::Conflict.into()),
        // The id stays on record, so an annotation whose removal admission rejects does no harm.
        Ok(()) | Err(_) => close(observed, id),
    }
}

fn close(observed: &Observed, id: &str) -> Flow<Decision> {
    // An object that was read before the request was made lacks it too.
    observed.read_with::<()>(Query::ObjectIsAsNewAsRecord, Freshness::Live)?;
    observed.perform_best_effort(Effect::DeletePayloads(id.to_owned()))?;
    Ok(update(observed, |record| record.request_log.close(id)))
}

fn respond(observed: &Observed, id: &str, response: Response) -> Decision {
    Decision::write(record_with_response(observed, id, response), Vec::new())
}

fn record_with_response(observed: &Observed, id: &str, response: Response) -> Record {
    let response =
        Response { id: id.to_owned(), message: shorten(response.message, MAX_MESSAGE_BYTES), ..response };
    observed.record_with(|record| {
        record.request_log.completed.push(CompletedRequest { at: observed.now, response })
    })
}

fn done(message: impl Into<String>) -> Response {
    Response { done: true, message: message.into(), ..Response::default() }
}

fn with_result(result: impl Serialize) -> Response {
    Response { done: true, result: AnyJson(serde_json::json!(result)), ..Response::default() }
}

fn refusal(why: impl Into<String>) -> Response {
    Response { message: why.into(), ..Response::default() }
}

/// Ends a handler with a refusal.
fn refuse(why: impl Into<String>) -> Interrupt {
    ConditionError::new(Reason::ReconciliationFailed, why).into()
}

fn explain(error: Error) -> String {
    match error {
        Error::Blocked(error) | Error::Stalled(error) => error.message,
        Error::Retry(Cause::RunnerUnreachable(_)) => {
            "The runner did not answer, so the outcome is not known. Try again.".to_owned()
        }
        error => format!("The request failed: {error}. Try again."),
    }
}
