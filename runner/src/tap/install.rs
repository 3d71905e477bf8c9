//! Replaces every provider with the shim, and restores the providers.
//!
//! This comes after `init`, which has checked the real packages against the lock file, and before `plan`, which
//! copies the lock file into the plan. The originals are renamed and never written to, because they may be links into
//! a shared cache. `remove` undoes this even if it was killed halfway.

use std::path::{Path, PathBuf};
use std::{fs, io};

use anyhow::{Context, Result};

use crate::data_dir;
use crate::providers::{LOCK_FILE, without_hashes};

/// The directory of providers, within the data directory.
pub const PROVIDERS: &str = "providers";
const REAL_PROVIDERS: &str = "providers.belay";
const REAL_LOCK_FILE: &str = ".terraform.lock.hcl.belay";
/// What the tap adds to the module's directory, or below it.
pub const ADDED_FILES: [&str; 2] = [REAL_PROVIDERS, REAL_LOCK_FILE];
const EXECUTABLE_PREFIX: &str = "terraform-provider-";
/// Host, namespace, type, version, platform, file.
const EXECUTABLE_DEPTH: usize = 6;

/// Returns false if the module has no providers to replace.
pub fn install(module_dir: &Path) -> Result<bool> {
    let (shims, real) = provider_folders(module_dir);
    if !shims.exists() || !module_dir.join(LOCK_FILE).exists() {
        return Ok(false);
    }
    // The engine checks a package again before each start, unless the lock file has no hash for it.
    let locks = without_hashes(&fs::read_to_string(module_dir.join(LOCK_FILE))?, |_| true)?;
    let runner = std::env::current_exe()?;
    fs::rename(&shims, &real)?;
    for executable in executables(&real, EXECUTABLE_DEPTH)? {
        let shim = shims.join(executable.strip_prefix(&real)?);
        fs::create_dir_all(shim.parent().context("a provider has no folder")?)?;
        std::os::unix::fs::symlink(&runner, shim)?;
    }
    replace_lock_file(module_dir, locks.as_bytes())?;
    Ok(true)
}

pub fn remove(module_dir: &Path) -> io::Result<()> {
    restore_providers(module_dir)?;
    restore_lock_file(module_dir)
}

pub fn restore_providers(module_dir: &Path) -> io::Result<()> {
    let (shims, real) = provider_folders(module_dir);
    if real.is_symlink() || real.exists() {
        unless_missing(fs::remove_dir_all(&shims))?;
        fs::rename(real, shims)?;
    }
    Ok(())
}

pub fn restore_lock_file(module_dir: &Path) -> io::Result<()> {
    unless_missing(fs::rename(real_lock_file(module_dir), module_dir.join(LOCK_FILE)))
}

/// In the user's own directory, a job with another data directory must find the file after a kill.
fn real_lock_file(module_dir: &Path) -> PathBuf {
    let folder = if data_dir::is_users(module_dir) {
        module_dir.to_owned()
    } else {
        data_dir::of(module_dir).join(".belay")
    };
    folder.join(REAL_LOCK_FILE)
}

/// Returns the directory in which the engine looks for providers, and the one that holds the real providers
/// meanwhile.
pub fn provider_folders(module_dir: &Path) -> (PathBuf, PathBuf) {
    let data_dir = data_dir::of(module_dir);
    (data_dir.join(PROVIDERS), data_dir.join(REAL_PROVIDERS))
}

/// The directory that has what `init` installed, with or without the tap.
pub fn real_providers(module_dir: &Path) -> PathBuf {
    let (shims, real) = provider_folders(module_dir);
    if real.exists() { real } else { shims }
}

/// Gives the engine another lock file until `remove`.
pub fn replace_lock_file(module_dir: &Path, content: &[u8]) -> io::Result<()> {
    let file = module_dir.join(LOCK_FILE);
    let real = real_lock_file(module_dir);
    fs::create_dir_all(real.parent().unwrap_or(module_dir))?;
    unless_missing(if real.exists() { fs::remove_file(&file) } else { fs::rename(&file, real) })?;
    fs::write(file, content)
}

/// The provider that `shim` stands in for, if it is a shim.
pub fn real_provider(shim: &Path) -> Option<PathBuf> {
    let shims = shim.ancestors().nth(EXECUTABLE_DEPTH).filter(|dir| dir.ends_with(PROVIDERS))?;
    is_provider(shim).then_some(shims.with_file_name(REAL_PROVIDERS).join(shim.strip_prefix(shims).ok()?))
}

/// `HOST/NAMESPACE/TYPE`, from the path of a provider's executable.
pub fn source_of(provider: &Path) -> String {
    let mut parts: Vec<_> =
        provider.iter().rev().take(EXECUTABLE_DEPTH).map(|it| it.to_string_lossy()).collect();
    parts.reverse();
    parts.truncate(3);
    parts.join("/")
}

fn is_provider(file: &Path) -> bool {
    file.file_name().is_some_and(|name| name.to_string_lossy().starts_with(EXECUTABLE_PREFIX))
}

fn executables(dir: &Path, depth: usize) -> io::Result<Vec<PathBuf>> {
    let mut found = Vec::new();
    for entry in fs::read_dir(dir)? {
        let path = entry?.path();
        if depth > 1 && path.is_dir() {
            found.extend(executables(&path, depth - 1)?);
        } else if depth == 1 && path.is_file() && is_provider(&path) {
            found.push(path);
        }
    }
    Ok(found)
}

fn unless_missing(result: io::Result<()>) -> io::Result<()> {
    result.or_else(|error| if error.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(error) })
}
