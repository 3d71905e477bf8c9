//! Fetches the submodules that a module could read, and no others. Each is fetched as a separate repository, under the
//! same egress policy and limits.
//!
//! git's own `submodule` command is never run: it would dial hosts that the egress policy has not seen.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow, ensure};
use belay_proto::Blob;
use bytes::Bytes;
use tokio::task::spawn_blocking;
use tokio::time::{Instant, timeout_at};

use super::Remote;
use super::download::{DownloadTimeout, unreadable};
use super::gitmodules::{self, Submodule};
use super::repository::{ArchiveOptions, NoSuchCommit, Redirected, Repository, Tree};
use crate::egress::Egress;
use crate::source::missing_content::{self, Completeness, Index, Missing};
use crate::source::scope::Scope;

const MAX_DEPTH: usize = 5;
/// The total over all depths.
const MAX_FETCHED: usize = 100;
/// Past this, the whole commit is refused.
const MAX_LISTED: usize = 10_000;

pub struct Fetcher<'a> {
    pub root: &'a Remote,
    pub scope: &'a Scope,
    pub scratch: &'a Path,
    pub egress: &'a Egress,
    pub deadline: Instant,
}

struct Listed {
    submodule: Submodule,
    depth: usize,
}

impl Fetcher<'_> {
    /// Returns the archives, starting with that of `root`, and a result in which no reachable submodule is missing.
    ///
    /// Which submodules are fetched depends only on the commit and the scope, never on whether a server answers.
    pub async fn fetch_needed(&self, root: Tree) -> Result<(Vec<Bytes>, Completeness)> {
        let sourceignore = root.sourceignore.clone();
        let mut index = Index::default();
        let mut archives = Vec::new();
        let mut unfetched = BTreeMap::new();
        let mut tree = root;
        let mut directory = PathBuf::new();
        let mut depth = 0;
        loop {
            let paths: Vec<PathBuf> =
                tree.submodules.iter().map(|it| directory.join(&it.gitlink.path)).collect();
            let listed = tree.submodules.into_iter().map(|submodule| Listed { submodule, depth: depth + 1 });
            unfetched.extend(paths.iter().cloned().zip(listed));
            ensure!(
                unfetched.len() <= MAX_LISTED,
                "It has more than the limit of {MAX_LISTED} submodules. Remove some."
            );
            archives.push(tree.archive.clone());

            let completeness;
            (index, completeness) = self.check(index, tree.archive, paths).await?;
            let Completeness::InReach(missing) = &completeness else { return Ok((archives, completeness)) };
            let Some(next) = unfetched.remove(&missing.path) else { return Ok((archives, completeness)) };
            let options = ArchiveOptions {
                prefix: &missing.path,
                max_bytes: Blob::Source.limit().saturating_sub(archives.iter().map(Bytes::len).sum()),
                sourceignore: sourceignore.clone(),
            };
            let fetched = self.fetch_one(&next, archives.len(), &options).await;
            tree = fetched.map_err(|cause| fetch_error(missing, &cause))?;
            index.nodes.remove(&missing.path);
            directory = missing.path.clone();
            depth = next.depth;
        }
    }

    async fn check(
        &self,
        mut index: Index,
        archive: Bytes,
        submodules: Vec<PathBuf>,
    ) -> Result<(Index, Completeness)> {
        let scope = self.scope.clone();
        let check = move || {
            index.add(&archive, &scope, &submodules).map_err(unreadable)?;
            let completeness = missing_content::classify(&index, &scope);
            Ok((index, completeness))
        };
        spawn_blocking(check).await?
    }

    /// `number` counts from 1.
    async fn fetch_one(&self, next: &Listed, number: usize, options: &ArchiveOptions<'_>) -> Result<Tree> {
        let url = next.submodule.url.clone().map_err(anyhow::Error::msg)?;
        let mut remote =
            gitmodules::remote(self.root, url, &next.submodule.gitlink.id).map_err(anyhow::Error::msg)?;
        ensure!(next.depth <= MAX_DEPTH, "It is nested deeper than the limit of {MAX_DEPTH}. Move it up.");
        ensure!(number <= MAX_FETCHED, "It is past the limit of {MAX_FETCHED} submodules. Remove some.");
        ensure!(Instant::now() < self.deadline, DownloadTimeout);
        let mut tree = self.download(&remote, options).await;
        let is_redirected = tree.as_ref().is_err_and(anyhow::Error::is::<Redirected>);
        // GitLab redirects a URL that lacks `.git`, and `git clone` would follow that redirect.
        if let Some(url) = remote.url.with_git_suffix().filter(|_| is_redirected) {
            remote.url = url;
            tree = self.download(&remote, options).await;
        }
        tree.map_err(|error| anyhow!(self.explain(&remote, &error)))
    }

    async fn download(&self, remote: &Remote, options: &ArchiveOptions<'_>) -> Result<Tree> {
        let download = async {
            let (repository, tip) = Repository::connect(self.scratch, remote, self.egress).await?;
            repository.download(tip, options).await
        };
        timeout_at(self.deadline, download).await.map_err(|_| DownloadTimeout)?
    }

    fn explain(&self, remote: &Remote, error: &anyhow::Error) -> String {
        let url = &remote.url;
        if let Some(NoSuchCommit(id)) = error.downcast_ref() {
            return format!("{url} has no commit {id}. Push it there, or pin the submodule to another.");
        }
        if remote.credentials.is_none() && self.root.credentials.is_some() {
            return format!("It is at {url}, a server for which the Secret is not used. {error}");
        }
        format!("It is at {url}. {error}")
    }
}

/// The cause comes last, as it may end in a quote of git.
fn fetch_error(missing: &Missing, cause: &anyhow::Error) -> anyhow::Error {
    anyhow!("{missing}. If the module does not need it, set update = none for it in .gitmodules. {cause}")
}
