//! Writes a crashed run's state to the backend.

use std::fs;

use belay_proto::Failure;
use belay_proto::failure::Kind;
use belay_tfstate::StateFile;
use serde_json::{Map, json};

use super::note_unreleased_lock;
use super::record::BackendRecord;
use super::state_compare::{self, Comparison};
use crate::data_dir::DEFAULT_WORKSPACE;
use crate::engine::{Engine, OutputMode};
use crate::{cannot_write, failure};

/// Sorts after every other override, the run's own included.
pub const DECRYPTING_OVERRIDE: &str = "zzzz_belay_decrypt_override.tf.json";
const ENCRYPTED_FILE: &str = "encrypted.tfstate";

impl BackendRecord {
    /// True for the temporary record that replaces the real one while a state is decrypted.
    pub fn is_for_decrypting(&self) -> bool {
        self.is_local()
            && self.hash == 0
            && self.text("path").is_some_and(|path| path.ends_with(ENCRYPTED_FILE))
    }
}

/// Writes `state` to the backend, under its lock, unless the backend has it already.
pub async fn push_state(engine: &Engine, state: &[u8]) -> Result<(), Failure> {
    let state = &in_plain_text(engine, state).await?;
    let stored = engine.pull().await?;
    match state_compare::compare(state, stored.as_bytes()).map_err(|cause| failure(Kind::Recovery, cause))? {
        Comparison::Newer => {}
        Comparison::AlreadyStored => {
            engine.log.notice("The backend already has the crashed run's changes");
            return Ok(());
        }
        Comparison::Conflicts(cause) => return Err(failure(Kind::StateMoved, cause)),
    }
    push(engine, state, false).await?;
    engine.log.notice("Wrote the crashed run's changes to the backend");
    Ok(())
}

/// Without `force`, the engine checks lineage and serial again under the lock.
pub(super) async fn push(engine: &Engine, state: &[u8], force: bool) -> Result<(), Failure> {
    // The engine takes only clear text, even if it then encrypts the state.
    let mut push = engine.commands.command(&["state", "push", "-no-color"]);
    push.args(force.then_some("-force"));
    let pushed = engine.run_on_state(push, state, || OutputMode::Logged).await?;
    note_unreleased_lock(engine, pushed.output.errors());
    engine.expect_success(&pushed, Kind::Recovery)
}

pub async fn in_plain_text(engine: &Engine, state: &[u8]) -> Result<Vec<u8>, Failure> {
    if !StateFile::parse(state).is_ok_and(|state| state.is_encrypted()) {
        return Ok(state.to_vec());
    }
    let file = engine.commands.plan_file.with_file_name(ENCRYPTED_FILE);
    fs::write(&file, state).map_err(|error| cannot_write(&file, &error))?;
    Ok(decrypt(engine, &file).await?.into_bytes())
}

/// OpenTofu encrypts errored.tfstate, but pushes only unencrypted files. It does decrypt what it pulls, and the
/// module has the keys. So for one `state pull`, the file is made the module's local backend.
async fn decrypt(engine: &Engine, file: &std::path::Path) -> Result<String, Failure> {
    let dir = &engine.commands.module_dir;
    let disk = |error| cannot_write(dir, &error);
    let real =
        BackendRecord::read(dir).ok_or_else(|| failure(Kind::Recovery, "The backend is not initialized."))?;
    let local = BackendRecord {
        kind: "local".into(),
        hash: 0,
        config: Map::from_iter([("path".into(), json!(file.to_string_lossy()))]),
    };
    fs::write(dir.join(DECRYPTING_OVERRIDE), local.block(true)).map_err(disk)?;
    local.write(dir).map_err(disk)?;
    let mut pull = engine.commands.pull();
    pull.env("TF_WORKSPACE", DEFAULT_WORKSPACE);
    let state = engine.pull_with(pull).await;
    fs::remove_file(dir.join(DECRYPTING_OVERRIDE)).map_err(disk)?;
    real.write(dir).map_err(disk)?;
    state
}
