//! The folder in which the engine keeps what `init` leaves.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;

use super::DEFAULT_WORKSPACE;

pub const DEFAULT: &str = ".terraform";
pub const VARIABLE: &str = "TF_DATA_DIR";

static USERS_MODULE: OnceLock<PathBuf> = OnceLock::new();

/// Makes `TF_DATA_DIR` hold for the user's own folder. Folders that Belay makes must not share that directory.
pub fn honor_variable_in(module_dir: &Path) {
    USERS_MODULE.get_or_init(|| module_dir.to_owned());
}

fn setting_for(module_dir: &Path) -> Option<PathBuf> {
    let is_users = USERS_MODULE.get().is_some_and(|users| users == module_dir);
    std::env::var_os(VARIABLE).filter(|value| is_users && !value.is_empty()).map(PathBuf::from)
}

pub fn of(module_dir: &Path) -> PathBuf {
    module_dir.join(setting_for(module_dir).unwrap_or_else(|| DEFAULT.into()))
}

/// Gives a command the data directory of the folder that it runs in.
pub fn pin(command: &mut Command) {
    match command.get_current_dir().and_then(setting_for) {
        Some(setting) => command.env(VARIABLE, setting),
        None => command.env_remove(VARIABLE),
    };
}

pub fn selection_file(module_dir: &Path) -> PathBuf {
    of(module_dir).join("environment")
}

/// The one that a plain engine would use without `TF_WORKSPACE`.
pub fn selected_workspace(module_dir: &Path) -> String {
    let selected = fs::read_to_string(selection_file(module_dir)).unwrap_or_default();
    Some(selected.trim()).filter(|name| !name.is_empty()).unwrap_or(DEFAULT_WORKSPACE).to_owned()
}
