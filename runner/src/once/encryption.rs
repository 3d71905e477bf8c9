//! Uses the module's keys before a recovery has started: `once` reads the crashed run's plan and journal first, and may
//! have to put a state file back.

use std::sync::Arc;

use anyhow::{Result, anyhow};

use super::Job;
use super::store::{self, Record};
use crate::engine::command::{self, Commands, Paths};
use crate::engine::{Engine, Keys};
use crate::run::{self, CANNOT_DECRYPT_RUN};
use crate::run_key::{self, RunKey};

impl Job<'_> {
    /// Afterwards the store decrypts what it reads.
    pub(super) async fn unlock_store(&mut self, record: &Record) -> Result<()> {
        self.store.key = None;
        let Some(plan) = self.store.read(store::PLAN)?.filter(run_key::is_encrypted) else { return Ok(()) };
        let key = RunKey::of_plan(&self.engine(record).await?, &plan).await;
        self.store.key = key.map_err(|cause| anyhow!("{CANNOT_DECRYPT_RUN}\n{}", cause.message))?;
        Ok(())
    }

    /// `state` as the engine would write it to a file.
    pub(super) async fn as_stored(&self, record: &Record, state: Vec<u8>) -> Result<Vec<u8>> {
        let encrypted = self.engine(record).await?.encrypt(Keys::OfState, &state).await;
        let encrypted = encrypted.map_err(|cause| anyhow!("cannot put the state back: {}", cause.message))?;
        Ok(encrypted.unwrap_or(state))
    }

    async fn engine(&self, record: &Record) -> Result<Engine> {
        let spec = self.spec(record, None, None);
        let paths = Paths {
            program: command::find(spec.engine()).map_err(anyhow::Error::msg)?,
            module_dir: self.dir.clone(),
            plan_file: run::plan_file(&self.store.scratch()?),
            cli_config: None,
        };
        let mut commands = Commands::new(&spec, paths);
        commands.arguments = self.arguments.clone();
        let engine = Engine::new(commands, Arc::clone(&self.supervisor), self.log.clone(), None);
        // The version decides whether the engine is given the user's variables.
        engine.version().await.map_err(|cause| anyhow!(cause.message))?;
        Ok(engine)
    }
}
