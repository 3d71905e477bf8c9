//! Runs git commands in a temporary directory that lasts for one poll. No commit is ever checked out.

mod checkout;

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use belay_git_access::{Access, OtherSettings};
use belay_proto::limits::MIB;
use bytes::Bytes;
use tempfile::TempDir;
use tokio::process::Command;
use tokio::task::spawn_blocking;
use tokio::time::timeout;

use super::credentials::{self, secrets};
use super::download::unreadable;
use super::gitmodules::{self, Submodule};
use super::pinned_route::{self, PinnedRoute};
use super::process::{self, CommandError};
use super::reference::{Reference, Tip};
use super::{Remote, errors};
use crate::egress::{Egress, Refusal};
use crate::source::{archive, missing_content};

const LIST_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_LISTING_BYTES: usize = 32 * MIB;
/// The limit for `.gitmodules` and for `.sourceignore`.
const MAX_SETTINGS_BYTES: usize = MIB;

/// The only variables that git inherits from the controller.
const INHERITED: [&str; 5] = ["PATH", "SSL_CERT_DIR", "SSL_CERT_FILE", "GIT_SSL_CAINFO", "GIT_SSL_CAPATH"];
const SETTINGS: [&str; 9] = [
    "core.hooksPath=/dev/null",
    // The host that has passed the egress policy is then the only one that git dials.
    "http.followRedirects=false",
    // A download stays one file, to which the limit on a file's size applies.
    "fetch.unpackLimit=1",
    "gc.auto=0",
    "maintenance.auto=false",
    // These keep an ordinary repository within the limit on memory.
    "pack.threads=1",
    "core.bigFileThreshold=16m",
    "core.deltaBaseCacheLimit=32m",
    "tar.umask=022",
];
const SSH_CANNOT_CONNECT: &str = "ssh: connect to host";

#[derive(Debug, thiserror::Error)]
#[error("The server did not answer within {LIST_TIMEOUT:?}. Check that the controller's pod can reach it.")]
struct ListTimeout;

#[derive(Debug, thiserror::Error)]
#[error("It has no commit {0}. Push it, or correct spec.module.git.ref.")]
pub struct NoSuchCommit(pub String);

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Redirected(String);

/// How a repository's files are added to the archive of the root repository.
pub struct ArchiveOptions<'a> {
    /// Empty for the root repository.
    pub prefix: &'a Path,
    pub max_bytes: usize,
    /// For a submodule, the `.sourceignore` of the root repository.
    pub sourceignore: Option<Bytes>,
}

/// One commit of one repository.
pub struct Tree {
    pub tip: Tip,
    /// A gzipped tar archive, without the submodules.
    pub archive: Bytes,
    pub submodules: Vec<Submodule>,
    /// The rules by which LFS pointers were left out.
    pub sourceignore: Option<Bytes>,
    /// The files that `.gitattributes` has converted.
    pub converted: Vec<PathBuf>,
    /// The LFS pointers that were left out.
    pub ignored: Vec<PathBuf>,
}

/// Its errors are whole sentences.
pub struct Repository<'a> {
    pub(super) remote: &'a Remote,
    route: PinnedRoute,
    access: Access,
    directory: TempDir,
}

impl<'a> Repository<'a> {
    /// Tries each route until one reaches the server. Also returns the tip, because listing it is what tests a route.
    pub(super) async fn connect(scratch: &Path, remote: &'a Remote, egress: &Egress) -> Result<(Self, Tip)> {
        let routes = pinned_route::resolve(egress, &remote.url).await.map_err(|error| {
            if error.is::<Refusal>() {
                anyhow!("The controller may not dial it: {error}.")
            } else {
                anyhow!("Check the URL's host: {error}.")
            }
        })?;
        let mut failure = anyhow!("Its host has no address.");
        for route in routes {
            let repository = Self::open(scratch, remote, route)?;
            match repository.tip().await {
                Ok(tip) => return Ok((repository, tip)),
                Err(error) if error.to_string().contains(SSH_CANNOT_CONNECT) => failure = error,
                Err(error) => return Err(error),
            }
        }
        Err(failure)
    }

