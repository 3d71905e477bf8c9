//! Serves users' requests, between the decision on a step and the step itself.

mod lock;
mod migration;
mod parcels;
mod state;

use anyhow::Result;
use belay_api::request::{Answer, REQUEST_ANNOTATION_PREFIX};
use belay_api::{AnyJson, Reason, Terraform, Trigger};
use belay_proto::shorten;
use jiff::Timestamp;
use kube::ResourceExt;
use kube::api::{Patch, PatchParams};
use serde_json::json;
use tracing::{info, warn};

use self::parcels::Wrapping;
use super::{Next, Pass, causes, is_conflict, is_silence};
use crate::decide::placement::Surroundings;
use crate::decide::requests::{self, ANSWER_LIFE, Chore, Facts, Place, Service};
use crate::decide::{Choice, Intent, Step, Wait};
use crate::inputs::Desired;
use crate::problem::{self, Problem};
use crate::store::desk::Answered;
use crate::store::record::{Placement, Purpose, Record, Sight};

/// So that a flood of requests keeps neither a run nor other objects waiting.
const CHORES_AT_ONCE: usize = 4;
const MAX_MESSAGE_BYTES: usize = 4000;

enum Served {
    Answer(Answer),
    /// With the answer on record, if there is one. The step that was decided on no longer holds.
    Moved(Next),
}

