//! Fetches submodules one at a time, each as a repository of its own, and so under the same policy and limits.
//!
//! git's own `submodule` command is never run: it would dial hosts that the egress policy has not seen.

use std::collections::{HashSet, VecDeque};
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow, bail, ensure};
use belay_proto::Blob;
use bytes::Bytes;
use tokio::time::{Instant, timeout_at};

use super::Remote;
use super::download::TooSlow;
use super::gitmodules::{self, Submodule};
use super::repository::{NoAnswer, NoSuchCommit, Repository, Tree};
use crate::egress::Egress;
use crate::inputs::missing_content::MissingSubmodule;

const MAX_DEPTH: usize = 5;
/// At all depths together.
const MAX_FETCHED: usize = 100;
/// Past this, the whole commit is refused.
const MAX_LISTED: usize = 10_000;

pub struct Fetcher<'a> {
    pub root: &'a Remote,
    pub scratch: &'a Path,
    pub egress: &'a Egress,
    pub deadline: Instant,
}

#[derive(Default)]
pub struct Fetched {
    /// That of the repository itself is the first.
    pub archives: Vec<Bytes>,
    pub missing: Vec<MissingSubmodule>,
    attempts: usize,
    /// Each is waited for once, so that it does not use up the time of the others.
    silent_servers: HashSet<(String, u16)>,
}

struct Queued {
    submodule: Submodule,
    /// From the top of the outermost repository.
    path: PathBuf,
    depth: usize,
}

impl Fetcher<'_> {
    /// A submodule that cannot be fetched is no error here, as the module may have no use for it.
    pub async fn all(&self, archive: Bytes, submodules: Vec<Submodule>) -> Result<Fetched> {
        let mut fetched = Fetched { archives: vec![archive], ..Fetched::default() };
        let mut queue: VecDeque<Queued> = queued(submodules, Path::new(""), 1).collect();
        while let Some(next) = queue.pop_front() {
            ensure!(
                queue.len() + fetched.missing.len() < MAX_LISTED,
                "It has more than the limit of {MAX_LISTED} submodules. Remove some."
            );
            match self.one(&next, &mut fetched).await {
                Ok(tree) => {
                    fetched.archives.push(tree.archive);
                    queue.extend(queued(tree.submodules, &next.path, next.depth + 1));
                }
                Err(error) => {
                    fetched.missing.push(MissingSubmodule { path: next.path, cause: error.to_string() })
                }
            }
        }
        Ok(fetched)
    }

    async fn one(&self, next: &Queued, fetched: &mut Fetched) -> Result<Tree> {
        let url = next.submodule.url.clone().map_err(anyhow::Error::msg)?;
        let remote =
            gitmodules::remote(self.root, url, &next.submodule.gitlink.id).map_err(anyhow::Error::msg)?;
        ensure!(next.depth <= MAX_DEPTH, "It is nested deeper than the limit of {MAX_DEPTH}. Move it up.");
        ensure!(
            fetched.attempts < MAX_FETCHED,
            "It is past the limit of {MAX_FETCHED} submodules. Remove some."
        );
        ensure!(Instant::now() < self.deadline, TooSlow);
        let server = (remote.url.host.clone(), remote.url.port);
        if fetched.silent_servers.contains(&server) {
            bail!(self.explain(&remote, &NoAnswer.into()));
        }
        fetched.attempts += 1;
        let bytes_left = Blob::Source.limit().saturating_sub(fetched.archives.iter().map(Bytes::len).sum());
        let download = async {
            let (repository, tip) = Repository::reach(self.scratch, &remote, self.egress).await?;
            repository.download(tip, &next.path, bytes_left).await
        };
        timeout_at(self.deadline, download).await.map_err(|_| TooSlow)?.map_err(|error| {
            if error.is::<NoAnswer>() {
                fetched.silent_servers.insert(server);
            }
            anyhow!(self.explain(&remote, &error))
        })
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

fn queued(submodules: Vec<Submodule>, parent: &Path, depth: usize) -> impl Iterator<Item = Queued> {
    submodules.into_iter().map(move |submodule| Queued {
        path: parent.join(&submodule.gitlink.path),
        submodule,
        depth,
    })
}
