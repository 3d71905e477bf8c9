//! Installs modules from the copy of their code in a saved plan, so that a recovery fetches none.
//!
//! That copy has only the configuration files, which is all that a recovery's commands read. So it must never stay in
//! a user's data directory: the installed modules are set aside until `remove`.

use std::collections::HashMap;
use std::path::{Component, Path, PathBuf};
use std::{fs, io};

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::Members;
use crate::data_dir;
use crate::module::files::is_code;

const MODULES: &str = "modules";
const REAL_MODULES: &str = "modules.belay";
const MANIFEST: &str = "modules.json";

#[derive(Deserialize, Serialize)]
#[serde(rename_all = "PascalCase")]
struct Entry {
    key: String,
    #[serde(default)]
    source: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    version: Option<String>,
    dir: PathBuf,
}

/// Returns false, and changes nothing, if the plan has no remote module.
pub fn install(plan: &[u8], module_dir: &Path) -> Result<bool> {
    let mut members = Members::of(plan)?;
    let mut entries = entries(&mut members)?;
    let packages = packages(&entries);
    if packages.is_empty() {
        return Ok(false);
    }
    remove(module_dir)?;
    let (modules, real) = folders(module_dir);
    fs::create_dir_all(&modules)?;
    fs::rename(&modules, real)?;
    fs::create_dir(&modules)?;

    let mut dirs = HashMap::new();
    for entry in &mut entries {
        let Some(dir) = entry.dir_in_package(&packages).map(|dir| modules.join(dir)) else { continue };
        dir.strip_prefix(module_dir).unwrap_or(&dir).clone_into(&mut entry.dir);
        dirs.insert(entry.key.clone(), dir);
    }
    write(&mut members, &entries, &dirs, &modules)?;
    Ok(true)
}

/// Makes `dir`, which is not a user's, the plan's root module with all its other modules installed.
pub fn extract(plan: &[u8], dir: &Path) -> Result<()> {
    let mut members = Members::of(plan)?;
    let mut entries = entries(&mut members)?;
    let modules = Path::new(data_dir::DEFAULT).join(MODULES);
    for (number, entry) in entries.iter_mut().enumerate() {
        entry.dir = if entry.key.is_empty() { ".".into() } else { modules.join(number.to_string()) };
    }
    let dirs = entries.iter().map(|entry| (entry.key.clone(), dir.join(&entry.dir))).collect();
    write(&mut members, &entries, &dirs, &dir.join(modules))
}

/// Whether `module_dir` and its local modules have the plan's code, and no other.
pub fn has_same_code(plan: &[u8], module_dir: &Path) -> Result<bool> {
    let mut members = Members::of(plan)?;
    let entries = entries(&mut members)?;
    let packages = packages(&entries);
    let mut unmatched = HashMap::new();
    for entry in entries.iter().filter(|entry| entry.dir_in_package(&packages).is_none()) {
        let Ok(files) = fs::read_dir(module_dir.join(&entry.dir)) else { return Ok(false) };
        let files =
            files.flatten().map(|file| (file.file_name().to_string_lossy().into_owned(), file.path()));
        unmatched
            .insert(entry.key.as_str(), files.filter(|(name, _)| is_code(name)).collect::<HashMap<_, _>>());
    }
    let mut is_same = true;
    members.visit_code(|key, name, content| {
        if let Some(files) = unmatched.get_mut(key) {
            is_same &= files.remove(name).is_some_and(|file| fs::read(file).is_ok_and(|own| own == content));
        }
    })?;
    Ok(is_same && unmatched.values().all(HashMap::is_empty))
}

fn packages(entries: &[Entry]) -> Vec<String> {
    entries.iter().filter(|entry| entry.is_remote()).map(|entry| entry.key.clone()).collect()
}

fn entries(members: &mut Members) -> Result<Vec<Entry>> {
    Ok(serde_json::from_slice(&members.read("tfconfig/modules.json")?)?)
}

/// Writes the code of the modules that have one of `dirs`, and the manifest of all.
fn write(
    members: &mut Members,
    entries: &[Entry],
    dirs: &HashMap<String, PathBuf>,
    modules: &Path,
) -> Result<()> {
    dirs.values().map(PathBuf::as_path).chain([modules]).try_for_each(fs::create_dir_all)?;
    let mut written = Ok(());
    members.visit_code(|key, name, content| {
        if let (Ok(()), Some(dir), Some(name)) = (&written, dirs.get(key), Path::new(name).file_name()) {
            written = fs::write(dir.join(name), content);
        }
    })?;
    written?;
    Ok(fs::write(modules.join(MANIFEST), serde_json::json!({ "Modules": entries }).to_string())?)
}

/// Undoes `install`, even if that was killed halfway.
pub fn remove(module_dir: &Path) -> io::Result<()> {
    let (modules, real) = folders(module_dir);
    if real.symlink_metadata().is_err() {
        return Ok(());
    }
    if modules.exists() {
        fs::remove_dir_all(&modules)?;
    }
    fs::rename(real, modules)
}

fn folders(module_dir: &Path) -> (PathBuf, PathBuf) {
    let data_dir = data_dir::of(module_dir);
    (data_dir.join(MODULES), data_dir.join(REAL_MODULES))
}

impl Entry {
    fn is_remote(&self) -> bool {
        !self.key.is_empty() && !self.source.starts_with("./") && !self.source.starts_with("../")
    }

    /// The module's directory within `modules`, if it came with one of `packages`. Each of those is the key of a
    /// remote module, and the name of its directory. The plan may have been made with another `TF_DATA_DIR`.
    fn dir_in_package(&self, packages: &[String]) -> Option<PathBuf> {
        let is_caller = |key: &&String| {
            self.key.strip_prefix(key.as_str()).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
        };
        let package = packages.iter().filter(is_caller).max_by_key(|key| key.len())?;
        let top = Path::new(MODULES).join(package);
        let installed_in = self.dir.ancestors().filter(|dir| dir.ends_with(&top)).last()?.parent()?;
        let dir = self.dir.strip_prefix(installed_in).ok()?;
        dir.components().all(|part| matches!(part, Component::Normal(_))).then(|| dir.to_owned())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_came_with_a_remote_module_is_installed_and_only_among_the_modules() {
        let dir_of = |key: &str, dir: &str| {
            let entry = Entry { key: key.into(), source: String::new(), version: None, dir: dir.into() };
            entry.dir_in_package(&["a".into(), "a.b".into()]).map(|dir| dir.display().to_string())
        };
        assert_eq!(dir_of("a", ".terraform/modules/a").unwrap(), "a");
        assert_eq!(dir_of("a.c", "/data/modules/a/modules/a").unwrap(), "a/modules/a");
        assert_eq!(dir_of("a.b.c", "../data/modules/a.b/c").unwrap(), "a.b/c");
        assert_eq!(dir_of("ab", "modules/a"), None);
        assert_eq!(dir_of("a.c", ".terraform/modules/a/../../.."), None);
    }
}
