//! What an engine on someone's machine has left in the source, and a plain engine would carry on with.

use std::fs;
use std::path::{Path, PathBuf};

use belay_proto::failure::Kind;
use belay_proto::{Failure, RunSpec};
use belay_tfstate::StateFile;
use serde_json::{Map, Value};

use crate::data_dir::{self, DEFAULT_WORKSPACE};
use crate::engine::BackendRecord;
use crate::{cannot_write, failure};

const STATE_FILE: &str = "terraform.tfstate";
const WORKSPACES: &str = "terraform.tfstate.d";

pub fn refuse_selected_workspace(module_dir: &Path, spec: &RunSpec) -> Result<(), Failure> {
    let selected = data_dir::selected_workspace(module_dir);
    if spec.workspace != DEFAULT_WORKSPACE || selected == DEFAULT_WORKSPACE {
        return Ok(());
    }
    let message = format!(
        "The source has .terraform/environment, which selects the workspace {selected:?}, but this object's workspace is \
         \"default\". Remove the file to stay there, or set spec.workspace."
    );
    Err(failure(Kind::Source, message))
}

/// For managed state, which would create those resources a second time.
pub fn refuse_local_state(module_dir: &Path, workspace: &str) -> Result<(), Failure> {
    let name: PathBuf = match workspace {
        DEFAULT_WORKSPACE => STATE_FILE.into(),
        _ => [WORKSPACES, workspace, STATE_FILE].iter().collect(),
    };
    let text = fs::read(module_dir.join(&name)).unwrap_or_default();
    let has_nothing = |state: StateFile<'_>| !state.is_encrypted() && state.is_empty();
    if text.trim_ascii().is_empty() || StateFile::parse(&text).is_ok_and(has_nothing) {
        return Ok(());
    }
    let message = format!(
        "The source has {} in the module's directory, which may list resources, but Belay keeps this object's state. \
         If it is the state to continue from, load it with `belay state push`. Then remove it from the source.",
        name.display()
    );
    Err(failure(Kind::Source, message))
}

/// An `init` that finds local states and no record of a backend would copy them over the managed state, or ask to.
pub fn prevent_migration(module_dir: &Path, config: Map<String, Value>) -> Result<(), Failure> {
    let has_states = [STATE_FILE, WORKSPACES].iter().any(|name| module_dir.join(name).exists());
    if !has_states || BackendRecord::read(module_dir).is_some() {
        return Ok(());
    }
    let record = BackendRecord { kind: "local".to_owned(), config, hash: 0 };
    record.write(module_dir).map_err(|error| cannot_write(&BackendRecord::file(module_dir), &error))
}
