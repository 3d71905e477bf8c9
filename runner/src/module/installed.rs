//! The modules that `init` has installed.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::Deserialize;

use crate::data_dir;

#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Manifest {
    modules: Vec<Entry>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Entry {
    key: String,
    /// Relative to the root module.
    pub dir: PathBuf,
}

/// The entries of the manifest in a directory of installed modules. There are none if it cannot be read.
pub fn entries(modules_dir: &Path) -> Vec<Entry> {
    let manifest = std::fs::read(modules_dir.join("modules.json")).unwrap_or_default();
    serde_json::from_slice::<Manifest>(&manifest).unwrap_or_default().modules
}

/// The real path of each module, local or remote, by the names of the calls that lead to it, joined with dots. The
/// root module has the empty key.
pub fn modules(root_dir: &Path) -> BTreeMap<String, PathBuf> {
    let called = entries(&data_dir::of(root_dir).join("modules"));
    let root = Entry { key: String::new(), dir: ".".into() };
    let entries = called.into_iter().chain([root]);
    entries.filter_map(|entry| Some((entry.key, root_dir.join(entry.dir).canonicalize().ok()?))).collect()
}