impl Pass<'_> {
    /// Returns what follows, if that is no longer `step`.
    pub(super) async fn serve_requests(&mut self, step: Option<&Step>) -> Result<Option<Next>> {
        for _ in 0..CHORES_AT_ONCE {
            let Some(chore) = self.next_chore(step).await? else { return Ok(None) };
            match chore {
                Chore::Settle(writing) => {
                    return self.settle(&writing, None).await.map(|()| Some(Next::Observe));
                }
                Chore::EndErrand(verdict) => return self.end(verdict).await.map(|()| Some(Next::Observe)),
                Chore::EndMigration => self.save(|record| record.desk.migration = None).await?,
                Chore::Expire(id) => self.withdraw(&id).await?,
                Chore::Close(id) => self.close(&id).await?,
                Chore::Serve(id, service) => match self.serve(&id, service, step).await {
                    Ok(Served::Moved(next)) => return Ok(Some(next)),
                    Ok(Served::Answer(answer)) => self.answer(&id, answer, |_| {}).await?,
                    Err(error) if is_conflict(&error) || self.record.value.desk.writing.is_some() => {
                        return Err(error);
                    }
                    // Trying again is left to the user, as the object's own work must go on.
                    Err(error) => self.answer(&id, refusal(explain(&error)), |_| {}).await?,
                },
            }
        }
        self.context.waker.wake(&self.key);
        // An errand's step stands only once it is known that someone still waits for it.
        let is_errand = self.record.value.current.as_ref().is_some_and(|run| run.trigger == Trigger::Command);
        Ok(is_errand.then_some(Next::Wait(Wait::Working("Reconciliation in progress"))))
    }

    async fn next_chore(&self, step: Option<&Step>) -> Result<Option<Chore>> {
        let record = &self.record.value;
        let requests = &requests::parse(self.object.annotations(), &record.uid);
        let is_waited_on = requests.keys().any(|id| !record.desk.has_dealt_with(id));
        let place = &if is_waited_on { self.place().await? } else { Place::Unknown };
        let (deleting, runner_is_reached, now) =
            (self.wishes.deleting, self.runner().is_ok(), Timestamp::now());
        let run_takes_lock =
            record.current.as_ref().is_none_or(|run| !self.wishes.plans_without_lock(run.trigger));
        Ok(requests::next(&Facts {
            requests,
            record,
            step,
            place,
            deleting,
            run_takes_lock,
            runner_is_reached,
            now,
        }))
    }

    /// The state that the run under way has, or else the one that the next would.
    async fn place(&self) -> Result<Place> {
        let record = &self.record.value;
        let unfinished = record.current.as_ref().or(record.wreck.as_ref().map(|wreck| &wreck.dead));
        let to_destroy = record.kept.as_ref().filter(|_| self.wishes.deleting);
        let earlier = record.last.as_ref().map(|last| &last.inputs).or(record.kept.as_ref());
        let location = (unfinished.map(|run| &run.inputs).or(to_destroy).map(|inputs| &inputs.location))
            .or(self.desired.as_ref().map(|desired| &desired.location))
            .or(earlier.map(|inputs| &inputs.location));
        Ok(match location {
            Some(Some(location)) => match self.other_owner(location).await? {
                Some(owner) => Place::Foreign(owner.to_string()),
                None => Place::Managed(location.clone()),
            },
            Some(None) => record.rival.clone().map_or(Place::Own, Place::Foreign),
            None => Place::Unknown,
        })
    }

    async fn serve(&mut self, id: &str, service: Service, step: Option<&Step>) -> Result<Served> {
        Ok(Served::Answer(match service {
            Service::Confirm(message) => done(message),
            Service::Refuse(why) => refusal(why),
            Service::SendPlan => self.send_plan(id).await?,
            Service::SendHistory(location) => found(self.context.states.describe(&location).await?),
            Service::SendState(location, version) => self.send_state(id, &location, version).await?,
            Service::SendPulledState(status) => self.send_pulled_state(id, &status).await?,
            Service::DescribeLock(location) => found(self.describe_lock(location.as_ref()).await?),
            Service::BreakLease { location, id, force } => self.unlock_lease(&location, &id, force).await?,
            Service::BreakThroughRunner { lock, force } => return self.unlock_backend(id, lock, force).await,
            Service::Write { location, source, basis, force } => {
                return self.write_state(id, location, source, &basis, force).await;
            }
            Service::BeginErrand => return self.begin_errand(step).await,
            Service::ReadAppliedState => return self.read_applied_state(id, step).await,
            Service::KeepPulledState { was_encrypted } => return self.keep_pulled_state(was_encrypted).await,
            Service::WriteMigratedState(state) => return self.write_migrated_state(id, &state, step).await,
            Service::ConfirmMigration => return self.confirm_migration(id).await,
        }))
    }

    async fn send_plan(&self, id: &str) -> Result<Answer> {
        let Some(plan) = &self.record.value.desk.plan else {
            return Ok(refusal(
                "No plan with changes has been kept for this object. `belay runs` lists its runs.",
            ));
        };
        let parcel = self.send(id, Wrapping::ConfigMaps, &self.context.vault.get(&plan.text).await?).await?;
        Ok(Answer { parcel: Some(parcel), ..found(&plan.about) })
    }

    async fn begin_errand(&mut self, step: Option<&Step>) -> Result<Served> {
        let location = self.desired_for_request(step)?.location.clone();
        let surroundings = self.surroundings().await?;
        surroundings.lost_default_identity(self.record.value.kept.as_ref()).map_or(Ok(()), Err)?;
        Ok(Served::Moved(self.begin(Intent { location, ..errand(surroundings) }).await?))
    }

    /// Fails with why the object cannot run.
    fn desired_for_request(&self, step: Option<&Step>) -> Result<&Desired> {
        let obstacle = || refuse(requests::obstacle(step.unwrap_or(&Step::Wait(Wait::Suspended))));
        self.desired.as_ref().ok_or_else(obstacle)
    }

    /// `effect` is recorded by the same write.
    async fn answer(&mut self, id: &str, answer: Answer, effect: impl FnOnce(&mut Record)) -> Result<()> {
        let answer =
            Answer { id: id.to_owned(), message: shorten(answer.message, MAX_MESSAGE_BYTES), ..answer };
        info!(request = id, done = answer.done, "answered a request");
        self.save(|record| {
            effect(record);
            record.desk.answered.push(Answered { at: Timestamp::now(), answer });
        })
        .await?;
        let (waker, key) = (self.context.waker.clone(), self.key.clone());
        tokio::spawn(async move {
            tokio::time::sleep(ANSWER_LIFE.unsigned_abs()).await;
            waker.wake(&key);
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
            Err(error) if problem::is_conflict(&error) => return Err(error.into()),
            // Its id stays on record, so an annotation that admission will not let go of does no harm.
            Err(_) => self.close(id).await?,
        }
        Ok(())
    }

    async fn close(&mut self, id: &str) -> Result<()> {
        if let Err(error) = self.remove_parcels(id).await {
            warn!(error = format!("{error:#}"), "cannot remove the parcels of a request");
        }
        self.save(|record| record.desk.close(id)).await
    }
}

/// With the live inputs, on the user's own backend.
fn errand(surroundings: Surroundings) -> Intent {
    Intent {
        // A runner that does not know errands then changes nothing either.
        purpose: Purpose::Plan,
        trigger: Trigger::Command,
        inputs: Choice::Live,
        location: None,
        placement: Placement::Live,
        saw: Sight { references: surroundings.found, ..Sight::default() },
        is_dispensable: false,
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
    Problem::new(Reason::ReconciliationFailed, why).into()
}

fn explain(error: &anyhow::Error) -> String {
    match error.downcast_ref::<Problem>() {
        Some(problem) => problem.message.clone(),
        None if is_silence(error) => {
            "The runner did not answer, so the outcome is not known. Try again.".to_owned()
        }
        None => format!("The request failed: {}. Try again.", causes(error)),
    }
}
