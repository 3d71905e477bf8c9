//! The handle of a run. It reads the run's status and passes on answers, and never waits for a step.

use std::sync::Arc;
use std::time::Duration;

use belay_proto::{Blob, LockStatus, Phase, RunSpec, RunStatus, StateIdentity};
use bytes::Bytes;
use tokio::sync::watch;

use super::kept_providers::InstalledProviders;
use super::request::RunRequest;
use super::shared::Shared;
use super::warm::WorkdirResidue;
use super::{Inputs, Refused, RunEnvironment, task};
use crate::journal::Journal;
use crate::log::Redactor;
use crate::process::Exit;
use crate::schema_cache::RunCache;

#[derive(Clone)]
pub struct Run {
    pub id: String,
    pub schema_cache: RunCache,
    pub(super) shared: Arc<Shared>,
}

impl Run {
    pub fn start(
        environment: RunEnvironment,
        id: String,
        spec: RunSpec,
        inputs: Inputs,
    ) -> Result<Self, Refused> {
        let request = RunRequest::parse(spec, inputs)?;
        let redactor = Redactor::new(&request.spec.secrets).map_err(|error| Refused(error.to_string()))?;
        environment.log.redact_with(redactor);
        environment.supervisor.lease.require(Duration::from_millis(request.spec.lease_millis));
        let shared = Arc::new(Shared::new(environment, id.clone(), request.initial_lock()));
        shared.enter(Phase::Preparing, &format!("Starting run {id}"));
        let schema_cache = request.inputs.schema_cache.clone();
        tokio::spawn(task::execute(Arc::clone(&shared), Arc::new(request)));
        Ok(Self { id, schema_cache, shared })
    }

    pub fn journal(&self) -> &Journal {
        &self.shared.journal
    }

    pub fn status(&self) -> RunStatus {
        self.shared.status()
    }

    pub fn providers(&self) -> Result<Arc<InstalledProviders>, Refused> {
        self.shared.providers.lock().clone().ok_or_else(|| Refused("the run has no providers to keep".into()))
    }

    pub fn watch_status(&self) -> watch::Receiver<RunStatus> {
        self.shared.status.subscribe()
    }

    pub fn lock_status(&self) -> LockStatus {
        self.shared.lock_status()
    }

    pub fn watch_lock(&self) -> watch::Receiver<LockStatus> {
        self.shared.lock.subscribe()
    }

    pub fn blob(&self, blob: Blob) -> Option<Bytes> {
        self.shared.blobs.lock().get(&blob).cloned()
    }

    /// A run of `once` waits for [`Self::acknowledge_identity`] whenever this has a value.
    pub fn watch_identity_to_store(&self) -> watch::Receiver<Option<StateIdentity>> {
        self.shared.identity_to_store.subscribe()
    }

    pub fn acknowledge_identity(&self) {
        self.shared.identity_to_store.send_replace(None);
    }

    pub fn acknowledge_lock_id(&self, id: &str) {
        self.shared.status.send_modify(|status| {
            if status.lock_id_to_store == id {
                status.lock_id_to_store.clear();
            }
        });
    }

    /// An empty `refusal` lets the run continue. The first answer is final.
    pub fn review(&self, refusal: String) -> Result<(), Refused> {
        let shared = &self.shared;
        shared.status.send_if_modified(|status| {
            let is_awaited = status.phase() == Phase::AwaitingReview;
            if is_awaited {
                shared.set_phase(status, Phase::Planning);
                shared.review_refusal.send_replace(Some(refusal));
            }
            is_awaited
        });
        if shared.review_refusal.borrow().is_none() && !self.is_finished() {
            return Err(Refused("no plan awaits review".to_owned()));
        }
        Ok(())
    }

    pub fn permit_apply(&self) -> Result<(), Refused> {
        self.answer(true, Phase::Applying, "Applying")
    }

    pub fn decline(&self) -> Result<(), Refused> {
        self.answer(false, Phase::Planning, "The plan waits for approval")
    }

    fn answer(&self, is_permitted: bool, next: Phase, heading: &str) -> Result<(), Refused> {
        let shared = &self.shared;
        let mut phase = Phase::Unspecified;
        // The phase changes here, and not in the task, so that the caller's reply shows the new phase.
        shared.status.send_if_modified(|status| {
            phase = status.phase();
            if phase == Phase::AwaitingApply {
                shared.set_phase(status, next);
                shared.log_phase(next, heading);
                shared.permission.send_replace(Some(is_permitted));
            }
            phase == Phase::AwaitingApply
        });
        match (*shared.permission.borrow(), phase) {
            (Some(earlier), _) if earlier != is_permitted => {
                Err(Refused("the plan has already been given the opposite answer".to_owned()))
            }
            (None, Phase::AwaitingReview) => Err(Refused("the plan awaits its review".to_owned())),
            (None, Phase::Preparing | Phase::Initializing | Phase::Planning | Phase::Held) => {
                Err(Refused("there is no plan yet".to_owned()))
            }
            _ => Ok(()),
        }
    }

    pub fn is_finished(&self) -> bool {
        self.shared.status.borrow().phase() == Phase::Finished
    }

    /// Returns once no process of this run is left, including those of a request about the lock.
    pub async fn wait_finished(&self) {
        let _ = self.watch_status().wait_for(|status| status.phase() == Phase::Finished).await;
        drop(self.shared.engine.lock().await);
    }

    /// How the last command of a finished run ended.
    pub async fn engine_exit(&self) -> Option<Exit> {
        self.shared.engine.lock().await.as_ref()?.flags().last_exit
    }

    /// Removes the run's code, variables, plan and state. Returns whether another run may follow, which it may only
    /// after a success that needs no recovery.
    pub async fn clean_up_for_reuse(&self) -> bool {
        let is_clean = self.status().result.is_some_and(|it| it.failure.is_none() && !it.needs_recovery);
        // Held to the end, so that a second caller waits for the first and gets the same answer.
        let mut residue = self.shared.residue.lock().await;
        let Some(known) = residue.take().filter(|_| is_clean) else { return false };
        drop(self.shared.engine.lock().await.take());
        match tokio::task::spawn_blocking(move || known.clear()).await.unwrap_or_else(|it| Err(it.into())) {
            Ok(()) => *residue = Some(WorkdirResidue::default()),
            Err(error) => {
                self.shared.environment.log.warn(format!("Cannot clean up for another run: {error}"))
            }
        }
        residue.is_some()
    }
}
