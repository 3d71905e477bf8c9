//! A run's plan, in every form that the later steps need.
//!
//! The plan file is read and parsed once. `show` starts every provider, which takes seconds for a large one. So it runs
//! at most once for each format, and for a plan without changes only if a step asks for its output.

use std::collections::BTreeMap;

use belay_plan::{Counts, Unredacted, Warning};
use belay_proto::failure::Kind;
use belay_proto::{Failure, PlanReport, PlanSummary};
use bytes::Bytes;

use super::tap_setup::TapSetup;
use super::task::RunTask;
use crate::engine::command::ShowFormat;
use crate::plan::{PortablePlanFiles, SavedPlan};
use crate::{failure, sensitive};

pub struct Plan {
    pub summary: PlanSummary,
    pub report: PlanReport,
    /// Absent until [`Self::read_model`], and if the plan has no changes or no JSON.
    pub model: Option<Unredacted>,
    /// Redacted. Empty until the plan is offered.
    pub warnings: Vec<Warning>,
    /// Absent if the plan has no changes.
    pub file: Option<PlanFile>,
    /// Set if the plan may be applied in another pod. A recovery then gets the same modules too.
    pub portable: Option<PortablePlanFiles>,
    /// For the bundle.
    pub provider_keys: BTreeMap<String, String>,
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
        let mut plan = Self {
            summary,
            report: PlanReport::default(),
            model: None,
            warnings: Vec::new(),
            file: None,
            portable: None,
            provider_keys: BTreeMap::new(),
            tap_setup,
            json: None,
            text: None,
        };
        if !summary.has_changes {
            return Ok(plan);
        }
        let as_written: Bytes = std::fs::read(&task.engine.commands.plan_file)
            .map_err(|error| failure(Kind::Plan, format!("Cannot read the saved plan: {error}")))?
            .into();
        let decrypted = plan.tap_setup.plan_key.as_ref().and_then(|key| key.decrypt(&as_written));
        let decrypted = decrypted.map_or_else(|| as_written.clone(), Bytes::from);
        plan.file = Some(PlanFile { parsed: SavedPlan::read(&decrypted), as_written, decrypted });
        if let Some(parsed) = plan.parsed() {
            task.log().learn(&sensitive::of_plan(parsed));
            // Terraform's events show an object that is replaced and forgotten as only replaced.
            plan.summary.forget = plan.summary.forget.max(parsed.forgotten());
        }
        Ok(plan)
    }

    /// Reads a plan with changes from `show -json`, and takes the counts and the digest from that. Returns why not, if
    /// the plan keeps the counts of the engine's log.
    pub async fn read_model(&mut self, task: &RunTask) -> Result<Option<String>, Failure> {
        if !self.summary.has_changes {
            return Ok(None);
        }
        let json = match task.engine.try_show_json().await? {
            Ok(json) => self.json.insert(json.into()).clone(),
            Err(cause) => return Ok(Some(cause)),
        };
        // A large plan must not delay the lease.
        let read = move || Unredacted::parse(&json).map(|model| (model.digest(), model));
        match task.on_volume(read).await? {
            Ok((digest, model)) => {
                self.take_over(&model, &digest);
                self.model = Some(model);
                Ok(None)
            }
            Err(error) => Ok(Some(error.to_string())),
        }
    }

    fn take_over(&mut self, model: &Unredacted, digest: &[u8]) {
        let Counts { add, change, destroy, import, r#move, forget, outputs } = model.counts();
        self.summary = PlanSummary {
            has_changes: true,
            add,
            change,
            destroy,
            forget,
            imports: import,
            moves: r#move,
            outputs,
            is_from_model: true,
        };
        self.report.digest = Bytes::copy_from_slice(digest);
    }

    pub fn counts(&self) -> Counts {
        let PlanSummary { add, change, destroy, forget, imports, moves, outputs, .. } = self.summary;
        Counts { add, change, destroy, import: imports, r#move: moves, forget, outputs }
    }

    /// Puts the file back, after another plan has taken its place.
    pub fn write_file(&self, task: &RunTask) -> std::io::Result<()> {
        self.file
            .iter()
            .try_for_each(|file| std::fs::write(&task.engine.commands.plan_file, &file.as_written))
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
