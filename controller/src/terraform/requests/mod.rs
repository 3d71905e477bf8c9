//! Serves users' requests, between the decision on a step and the step itself.

mod lock;
mod migration;
mod parcels;
mod state;

use anyhow::Result;
use belay_api::request::{Answer, REQUEST_ANNOTATION_PREFIX};
use belay_api::{AnyJson, Reason, Terraform, Trigger};
use belay_core::model::{
    CompletedRequest, ConditionError, InputsSource, ObservedInputs, PodSource, Record, RunKind, RunRequest,
    Step, Wait,
};
use belay_core::object::requests::{
    self, ANSWER_LIFE, RequestAction, RequestHandler, RequestObservation, StateLocation,
};
use belay_core::run::pod_source::PodReferences;
use belay_proto::shorten;
use kube::ResourceExt;
use kube::api::{Patch, PatchParams};
use serde_json::json;
use tracing::{info, warn};

use self::parcels::PayloadKind;
use super::{Next, Reconciler, causes, is_conflict, is_silence};
use crate::source::ResolvedInputs;

/// So that a flood of requests keeps neither a run nor other objects waiting.
const CHORES_AT_ONCE: usize = 4;
const MAX_MESSAGE_BYTES: usize = 4000;

enum RequestResult {
    Answer(Answer),
    /// With the answer on record, if there is one. The step that was decided on no longer holds.
    Moved(Next),
}

