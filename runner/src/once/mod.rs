//! One run without a cluster. A directory replaces the controller's storage, and a record in it shows that the last
//! run needs a recovery.

mod driver;
mod encryption;
mod errored_state;
mod exit;
mod expected;
mod folder;
mod options;
mod schema_cache;
mod store;

use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use belay_proto::failure::Kind;
use belay_proto::run_spec::Backend;
use belay_proto::{
    Engine, LockStatus, OwnBackend, Recovery, RunResult, RunSpec, StateIdentity, UncertainChange,
};

use self::exit::Outcome;
use self::expected::Expected;
pub use self::options::Options;
use self::store::{Record, Store};
use crate::data_dir;
use crate::engine::{Checkout, turns_lock_off};
use crate::environment::{self, Arguments, Mode};
use crate::log::{Log, console};
use crate::process::{StopSignal, Supervisor, watch_signals};
use crate::run::{Inputs, JournalSink, Run, RunEnvironment, Source};

const KUBERNETES_TERMINATION_LOG: &str = "/dev/termination-log";
/// How long the last log lines may take before the runner exits without them.
const FLUSH: Duration = Duration::from_secs(10);

struct Job<'a> {
    options: &'a Options,
    dir: PathBuf,
    hostname: String,
    store: Store,
    checkout: Arc<Checkout>,
    arguments: &'a Arguments,
    supervisor: Arc<Supervisor>,
    log: Log,
    uncertain: &'a mut Vec<UncertainChange>,
}

pub async fn once(options: Options) -> Result<ExitCode> {
    let log = Log::default();
    let console = tokio::spawn(console::print(log.clone(), options.log_format));
    let mut uncertain = Vec::new();
    let arguments = Arguments::read(&environment::of_this_process, &options.verb.spec(), Mode::Once);
    let outcome =
        async { Job::open(&options, &arguments, &log, &mut uncertain).await?.execute().await }.await;
    let (code, summary) = match outcome {
        Ok(outcome) => {
            (outcome.code(options.detailed_exitcode || arguments.detailed_exitcode), outcome.summary())
        }
        Err(error) => {
            log.warn(format!("Failed: {error:#}"));
            (1, format!("{error:#}"))
        }
    };
    let in_pod = || Some(Path::new(KUBERNETES_TERMINATION_LOG)).filter(|file| file.exists());
    if let Some(file) = options.termination_log.as_deref().or_else(in_pod)
        && let Err(error) = std::fs::write(file, exit::message(&uncertain, &summary))
    {
        log.warn(format!("Cannot write {}: {error}", file.display()));
    }
    log.close();
    let _ = tokio::time::timeout(FLUSH, console).await;
    Ok(code.into())
}

impl<'a> Job<'a> {
    async fn open(
        options: &'a Options,
        arguments: &'a Arguments,
        log: &Log,
        uncertain: &'a mut Vec<UncertainChange>,
    ) -> Result<Self> {
        ensure!(arguments.refusals.is_empty(), "{}", arguments.refusals.join("\n"));
        let unusable = |dir: &Path| format!("cannot use {}", dir.display());
        let dir = options.dir.canonicalize().with_context(|| unusable(&options.dir))?;
        let store =
            Store::open(&options.journal_dir).await.with_context(|| unusable(&options.journal_dir))?;
        ensure!(store.dir != dir, "--journal-dir must be a folder of its own");
        let stop = StopSignal::new(Duration::from_secs(options.grace_seconds.into()));
        watch_signals(stop.clone(), tokio::sync::watch::channel(log.clone()).1)?;
        data_dir::honor_variable_in(&dir);
        let checkout =
            Checkout::open(&dir, stop.clone(), log.clone()).await.with_context(|| unusable(&dir))?;
        let supervisor = Arc::new(Supervisor::start(stop, log.clone())?.guarded());
        let hostname = nix::unistd::gethostname()?.to_string_lossy().into_owned();
        Ok(Self {
            options,
            dir,
            hostname,
            store,
            checkout: Arc::new(checkout),
            arguments,
            supervisor,
            log: log.clone(),
            uncertain,
        })
    }

