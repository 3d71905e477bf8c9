//! Letting go: of locks, of an ended run, and of the object.

use std::fmt::Debug;

use anyhow::Result;
use belay_api::names::{FINALIZER, POD_FINALIZER, TERRAFORM_UID_LABEL};
use belay_api::{Reason, Terraform};
use belay_proto::LockInfo;
use k8s_openapi::api::core::v1::{Pod, Secret};
use kube::ResourceExt;
use kube::api::{Api, DeleteParams, ListParams, ObjectMeta, Patch, PatchParams};
use serde::de::DeserializeOwned;
use tracing::info;

use super::report::Severity;
use super::{Next, Pass};
use crate::decide::{between_runs, status, transition};
use crate::problem::{NOT_FOUND, Problem, tolerate};
use crate::state::{Holder, Location};
use crate::store::record::{Purpose, Run, Verdict};

impl Pass<'_> {
    pub(super) async fn break_lease(&self, location: &Location, lock: Holder) -> Result<()> {
        self.context.locks.release(location, &lock.id).await?;
        self.announce_broken_lock(lock).await;
        Ok(())
    }

    pub(super) async fn break_lock_through_runner(&mut self, lock: Holder) -> Result<()> {
        let refusal = match self.runner()?.unlock(&lock.id).await {
            Ok(after) if after.other_holder().is_none_or(|holder| holder.id != lock.id) => {
                self.announce_broken_lock(lock).await;
                return self.end(Verdict::Withdrawn).await;
            }
            Ok(_) => "the backend reported success, but the lock is still held".to_owned(),
            Err(error) if error.code() == tonic::Code::FailedPrecondition => error.message().to_owned(),
            Err(error) => return Err(error.into()),
        };
        self.end(Verdict::Failed(Problem::new(
            Reason::LockHeld,
            format!("spec.tfstate.forceUnlock failed: {refusal}"),
        )))
        .await
    }

    async fn announce_broken_lock(&self, lock: Holder) {
        let message =
            format!("As spec.tfstate.forceUnlock asks, freed the state lock {}", LockInfo::from(lock));
        self.emit(Severity::Warning, Reason::ForceUnlock, &message).await;
    }

    pub(super) async fn skip_recovery(&mut self) -> Result<()> {
        if let Some(wreck) = &self.record.value.wreck {
            self.release_lock(&wreck.dead).await?;
        }
        self.save(transition::skip_recovery).await?;
        if !self.record.value.uncertain.is_empty() {
            let problem = between_runs::uncertainty(&self.record.value);
            self.emit(Severity::Warning, problem.reason, &problem.message).await;
        }
        Ok(())
    }

    pub(super) async fn clean_up(&mut self) -> Result<()> {
        let (run, before) = (self.current()?, self.record.value.clone());
        let mut after = before.clone();
        transition::retire(&mut after);
        // Until a recovery, the state lacks changes, and the lock keeps everyone from using it.
        if after.wreck.is_none() {
            self.release_lock(&run).await?;
        }
        self.remove_pods(&run).await?;
        tolerate(NOT_FOUND, self.api::<Secret>().delete(&run.name, &DeleteParams::default()).await)?;
        self.update_history(&run).await;
        self.save(|record| *record = after).await?;
        self.context.attendants.dismiss(&self.key);
        self.context.slots.give_up(&self.key);
        info!(run = run.name, verdict = verdict_word(&run), "the run has ended");

        let dead = before.wreck.map_or(run.clone(), |wreck| wreck.dead);
        self.announce_end(&run, &dead).await;
        self.prune_history().await;
        if self.record.value.wreck.is_none() && dead.began_to_apply() {
            self.context.vault.delete_group(&dead.id).await?;
        }
        Ok(())
    }

    /// Tells of ends that never become the Ready condition, because something else follows at once.
    async fn announce_end(&self, run: &Run, dead: &Run) {
        match (run.verdict(), run.purpose) {
            (Some(Verdict::Failed(problem)), _)
                if self.record.value.wreck.is_some() && run.purpose != Purpose::Recover =>
            {
                self.emit(Severity::Warning, problem.reason, &problem.message).await;
            }
            (Some(Verdict::Succeeded), Purpose::Recover) => {
                let message =
                    format!("Recovered run {}: its changes are in the state and its lock is free", dead.name);
                self.emit(Severity::Normal, Reason::Recovered, &message).await;
            }
            (Some(Verdict::Succeeded), Purpose::Destroy) => {
                let (reason, message) = status::success(run, false);
                self.emit(Severity::Normal, reason, &message).await;
            }
            _ => {}
        }
    }

    async fn release_lock(&self, run: &Run) -> Result<()> {
        match &run.inputs.location {
            Some(location) => self.context.locks.release(location, &run.lock_id).await,
            None => Ok(()),
        }
    }

    /// Removes the run's pod, unless it is to be kept for its log, and any that was kept before.
    async fn remove_pods(&self, run: &Run) -> Result<()> {
        let released = match self.runner() {
            Ok(runner) => runner.release().await.is_ok(),
            Err(_) => false,
        };
        let keep = released && self.object.spec.always_cleanup_runner_pod == Some(false);
        // An unreleased runner would wait out its grace period, frozen or holding a result that nobody needs. With
        // no grace at all the Pod would vanish, and a kubelet that was cut off would never learn of the hurry.
        // A released one exits at once, and a sidecar that ignores SIGTERM must not get the runner's minutes.
        let params = DeleteParams::default().grace_period(if released { 5 } else { 1 });
        let pods = self.api::<Pod>();
        let ours = ListParams::default().labels(&format!("{TERRAFORM_UID_LABEL}={}", self.record.value.uid));
        for pod in pods.list_metadata(&ours).await? {
            let name = pod.name_any();
            if pod.finalizers().iter().any(|finalizer| finalizer == POD_FINALIZER) {
                tolerate(NOT_FOUND, remove_pod_finalizer(&pods, &name).await)?;
            }
            if released && name == run.name && pod.metadata.deletion_timestamp.is_some() {
                // A kubelet does not shorten a wait that it has begun, and a drain would sit it out for a sidecar.
                tolerate(NOT_FOUND, pods.delete(&name, &DeleteParams::default().grace_period(0)).await)?;
            } else if !(keep && name == run.name) {
                tolerate(NOT_FOUND, pods.delete(&name, &params).await)?;
            }
        }
        Ok(())
    }

    pub(super) async fn let_go(&self) -> Result<Next> {
        tolerate(
            NOT_FOUND,
            set_finalizer(&self.api::<Terraform>(), &self.object.metadata, FINALIZER, false).await,
        )?;
        self.context.forget(&self.key);
        self.context.documents.delete(&self.record).await?;
        info!("let the object go");
        Ok(Next::Gone)
    }
}