impl Reconciler<'_> {
    /// Returns what follows, if that is no longer `step`.
    pub(super) async fn serve_requests(&mut self, step: Option<&Step>) -> Result<Option<Next>> {
        for _ in 0..CHORES_AT_ONCE {
            let Some(action) = self.next_chore(step).await? else { return Ok(None) };
            match action {
                RequestAction::Settle(pending_write) => {
                    return self.settle(&pending_write, None).await.map(|()| Some(Next::Observe));
                }
                RequestAction::EndCommandRun(result) => {
                    return self.end(result).await.map(|()| Some(Next::Observe));
                }
                RequestAction::EndMigration => {
                    self.save(|record| record.request_log.migration = None).await?
                }
                RequestAction::Expire(id) => self.withdraw(&id).await?,
                RequestAction::Close(id) => self.close(&id).await?,
                RequestAction::Serve(id, handler) => match self.serve(&id, handler, step).await {
                    Ok(RequestResult::Moved(next)) => return Ok(Some(next)),
                    Ok(RequestResult::Answer(answer)) => self.answer(&id, answer, |_| {}).await?,
                    Err(error)
                        if is_conflict(&error) || self.record.value.request_log.pending_write.is_some() =>
                    {
                        return Err(error);
                    }
                    // Trying again is left to the user, as the object's own work must go on.
                    Err(error) => self.answer(&id, refusal(explain(&error)), |_| {}).await?,
                },
            }
        }
        self.context.trigger.wake(&self.key);
        // An errand's step stands only once it is known that someone still waits for it.
        let is_errand = self.record.value.current.as_ref().is_some_and(|run| run.trigger == Trigger::Command);
        Ok(is_errand.then_some(Next::Wait(Wait::Progressing("Reconciliation in progress"))))
    }

    async fn next_chore(&self, step: Option<&Step>) -> Result<Option<RequestAction>> {
        let record = &self.record.value;
        let requests = &requests::parse(self.object.annotations(), &record.uid);
        let is_waited_on = requests.keys().any(|id| !record.request_log.has_dealt_with(id));
        let state_location =
            &if is_waited_on { self.state_location().await? } else { StateLocation::Unknown };
        let (deleting, runner_is_reached, now) =
            (self.desired.deleting, self.runner().is_ok(), self.context.clock.now());
        let run_takes_lock =
            record.current.as_ref().is_none_or(|run| !self.desired.plans_without_lock(run.trigger));
        Ok(requests::next(&RequestObservation {
            requests,
            record,
            step,
            state_location,
            deleting,
            run_takes_lock,
            runner_is_reached,
            now,
        }))
    }

    /// The state that the run under way has, or else the one that the next would.
    async fn state_location(&self) -> Result<StateLocation> {
        let record = &self.record.value;
        let unfinished = record
            .current
            .as_ref()
            .or(record.pending_recovery.as_ref().map(|recovery| &recovery.crashed_run));
        let to_destroy = record.last_applied_inputs.as_ref().filter(|_| self.desired.deleting);
        let earlier = record.last.as_ref().map(|last| &last.inputs).or(record.last_applied_inputs.as_ref());
        let location = (unfinished.map(|run| &run.inputs).or(to_destroy).map(|inputs| &inputs.location))
            .or(self.resolved.as_ref().map(|resolved| &resolved.location))
            .or(earlier.map(|inputs| &inputs.location));
        Ok(match location {
            Some(Some(location)) => match self.other_owner(location).await? {
                Some(owner) => StateLocation::Foreign(owner.to_string()),
                None => StateLocation::Managed(location.clone()),
            },
            Some(None) => record.other_owner.clone().map_or(StateLocation::Own, StateLocation::Foreign),
            None => StateLocation::Unknown,
        })
    }

    async fn serve(
        &mut self,
        id: &str,
        handler: RequestHandler,
        step: Option<&Step>,
    ) -> Result<RequestResult> {
        Ok(RequestResult::Answer(match handler {
            RequestHandler::Confirm(message) => done(message),
            RequestHandler::Refuse(why) => refusal(why),
            RequestHandler::SendPlan => self.send_plan(id).await?,
            RequestHandler::SendHistory(location) => found(self.context.states.describe(&location).await?),
            RequestHandler::SendState(location, version) => self.send_state(id, &location, version).await?,
            RequestHandler::SendPulledState => self.send_pulled_state(id).await?,
            RequestHandler::DescribeLock(location) => found(self.describe_lock(location.as_ref()).await?),
            RequestHandler::BreakLease { location, id, force } => {
                self.unlock_lease(&location, &id, force).await?
            }
            RequestHandler::BreakThroughRunner { lock, force } => {
                return self.unlock_backend(id, lock, force).await;
            }
            RequestHandler::Write { location, source, basis, force } => {
                return self.write_state(id, location, source, &basis, force).await;
            }
            RequestHandler::StartCommandRun => return self.begin_errand(step).await,
            RequestHandler::ReadAppliedState => return self.read_applied_state(id, step).await,
            RequestHandler::KeepPulledState { was_encrypted } => {
                return self.keep_pulled_state(was_encrypted).await;
            }
            RequestHandler::WriteMigratedState(state) => {
                return self.write_migrated_state(id, &state, step).await;
            }
            RequestHandler::ConfirmMigration => return self.confirm_migration(id).await,
        }))
    }

    async fn send_plan(&self, id: &str) -> Result<Answer> {
        let Some(plan) = &self.record.value.request_log.plan else {
            return Ok(refusal(
                "No plan with changes has been kept for this object. `belay runs` lists its runs.",
            ));
        };
        let parcel =
            self.send(id, PayloadKind::ConfigMaps, &self.context.blobs.get(&plan.text).await?).await?;
        Ok(Answer { parcel: Some(parcel), ..found(&plan.about) })
    }

    async fn begin_errand(&mut self, step: Option<&Step>) -> Result<RequestResult> {
        let location = self.desired_for_request(step)?.location.clone();
        let pod_references = self.pod_references().await?;
        pod_references
            .lost_default_identity(self.record.value.last_applied_inputs.as_ref())
            .map_or(Ok(()), Err)?;
        Ok(RequestResult::Moved(self.begin(RunRequest { location, ..command_run(pod_references) }).await?))
    }

    /// Fails with why the object cannot run.
    fn desired_for_request(&self, step: Option<&Step>) -> Result<&ResolvedInputs> {
        let obstacle = || refuse(requests::obstacle(step.unwrap_or(&Step::Wait(Wait::Suspended))));
        self.resolved.as_ref().ok_or_else(obstacle)
    }

    /// `effect` is recorded by the same write.
    async fn answer(&mut self, id: &str, answer: Answer, effect: impl FnOnce(&mut Record)) -> Result<()> {
        let answer =
            Answer { id: id.to_owned(), message: shorten(answer.message, MAX_MESSAGE_BYTES), ..answer };
        info!(request = id, done = answer.done, "answered a request");
        self.save(|record| {
            effect(record);
            record.request_log.completed.push(CompletedRequest { at: self.context.clock.now(), answer });
        })
        .await?;
        let (trigger, key) = (self.context.trigger.clone(), self.key.clone());
        tokio::spawn(async move {
            tokio::time::sleep(ANSWER_LIFE.unsigned_abs()).await;
            trigger.wake(&key);
        });
        Ok(())
    }

    async fn withdraw(&mut self, id: &str) -> Result<()> {
        let annotations = json!({ format!("{REQUEST_ANNOTATION_PREFIX}{id}"): null });
        let patch = json!({"metadata": {"resourceVersion": self.object.resource_version(), "annotations": annotations}});
        match self
            .api::<Terraform>()
            .patch(&self.key.name, &PatchParams::default(), &Patch::Merge(patch))
            .await
        {
            Ok(object) => self.object = object,
            Err(error) if belay_store::api::is_conflict(&error) => return Err(error.into()),
            // Its id stays on record, so an annotation that admission will not let go of does no harm.
            Err(_) => self.close(id).await?,
        }
        Ok(())
    }

    async fn close(&mut self, id: &str) -> Result<()> {
        if let Err(error) = self.remove_parcels(id).await {
            warn!(error = format!("{error:#}"), "cannot remove the parcels of a request");
        }
        self.save(|record| record.request_log.close(id)).await
    }
}

/// With the live inputs, on the user's own backend.
fn command_run(pod_references: PodReferences) -> RunRequest {
    RunRequest {
        // A runner that does not know errands then changes nothing either.
        kind: RunKind::Plan,
        trigger: Trigger::Command,
        inputs: InputsSource::Live,
        location: None,
        pod_source: PodSource::Live,
        observed: ObservedInputs { references: pod_references.found, ..ObservedInputs::default() },
        is_best_effort: false,
    }
}

fn done(message: impl Into<String>) -> Answer {
    Answer { done: true, message: message.into(), ..Answer::default() }
}

fn found(finding: impl serde::Serialize) -> Answer {
    Answer { done: true, finding: AnyJson(json!(finding)), ..Answer::default() }
}

fn refusal(why: impl Into<String>) -> Answer {
    Answer { message: why.into(), ..Answer::default() }
}

/// Carries a refusal out of a step.
fn refuse(why: impl Into<String>) -> anyhow::Error {
    ConditionError::new(Reason::ReconciliationFailed, why).into()
}

fn explain(error: &anyhow::Error) -> String {
    match error.downcast_ref::<ConditionError>() {
        Some(problem) => problem.message.clone(),
        None if is_silence(error) => {
            "The runner did not answer, so the outcome is not known. Try again.".to_owned()
        }
        None => format!("The request failed: {}. Try again.", causes(error)),
    }
}
