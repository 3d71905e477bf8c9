//! Tells who holds a state's lock, and frees it on request.

use anyhow::Result;
use belay_api::Reason;
use belay_api::request::{Answer, HeldLock};
use belay_core::model::naming::is_object_name;
use belay_core::model::{Location, LockInfo, Run, RunResult};
use belay_core::object::lock_holder::{self, HolderPod};
use belay_proto::lock_status::State;
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;

use super::{RequestResult, done, refusal, refuse};
use crate::terraform::report::Severity;
use crate::terraform::{Next, Reconciler};

impl Reconciler<'_> {
    pub(super) async fn describe_lock(&self, location: Option<&Location>) -> Result<Option<HeldLock>> {
        let record = &self.record.value;
        let latest = record
            .pending_recovery
            .as_ref()
            .map_or(record.last.as_ref(), |recovery| recovery.last_attempt.as_ref());
        let lock = match (location, latest.and_then(Run::result)) {
            (Some(location), _) => self.context.locks.holder(location).await?,
            (None, Some(RunResult::Locked(lock))) => Some(lock.clone()),
            (None, _) => {
                return Err(refuse(
                    "The latest run met no lock, and only a run can look into a backend of your own. Try `belay reconcile`.",
                ));
            }
        };
        let Some(lock) = lock else { return Ok(None) };
        Ok(Some(HeldLock { needs_run: location.is_none(), ..self.examine(&lock).await? }))
    }

    async fn examine(&self, lock: &LockInfo) -> Result<HeldLock> {
        let pod = match lock.host().filter(|host| is_object_name(host)) {
            Some(host) => self.api::<Pod>().get_opt(&host).await?,
            None => None,
        };
        let namesake = pod.map(|pod| HolderPod {
            created_at: pod.creation_timestamp().map(|at| at.0),
            has_ended: matches!(
                pod.status.and_then(|status| status.phase).as_deref(),
                Some("Succeeded" | "Failed")
            ),
        });
        Ok(lock_holder::describe(lock, &self.record.value, namesake.as_ref()))
    }

    /// Safe to repeat, as it frees the lock with this id and no other.
    pub(super) async fn unlock_lease(&self, location: &Location, id: &str, force: bool) -> Result<Answer> {
        let lock = match self.context.locks.holder(location).await? {
            None => return Ok(done("The lock is free already.")),
            Some(lock) if lock.id == id => lock,
            Some(lock) => {
                return Ok(refusal(format!("Nothing was freed: the lock is now {}.", lock)));
            }
        };
        lock_holder::may_break(&self.examine(&lock).await?, force).map_err(refuse)?;
        self.context.locks.release(location, id).await?;
        Ok(self.freed(lock).await)
    }

    pub(super) async fn unlock_backend(
        &mut self,
        id: &str,
        lock: LockInfo,
        force: bool,
    ) -> Result<RequestResult> {
        lock_holder::may_break(&self.examine(&lock).await?, force).map_err(refuse)?;
        let after = match self.runner()?.unlock(&lock.id).await {
            Err(error) if error.code() == tonic::Code::FailedPrecondition => {
                return Err(refuse(format!("The lock is not freed: {}", error.message())));
            }
            after => after?,
        };
        match &after.state {
            Some(State::Free(_)) => {}
            Some(State::HeldByAnother(holder)) if holder.id != lock.id => {}
            _ => return Err(refuse(format!("The backend reported success, but the lock is {after}."))),
        }
        let answer = self.freed(lock).await;
        self.answer(id, answer, |_| {}).await?;
        self.end(RunResult::Superseded).await?;
        Ok(RequestResult::Moved(Next::Observe))
    }

    async fn freed(&self, lock: LockInfo) -> Answer {
        let message = format!("Freed the state lock {}", lock);
        self.emit(Severity::Warning, Reason::ForceUnlock, &format!("{message}, on request")).await;
        done(format!("{message}."))
    }
}
