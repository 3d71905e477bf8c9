//! Runs `init` with the provider cache, or else with what the controller has uploaded, and downloads only the rest.

use std::fs;
use std::sync::Arc;
use std::time::SystemTime;

use belay_proto::failure::Kind;
use belay_proto::{BackendSetting, Failure};

use super::kept_providers::{self, InstalledProviders, UploadedProvider};
use super::task::RunTask;
use super::{installed_providers, warm};
use crate::engine::command::Providers;
use crate::providers::{CacheOverlay, LOCK_FILE, LockFile, Package, Placeholders, ProviderCache, with_hash};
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
    /// Whether the cache has all that the lock file selects.
    is_offline: bool,
    overlay: CacheOverlay,
}

pub async fn init(task: &RunTask, upgrade: bool, settings: &[BackendSetting]) -> Result<(), Failure> {
    let as_configured = || task.engine.init(upgrade, settings, Providers::AsConfigured);
    if task.workdir.module_dir.join(VENDORED_PROVIDERS).exists() {
        return as_configured().await;
    }
    let private = kept_providers::private_cache(&task.environment().work_dir);
    // A cache that the user has given the engine serves a warm runner as well.
    let needs_own_cache = task.request.spec.keep_folder && std::env::var_os("TF_PLUGIN_CACHE_DIR").is_none();
    let lock_file = LockFile::text_in(&task.workdir.module_dir);
    let shared = task.environment().provider_cache.clone().map(ProviderCache);
    if let Some(cache) = shared.or(needs_own_cache.then(|| private.clone())) {
        let listed = cache.clone();
        let packages = task.on_volume(move || listed.packages()).await?;
        let mut init = Init::new(task, upgrade, settings, lock_file, cache, &packages);
        init.run().await?;
        return init.publish_downloads().await;
    }

    if task.workdir.has_installed_providers {
        return installed_providers::init(task, upgrade, settings).await;
    }
    let began = SystemTime::now();
    let (lock_file, packages) = usable_uploads(task, lock_file, &private);
    let mut init = Init::new(task, upgrade, settings, lock_file, private, &packages);
    if init.overlay.packages.is_empty() {
        as_configured().await?
    } else {
        init.run().await?
    }
    *task.shared.providers.lock() = Some(Arc::new(InstalledProviders::of(task, began)));
    Ok(())
}

/// Also returns the lock file, with the hashes that the engine has added to it in an earlier run.
fn usable_uploads(
    task: &RunTask,
    mut lock_file: Option<String>,
    cache: &ProviderCache,
) -> (Option<String>, Vec<Package>) {
    let lock = LockFile::parse(lock_file.as_deref().unwrap_or_default());
    let mut packages = Vec::new();
    for UploadedProvider { package, has_same_inputs } in &task.request.inputs.providers {
        if cache.folder_of(package).exists() && (*has_same_inputs || lock.pins(package)) {
            lock_file = lock_file.map(|text| with_hash(&text, package).unwrap_or(text));
            packages.push(package.clone());
        }
    }
    (lock_file, packages)
}

impl<'a> Init<'a> {
    fn new(
        task: &'a RunTask,
        upgrade: bool,
        settings: &'a [BackendSetting],
        lock_file: Option<String>,
        cache: ProviderCache,
        cached: &[Package],
    ) -> Self {
        let lock = LockFile::parse(lock_file.as_deref().unwrap_or_default());
        let mut packages = lock.allowed(cached);
        packages.retain(|package| !lock.is_newer_than(package));
        let is_offline = !upgrade && lock.is_met_by(&packages);
        let folder = task.environment().work_dir.join(warm::KEPT).join("overlay");
        let overlay = CacheOverlay { folder, cache, packages };
        Self { task, upgrade, settings, lock_file, is_offline, overlay }
    }

    async fn run(&mut self) -> Result<(), Failure> {
        let (log, is_offline) = (self.task.log(), self.is_offline);
        // Offline, the engine would take any cached version of a provider that the lock file lacks.
        let lock = LockFile::parse(self.lock_file.as_deref().unwrap_or_default());
        let unselected: Vec<_> =
            self.overlay.packages.extract_if(.., |it| is_offline && !lock.selects(it)).collect();
        let outcome = self.attempt(is_offline).await;
        self.overlay.packages.extend(unselected);
        match outcome {
            Err(first_failure) if is_about_providers(&first_failure) && is_offline => {
                log.notice("The provider cache lacks a provider; asking the registry");
                self.attempt(false).await
            }
            Err(first_failure) if is_an_outage(&first_failure) && !self.overlay.packages.is_empty() => {
                log.warn("The providers cannot be fetched; trying the provider cache alone");
                let prefer_first =
                    |failure: Failure| if is_about_providers(&failure) { first_failure } else { failure };
                self.attempt(true).await.map_err(prefer_first)
            }
            outcome => outcome,
        }
    }

    async fn publish_downloads(&self) -> Result<(), Failure> {
        let overlay = self.overlay.clone();
        let lock = self.current_lock_file();
        if let Err(error) = self.task.on_volume(move || overlay.publish_downloads(&lock)).await? {
            self.task.log().warn(format!(
                "Cannot add to the provider cache in {}: {error}",
                self.overlay.cache.0.display()
            ));
        }
        Ok(())
    }

    /// Runs `init` again without a cached package whenever one turns out to be damaged.
    async fn attempt(&mut self, is_offline: bool) -> Result<(), Failure> {
        loop {
            let disk_failure = |error| failure(Kind::Setup, format!("Cannot prepare the providers: {error}"));
            let placeholders = self.reset().map_err(disk_failure)?;
            let folder = &self.overlay.folder;
            let providers = if is_offline { Providers::Only(folder) } else { Providers::Preferably(folder) };
            let outcome = self.task.engine.init(self.upgrade, self.settings, providers).await;
            self.overlay.link(placeholders).map_err(disk_failure)?;
            outcome?;
            let (mut overlay, lock) = (self.overlay.clone(), self.current_lock_file());
            let check = move || (overlay.drop_damaged(&lock), overlay);
            let damaged;
            (damaged, self.overlay) = self.task.on_volume(check).await?;
            if damaged.is_empty() {
                return Ok(());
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

    fn reset(&self) -> std::io::Result<Placeholders> {
        let dir = &self.task.engine.commands.module_dir;
        let _ = fs::remove_dir_all(data_dir::of(dir).join(PROVIDERS));
        let _ = fs::remove_file(data_dir::of(dir).join(PLUGIN_PATH));
        let _ = fs::remove_file(dir.join(LOCK_FILE));
        if let Some(text) = &self.lock_file {
            fs::write(dir.join(LOCK_FILE), text)?;
        }
        self.overlay.create_placeholders(dir)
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