    async fn execute(&mut self) -> Result<Outcome> {
        if let Some(failed) = self.recover().await? {
            return Ok(failed);
        }
        let outcome = self.run_and_recover().await?;
        // Such a run has met the lock of an earlier one, and its recovery has freed that lock.
        let is_locked = outcome.result.failure.as_ref().is_some_and(|failure| failure.kind() == Kind::Locked);
        if is_locked && outcome.result.needs_recovery && self.store.record()?.is_none() {
            return self.run_and_recover().await;
        }
        Ok(outcome)
    }

    async fn run_and_recover(&mut self) -> Result<Outcome> {
        errored_state::refuse(&self.dir)?;
        self.store.clear()?;
        let workspace = self.options.workspace.clone().filter(|name| !name.is_empty());
        let record = Record {
            dir: self.dir.clone(),
            engine: self.options.engine.clone().unwrap_or_default(),
            workspace: workspace.unwrap_or_else(|| data_dir::selected_workspace(&self.dir)),
            private_hostnames: self.store.failed_hosts()?,
            lock_id: None,
            plans_without_lock: turns_lock_off(&self.arguments.plan.join(" ")),
            lock_evidence: None,
            identity: None,
        };
        let outcome = self.run(record, None, Expected::default()).await?;
        if self.supervisor.stop.current().is_none() {
            self.recover().await?;
        } else if outcome.result.needs_recovery {
            self.log.warn("The next run with this journal folder will recover this one");
        }
        Ok(outcome)
    }

    /// Returns the outcome only if the recovery failed.
    async fn recover(&mut self) -> Result<Option<Outcome>> {
        let Some(record) = self.store.record()? else { return Ok(None) };
        let journal_dir = self.store.dir.display().to_string();
        ensure!(record.dir == self.dir, "{journal_dir} holds an unfinished run of {}", record.dir.display());
        self.log.warn("The last run ended without confirming that its state is saved and its lock free");
        folder::restore(&self.dir, &self.checkout)?;
        self.unlock_store(&record).await?;
        errored_state::rescue(&self.dir, &self.store)?;
        let expected = Expected::of(&record, &self.store)?;
        let as_stored = async |state| self.as_stored(&record, state).await;
        if expected.fits_last_init(&record)
            && folder::repair_local_state(&record, &self.store, as_stored).await?
        {
            self.log.warn("The state file was only partly written; put back the one from before the apply");
        }
        let recovery = Recovery {
            crashed_hostnames: record.private_hostnames.clone(),
            crashed_lock_id: record.lock_id.clone().unwrap_or_default(),
            planned_without_lock: record.plans_without_lock,
        };
        let knows_lock_id = record.lock_id.is_some();
        let mut outcome = self.run(record, Some(recovery), expected).await?;
        let Some(failure) = &mut outcome.result.failure else { return Ok(None) };
        match failure.kind() {
            Kind::StateMismatch => {
                let remedy = format!(
                    "{journal_dir} holds an unfinished run. Recover it with `once plan` and the backend settings that it \
                     had, and give each state a --journal-dir of its own."
                );
                self.log.warn(&remedy);
                failure.message = format!("{}\n{remedy}", failure.message);
            }
            Kind::StateMoved => {
                self.log.warn(format!("Check the changes above, then remove {journal_dir} to go on"))
            }
            Kind::Locked => {
                let cause = if knows_lock_id {
                    "The last lock that the crashed run was seen to hold had another id"
                } else {
                    "The crashed run ended before it had learned the id of its lock"
                };
                let remedy = format!(
                    "{cause}, and no private hostname shows whose this one is. If its holder is not running, \
                     release it with the engine's force-unlock."
                );
                self.log.warn(&remedy);
                failure.message = format!("{}\n{remedy}", failure.message);
            }
            _ => {}
        }
        Ok(Some(outcome))
    }

