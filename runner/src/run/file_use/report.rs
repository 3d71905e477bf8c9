//! Turns what was opened, and what the modules may look for, into a report of bounded size.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use belay_proto::{FileUse, clamp};
use prost::Message;
use reqwest::Url;
use serde::Deserialize;

use crate::module::lookups::{Lookups, template_may_probe};
use crate::module::paths::Base;
use crate::module::{Listing, files};
use crate::source::watch::Opened;
use crate::value::Value;

const MODULES: &str = ".terraform/modules";
/// For each list, as the controller keeps several reports in an object's record.
const MAX_LIST_BYTES: usize = 4 << 10;
const MAX_PATH_BYTES: usize = 4096;
const MAX_TEMPLATE_BYTES: u64 = 1 << 20;

pub struct Layout {
    pub root: PathBuf,
    pub module_dir: PathBuf,
    /// The directories of the root module and its local modules, relative to `root`.
    pub folders: Vec<String>,
}

/// An entry of the list of modules that `init` writes.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Call {
    key: String,
    source: String,
    dir: PathBuf,
}

impl Layout {
    /// `earlier` is the report of the run whose `init` this run has reused.
    pub fn report(&self, opened: Result<Opened, String>, earlier: Option<FileUse>) -> FileUse {
        let earlier = earlier.unwrap_or_default();
        let (Opened { mut files, directories }, unobserved) = match opened {
            Ok(opened) => (opened, earlier.unobserved),
            Err(cause) => (Opened::default(), cause),
        };
        files.retain(|file| !self.is_module_code(file));
        // The engine lists each module's directory.
        let mut searched: BTreeSet<PathBuf> =
            directories.into_iter().filter(|it| !self.is_folder(it)).collect();

        let calls = self.calls();
        let mut has_provisioners = false;
        let mut renders_templates = false;
        let dirs = calls.iter().map(|call| self.module_dir.join(&call.dir)).chain([self.module_dir.clone()]);
        for dir in dirs.map(clamp_absolute).collect::<BTreeSet<_>>() {
            let lookups = lookups_in(&dir);
            has_provisioners |= lookups.has_provisioners;
            renders_templates |= lookups.renders_templates;
            searched.extend(lookups.paths.into_iter().filter_map(|path| self.locate(&dir, path)));
        }
        let may_probe = |file: &PathBuf| {
            let content = self.read_if_within(file, MAX_TEMPLATE_BYTES);
            content.is_some_and(|content| str::from_utf8(&content).is_ok_and(template_may_probe))
        };
        if renders_templates && files.iter().any(may_probe) {
            searched.insert(PathBuf::new());
        }

        files.extend(earlier.opened.into_iter().map(PathBuf::from));
        searched.extend(earlier.searched.into_iter().map(PathBuf::from));
        FileUse {
            unobserved,
            opened: summarize(files),
            searched: summarize(searched),
            has_provisioners,
            branch_module: calls.into_iter().find(|it| self.is_on_branch(it)).unwrap_or_default().key,
            ..FileUse::default()
        }
    }

    pub fn add_apply(&self, report: &mut FileUse, files: &BTreeSet<PathBuf>) {
        let is_known = |file: &Path| report.opened.iter().any(|known| file.starts_with(known));
        let new = files.iter().filter(|file| !self.is_module_code(file) && !is_known(file)).cloned();
        report.opened_by_apply =
            summarize(new.chain(report.opened_by_apply.iter().map(PathBuf::from)).collect());
    }

    /// Adds the strings of a planned value that may be paths into the source, but outside the root module. A provider
    /// may open them only in the apply, as for an upload.
    pub fn collect_paths(&self, value: &Value, paths: &mut BTreeSet<PathBuf>) {
        match value {
            Value::Array(items) => items.iter().for_each(|item| self.collect_paths(item, paths)),
            Value::Map(fields) => fields.iter().for_each(|(_, field)| self.collect_paths(field, paths)),
            _ => {
                let text = value.as_str().filter(|it| it.len() <= MAX_PATH_BYTES);
                let Some(text) = text.filter(|it| it.starts_with('/') || it.contains("../")) else { return };
                let path = clamp_absolute(self.module_dir.join(text));
                if !self.module_dir.starts_with(&path) && !path.starts_with(&self.module_dir) {
                    paths.extend(path.strip_prefix(&self.root).ok().map(Path::to_owned));
                }
            }
        }
    }

    fn read_if_within(&self, file: &Path, max_bytes: u64) -> Option<Vec<u8>> {
        let path = self.root.join(file);
        fs::metadata(&path).ok().filter(|it| it.is_file() && it.len() <= max_bytes)?;
        fs::read(path).ok()
    }

