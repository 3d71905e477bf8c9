//! Has OpenTofu encrypt and decrypt a state file with the module's keys, which may be in any key service.
//!
//! No command does only that. But `state push` encrypts what it writes to a local backend, and `state pull` decrypts
//! it. Both run in a `scratch` module, so they need no `init` and never touch the real backend.

mod plan_keys;
mod scratch;

use std::process::Command;

use belay_proto::Failure;
use belay_proto::failure::Kind;
use belay_tfstate::StateFile;

use self::scratch::Scratch;
use super::{Engine, OutputMode};
use crate::failure;
use crate::module::{Extensions, Listing, Module};
use crate::plan::key::SETTINGS_VARIABLE;

pub const NO_METHOD_FOR_PLANS: &str = "The encryption settings no longer have a method for plans.";

/// Which block of the encryption settings gives the keys.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Keys {
    OfState,
    OfPlan,
}

impl Engine {
    /// Returns `None` if the engine would not encrypt with these keys.
    pub async fn encrypt(&self, keys: Keys, state: &[u8]) -> Result<Option<Vec<u8>>, Failure> {
        if self.version().await?.is_some_and(|version| !version.can_encrypt()) {
            return Ok(None);
        }
        let Some((scratch, push)) = self.in_scratch(keys, &["state", "push", "-no-color"])? else {
            return Ok(None);
        };
        let pushed = self.run_on_state(push, state, || OutputMode::Silent).await?;
        self.expect_success(&pushed, Kind::Setup)?;
        let written = scratch.read_state().map_err(cannot_prepare)?;
        Ok(StateFile::parse(&written).map_err(cannot_prepare)?.is_encrypted().then_some(written))
    }

    /// Returns what `state pull` prints.
    pub async fn decrypt(&self, keys: Keys, encrypted: &[u8]) -> Result<String, Failure> {
        let Some((scratch, pull)) = self.in_scratch(keys, &["state", "pull", "-no-color"])? else {
            return Err(failure(Kind::Setup, NO_METHOD_FOR_PLANS));
        };
        scratch.write_state(encrypted).map_err(cannot_prepare)?;
        self.pull_with(pull).await
    }

    /// Returns `None` if plans have no method.
    fn in_scratch(&self, keys: Keys, arguments: &[&str]) -> Result<Option<(Scratch, Command)>, Failure> {
        let commands = &self.commands;
        let listing = Listing::of(&commands.module_dir);
        let module: Module =
            listing.and_then(|listing| listing.module(Extensions::TfAndTofu)).map_err(cannot_prepare)?;
        let mut command = commands.command(arguments);
        if keys == Keys::OfPlan {
            let settings = std::env::var(SETTINGS_VARIABLE).unwrap_or_default();
            let Some(settings) = plan_keys::use_for_state(&module, &settings) else { return Ok(None) };
            command.env(SETTINGS_VARIABLE, settings);
        }
        let root = commands.plan_file.with_file_name("encryption");
        let scratch = Scratch::create(root, &commands.module_dir, &module, &commands.workspace)
            .map_err(cannot_prepare)?;
        // A key may be derived from `terraform.workspace`.
        command.current_dir(&scratch.module_dir).env("TF_WORKSPACE", &commands.workspace);
        Ok(Some((scratch, command)))
    }
}

fn cannot_prepare(error: impl std::fmt::Display) -> Failure {
    failure(Kind::Setup, format!("Cannot prepare a folder with the module's encryption settings: {error:#}."))
}
