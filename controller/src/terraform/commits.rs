//! Compares the files of a new commit with those that a run had.

use std::time::Duration;

use anyhow::{Context, Result};
use belay_api::names::condition;
use belay_core::model::{Comparison, PendingPlan, Run};
use belay_core::status;
use belay_proto::file::Place;
use belay_store::gzip;
use tokio::sync::Semaphore;
use tokio::time::timeout;

use super::Reconciler;
use super::report::Severity;
use crate::source::reach;
use crate::source::used_files::{self, CompareMode};

/// One commit wakes every object of its source, and each comparison has two archives to read.
static AT_ONCE: Semaphore = Semaphore::const_new(3);
const PATIENCE: Duration = Duration::from_secs(1);

/// Ends a pass with nothing reported, to be repeated.
#[derive(Debug, thiserror::Error)]
#[error("other objects are comparing their code")]
pub struct CompareThrottled;

impl Reconciler<'_> {
    /// A plan is applied with the code that it was made from, so at worst this lets one stand for too long.
    pub(super) async fn compare_code(&mut self) -> Result<()> {
        let resolved = self.resolved.as_ref().context("the live inputs were not read")?;
        let (pending, saved_plan) = self.pending()?;
        let stands = self.has_same_files(&pending.run, &saved_plan.folders, CompareMode::KeepPlan).await?;
        let (fingerprint, revision) = (resolved.fingerprint.clone(), resolved.revision.clone());
        let pending = stands.then(|| PendingPlan { run: pending.run.clone(), fingerprint, revision });
        self.save(|record| record.pending = pending).await
    }

    /// The next drift check has the live code, so at worst this leaves a change until then.
    pub(super) async fn compare_commit(&mut self) -> Result<()> {
        let resolved = self.resolved.as_ref().context("the live inputs were not read")?;
        let last = self.record.value.last.as_ref().context("nothing has run")?;
        let is_same = self.has_same_files(last, &last.folders, CompareMode::SkipRun).await?;
        let (fingerprint, revision) = (resolved.fingerprint.clone(), resolved.revision.clone());
        let comparison = Comparison { run: last.id.clone(), fingerprint, revision, is_same };
        // An apply that ended in this very pass would never be told of.
        let conditions = self.object.status.iter().flat_map(|status| &status.conditions);
        let is_untold = conditions.filter(|it| it.type_ == condition::APPLY).any(|it| it.status == "Unknown");
        if is_same && is_untold && last.began_to_apply() {
            let (reason, message) = status::success(last, self.record.value.status_history.outputs_written);
            self.emit(Severity::Normal, reason, &message).await;
        }
        self.save(|record| {
            if let Some(planned) = record.status_history.planned.as_mut().filter(|_| is_same) {
                planned.revision.clone_from(&comparison.revision);
            }
            record.comparison = Some(comparison);
        })
        .await
    }

    pub(super) async fn has_same_files(
        &self,
        run: &Run,
        folders: &[String],
        mode: CompareMode,
    ) -> Result<bool> {
        let resolved = self.resolved.as_ref().context("the live inputs were not read")?;
        let spec = &resolved.bundle.spec;
        let mapped = spec.files.iter().filter(|file| file.place() == Place::Module).map(|file| &file.content);
        let mut given = mapped.chain([&resolved.bundle.variables]);
        if mode == CompareMode::SkipRun && given.any(|it| reach::has_sign(&String::from_utf8_lossy(it))) {
            return Ok(false);
        }
        let used = [folders, &spec.var_files, std::slice::from_ref(&spec.path)].concat();
        let _turn = timeout(PATIENCE, AT_ONCE.acquire()).await.map_err(|_| CompareThrottled)?;
        let mut sums = Vec::new();
        for source in [run.inputs.source.clone(), resolved.code.store(&self.context.sources).await?] {
            let (archive, used) = (self.context.blobs.get(&source).await?, used.clone());
            sums.push(
                gzip::offload(archive.len(), move || used_files::checksum(&archive, &used, mode).ok())
                    .await?,
            );
        }
        Ok(matches!(sums.as_slice(), [Some(Some(then)), Some(Some(now))] if then == now))
    }
}
