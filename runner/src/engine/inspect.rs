//! Commands that only read.

use std::process::Command;

use belay_proto::Failure;
use belay_proto::failure::Kind;

use super::cloud::Saved;
use super::{Engine, Output};
use crate::process::Patience;

impl Engine {
    pub async fn schemas(&self) -> Result<String, Failure> {
        self.capture(self.commands.command(&["providers", "schema", "-json"]), Kind::Recovery).await
    }

    pub async fn graph(&self) -> Result<String, Failure> {
        self.capture(self.commands.command(&["graph", "-type=plan"]), Kind::Recovery).await
    }

    /// `command` is [`super::Commands::show`].
    pub async fn show(&self, command: Command) -> Result<String, Failure> {
        if Saved::of(&self.commands.plan_file) == Saved::Nowhere {
            return self.show_unsaved(command.get_args().any(|argument| argument == "-json"));
        }
        self.capture(command, Kind::Plan).await
    }

    async fn capture(&self, command: Command, kind: Kind) -> Result<String, Failure> {
        let mut text = String::new();
        let finished = self.run(command, Patience::Brief, Output::Captured(&mut text)).await?;
        self.expect_success(&finished, kind)?;
        Ok(text)
    }
}
