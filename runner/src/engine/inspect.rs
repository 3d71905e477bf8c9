//! Commands that only read, for a recovery.

use belay_proto::Failure;
use belay_proto::failure::Kind;

use super::{Engine, Output};
use crate::process::Patience;

impl Engine {
    pub async fn schemas(&self) -> Result<String, Failure> {
        self.capture(&["providers", "schema", "-json"]).await
    }

    pub async fn graph(&self) -> Result<String, Failure> {
        self.capture(&["graph", "-type=plan"]).await
    }

    async fn capture(&self, arguments: &[&str]) -> Result<String, Failure> {
        let mut text = String::new();
        let finished =
            self.run(self.commands.command(arguments), Patience::Brief, Output::Captured(&mut text)).await?;
        self.expect_success(&finished, Kind::Recovery)?;
        Ok(text)
    }
}
