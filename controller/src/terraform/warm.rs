//! Keeps a runner's pod between runs, and lets it go.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::Result;
use belay_core::model::naming::sha256_hex;
use belay_core::model::{Run, WarmRunner};
use belay_core::run::warm;
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use kube::api::{Patch, PatchParams};
use tracing::info;

use super::Reconciler;
use crate::pod;

/// A runner leaves by itself if we never come back, but not while we may still give it a run.
const OUTSTAY: Duration = Duration::from_mins(10);

impl Reconciler<'_> {
    /// `references` are those of [`crate::store::record::ObservedInputs`]. A container reads its environment only once.
    pub(super) fn pod_spec_hash(&self, references: &BTreeMap<String, String>) -> String {
        let (spec, options) = (&self.object.spec, &self.context.options);
        let pod =
            pod::build(&self.object, "", pod::template(spec), spec.service_account_name.clone(), options);
        sha256_hex(serde_json::json!((pod, references, &options.provider_cache_claim)).to_string())
    }

    pub(super) async fn review_warm_runner(&mut self, references: &BTreeMap<String, String>) -> Result<()> {
        let Some(runner) = &self.record.value.warm else { return Ok(()) };
        let (pod_spec_hash, timeout) =
            (self.pod_spec_hash(references), self.context.options.warm_runner_idle_timeout);
        match warm::reason_to_dismiss(
            runner,
            &self.desired,
            &pod_spec_hash,
            timeout,
            self.context.clock.now(),
        ) {
            Some(reason) => self.dismiss_warm_runner(reason).await,
            None => Ok(()),
        }
    }

    pub(super) async fn dismiss_warm_runner(&mut self, reason: &str) -> Result<()> {
        let Some(runner) = self.record.value.warm.clone() else { return Ok(()) };
        self.save(|record| record.warm = None).await?;
        self.remove_warm_runner(&runner, reason).await
    }

    pub(super) async fn forgo_warm_runner(&mut self) -> Result<()> {
        let Some(runner) = self.current()?.warm else { return Ok(()) };
        self.save_run(|run| run.warm = None).await?;
        self.remove_warm_runner(&runner, "it is gone, going or silent").await
    }

    /// After the write that takes it off the record, so that no run can begin in it. If this is cut short, the runner
    /// exits by itself, and the end of the next run removes its pod.
    async fn remove_warm_runner(&self, runner: &WarmRunner, reason: &str) -> Result<()> {
        info!(pod = runner.pod, "removing the warm runner, as {reason}");
        self.remove_idle_pod(&runner.pod).await
    }

    /// Releases the runner of a run that has ended, and returns it if it stays.
    pub(super) async fn keep_warm(&mut self, run: &Run) -> Result<Option<WarmRunner>> {
        let (Some(next), Ok(runner)) = (warm::after(run, &self.desired), self.runner()) else {
            return Ok(None);
        };
        let stay = self.context.options.warm_runner_idle_timeout.saturating_add(OUTSTAY);
        if self.pod.as_ref().is_none_or(|pod| pod.metadata.deletion_timestamp.is_some()) {
            return Ok(None);
        }
        let (stays, confirmed) = tokio::join!(runner.release(stay), self.confirm_record());
        confirmed?;
        if !stays.unwrap_or_default() {
            return Ok(None);
        }
        self.set_busy(run, false).await.map(|()| Some(next))
    }

    /// Fails with a conflict if the pod has changed since it was observed, as for another run.
    pub(super) async fn set_busy(&self, run: &Run, is_busy: bool) -> Result<()> {
        let version = self.pod.as_ref().and_then(ResourceExt::resource_version);
        let patch = Patch::Strategic(pod::busy_patch(&self.object.spec, is_busy, version));
        Ok(self.api::<Pod>().patch_metadata(run.pod(), &PatchParams::default(), &patch).await.map(drop)?)
    }
}
