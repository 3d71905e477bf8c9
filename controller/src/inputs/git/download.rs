//! A commit and its submodules as one archive, which lacks nothing that the module could read.

use std::io;
use std::path::Path;
use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use belay_proto::Blob;
use bytes::Bytes;
use tokio::task::spawn_blocking;
use tokio::time::{Instant, timeout_at};
use tracing::info;

use super::reference::Tip;
use super::repository::{Repository, Tree};
use super::submodules::{Fetched, Fetcher};
use crate::egress::Egress;
use crate::inputs::archive;
use crate::inputs::missing_content::{self, MissingSubmodule, Verdict};
use crate::inputs::scope::Scope;

/// For a commit and all its submodules.
const TIMEOUT: Duration = Duration::from_secs(120);

#[derive(Debug, thiserror::Error)]
#[error("The download took more than {TIMEOUT:?}. Check the server, or move large files out.")]
pub struct TooSlow;

#[derive(Debug, PartialEq)]
pub struct Download {
    /// It may be of a later commit than the one asked for.
    pub revision: String,
    pub digest: String,
    /// A gzipped tar archive.
    pub archive: Bytes,
}

impl Download {
    /// Its errors are whole sentences.
    pub async fn of(
        repository: Repository<'_>,
        tip: Tip,
        scope: &Scope,
        scratch: &Path,
        egress: &Egress,
    ) -> Result<Self> {
        let root = repository.remote;
        let deadline = Instant::now() + TIMEOUT;
        let download = repository.download(tip, Path::new(""), Blob::Source.limit());
        let Tree { tip, archive, submodules } =
            timeout_at(deadline, download).await.map_err(|_| TooSlow)??;
        let fetcher = Fetcher { root, scratch, egress, deadline };
        let Fetched { archives, missing, .. } = fetcher.all(archive, submodules).await?;

        let (for_scope, lacking) = (scope.clone(), missing.clone());
        let checked = spawn_blocking(move || join_and_check(archives, &for_scope, &lacking)).await?;
        let (archive, verdict) = checked.map_err(|error| match error.kind() {
            io::ErrorKind::FileTooLarge => anyhow!("It {error}. Move files out of it."),
            _ => anyhow!("The controller could not read it: {error}."),
        })?;
        let only_for = match verdict {
            Verdict::Complete => None,
            Verdict::OutOfReach => Some(scope),
            Verdict::InReach(found) => match missing.iter().find(|it| it.path == found.path) {
                Some(submodule) => bail!("{found}. {}", submodule.cause),
                None => bail!("{found}. Commit the file without LFS, or move it out of the module's reach."),
            },
        };
        if let Some(MissingSubmodule { path, cause }) = missing.first() {
            info!(count = missing.len(), first = ?path, cause, "left out submodules that the module cannot read");
        }
        Ok(Self { revision: tip.revision(), digest: root.digest(&tip.id, only_for, &missing), archive })
    }
}

fn join_and_check(
    archives: Vec<Bytes>,
    scope: &Scope,
    missing: &[MissingSubmodule],
) -> io::Result<(Bytes, Verdict)> {
    let archive = match <[Bytes; 1]>::try_from(archives) {
        Ok([only]) => only,
        Err(several) => archive::join(several)?,
    };
    let verdict = missing_content::check(&archive, scope, missing)?;
    Ok((archive, verdict))
}
