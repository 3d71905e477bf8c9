//! Downloads a commit and the submodules that it needs as one archive, which has everything that the module could read.

use std::io;
use std::mem::take;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use belay_proto::Blob;
use bytes::Bytes;
use tokio::task::spawn_blocking;
use tokio::time::{Instant, timeout_at};

use super::differences::Difference;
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
        let mut tree =
            timeout_at(deadline, repository.download(tip, &options)).await.map_err(|_| DownloadTimeout)??;
        let revision = tree.tip.revision();
        let id = tree.tip.id.clone();
        let (converted, ignored) = (take(&mut tree.converted), take(&mut tree.ignored));
        let (archives, completeness) = if tree.submodules.is_empty() {
            let archive = tree.archive.clone();
            let scope = scope.clone();
            let completeness = spawn_blocking(move || missing_content::check(&archive, &scope, &[])).await?;
            (vec![tree.archive], completeness.map_err(unreadable)?)
        } else {
            Fetcher { root, scope, scratch, egress, deadline }.fetch_needed(tree).await?
        };
        let is_complete = match completeness {
            Completeness::Complete => true,
            Completeness::OutOfReach => false,
            Completeness::InReach(found) => bail!(
                "{found}. Commit the file without LFS, or if the module does not need it, name it in a \
                 .sourceignore at the top of the repository."
            ),
        };
        let has_submodules = archives.len() > 1;
        let archive = match <[Bytes; 1]>::try_from(archives) {
            Ok([only]) => only,
            Err(several) => spawn_blocking(move || archive::join(several)).await?.map_err(unreadable)?,
        };
        let fits_any_scope = is_complete && converted.is_empty() && ignored.is_empty();
        let mut digest = root.digest(&id, (!fits_any_scope).then_some(scope));
        for (difference, applies) in [
            (Difference::Converted, could_read(&archive, scope, converted).await?),
            (Difference::Submodules, has_submodules),
            (Difference::IgnoredPointers, could_read(&archive, scope, ignored).await?),
        ] {
            digest.extend(applies.then_some(difference.suffix()));
        }
        Ok(Self { revision, digest, archive })
    }
}

/// By the same rule that decides which submodules are fetched.
async fn could_read(archive: &Bytes, scope: &Scope, files: Vec<PathBuf>) -> Result<bool> {
    if files.is_empty() {
        return Ok(false);
    }
    let (archive, scope) = (archive.clone(), scope.clone());
    let reach = spawn_blocking(move || missing_content::check(&archive, &scope, &files)).await?;
    Ok(matches!(reach.map_err(unreadable)?, Completeness::InReach(_)))
}

pub fn unreadable(error: io::Error) -> anyhow::Error {
    match error.kind() {
        io::ErrorKind::FileTooLarge => anyhow!(
            "It {error}. Move files out of it, or set update = none in .gitmodules for a submodule that is not needed."
        ),
        _ => anyhow!("The controller could not read it: {error}."),
    }
}
