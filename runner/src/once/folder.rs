//! Prepares and restores the user's own directory, in which `once` runs the engine.

use std::fs::{self, File};
use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use belay_tfstate::{Header, State};
use nix::fcntl::{FcntlArg, fcntl};
use nix::libc;

use super::store::{self, Record, Store};
use crate::engine::{BackendRecord, Checkout};
use crate::plan::{Bundle, SavedPlan, modules};
use crate::providers::LOCK_FILE;
use crate::tap::install;

/// Undoes what a killed run left, and gives `init` a copy of the lock file to change.
pub fn prepare(dir: &Path, checkout: &Checkout) -> Result<()> {
    ensure!(checkout.is_locked(), "the run was stopped while another job was using {}", dir.display());
    restore(dir, checkout)?;
    let Ok(lock_file) = fs::read(dir.join(LOCK_FILE)) else { return Ok(()) };
    install::replace_lock_file(dir, &lock_file).with_context(|| format!("cannot write in {}", dir.display()))
}

pub fn restore(dir: &Path, checkout: &Checkout) -> Result<()> {
    // The next `init` records the real backend.
    if BackendRecord::read(dir).is_some_and(|record| record.is_for_decrypting()) {
        fs::remove_file(BackendRecord::file(dir))?;
    }
    modules::remove(dir).with_context(|| format!("cannot put the modules of {} back", dir.display()))?;
    // Without the lock, the lock file is the user's or another job's.
    let removed = if checkout.is_locked() { install::remove(dir) } else { install::restore_providers(dir) };
    removed.with_context(|| format!("cannot take the tap out of {}", dir.display()))
}

/// The engine rewrites a local state in place, and cannot even `init` with a partly written one. The journal is
/// replayed onto the state from before the apply, so that state is restored. `as_stored` encrypts it, if the module says
/// so. Returns whether the file was changed.
pub async fn repair_local_state(
    record: &Record,
    store: &Store,
    as_stored: impl AsyncFnOnce(Vec<u8>) -> Result<Vec<u8>>,
) -> Result<bool> {
    let backend = BackendRecord::in_use(&record.dir);
    let Some(file) = backend.local_file(&record.dir, &record.workspace) else { return Ok(false) };
    let Some(bundle) = store.read(store::PLAN)? else { return Ok(false) };
    let Ok(text) = fs::read(&file) else { return Ok(false) };
    if belay_tfstate::is_complete(&text) {
        return Ok(false);
    }
    let mut locked = lock(&file).with_context(|| format!("cannot lock {}", file.display()))?;
    let prior = SavedPlan::read(&Bundle::read(bundle)?.plan)?.prior_state;
    // The engine's backup is the state before the interrupted write, and is encrypted if the state was.
    let backup = fs::read(file.with_added_extension("backup")).unwrap_or_default();
    let was_blank = State::parse(&prior)?.is_none_or(|state| state.lineage.is_empty());
    let is_backup_current = match (Header::parse(&backup), Header::parse(&prior)) {
        (Ok(backup), Ok(prior)) => backup.lineage == prior.lineage && backup.serial >= prior.serial,
        _ => false,
    };
    let repaired = if was_blank {
        Vec::new()
    } else if is_backup_current {
        backup
    } else {
        as_stored(prior).await?
    };
    locked
        .set_len(0)
        .and_then(|()| locked.write_all(&repaired))
        .with_context(|| format!("cannot write {}", file.display()))?;
    Ok(repaired != text)
}

/// Takes the engine's own lock, because the state file of a running engine can be incomplete too.
fn lock(state_file: &Path) -> Result<File> {
    let file = File::options().write(true).open(state_file)?;
    let whole = libc::flock {
        l_type: libc::F_WRLCK as _,
        l_whence: libc::SEEK_SET as _,
        l_start: 0,
        l_len: 0,
        l_pid: 0,
    };
    fcntl(&file, FcntlArg::F_SETLK(&whole)).context("another process uses it")?;
    Ok(file)
}