    fn is_folder(&self, dir: &Path) -> bool {
        self.folders.iter().any(|folder| Path::new(folder) == dir)
    }

    fn is_module_code(&self, file: &Path) -> bool {
        let name = file.file_name().unwrap_or_default().to_string_lossy();
        (files::is_code(&name) || files::is_variables(&name))
            && file.parent().is_some_and(|dir| self.is_folder(dir))
    }

    /// `None` if no file of the source can be at or below the path. The engine resolves `..` before links.
    fn locate(&self, dir: &Path, lookup: Option<(Base, String)>) -> Option<PathBuf> {
        let Some((base, path)) = lookup else { return Some(PathBuf::new()) };
        let path = clamp_absolute(if base == Base::Module { dir } else { &self.module_dir }.join(path));
        if self.root.starts_with(&path) {
            return Some(PathBuf::new());
        }
        path.strip_prefix(&self.root).ok().map(Path::to_owned)
    }

    fn calls(&self) -> Vec<Call> {
        #[derive(Default, Deserialize)]
        #[serde(rename_all = "PascalCase")]
        struct Manifest {
            modules: Vec<Call>,
        }
        let manifest = fs::read(self.module_dir.join(MODULES).join("modules.json")).unwrap_or_default();
        serde_json::from_slice::<Manifest>(&manifest).unwrap_or_default().modules
    }

    /// Asks the module's clone, as a branch can be named like a tag. Terraform detaches HEAD for any `ref`.
    fn is_on_branch(&self, call: &Call) -> bool {
        let git = self.module_dir.join(MODULES).join(&call.key).join(".git");
        let read = |name| fs::read_to_string(git.join(name)).unwrap_or_default();
        let is_branch = |name: &str| {
            let name = name.trim_start_matches("refs/heads/").trim_start_matches("origin/");
            let full = format!("refs/remotes/origin/{name}");
            git.join(&full).is_file() || read("packed-refs").split_whitespace().any(|word| word == full)
        };
        let query = call.source.split_once('?').and_then(|(_, it)| Url::parse(&format!("git:?{it}")).ok());
        read("HEAD").starts_with("ref:")
            || query.iter().flat_map(Url::query_pairs).any(|(key, name)| key == "ref" && is_branch(&name))
    }
}

pub fn save(file: &Path, report: &FileUse) {
    if fs::write(file, report.encode_to_vec()).is_err() {
        let _ = fs::remove_file(file);
    }
}

pub fn load(file: &Path) -> FileUse {
    let report = fs::read(file).ok().and_then(|bytes| FileUse::decode(bytes.as_slice()).ok());
    let unobserved = "the runner has lost the list of files that init opened".to_owned();
    report.unwrap_or(FileUse { unobserved, ..FileUse::default() })
}

fn lookups_in(dir: &Path) -> Lookups {
    let mut lookups = Lookups::default();
    match Listing::of(dir) {
        Ok(listing) => listing.read(files::is_code).for_each(|file| match file {
            Ok(file) => lookups.add_file(&file),
            Err(_) => lookups.add_unreadable(),
        }),
        Err(_) => lookups.add_unreadable(),
    }
    lookups
}

fn clamp_absolute(path: PathBuf) -> PathBuf {
    Path::new("/").join(clamp(path))
}

/// Replaces the deepest paths with their directories until the list fits. So does a name that is not UTF-8.
fn summarize(paths: BTreeSet<PathBuf>) -> Vec<String> {
    let mut depth = paths.iter().map(|path| path.iter().count()).max().unwrap_or_default();
    loop {
        let mut list: Vec<String> = Vec::new();
        for path in &paths {
            let parts: Vec<&str> = path.iter().take(depth).map_while(|part| part.to_str()).collect();
            let path = parts.join("/");
            if list.last().is_none_or(|last| !Path::new(&path).starts_with(last)) {
                list.push(path);
            }
        }
        if depth == 0 || list.iter().map(|path| path.len() + 1).sum::<usize>() <= MAX_LIST_BYTES {
            return list;
        }
        depth -= 1;
    }
}

#[cfg(test)]
mod tests {
    use std::ffi::OsStr;
    use std::os::unix::ffi::OsStrExt;

    use super::*;

    #[test]
    fn a_list_that_is_too_long_names_directories() {
        let many = (0..1000).map(|number| PathBuf::from(format!("data/users/{number}.json")));
        let others = [Path::new("data/a.json"), Path::new(OsStr::from_bytes(b"old/caf\xe9"))];
        let list = summarize(many.chain(others.map(Path::to_owned)).collect());
        assert_eq!(list, ["data/a.json", "data/users", "old"]);
        assert_eq!(summarize((0..2000).map(|number| number.to_string().into()).collect()), [""]);
    }
}
