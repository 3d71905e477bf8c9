//! Compares the files of a new commit with those that a run had.

use std::time::Duration;

use anyhow::{Context, Result};
use belay_api::names::condition;
use belay_proto::file::Place;
use tokio::sync::Semaphore;
use tokio::time::timeout;

use super::Pass;
use super::report::Severity;
use crate::decide::status;
use crate::inputs::reach;
use crate::inputs::used_files::{self, Strictness};
use crate::store::record::{Comparison, Pending, Run};

/// One commit wakes every object of its source, and each comparison has two archives to read.
static AT_ONCE: Semaphore = Semaphore::const_new(3);
const PATIENCE: Duration = Duration::from_secs(1);

/// Ends a pass with nothing reported, to be repeated.
#[derive(Debug, thiserror::Error)]
#[error("other objects are comparing their code")]
pub struct Crowded;

impl Pass<'_> {
    /// A plan is applied with the code that it was made from, so at worst this lets one stand for too long.
    pub(super) async fn compare_code(&mut self) -> Result<()> {
        let desired = self.desired.as_ref().context("the live inputs were not read")?;
        let (pending, parked) = self.pending()?;
        let stands = self.has_same_files(&pending.run, &parked.folders, Strictness::ForApproval).await?;
        let (fingerprint, revision) = (desired.fingerprint.clone(), desired.revision.clone());
        let pending = stands.then(|| Pending { run: pending.run.clone(), fingerprint, revision });
        self.save(|record| record.pending = pending).await
    }

    /// The next drift check has the live code, so at worst this leaves a change until then.
    pub(super) async fn compare_commit(&mut self) -> Result<()> {
        let desired = self.desired.as_ref().context("the live inputs were not read")?;
        let last = self.record.value.last.as_ref().context("nothing has run")?;
        let is_same = self.has_same_files(last, &last.folders, Strictness::ForSparing).await?;
        let (fingerprint, revision) = (desired.fingerprint.clone(), desired.revision.clone());
        let comparison = Comparison { run: last.id.clone(), fingerprint, revision, is_same };
        // An apply that ended in this very pass would never be told of.
        let conditions = self.object.status.iter().flat_map(|status| &status.conditions);
        let is_untold = conditions.filter(|it| it.type_ == condition::APPLY).any(|it| it.status == "Unknown");
        if is_same && is_untold && last.began_to_apply() {
            let (reason, message) = status::success(last, self.record.value.milestones.outputs_written);
            self.emit(Severity::Normal, reason, &message).await;
        }
        self.save(|record| {
            if let Some(planned) = record.milestones.planned.as_mut().filter(|_| is_same) {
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
        strictness: Strictness,
    ) -> Result<bool> {
        let desired = self.desired.as_ref().context("the live inputs were not read")?;
        let spec = &desired.bundle.spec;
        let mapped = spec.files.iter().filter(|file| file.place() == Place::Module).map(|file| &file.content);
        let mut given = mapped.chain([&desired.bundle.variables]);
        if strictness == Strictness::ForSparing
            && given.any(|it| reach::has_sign(&String::from_utf8_lossy(it)))
        {
            return Ok(false);
        }
        let used = [folders, &spec.var_files, std::slice::from_ref(&spec.path)].concat();
        let _turn = timeout(PATIENCE, AT_ONCE.acquire()).await.map_err(|_| Crowded)?;
        let mut sums = Vec::new();
        for source in [run.inputs.source.clone(), desired.code.store(self.context).await?] {
            let (archive, used) = (self.context.vault.get(&source).await?, used.clone());
            sums.push(
                tokio::task::spawn_blocking(move || used_files::checksum(&archive, &used, strictness).ok())
                    .await?,
            );
        }
        Ok(matches!(sums.as_slice(), [Some(Some(then)), Some(Some(now))] if then == now))
    }
}
