//! Writes a dead run's state to the backend.

use std::fs;
use std::process::Command;

use belay_proto::failure::Kind;
use belay_proto::{Blob, Failure};
use belay_tfstate::StateFile;
use serde_json::{Map, json};

use super::cannot_write;
use super::record::Record;
use super::succession::{self, Succession};
use crate::engine::DEFAULT_WORKSPACE;
use crate::engine::{Engine, Output};
use crate::failure;
use crate::process::Patience;

/// Sorts after every other override, the run's own included.
pub const DECRYPTING_OVERRIDE: &str = "zzzz_belay_decrypt_override.tf.json";
const ENCRYPTED_FILE: &str = "encrypted.tfstate";

impl Record {
    /// Whether it is the one that stands in for the real one while a state is decrypted.
    pub fn is_for_decrypting(&self) -> bool {
        self.is_local()
            && self.hash == 0
            && self.text("path").is_some_and(|path| path.ends_with(ENCRYPTED_FILE))
    }
}

impl Engine {
    /// Writes `state` to the backend, under its lock, unless the backend has it already.
    pub async fn push_state(&self, state: &[u8]) -> Result<(), Failure> {
        let state = &self.in_plain_text(state).await?;
        let stored = self.pull(&self.commands.workspace).await?;
        match succession::compare(state, stored.as_bytes()).map_err(|cause| failure(Kind::Recovery, cause))? {
            Succession::Follows => {}
            Succession::AlreadyStored => {
                self.log.notice("The backend already has the dead run's changes");
                return Ok(());
            }
            Succession::Conflicts(cause) => return Err(failure(Kind::StateMoved, cause)),
        }
        self.push(state, false).await?;
        self.log.notice("Wrote the dead run's changes to the backend");
        Ok(())
    }

    /// Without `force`, the engine checks lineage and serial again under the lock.
    pub(super) async fn push(&self, state: &[u8], force: bool) -> Result<(), Failure> {
        let file = self.commands.plan_file.with_file_name("push.tfstate");
        fs::write(&file, state).map_err(|error| cannot_write(&file, &error))?;
        let mut push = self.commands.command(&["state", "push", "-no-color"]);
        push.args(force.then_some("-force")).arg(&file);
        let pushed = self.run(push, Patience::Brief, Output::Logged).await?;
        self.note_unreleased_lock(pushed.transcript.errors());
        self.expect_success(&pushed, Kind::Recovery)
    }

    pub async fn in_plain_text(&self, state: &[u8]) -> Result<Vec<u8>, Failure> {
        if !StateFile::parse(state).is_ok_and(|state| state.is_encrypted()) {
            return Ok(state.to_vec());
        }
        let file = self.commands.plan_file.with_file_name(ENCRYPTED_FILE);
        fs::write(&file, state).map_err(|error| cannot_write(&file, &error))?;
        Ok(self.decrypt(&file).await?.into_bytes())
    }

    /// Empty if there is no state.
    pub async fn pull(&self, workspace: &str) -> Result<String, Failure> {
        let mut pull = self.commands.pull();
        self.commands.put_in_workspace(&mut pull, workspace);
        self.pull_with(pull).await
    }

    async fn pull_with(&self, pull: Command) -> Result<String, Failure> {
        let mut state = String::new();
        let pulled = self.run(pull, Patience::Brief, Output::Captured(&mut state)).await?;
        // The rest was not captured, and a cut state must not pass for a missing one.
        if state.len() > Blob::State.limit() {
            return Err(failure(Kind::Recovery, Blob::State.too_large()));
        }
        self.expect_success(&pulled, Kind::Recovery).map(|()| state)
    }

    /// OpenTofu encrypts errored.tfstate, yet pushes only plain files. It does decrypt what it pulls, and the
    /// module has the keys, so for one command the file stands in as the module's backend.
    async fn decrypt(&self, file: &std::path::Path) -> Result<String, Failure> {
        let dir = &self.commands.module_dir;
        let disk = |error| cannot_write(dir, &error);
        let real =
            Record::read(dir).ok_or_else(|| failure(Kind::Recovery, "The backend is not initialized."))?;
        let local = Record {
            kind: "local".into(),
            hash: 0,
            config: Map::from_iter([("path".into(), json!(file.to_string_lossy()))]),
        };
        fs::write(dir.join(DECRYPTING_OVERRIDE), local.block(true)).map_err(disk)?;
        local.write(dir).map_err(disk)?;
        let mut pull = self.commands.pull();
        pull.env("TF_WORKSPACE", DEFAULT_WORKSPACE);
        let state = self.pull_with(pull).await;
        fs::remove_file(dir.join(DECRYPTING_OVERRIDE)).map_err(disk)?;
        real.write(dir).map_err(disk)?;
        state
    }
}
