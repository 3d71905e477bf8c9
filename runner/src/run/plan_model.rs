//! A run's plan, in every form that the later steps need.
//!
//! The plan file is read and parsed once. `show` starts every provider, which takes seconds for a large one. So it runs
//! only if a step asks for its output, and at most once for each format.

use belay_proto::failure::Kind;
use belay_proto::{Failure, PlanSummary};
use bytes::Bytes;

use super::tap_setup::TapSetup;
use super::task::RunTask;
use crate::engine::command::ShowFormat;
use crate::failure;
use crate::plan::{PortablePlanFiles, SavedPlan};

pub struct Plan {
    pub summary: PlanSummary,
    /// Absent if the plan has no changes.
    pub file: Option<PlanFile>,
    /// Set if the plan may be applied in another pod. A recovery then gets the same modules too.
    pub portable: Option<PortablePlanFiles>,
    pub tap_setup: TapSetup,
    json: Option<Bytes>,
    text: Option<String>,
}

pub struct PlanFile {
    pub as_written: Bytes,
    /// The same as `as_written`, unless the engine encrypted the file with the runner's key.
    pub decrypted: Bytes,
    /// An error if the plan was made on a server, or is in an unknown format.
    pub parsed: anyhow::Result<SavedPlan>,
}

impl Plan {
    /// Reads the plan file, if `summary` has changes.
    pub fn read(task: &RunTask, summary: PlanSummary, tap_setup: TapSetup) -> Result<Self, Failure> {
        let mut plan = Self { summary, file: None, portable: None, tap_setup, json: None, text: None };
        if !summary.has_changes {
            return Ok(plan);
        }
        let as_written: Bytes = std::fs::read(&task.engine.commands.plan_file)
            .map_err(|error| failure(Kind::Plan, format!("Cannot read the saved plan: {error}")))?
            .into();
        let decrypted = plan.tap_setup.plan_key.as_ref().and_then(|key| key.decrypt(&as_written));
        let decrypted = decrypted.map_or_else(|| as_written.clone(), Bytes::from);
        plan.file = Some(PlanFile { parsed: SavedPlan::read(&decrypted), as_written, decrypted });
        Ok(plan)
    }

    /// Absent if the plan has no changes or cannot be parsed.
    pub fn parsed(&self) -> Option<&SavedPlan> {
        self.file.as_ref()?.parsed.as_ref().ok()
    }

    /// Frees all but the parsed plan file. Absent if the plan has no changes.
    pub fn into_parsed(self) -> Option<anyhow::Result<SavedPlan>> {
        Some(self.file?.parsed)
    }

    /// The output of `show -json`, which has sensitive values.
    pub async fn json(&mut self, task: &RunTask) -> Result<Bytes, Failure> {
        if self.json.is_none() {
            self.json = Some(task.engine.show(ShowFormat::Json).await?.into());
        }
        Ok(self.json.clone().unwrap_or_default())
    }

    /// The output of `show`, redacted.
    pub async fn text(&mut self, task: &RunTask) -> Result<String, Failure> {
        if self.text.is_none() {
            self.text = Some(task.log().redact(&task.engine.show(ShowFormat::Text).await?));
        }
        Ok(self.text.clone().unwrap_or_default())
    }
}
