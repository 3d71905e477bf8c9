//! Downloads a commit and the submodules that it needs as one archive, which has everything that the module could read.

use std::io;
use std::path::Path;
use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use belay_proto::Blob;
use bytes::Bytes;
use tokio::task::spawn_blocking;
use tokio::time::{Instant, timeout_at};

use super::reference::Tip;
use super::repository::{ArchiveOptions, Repository};
use super::submodules::Fetcher;
use crate::egress::Egress;
use crate::source::archive;
use crate::source::missing_content::{self, Completeness};
use crate::source::scope::Scope;

/// For a commit and all its submodules.
const TIMEOUT: Duration = Duration::from_secs(120);

#[derive(Debug, thiserror::Error)]
#[error("The download took more than {TIMEOUT:?}. Check the server, or move large files out.")]
pub struct DownloadTimeout;

#[derive(Debug, PartialEq)]
pub struct Download {
    /// May name a later commit than the one that was requested.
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
        let options =
            ArchiveOptions { prefix: Path::new(""), max_bytes: Blob::Source.limit(), sourceignore: None };
        let tree =
            timeout_at(deadline, repository.download(tip, &options)).await.map_err(|_| DownloadTimeout)??;
        let revision = tree.tip.revision();
        let id = tree.tip.id.clone();
        let (archives, completeness) = if tree.submodules.is_empty() {
            let archive = tree.archive.clone();
            let scope = scope.clone();
            let completeness = spawn_blocking(move || missing_content::check(&archive, &scope, &[])).await?;
            (vec![tree.archive], completeness.map_err(unreadable)?)
        } else {
            Fetcher { root, scope, scratch, egress, deadline }.fetch_needed(tree).await?
        };
        let only_for = match completeness {
            Completeness::Complete => None,
            Completeness::OutOfReach => Some(scope),
            Completeness::InReach(found) => bail!(
                "{found}. Commit the file without LFS, or if the module does not need it, name it in a \
                 .sourceignore at the options of the repository."
            ),
        };
        let archive = match <[Bytes; 1]>::try_from(archives) {
            Ok([only]) => only,
            Err(several) => spawn_blocking(move || archive::join(several)).await?.map_err(unreadable)?,
        };
        Ok(Self { revision, digest: root.digest(&id, only_for), archive })
    }
}

pub fn unreadable(error: io::Error) -> anyhow::Error {
    match error.kind() {
        io::ErrorKind::FileTooLarge => anyhow!(
            "It {error}. Move files out of it, or set update = none in .gitmodules for a submodule that is not needed."
        ),
        _ => anyhow!("The controller could not read it: {error}."),
    }
}
