//! Fetches the submodules that a module could read, and no others. Each is a repository of its own, and so under the
//! same policy and limits.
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
use super::download::{TooSlow, unreadable};
use super::gitmodules::{self, Submodule};
use super::repository::{NoSuchCommit, PodSource, Redirected, Repository, Tree};
use crate::egress::Egress;
use crate::source::missing_content::{self, Index, Missing, Verdict};
use crate::source::scope::Scope;

const MAX_DEPTH: usize = 5;
/// At all depths together.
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
    /// Returns the archives, that of `root` first, and a verdict that is about no submodule within reach.
    ///
    /// Which are fetched depends on the commit and the scope alone, never on whether a server answers.
    pub async fn needed(&self, root: Tree) -> Result<(Vec<Bytes>, Verdict)> {
        let sourceignore = root.sourceignore.clone();
        let (mut index, mut archives, mut unfetched) = (Index::default(), Vec::new(), BTreeMap::new());
        let (mut tree, mut folder, mut depth) = (root, PathBuf::new(), 0);
        loop {
            let paths: Vec<PathBuf> =
                tree.submodules.iter().map(|it| folder.join(&it.gitlink.path)).collect();
            let listed = tree.submodules.into_iter().map(|submodule| Listed { submodule, depth: depth + 1 });
            unfetched.extend(paths.iter().cloned().zip(listed));
            ensure!(
                unfetched.len() <= MAX_LISTED,
                "It has more than the limit of {MAX_LISTED} submodules. Remove some."
            );
            archives.push(tree.archive.clone());

            let verdict;
            (index, verdict) = self.check(index, tree.archive, paths).await?;
            let Verdict::InReach(missing) = &verdict else { return Ok((archives, verdict)) };
            let Some(next) = unfetched.remove(&missing.path) else { return Ok((archives, verdict)) };
            let placement = PodSource {
                prefix: &missing.path,
                max_bytes: Blob::Source.limit().saturating_sub(archives.iter().map(Bytes::len).sum()),
                sourceignore: sourceignore.clone(),
            };
            let fetched = self.one(&next, archives.len(), &placement).await;
            tree = fetched.map_err(|cause| refusal(missing, &cause))?;
            index.nodes.remove(&missing.path);
            (folder, depth) = (missing.path.clone(), next.depth);
        }
    }

    async fn check(
        &self,
        mut index: Index,
        archive: Bytes,
        submodules: Vec<PathBuf>,
    ) -> Result<(Index, Verdict)> {
        let scope = self.scope.clone();
        let check = move || {
            index.add(&archive, &scope, &submodules).map_err(unreadable)?;
            let verdict = missing_content::verdict(&index, &scope);
            Ok((index, verdict))
        };
        spawn_blocking(check).await?
    }

    /// `number` counts from 1.
    async fn one(&self, next: &Listed, number: usize, placement: &PodSource<'_>) -> Result<Tree> {
        let url = next.submodule.url.clone().map_err(anyhow::Error::msg)?;
        let mut remote =
            gitmodules::remote(self.root, url, &next.submodule.gitlink.id).map_err(anyhow::Error::msg)?;
        ensure!(next.depth <= MAX_DEPTH, "It is nested deeper than the limit of {MAX_DEPTH}. Move it up.");
        ensure!(number <= MAX_FETCHED, "It is past the limit of {MAX_FETCHED} submodules. Remove some.");
        ensure!(Instant::now() < self.deadline, TooSlow);
        let mut tree = self.download(&remote, placement).await;
        let is_redirected = tree.as_ref().is_err_and(anyhow::Error::is::<Redirected>);
        // GitLab redirects in this way, and a clone follows it.
        if let Some(url) = remote.url.with_git_suffix().filter(|_| is_redirected) {
            remote.url = url;
            tree = self.download(&remote, placement).await;
        }
        tree.map_err(|error| anyhow!(self.explain(&remote, &error)))
    }

    async fn download(&self, remote: &Remote, placement: &PodSource<'_>) -> Result<Tree> {
        let download = async {
            let (repository, tip) = Repository::reach(self.scratch, remote, self.egress).await?;
            repository.download(tip, placement).await
        };
        timeout_at(self.deadline, download).await.map_err(|_| TooSlow)?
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
fn refusal(missing: &Missing, cause: &anyhow::Error) -> anyhow::Error {
    anyhow!("{missing}. If the module does not need it, set update = none for it in .gitmodules. {cause}")
}
