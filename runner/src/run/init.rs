//! Gets a folder initialized with the least that will do: a kept folder, the provider cache, or the registry.

use std::fs;
use std::path::Path;

use belay_proto::failure::Kind;
use belay_proto::{BackendSetting, Failure, RunSpec};

use super::workdir::Workdir;
use super::{Run, warm};
use crate::engine::command::Providers;
use crate::engine::{Engine, data_dir};
use crate::failure;
use crate::providers::{LockFile, Package, Shelf, View};
use crate::tap::install::{LOCK_FILE, PROVIDERS};

/// How the engines begin their errors about finding and fetching providers.
const PROVIDER_TROUBLE: [&str; 3] = [
    "Failed to query available provider packages",
    "Failed to resolve provider packages",
    "Failed to install provider",
];
/// How they say that a download is not what was signed or locked. No other version must paper over that.
const FORGERY: [&str; 5] = [
    "match any of the checksums",
    "incorrect checksum",
    "unexpected SHA-256",
    "signature from unknown issuer",
    "error checking signature",
];
/// Providers that come with the source. A commit can replace one and keep its version.
const BROUGHT_PROVIDERS: &str = "terraform.d/plugins";
/// Where the engine remembers a `-plugin-dir`, in the data directory.
const PLUGIN_PATH: &str = "plugin_path";

struct Init<'a> {
    run: &'a Run,
    engine: &'a Engine,
    upgrade: bool,
    settings: &'a [BackendSetting],
    /// As the run brought it.
    lock_file: Option<String>,
    view: View,
}

impl Run {
    pub(super) async fn init(
        &self,
        engine: &Engine,
        workdir: &Workdir,
        spec: &RunSpec,
        settings: &[BackendSetting],
    ) -> Result<(), Failure> {
        if workdir.is_initialized {
            self.host.log.notice("Nothing that init reads has changed, so the last run's folder is used");
            return Ok(());
        }
        // A pod's `init` stays in the default workspace, as the stored identity of its state rests on what that records.
        if self.host.checkout.is_some() && engine.commands.cloud.is_none() {
            return engine.init_in_workspace(spec.upgrade_on_init, settings, spec.recovery.is_none()).await;
        }
        let (upgrade, kept) = (spec.upgrade_on_init, self.host.work_dir.join(warm::KEPT));
        // A cache that the user has given the engine serves a warm runner as well.
        let wants_own = spec.keep_folder && std::env::var_os("TF_PLUGIN_CACHE_DIR").is_none();
        let shelf = self.host.provider_cache.clone().or(wants_own.then(|| kept.join("providers")));
        let Some(shelf) = shelf.filter(|_| !workdir.module_dir.join(BROUGHT_PROVIDERS).exists()) else {
            return engine.init(upgrade, settings, Providers::AsConfigured).await;
        };
        let (shelf, lock_file) = (Shelf(shelf), read_lock_file(&workdir.module_dir));
        let (lock, listed) = (LockFile::parse(lock_file.as_deref().unwrap_or_default()), shelf.clone());
        let mut packages = lock.allowed(&self.on_volume(engine, move || listed.packages()).await?);
        packages.retain(|package| !lock.is_newer_than(package));
        let is_offline = !upgrade && lock.is_met_by(&packages);
        let view = View { folder: kept.join("view"), shelf, packages };
        Init { run: self, engine, upgrade, settings, lock_file, view }.carry_out(is_offline).await
    }

    /// A network volume can hang, and must hold up neither the lease nor a stop.
    pub(super) async fn on_volume<T: Send + 'static>(
        &self,
        engine: &Engine,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T, Failure> {
        tokio::select! {
            done = tokio::task::spawn_blocking(work) => done.map_err(|error| failure(Kind::Init, error.to_string())),
            () = self.host.supervisor.stop.thrown() => Err(engine.stopped()),
        }
    }
}

impl Init<'_> {
    async fn carry_out(mut self, is_offline: bool) -> Result<(), Failure> {
        let log = &self.run.host.log;
        match self.attempt(is_offline).await {
            Err(trouble) if is_about_providers(&trouble) && is_offline => {
                log.notice("The provider cache lacks something; asking the registry");
                self.attempt(false).await?
            }
            Err(trouble) if is_an_outage(&trouble) && !self.view.packages.is_empty() => {
                log.warn("The providers cannot be fetched; trying the provider cache alone");
                let or_the_cause =
                    |failure: Failure| if is_about_providers(&failure) { trouble } else { failure };
                self.attempt(true).await.map_err(or_the_cause)?
            }
            outcome => outcome?,
        }
        let (view, lock) = (self.view.clone(), self.lock_now());
        if let Err(error) = self.run.on_volume(self.engine, move || view.share(&lock)).await? {
            log.warn(format!("Cannot add to the provider cache in {}: {error}", self.view.shelf.0.display()));
        }
        Ok(())
    }

    /// Starts over for as long as a package proves damaged, each time without it.
    async fn attempt(&mut self, is_offline: bool) -> Result<(), Failure> {
        loop {
            self.start_afresh()
                .map_err(|error| failure(Kind::Setup, format!("Cannot prepare for init: {error}")))?;
            let folder = &self.view.folder;
            let providers = if is_offline { Providers::Only(folder) } else { Providers::Preferably(folder) };
            let outcome = self.engine.init(self.upgrade, self.settings, providers).await;
            if outcome.as_ref().is_err_and(|failure| !is_about_providers(failure)) {
                return outcome;
            }
            // The engine has hashed what it used: it has either refused it, or written the hash down.
            let (mut view, lock, failure) = (self.view.clone(), self.lock_now(), outcome.clone().err());
            let is_suspect = move |package: &Package| match &failure {
                Some(failure) => package.is_named_in(&failure.message),
                None => lock.selects(package) && !lock.pins(package),
            };
            let check = move || (view.drop_damaged(is_suspect), view);
            let damaged;
            (damaged, self.view) = self.run.on_volume(self.engine, check).await?;
            if damaged.is_empty() {
                return outcome;
            }
            for package in damaged {
                let (source, version) = (package.source, package.version);
                self.run
                    .host
                    .log
                    .warn(format!("The cached {source} {version} is damaged; starting over without it"));
            }
        }
    }

    fn start_afresh(&self) -> std::io::Result<()> {
        let dir = &self.engine.commands.module_dir;
        let _ = fs::remove_dir_all(data_dir::of(dir).join(PROVIDERS));
        let _ = fs::remove_file(data_dir::of(dir).join(PLUGIN_PATH));
        let _ = fs::remove_file(dir.join(LOCK_FILE));
        self.lock_file.iter().try_for_each(|text| fs::write(dir.join(LOCK_FILE), text))?;
        self.view.lay_out()
    }

    fn lock_now(&self) -> LockFile {
        LockFile::parse(&read_lock_file(&self.engine.commands.module_dir).unwrap_or_default())
    }
}

fn read_lock_file(module_dir: &Path) -> Option<String> {
    Some(String::from_utf8_lossy(&fs::read(module_dir.join(LOCK_FILE)).ok()?).into_owned())
}

fn is_about_providers(failure: &Failure) -> bool {
    failure.kind() == Kind::Init && PROVIDER_TROUBLE.iter().any(|words| failure.message.contains(words))
}

fn is_an_outage(failure: &Failure) -> bool {
    // The engines wrap their messages.
    let message = failure.message.split_whitespace().collect::<Vec<_>>().join(" ");
    is_about_providers(failure) && !FORGERY.iter().any(|words| message.contains(words))
}
