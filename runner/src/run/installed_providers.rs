//! Runs `init` in a data directory that has providers already, as a repeated `once` does.

use std::path::Path;
use std::{fs, io};

use belay_proto::{BackendSetting, Failure};

use super::task::RunTask;
use crate::cannot_write;
use crate::engine::command::Providers;
use crate::providers::{self, LockFile, Package, Placeholders};
use crate::tap::install;

pub async fn init(task: &RunTask, upgrade: bool, settings: &[BackendSetting]) -> Result<(), Failure> {
    let dir = &task.workdir.module_dir;
    let (seen_by_engine, real) = install::provider_folders(dir);
    let init = task.engine.init(upgrade, settings, Providers::AsConfigured);
    // A link may lead to another file system. Without the tap, the directory may also be a mount point.
    if seen_by_engine.is_symlink() || !task.request.spec.tap {
        return init.await;
    }
    let module_dir = dir.clone();
    let packages = task.on_volume(move || verified_packages(&module_dir)).await?;
    if packages.is_empty() {
        return init.await;
    }
    let disk_failure = |error: io::Error| cannot_write(dir, &error);
    // After a kill, this is undone together with the tap.
    fs::rename(&seen_by_engine, &real).map_err(disk_failure)?;
    let placeholders = Placeholders::create(&seen_by_engine, &packages, dir).map_err(disk_failure)?;
    let outcome = init.await;
    placeholders
        .remove()
        .and_then(|()| move_packages(&seen_by_engine, &real))
        .and_then(|()| install::restore_providers(dir))
        .map_err(disk_failure)?;
    outcome
}

/// The installed packages whose hash is in the lock file. The engine installs the others again, if it needs them.
fn verified_packages(module_dir: &Path) -> Vec<Package> {
    let lock = LockFile::parse(&LockFile::text_in(module_dir).unwrap_or_default());
    let entries = providers::entries_in(&install::provider_folders(module_dir).0);
    let verified = entries.iter().filter_map(|(subpath, entry)| {
        let selected = Package::at(subpath, "").filter(|package| lock.has_hashes_for(package))?;
        Some(Package { sum: providers::checksum(entry.path()).ok()?, ..selected })
    });
    verified.filter(|package| lock.pins(package)).collect()
}

fn move_packages(from: &Path, to: &Path) -> io::Result<()> {
    for (subpath, entry) in providers::entries_in(from) {
        let target = to.join(subpath);
        fs::create_dir_all(target.parent().unwrap_or(to))?;
        if target.symlink_metadata().is_ok() {
            fs::remove_dir_all(&target)?;
        }
        fs::rename(entry.path(), target)?;
    }
    Ok(())
}
