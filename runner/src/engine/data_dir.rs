//! The folder in which the engine keeps what `init` leaves.

use std::fs;
use std::path::{Path, PathBuf};

use super::DEFAULT_WORKSPACE;

pub const DEFAULT: &str = ".terraform";

pub fn of(module_dir: &Path) -> PathBuf {
    module_dir.join(DEFAULT)
}

/// The one that a plain engine would use without `TF_WORKSPACE`.
pub fn selected_workspace(module_dir: &Path) -> String {
    let selected = fs::read_to_string(of(module_dir).join("environment")).unwrap_or_default();
    Some(selected.trim()).filter(|name| !name.is_empty()).unwrap_or(DEFAULT_WORKSPACE).to_owned()
}