    pub(super) fn open(scratch: &Path, remote: &'a Remote, route: PinnedRoute) -> Result<Self> {
        let open = || {
            std::fs::create_dir_all(scratch)?;
            let directory = TempDir::new_in(scratch)?;
            let access = Access::new(directory.path(), remote.credentials.as_ref(), OtherSettings::Ignored)?;
            std::io::Result::Ok(Self { remote, route, access, directory })
        };
        open().map_err(|error| {
            anyhow!("The controller cannot write to {}: {error}. Mount a volume there.", scratch.display())
        })
    }

    /// Contacts the server even for a commit ID, so that invalid credentials are always reported.
    pub async fn tip(&self) -> Result<Tip> {
        let Remote { url, reference, .. } = self.remote;
        let scope = match reference {
            Reference::Head => "--symref",
            Reference::Branch(_) | Reference::Commit(_) => "--heads",
            Reference::Tag(_) => "--tags",
        };
        let name = reference.full_name();
        let list = self.git(&["ls-remote", scope, "--", &url.to_string(), &name, &format!("{name}^{{}}")]);
        let listing = timeout(LIST_TIMEOUT, self.text(list)).await.map_err(|_| ListTimeout)??;
        reference.find_in(&listing).map_err(anyhow::Error::msg)
    }

    /// The commit may be a later one than `tip`.
    pub async fn download(self, tip: Tip, options: &ArchiveOptions<'_>) -> Result<Tree> {
        let format = format!("--object-format={}", tip.algorithm());
        self.text(self.git(&["init", "--quiet", "--bare", "--template=", &format])).await?;
        let id = self.fetch().await?;
        let directories = self.run(self.git(&["ls-tree", "-r", "-d", "-z", &id]), MAX_LISTING_BYTES).await?;
        let gitlinks = gitmodules::gitlinks(&directories);
        let settings = if gitlinks.is_empty() { None } else { self.gitmodules(&id).await };
        let submodules = gitmodules::submodules(gitlinks, settings.as_deref(), &self.remote.url);
        let (mut archive, converted) = self.checkout(&id, &submodules, options).await?;
        let is_root = options.prefix.as_os_str().is_empty();
        let sourceignore =
            if is_root { self.file(&id, ".sourceignore").await } else { options.sourceignore.clone() };
        let mut ignored = Vec::new();
        if let Some(rules) = &sourceignore {
            (archive, ignored) = self.without_ignored_pointers(archive, &id, options.prefix, rules).await?;
        }
        Ok(Tree { tip: Tip { id, ..tip }, archive, submodules, sourceignore, converted, ignored })
    }

    /// Absent if the commit has no such file within the limit.
    async fn file(&self, id: &str, name: &str) -> Option<Bytes> {
        self.run(self.git(&["cat-file", "blob", &format!("{id}:{name}")]), MAX_SETTINGS_BYTES).await.ok()
    }

    async fn without_ignored_pointers(
        &self,
        whole: Bytes,
        id: &str,
        prefix: &Path,
        rules: &[u8],
    ) -> Result<(Bytes, Vec<PathBuf>)> {
        let content = whole.clone();
        let pointers =
            spawn_blocking(move || missing_content::pointers(&content)).await?.map_err(unreadable)?;
        if pointers.is_empty() {
            return Ok((whole, Vec::new()));
        }
        tokio::fs::write(self.directory.path().join("sourceignore"), rules).await?;
        // Both commands want a work tree, but use only the index.
        let mut read = self.git(&["--work-tree=.", "read-tree"]);
        read.arg(option("--prefix=", &prefix.join(""))).arg(id);
        self.text(read).await?;
        let list =
            ["--work-tree=.", "ls-files", "-z", "--cached", "--ignored", "--exclude-from=sourceignore"];
        let listing = self.run(self.git(&list), MAX_LISTING_BYTES).await?;
        let names = listing.split(|byte| *byte == 0).map(archive::path_of);
        let ignored: BTreeSet<PathBuf> = names.filter(|name| pointers.contains(name)).collect();
        let remove = move || Ok((archive::without(&whole, &ignored)?, Vec::from_iter(ignored)));
        spawn_blocking(remove).await?.map_err(unreadable)
    }

