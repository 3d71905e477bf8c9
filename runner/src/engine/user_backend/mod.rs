//! Inspects and repairs the user's own backend: its lock, its state and its digest.
//!
//! Everything but `dynamodb` goes through the engine, which knows the backend's protocol and credentials. `probe`,
//! `state_compare` and `digest` decide, and the other files act.

mod digest;
mod discover;
mod dynamodb;
pub mod identity;
mod import;
mod lock_id;
mod probe;
mod push;
mod record;
mod remedy;
mod repair_digest;
mod state_compare;

use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use belay_proto::failure::Kind;
use belay_proto::{Failure, LockInfo, LockStatus};
use tokio::time::{Instant, sleep};

pub use self::discover::discover_backend;
use self::discover::initialize_backend_alone;
pub use self::import::import_state;
pub(super) use self::lock_id::LockIdProbe;
pub use self::lock_id::LockIdSink;
pub use self::probe::CrashedRun;
use self::probe::{LockOwner, ProbeResult};
pub use self::push::{DECRYPTING_OVERRIDE, in_plain_text, push_state};
pub use self::record::BackendRecord;
pub use self::repair_digest::repair_digest;
use super::{Engine, OutputMode, SUCCESS, lock};
use crate::{cannot_write, failure};

/// A session has 15 s to live, which consul may double, and the lock is then kept for another 5 s.
const CONSUL_EXPIRY: Duration = Duration::from_secs(45);
const CONSUL_POLL: Duration = Duration::from_secs(1);

/// A directory and workspace from which the engine reaches the run's lock.
struct ProbeTarget {
    dir: PathBuf,
    workspace: String,
}

impl ProbeTarget {
    fn module(engine: &Engine) -> Self {
        Self { dir: engine.commands.module_dir.clone(), workspace: engine.commands.workspace.clone() }
    }
}

/// Frees the lock if the crashed run holds it, and returns its id. Succeeds only once it has seen the lock free. After a
/// failed `init`, call `discover_backend` first.
pub async fn free_lock_of(engine: &Engine, crashed: CrashedRun<'_>) -> Result<Option<String>, Failure> {
    if is_consul(engine) {
        return wait_for_consul(engine).await.map(|()| None);
    }
    let (target, lock) = find_lock(engine).await?;
    let Some(holder) = crashed_holder(engine, &lock, crashed)? else { return Ok(None) };
    engine.log.notice(format!("Freeing the crashed run's state lock, {holder}"));
    // A second probe decides, because the exit code proves nothing. A backend can report success and free nothing,
    // and S3 with both kinds of lock reports an error if it found only one.
    let errors = unlock_at(engine, &target, &holder.id).await?.err().unwrap_or_default();
    let (_, lock_afterwards) = find_lock(engine).await?;
    if let Some(holder) = crashed_holder(engine, &lock_afterwards, crashed)? {
        return Err(failure(Kind::Recovery, probe::still_held(holder, &errors)));
    }
    Ok(Some(holder.id.clone()))
}

/// Returns `None` if the lock is free. Fails if someone else holds it, or if its status is unknown.
fn crashed_holder<'a>(
    engine: &Engine,
    lock: &'a LockStatus,
    crashed: CrashedRun<'_>,
) -> Result<Option<&'a LockInfo>, Failure> {
    match probe::classify(lock, crashed) {
        LockOwner::Free => Ok(None),
        LockOwner::CrashedRun(holder) => Ok(Some(holder)),
        LockOwner::Other => Err(super::locked(lock)),
        LockOwner::Unknown => {
            Err(with_remedy(engine, failure(Kind::Recovery, format!("The state lock is {lock}"))))
        }
    }
}

/// On consul, `force-unlock` deletes the lock whatever id it is given. A dead holder's lock can expire at any moment, so
/// it could delete that of the next holder.
fn is_consul(engine: &Engine) -> bool {
    BackendRecord::in_use(&engine.commands.module_dir).kind == "consul"
}

async fn wait_for_consul(engine: &Engine) -> Result<(), Failure> {
    let deadline = Instant::now() + CONSUL_EXPIRY;
    let mut lock = find_lock(engine).await?.1;
    if lock != LockStatus::free() {
        engine.log.notice(format!("The state lock is {lock}. Waiting for its consul session to expire"));
    }
    while lock != LockStatus::free() && Instant::now() < deadline {
        sleep(CONSUL_POLL).await;
        lock = find_lock(engine).await?.1;
    }
    crashed_holder(engine, &lock, CrashedRun::default()).map(drop)
}

/// Asks the backend, and reports the answer through `backend_lock`.
pub async fn probe_lock(engine: &Engine) -> Result<(), Failure> {
    find_lock(engine).await.map(drop)
}

