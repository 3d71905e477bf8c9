//! The engine's commands, each with the meaning of its exit code and output.

mod stdout;

use std::process::Command;

use belay_proto::failure::Kind;
use belay_proto::{BackendSetting, Blob, Failure, PlanSummary};

use super::cloud::{self, PlanLocation};
use super::command::{Providers, ShowFormat};
use super::{Engine, OutputMode, PLAN_HAS_CHANGES, PlanModule, SUCCESS};
use crate::failure;
use crate::process::GracePolicy;
use crate::step::ApplyEvent;

impl Engine {
    pub async fn init(
        &self,
        upgrade: bool,
        settings: &[BackendSetting],
        providers: Providers<'_>,
    ) -> Result<(), Failure> {
        let mut init = self.commands.init(upgrade, settings, providers);
        let _access = self
            .commands
            .give_git_access(&mut init)
            .map_err(|error| failure(Kind::Setup, format!("Cannot write the settings for git: {error}")))?;
        let finished = self.run(init, OutputMode::Logged).await?;
        self.expect_success(&finished, Kind::Init)
            .map_err(|failure| cloud::with_workspace_remedy(self, failure))
    }

    pub async fn plan(&self) -> Result<PlanSummary, Failure> {
        let finished = self.run(self.commands.plan(), OutputMode::Logged).await?;
        if self.commands.cloud.as_ref().is_some_and(|cloud| !cloud.needs_plan_file) {
            cloud::write_unsaved_plan(self, &finished)?;
        }
        if finished.output.remote.began() {
            return cloud::summarize_remote_plan(self, &finished).await;
        }
        if cloud::refuses_to_save(finished.output.errors()) {
            return cloud::plan_unsaved(self).await;
        }
        // A crash of the Go runtime also exits with 2, but prints no summary.
        let has_changes = finished.ended.exit == PLAN_HAS_CHANGES && finished.output.has_summary;
        if !has_changes {
            self.expect_success(&finished, Kind::Plan)?;
        }
        let (counts, stream) = (finished.output.counts, &finished.output.plan);
        if stream.only_reads_for_checks(self.commands.is_refresh_only()) {
            self.log.notice("The plan only reads the data sources of check blocks, so it has no changes");
            return Ok(PlanSummary::default());
        }
        Ok(PlanSummary {
            has_changes,
            add: counts.add,
            change: counts.change,
            destroy: counts.remove,
            forget: counts.forget.max(stream.forgets),
            imports: counts.import,
            moves: stream.moves,
            outputs: stream.outputs,
            is_from_model: false,
        })
    }

    pub async fn show(&self, format: ShowFormat) -> Result<String, Failure> {
        if PlanLocation::of(&self.commands.plan_file) == PlanLocation::Unsaved {
            return cloud::show_unsaved(self, format);
        }
        let shown = self.capture(self.commands.show(format), Kind::Plan).await?;
        Ok(if format == ShowFormat::Json { stdout::json(shown) } else { shown })
    }

    /// What `show -json` prints, or else why there is nothing. Only a stop is a failure.
    pub async fn try_show_json(&self) -> Result<Result<String, String>, Failure> {
        let location = PlanLocation::of(&self.commands.plan_file);
        if location == PlanLocation::Unsaved {
            return Ok(Err("the server has not saved it".to_owned()));
        }
        let mut json = String::new();
        let finished =
            self.run(self.commands.show(ShowFormat::Json), OutputMode::CapturedSilently(&mut json)).await?;
        match self.expect_success(&finished, Kind::Plan) {
            Ok(()) => Ok(Ok(stdout::json(json))),
            Err(failure) if failure.kind() == Kind::Stopped => Err(failure),
            Err(_) if location == PlanLocation::OnServer => Ok(Err(
                "the server has not given its JSON, which takes admin rights on the workspace".to_owned(),
            )),
            Err(failure) => Ok(Err(format!("`show -json` has failed ({})", failure.message))),
        }
    }

    pub async fn apply(&self, observer: &(dyn Fn(ApplyEvent) + Sync)) -> Result<(), Failure> {
        let mode = OutputMode::Observed(observer);
        let finished = self.run_with_policy(self.commands.apply(), GracePolicy::Full, mode).await?;
        if finished.output.remote.began() {
            return cloud::expect_remote_apply(self, &finished);
        }
        self.expect_success(&finished, Kind::Apply)
    }

    pub async fn outputs(&self) -> Result<String, Failure> {
        let mut outputs = String::new();
        let finished = self.run(self.commands.outputs(), OutputMode::Captured(&mut outputs)).await?;
        if finished.ended.exit != SUCCESS && cloud::lacks_cloud_state(self).await {
            self.log.notice("The workspace has no state yet, so there are no outputs");
            return Ok("{}".to_owned());
        }
        self.expect_success(&finished, Kind::Output)?;
        Ok(stdout::json(outputs))
    }

    /// Returns the state of the run's workspace, or blank text if there is none.
    pub async fn pull(&self) -> Result<String, Failure> {
        let mut pull = self.commands.pull();
        self.commands.put_in_workspace(&mut pull, &self.commands.workspace);
        self.pull_with(pull).await
    }

    pub(super) async fn pull_with(&self, pull: Command) -> Result<String, Failure> {
        let mut state = String::new();
        let pulled = self.run(pull, OutputMode::Captured(&mut state)).await?;
        // The rest was not captured, and a truncated state must not be mistaken for a missing one.
        if state.len() > Blob::State.limit() {
            return Err(failure(Kind::Recovery, Blob::State.too_large()));
        }
        self.expect_success(&pulled, Kind::Recovery)?;
        Ok(stdout::json(state))
    }

    /// Of the providers in `module`, or else of those in the run's own module.
    pub async fn schemas(&self, module: Option<&PlanModule>) -> Result<String, Failure> {
        let command = self.command_in(module, &["providers", "schema", "-json"]);
        self.capture(command, Kind::Recovery).await.map(stdout::json)
    }

    pub async fn graph(&self, module: Option<&PlanModule>) -> Result<String, Failure> {
        let _variables = module.map(PlanModule::add_code).transpose()?;
        self.capture(self.command_in(module, &["graph", "-type=plan"]), Kind::Recovery).await
    }

    async fn capture(&self, command: Command, kind: Kind) -> Result<String, Failure> {
        let mut text = String::new();
        let finished = self.run(command, OutputMode::Captured(&mut text)).await?;
        self.expect_success(&finished, kind)?;
        Ok(text)
    }
}