    async fn run(
        &mut self,
        mut record: Record,
        recovery: Option<Recovery>,
        expected: Expected,
    ) -> Result<Outcome> {
        let spec = self.spec(&record, recovery, expected.identity);
        let inputs = self.inputs(&record, expected.lineage_to_confirm)?;
        if self.options.private_hostname && !record.private_hostnames.contains(&self.hostname) {
            record.private_hostnames.push(self.hostname.clone());
        }
        let id = if spec.recovery.is_some() { "recovery" } else { "once" }.to_owned();
        let environment = RunEnvironment {
            work_dir: self.store.scratch()?,
            supervisor: self.supervisor.clone(),
            log: self.log.clone(),
            journal_sink: JournalSink::Folder,
            provider_cache: None,
            profile: false,
            checkout: Some(self.checkout.clone()),
            has_shared_hostname: !self.options.private_hostname,
        };
        self.store.write_record(&record)?;
        folder::prepare(&self.dir, &self.checkout)?;
        let run =
            Run::start(environment, id, spec, inputs).map_err(|refused| self.abandon(refused.into()))?;
        let driven = driver::drive(&run, &self.store, &mut record).await;
        if let Err(error) = &driven {
            self.log.warn(format!("Stopping: {error:#}"));
            self.supervisor.stop.trigger("the journal cannot be stored", None);
        }
        run.wait_finished().await;
        folder::restore(&self.dir, &self.checkout)?;
        let mut status = run.status();
        let mut result = status.result.take().unwrap_or_default();
        self.note_lock(&record, &run.lock_status(), &mut result)?;
        self.uncertain.retain(|known| !result.uncertain.contains(known));
        self.uncertain.extend(result.uncertain.iter().cloned());
        self.store.append_uncertain(&result.uncertain)?;
        if !result.needs_recovery {
            self.store.clear()?;
        }
        if let Err(error) = schema_cache::save(&self.store, &run.schema_cache) {
            self.log.warn(format!("The next run will be slower: {error:#}"));
        }
        Ok(Outcome { status, result, engine_exit: run.engine_exit().await })
    }

    /// A backend can grant the lock and lose its answer. A run that meets such a lock needs a recovery.
    fn note_lock(&self, record: &Record, lock: &LockStatus, result: &mut RunResult) -> Result<()> {
        let hosts = &record.private_hostnames;
        match (lock.other_holder(), &result.failure) {
            (Some(holder), Some(_)) => {
                result.needs_recovery |= hosts.iter().any(|host| Some(host.as_str()) == holder.host());
                Ok(())
            }
            (_, None) if !record.plans_without_lock => self.store.set_failed_hosts(&[]),
            (_, None) => Ok(()),
            (None, Some(_)) => self.store.set_failed_hosts(hosts),
        }
    }

    /// A run that was refused at its start has nothing to recover.
    fn abandon(&self, refusal: anyhow::Error) -> anyhow::Error {
        match folder::restore(&self.dir, &self.checkout).and_then(|()| self.store.clear()) {
            Ok(()) => refusal,
            Err(error) => anyhow!("{refusal}, and {error:#}"),
        }
    }

    fn spec(
        &self,
        record: &Record,
        recovery: Option<Recovery>,
        expected_identity: Option<StateIdentity>,
    ) -> RunSpec {
        let engine = Engine::from_str_name(&format!("ENGINE_{}", record.engine.to_uppercase()));
        RunSpec {
            engine: engine.unwrap_or_default().into(),
            source_folder: "unused".to_owned(),
            workspace: record.workspace.clone(),
            upgrade_on_init: self.arguments.upgrade,
            backend: Some(Backend::Own(OwnBackend { expected_identity, ..OwnBackend::default() })),
            tap: !self.options.no_tap,
            no_schema_cache: self.options.no_schema_cache,
            recovery,
            ..self.options.verb.spec()
        }
    }

    fn inputs(&self, record: &Record, lineage_to_confirm: Option<String>) -> Result<Inputs> {
        Ok(Inputs {
            source: Source::Folder(self.dir.clone()),
            variables: None,
            state: None,
            errored_state: self.store.read(store::ERRORED_STATE)?,
            plan: self.store.read(store::PLAN)?,
            journal: self.store.journal()?,
            lock_evidence: record.lock_evidence.clone(),
            lineage_to_confirm,
            schema_cache: schema_cache::load(&self.store),
            providers: Vec::new(),
        })
    }
}