/// Frees the lock if it has this id, whoever holds it.
pub async fn force_unlock(engine: &Engine, id: &str) -> Result<(), Failure> {
    let (target, lock) = find_lock(engine).await?;
    if lock.other_holder().is_none_or(|holder| holder.id != id) {
        return Ok(());
    }
    if is_consul(engine) {
        let message = "consul frees a lock by itself once its holder's session has expired, which takes up to 35 s. \
                       If the lock stays, its holder is alive: stop it.";
        return Err(failure(Kind::Locked, message));
    }
    engine.log.notice(format!("On request, freeing the state lock {lock}"));
    unlock_at(engine, &target, id).await?.map_err(|errors| failure(Kind::Locked, errors))
}

/// Whether `init` failed because the root module does not load.
pub fn is_invalid_module(init: &Failure) -> bool {
    lock::unwrapped(&init.message).contains("configuration must be valid before initialization")
}

/// If something that a kill left in the backend caused the failure, puts the way to repair it before the engine's error.
pub(super) fn with_remedy(engine: &Engine, cause: Failure) -> Failure {
    let record = BackendRecord::read(&engine.commands.module_dir);
    match record.and_then(|record| remedy::for_errors(&cause.message, &record, &engine.commands.workspace)) {
        Some(remedy) => failure(cause.kind(), format!("{remedy}\n\n{}", cause.message)),
        None => cause,
    }
}

/// Probes from the module's directory, which has the keys of an encrypted state. If that fails early, probes from a
/// module that has only the backend.
async fn find_lock(engine: &Engine) -> Result<(ProbeTarget, LockStatus), Failure> {
    let mut target = ProbeTarget::module(engine);
    let Some(record) = BackendRecord::read(&target.dir) else {
        // With no record the engine may fall back to a local file, whose lock is always free.
        let lock = LockStatus::unknown("the backend could not be initialized");
        engine.report_lock(lock.clone());
        return Ok((target, lock));
    };
    let kind = record.kind.clone();
    let mut probed = probe_at(engine, &kind, &target).await?;
    if !probed.reached_lock {
        target = backend_only_module(engine, record).await?;
        probed = probe_at(engine, &kind, &target).await?;
    }
    engine.report_lock(probed.lock.clone());
    Ok((target, probed.lock))
}

/// A module that has the backend and nothing else, so that nothing else can be wrong with it.
async fn backend_only_module(engine: &Engine, record: BackendRecord) -> Result<ProbeTarget, Failure> {
    // A cloud block cannot be rebuilt from its record, so the module's block is copied. It takes no
    // `-backend-config`.
    if engine.commands.cloud.as_ref().is_some_and(|cloud| !cloud.is_backend()) {
        let dir = initialize_backend_alone(engine, &[]).await?;
        // With no record the engine may fall back to a local file, whose lock is always free.
        let dir = if BackendRecord::read(&dir).is_some() { dir } else { engine.commands.module_dir.clone() };
        return Ok(ProbeTarget { dir, workspace: engine.commands.workspace.clone() });
    }
    engine.version().await?;
    write_backend_only_module(engine, record)
}

/// For any backend but a cloud block. It runs no command, so the engine must have stated its version.
fn write_backend_only_module(engine: &Engine, record: BackendRecord) -> Result<ProbeTarget, Failure> {
    let dir = engine.commands.plan_file.with_file_name("backend");
    let (record, workspace) = record.without_workspace(&engine.commands.workspace);
    let evaluates_templates = engine.commands.evaluates_backend();
    record.write_module(&dir, evaluates_templates).map_err(|error| cannot_write(&dir, &error))?;
    Ok(ProbeTarget { dir, workspace })
}

async fn probe_at(engine: &Engine, backend: &str, target: &ProbeTarget) -> Result<ProbeResult, Failure> {
    let finished =
        engine.run(in_target(engine, target, engine.commands.probe_lock()), OutputMode::Silent).await?;
    let errors = finished.output.errors();
    note_unreleased_lock(engine, errors);
    Ok(probe::read(backend, finished.ended.exit, errors))
}

/// The inner error is the engine's error output.
async fn unlock_at(engine: &Engine, target: &ProbeTarget, id: &str) -> Result<Result<(), String>, Failure> {
    let command = in_target(engine, target, engine.commands.force_unlock(id));
    let finished = engine.run(command, OutputMode::Logged).await?;
    Ok(if finished.ended.exit == SUCCESS { Ok(()) } else { Err(finished.output.errors().to_owned()) })
}

/// The `state` commands exit with 0 even when they could not release the lock.
fn note_unreleased_lock(engine: &Engine, errors: &str) {
    engine.flags.lock().exited_uncleanly |= errors.contains(lock::NOT_RELEASED);
}

fn in_target(engine: &Engine, target: &ProbeTarget, mut command: Command) -> Command {
    engine.commands.put_in_folder(&mut command, &target.dir);
    engine.commands.put_in_workspace(&mut command, &target.workspace);
    // The answer is read from stderr, where a debug log would bury it.
    command.env_remove("TF_LOG").env_remove("TF_LOG_CORE");
    command
}