    /// The settings in `.gitmodules`, as git lists them. Absent if the commit has no such file, or git cannot parse it.
    async fn gitmodules(&self, id: &str) -> Option<Bytes> {
        let text = self.file(id, ".gitmodules").await?;
        // `git config --blob` refuses a byte-order mark, which a checkout accepts.
        tokio::fs::write(self.directory.path().join("gitmodules"), text).await.ok()?;
        let list = self.git(&["config", "--file=gitmodules", "--no-includes", "--list", "-z"]);
        self.run(list, MAX_LISTING_BYTES).await.ok()
    }

    /// Returns the commit's id.
    async fn fetch(&self) -> Result<String> {
        let Remote { url, reference, .. } = self.remote;
        let (url, name) = (url.to_string(), reference.full_name());
        let fetch = |arguments: &[&str]| {
            let options = ["fetch", "--quiet", "--no-tags", "--no-recurse-submodules"];
            self.text(self.git(&[&options, arguments].concat()))
        };
        let commit_of =
            |name: &str| self.text(self.git(&["rev-parse", "--verify", &format!("{name}^{{commit}}")]));
        let shallow = fetch(&["--depth=1", "--", &url, &name]).await;
        let Reference::Commit(id) = reference else {
            shallow?;
            return commit_of("FETCH_HEAD").await.context("The reference is not to a commit.");
        };
        if shallow.is_err() {
            // A server that speaks only protocol version 0 serves nothing but its branches and tags.
            // Any --depth rules out the dumb protocol, whose many small files would evade the limit on a file's size.
            fetch(&[
                "--depth=2147483647",
                "--",
                &url,
                "refs/heads/*:refs/heads/*",
                "refs/tags/*:refs/tags/*",
            ])
            .await?;
        }
        let exists = commit_of(id).await.is_ok_and(|found| found == *id);
        ensure!(exists, NoSuchCommit(id.clone()));
        Ok(id.clone())
    }

    fn git(&self, arguments: &[&str]) -> Command {
        let mut git = process::limited("git");
        git.args(
            SETTINGS.into_iter().chain(self.route.setting.as_deref()).flat_map(|setting| ["-c", setting]),
        )
        .args(arguments)
        .current_dir(self.directory.path())
        .envs(INHERITED.iter().filter_map(|name| Some((name, std::env::var_os(name)?))))
        .envs([("GIT_DIR", "repository"), ("GIT_ALLOW_PROTOCOL", "https:ssh"), ("GIT_ATTR_NOSYSTEM", "1")])
        .envs(self.route.proxy.iter().map(|proxy| ("https_proxy", proxy)))
        .env("HOME", self.directory.path())
        .envs(self.access.environment());
        if credentials::has_ca(self.remote.credentials.as_ref()) {
            // git prefers this variable to the setting that names the Secret's ca.crt.
            git.env_remove("GIT_SSL_CAINFO");
        }
        git
    }

    async fn text(&self, git: Command) -> Result<String> {
        Ok(String::from_utf8_lossy(&self.run(git, MAX_LISTING_BYTES).await?).trim_end().to_owned())
    }

    async fn run(&self, git: Command, max_bytes: usize) -> Result<Bytes> {
        match process::run(git, max_bytes).await {
            Ok(stdout) => Ok(stdout),
            Err(CommandError::Exit(stderr)) => {
                // The directory's name is random, and each new message would be a new Event.
                let stderr = stderr.replace(&format!("{}/", self.access.folder().display()), "");
                let mut secrets = secrets(self.remote.credentials.as_ref());
                secrets.extend(self.route.proxy.clone());
                let message = errors::explain(&stderr, &secrets);
                Err(if errors::is_redirect(&stderr) { Redirected(message).into() } else { anyhow!(message) })
            }
            Err(failure @ CommandError::TooLarge(_)) => {
                bail!("It is too large: {failure}. Move large files out of it.")
            }
            Err(CommandError::Io(error)) => bail!("The controller could not run git: {error}."),
        }
    }
}

fn option(name: &str, path: &Path) -> OsString {
    OsString::from_iter([name.as_ref(), path.as_os_str()])
}
