//! The engine's data directory, usually `.terraform`, which `init` fills.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;

pub const DEFAULT_WORKSPACE: &str = "default";
pub const DEFAULT: &str = ".terraform";
pub const VARIABLE: &str = "TF_DATA_DIR";

static USERS_MODULE: OnceLock<PathBuf> = OnceLock::new();

/// Makes `TF_DATA_DIR` apply to the user's module directory only. Directories that Belay creates must not share that
/// data directory.
pub fn honor_variable_in(module_dir: &Path) {
    USERS_MODULE.get_or_init(|| module_dir.to_owned());
}

pub fn is_users(module_dir: &Path) -> bool {
    USERS_MODULE.get().is_some_and(|users| users == module_dir)
}

fn setting_for(module_dir: &Path) -> Option<PathBuf> {
    std::env::var_os(VARIABLE).filter(|value| is_users(module_dir) && !value.is_empty()).map(PathBuf::from)
}

pub fn of(module_dir: &Path) -> PathBuf {
    module_dir.join(setting_for(module_dir).unwrap_or_else(|| DEFAULT.into()))
}

/// Gives a command the data directory of the directory that it runs in.
pub fn pin(command: &mut Command) {
    match command.get_current_dir().and_then(setting_for) {
        Some(setting) => command.env(VARIABLE, setting),
        None => command.env_remove(VARIABLE),
    };
}

pub fn selection_file(module_dir: &Path) -> PathBuf {
    of(module_dir).join("environment")
}

/// The workspace that the engine would use without `TF_WORKSPACE`.
pub fn selected_workspace(module_dir: &Path) -> String {
    let selected = fs::read_to_string(selection_file(module_dir)).unwrap_or_default();
    Some(selected.trim()).filter(|name| !name.is_empty()).unwrap_or(DEFAULT_WORKSPACE).to_owned()
}