/// A strategic patch, which needs no resource version and so does not race the kubelet's status updates.
pub async fn remove_pod_finalizer(pods: &Api<Pod>, name: &str) -> kube::Result<Pod> {
    let patch = serde_json::json!({ "metadata": { "$deleteFromPrimitiveList/finalizers": [POD_FINALIZER] } });
    pods.patch(name, &PatchParams::default(), &Patch::Strategic(patch)).await
}

/// Fails with a conflict if the object has changed since `meta` was read.
pub async fn set_finalizer<K: Clone + DeserializeOwned + Debug>(
    api: &Api<K>,
    meta: &ObjectMeta,
    finalizer: &str,
    present: bool,
) -> kube::Result<K> {
    let others = meta.finalizers.iter().flatten().map(String::as_str).filter(|name| *name != finalizer);
    let finalizers: Vec<&str> = others.chain(present.then_some(finalizer)).collect();
    let patch = serde_json::json!({ "metadata": { "resourceVersion": meta.resource_version, "finalizers": finalizers } });
    api.patch(meta.name.as_deref().unwrap_or_default(), &PatchParams::default(), &Patch::Merge(patch)).await
}

fn verdict_word(run: &Run) -> String {
    match run.verdict() {
        Some(Verdict::Succeeded) => "Succeeded".to_owned(),
        Some(Verdict::Failed(problem)) => problem.reason.to_string(),
        Some(Verdict::Locked(_)) => Reason::LockHeld.to_string(),
        Some(Verdict::Withdrawn) | None => "Withdrawn".to_owned(),
    }
}
