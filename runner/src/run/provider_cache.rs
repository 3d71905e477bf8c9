//! Runs `init` with the provider cache, if there is one, and asks the registry only for what the cache lacks.

use std::fs;

use belay_proto::failure::Kind;
use belay_proto::{BackendSetting, Failure};

use super::task::RunTask;
use super::warm;
use crate::engine::command::Providers;
use crate::providers::{CacheOverlay, LOCK_FILE, LockFile, Package, ProviderCache};
use crate::tap::install::PROVIDERS;
use crate::{data_dir, failure};

/// How the engines begin their errors about finding and fetching providers.
const PROVIDER_ERRORS: [&str; 3] = [
    "Failed to query available provider packages",
    "Failed to resolve provider packages",
    "Failed to install provider",
];
/// The errors which say that a download does not match its signature or the lock file. A cached version must not hide
/// them.
const VERIFICATION_ERRORS: [&str; 5] = [
    "match any of the checksums",
    "incorrect checksum",
    "unexpected SHA-256",
    "signature from unknown issuer",
    "error checking signature",
];
/// Providers that come with the source. They are not cached, because a commit can replace one and keep its version.
const VENDORED_PROVIDERS: &str = "terraform.d/plugins";
/// Where the engine remembers a `-plugin-dir`, in the data directory.
const PLUGIN_PATH: &str = "plugin_path";

struct Init<'a> {
    task: &'a RunTask,
    upgrade: bool,
    settings: &'a [BackendSetting],
    /// The lock file as it was before `init`.
    lock_file: Option<String>,
    overlay: CacheOverlay,
}

pub async fn init(task: &RunTask, upgrade: bool, settings: &[BackendSetting]) -> Result<(), Failure> {
    let kept = task.environment().work_dir.join(warm::KEPT);
    // A cache that the user has given the engine serves a warm runner as well.
    let needs_own_cache = task.request.spec.keep_folder && std::env::var_os("TF_PLUGIN_CACHE_DIR").is_none();
    let dir = task.environment().provider_cache.clone().or(needs_own_cache.then(|| kept.join("providers")));
    let Some(dir) = dir.filter(|_| !task.workdir.module_dir.join(VENDORED_PROVIDERS).exists()) else {
        return task.engine.init(upgrade, settings, Providers::AsConfigured).await;
    };
    let cache = ProviderCache(dir);
    let lock_file = LockFile::text_in(&task.workdir.module_dir);
    let lock = LockFile::parse(lock_file.as_deref().unwrap_or_default());
    let listed = cache.clone();
    let mut packages = lock.allowed(&task.on_volume(move || listed.packages()).await?);
    packages.retain(|package| !lock.is_newer_than(package));
    let is_offline = !upgrade && lock.is_met_by(&packages);
    let overlay = CacheOverlay { folder: kept.join("overlay"), cache, packages };
    Init { task, upgrade, settings, lock_file, overlay }.run(is_offline).await
}

impl Init<'_> {
    async fn run(mut self, is_offline: bool) -> Result<(), Failure> {
        let log = self.task.log();
        match self.attempt(is_offline).await {
            Err(first_failure) if is_about_providers(&first_failure) && is_offline => {
                log.notice("The provider cache lacks a provider; asking the registry");
                self.attempt(false).await?
            }
            Err(first_failure) if is_an_outage(&first_failure) && !self.overlay.packages.is_empty() => {
                log.warn("The providers cannot be fetched; trying the provider cache alone");
                let prefer_first =
                    |failure: Failure| if is_about_providers(&failure) { first_failure } else { failure };
                self.attempt(true).await.map_err(prefer_first)?
            }
            outcome => outcome?,
        }
        let overlay = self.overlay.clone();
        let lock = self.current_lock_file();
        if let Err(error) = self.task.on_volume(move || overlay.publish_downloads(&lock)).await? {
            log.warn(format!(
                "Cannot add to the provider cache in {}: {error}",
                self.overlay.cache.0.display()
            ));
        }
        Ok(())
    }

    /// Runs `init` again without a cached package whenever one turns out to be damaged.
    async fn attempt(&mut self, is_offline: bool) -> Result<(), Failure> {
        loop {
            self.reset()
                .map_err(|error| failure(Kind::Setup, format!("Cannot prepare for init: {error}")))?;
            let folder = &self.overlay.folder;
            let providers = if is_offline { Providers::Only(folder) } else { Providers::Preferably(folder) };
            let outcome = self.task.engine.init(self.upgrade, self.settings, providers).await;
            if outcome.as_ref().is_err_and(|failure| !is_about_providers(failure)) {
                return outcome;
            }
            // The engine has hashed each package that it used, and has either refused it or written its hash to the
            // lock file.
            let mut overlay = self.overlay.clone();
            let lock = self.current_lock_file();
            let failure = outcome.clone().err();
            let is_suspect = move |package: &Package| match &failure {
                Some(failure) => package.is_named_in(&failure.message),
                None => lock.selects(package) && !lock.pins(package),
            };
            let check = move || (overlay.drop_damaged(is_suspect), overlay);
            let damaged;
            (damaged, self.overlay) = self.task.on_volume(check).await?;
            if damaged.is_empty() {
                return outcome;
            }
            for package in damaged {
                let source = package.source;
                let version = package.version;
                self.task
                    .log()
                    .warn(format!("The cached {source} {version} is damaged; starting over without it"));
            }
        }
    }

    fn reset(&self) -> std::io::Result<()> {
        let dir = &self.task.engine.commands.module_dir;
        let _ = fs::remove_dir_all(data_dir::of(dir).join(PROVIDERS));
        let _ = fs::remove_file(data_dir::of(dir).join(PLUGIN_PATH));
        let _ = fs::remove_file(dir.join(LOCK_FILE));
        if let Some(text) = &self.lock_file {
            fs::write(dir.join(LOCK_FILE), text)?;
        }
        self.overlay.create_links()
    }

    fn current_lock_file(&self) -> LockFile {
        LockFile::parse(&LockFile::text_in(&self.task.engine.commands.module_dir).unwrap_or_default())
    }
}

fn is_about_providers(failure: &Failure) -> bool {
    failure.kind() == Kind::Init && PROVIDER_ERRORS.iter().any(|words| failure.message.contains(words))
}

fn is_an_outage(failure: &Failure) -> bool {
    // The engines wrap their messages.
    let message = failure.message.split_whitespace().collect::<Vec<_>>().join(" ");
    is_about_providers(failure) && !VERIFICATION_ERRORS.iter().any(|words| message.contains(words))
}
