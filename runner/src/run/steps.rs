//! The course of a run: prepare, init, plan, wait for permission, apply, read outputs, hand over.

use belay_proto::failure::Kind;
use belay_proto::run_spec::Backend;
use belay_proto::{Blob, Failure, LockStatus, Phase, RunResult, RunSpec, shorten};
use belay_tfstate::StateFile;

use super::planning::{Planned, forgotten_by};
use super::warm::Leavings;
use super::workdir::Workdir;
use super::{Inputs, Keeper, Run};
use crate::engine::data_dir::selected_workspace;
use crate::engine::environment::{self, Arguments, Mode};
use crate::engine::{BackendRecord, Engine};
use crate::plan::{self, Bundle, Portable, generated};
use crate::process::memory;
use crate::{failure, sensitive};

/// These backends tie their lock to a session, which a frozen engine cannot keep alive.
const SELF_EXPIRING_LOCKS: [&str; 2] = ["consul", "pg"];
const OUT_OF_MEMORY: &str = "A process in the container was OOMKilled. Give the container more memory.";
const MAX_FAILURE_BYTES: usize = 32 << 10;

impl Run {
    pub(super) async fn execute(&self, spec: RunSpec, inputs: Inputs) {
        let (mut result, oom_kills) = (RunResult::default(), memory::oom_kills());
        result.failure = match self.set_up(&spec, inputs.clone()).await {
            Ok((engine, workdir, earlier)) => {
                let outcome = match &spec.recovery {
                    Some(recovery) => {
                        self.recover(&engine, &workdir, &spec, recovery, &inputs, &mut result).await
                    }
                    None if !spec.hold_file.is_empty() => Err(self.hold(&engine, &workdir, &spec).await),
                    None if spec.pull_state => self.pull_state(&engine, &workdir, &spec, &mut result).await,
                    None if spec.push_state => {
                        self.push_state(&engine, &workdir, &spec, &inputs.state.unwrap_or_default()).await
                    }
                    None => self.drive(&engine, &workdir, &spec, earlier, &mut result).await,
                };
                // In the user's own folder, the file may be another job's.
                let owns_folder = self.host.checkout.is_none();
                let has_unsaved_state =
                    if owns_folder { workdir.has_errored_state() } else { engine.failed_to_save() };
                // Managed state is locked by the controller, so there only an apply can leave work behind.
                result.needs_recovery |=
                    engine.own_lock.is_some() && (engine.left_work_behind() || has_unsaved_state);
                // The error of an apply may quote what has only now become a sensitive output.
                let has_failed_apply = outcome.as_ref().is_err_and(|failure| failure.kind() == Kind::Apply);
                let may_have_changed = match engine.own_lock {
                    // Work that is left behind must not wait for a backend that may be down.
                    Some(_) if has_failed_apply => !result.needs_recovery,
                    Some(_) => spec.recovery.is_some() && outcome.is_ok(),
                    None => has_failed_apply,
                };
                if may_have_changed {
                    self.look_at_state(&engine, &workdir, &spec).await;
                }
                *self.leavings.lock().await =
                    Some(Leavings::of(&self.host.work_dir, &spec, &workdir, &engine));
                *self.engine.lock().await = Some(engine);
                let kept = if owns_folder { self.keep_state(&workdir, &mut result) } else { Ok(()) };
                kept.and(outcome).err()
            }
            // The dead run had the same source, and so never got as far as a lock.
            Err(failure)
                if failure.kind() == Kind::Source && spec.recovery.is_some() && inputs.plan.is_none() =>
            {
                None
            }
            Err(failure) => Some(failure),
        };
        result.needs_recovery |= spec.recovery.is_some() && result.failure.is_some();
        if let Some(failure) = result.failure.as_mut().filter(|_| memory::oom_kills() > oom_kills) {
            failure.message = format!("{OUT_OF_MEMORY}\n{}", failure.message);
        }
        self.finish(&spec, result);
    }

    async fn set_up(
        &self,
        spec: &RunSpec,
        inputs: Inputs,
    ) -> Result<(Engine, Workdir, Option<(Bundle, Portable)>), Failure> {
        let mode = if self.host.keeper == Keeper::Controller { Mode::Pod } else { Mode::Once };
        let arguments = Arguments::read(&environment::of_this_process, spec, mode);
        // The others work on the state that earlier runs used, and those did without the same settings.
        let plans =
            spec.recovery.is_none() && spec.hold_file.is_empty() && !spec.pull_state && !spec.push_state;
        if plans && !arguments.refusals.is_empty() {
            return Err(failure(Kind::Setup, arguments.refusals.join("\n")));
        }
        let (mut engine, workdir, earlier) = self.prepare(spec, inputs).await?;
        engine.commands.arguments = arguments;
        engine.commands.checkout = self.host.checkout.clone();
        if !engine.commands.arguments.backend_variables.is_empty() {
            engine.learn_version().await?;
        }
        Ok((engine, workdir, earlier))
    }

    pub(super) async fn initialize(
        &self,
        engine: &Engine,
        workdir: &Workdir,
        spec: &RunSpec,
    ) -> Result<(), Failure> {
        self.enter(Phase::Initializing, "Initializing");
        let Some(Backend::Own(backend)) = &spec.backend else {
            return self.init(engine, workdir, spec, &[]).await;
        };
        let initialized = self.init(engine, workdir, spec, &backend.settings).await;
        // An `init` that fails may have recorded the backend first.
        let record = match &initialized {
            Ok(()) => Some(BackendRecord::in_use(&workdir.module_dir)),
            Err(failure) if failure.kind() == Kind::Stopped => None,
            Err(_) => BackendRecord::read(&workdir.module_dir),
        };
        if let Some(record) = record {
            self.check_identity(engine, backend, &record)?;
        }
        initialized?;
        if self.lineage_to_confirm.is_none() {
            self.await_stored_identity(engine).await?;
        }
        let backend = workdir.own_backend(&self.host.work_dir, &spec.workspace)?;
        if SELF_EXPIRING_LOCKS.contains(&backend.as_str()) {
            self.host.supervisor.lease.forbid_thaw();
        }
        if let Some(cloud) = &engine.commands.cloud {
            return cloud.check_workspace(&spec.workspace, &selected_workspace(&workdir.module_dir));
        }
        // The user's own folder keeps its selection. Each command names the workspace.
        if self.host.checkout.is_none() && spec.workspace != selected_workspace(&workdir.module_dir) {
            engine.select_workspace(&spec.workspace).await?;
        }
        Ok(())
    }

    async fn drive(
        &self,
        engine: &Engine,
        workdir: &Workdir,
        spec: &RunSpec,
        earlier: Option<(Bundle, Portable)>,
        result: &mut RunResult,
    ) -> Result<(), Failure> {
        let Planned { mut summary, protection, portable } = match earlier {
            Some(earlier) => self.take_up_plan(engine, workdir, spec, earlier).await?,
            None => self.make_plan(engine, workdir, spec).await?,
        };
        let folders =
            generated::module_folders(&self.host.work_dir.join(&spec.source_folder), &workdir.module_dir);
        self.status.send_modify(|status| status.module_folders = folders);
        let saved =
            summary.has_changes.then(|| self.bundle(workdir, &protection, portable, result)).transpose()?;
        if let Some(plan) = &saved {
            // Terraform's events show an object that is replaced and forgotten as only replaced.
            summary.forget = summary.forget.max(forgotten_by(plan));
            self.host.log.learn(&sensitive::of_plan(plan));
            if sensitive::may_be_any_id(plan, self.is_protected()) {
                self.host.log.withhold_new_ids();
            }
        }
        self.render_plan(engine, &protection, spec.readable(), result).await?;
        if spec.text_plan && summary.has_changes {
            self.keep_text_plan(engine, &protection, spec, result).await;
        }
        self.status.send_modify(|status| status.plan = Some(summary));
        self.await_review(engine, &protection, spec, summary, result).await?;
        if spec.plan_only {
            return Ok(());
        }
        if let Some(saved) = saved {
            self.enter(Phase::AwaitingApply, self.host.keeper.awaiting_apply());
            let mut permission = self.permission.subscribe();
            let is_permitted = tokio::select! {
                biased;
                () = self.host.supervisor.stop.thrown() => return Err(engine.stopped()),
                answer = permission.wait_for(Option::is_some) => answer.is_ok_and(|answer| *answer == Some(true)),
            };
            if !is_permitted {
                return Ok(());
            }
            if spec.plan_without_lock && engine.own_lock.is_none() {
                self.lock.send_replace(LockStatus::held_by_this_run(Default::default()));
            }
            // The look at the state that follows the apply can fail.
            self.status.send_modify(|status| status.state_is_empty = false);
            self.apply(engine, workdir, saved, &protection, result).await?;
            self.look_at_state(engine, workdir, spec).await;
        } else if engine.own_lock.is_some() {
            // Someone else may have applied between our look at the state and the plan.
            let state = plan::state_behind(&std::fs::read(&workdir.plan_file).unwrap_or_default());
            self.outputs.send_replace(
                StateFile::parse(&state.unwrap_or_default()).ok().and_then(|it| it.outputs_json()),
            );
        }

        if !spec.destroy {
            self.enter(Phase::ReadingOutputs, "Reading outputs");
            self.keep(Blob::Outputs, self.read_outputs(engine).await?.into(), result);
        }
        Ok(())
    }

    async fn read_outputs(&self, engine: &Engine) -> Result<String, Failure> {
        // A server may have outputs that it has not yet put in the state which it hands out.
        let outputs = match self.outputs.send_replace(None).filter(|_| engine.commands.cloud.is_none()) {
            Some(outputs) => outputs,
            None => engine.outputs().await?,
        };
        if outputs.len() > Blob::Outputs.limit() {
            return Err(failure(Kind::Output, Blob::Outputs.too_large()));
        }
        Ok(outputs)
    }

    fn keep_state(&self, workdir: &Workdir, result: &mut RunResult) -> Result<(), Failure> {
        let state = workdir.state_to_hand_over().map_err(|cause| {
            failure(
                Kind::Apply,
                format!("The engine's state file is unusable ({cause}), so a recovery must rebuild it."),
            )
        })?;
        if let Some(state) = state {
            result.state_file = workdir.state_file().display().to_string();
            self.keep(Blob::State, state, result);
        }
        Ok(())
    }

    pub(super) fn keep(&self, blob: Blob, content: bytes::Bytes, result: &mut RunResult) {
        result.push_blobs(blob);
        self.results.send_modify(|results| drop(results.insert(blob, content)));
    }

    fn finish(&self, spec: &RunSpec, mut result: RunResult) {
        let log = &self.host.log;
        result.journal_length = self.journal.length();
        result.inventory = self.inventory.send_replace(None);
        if let Some(failure) = &mut result.failure {
            failure.message = shorten(log.redact(&failure.message), MAX_FAILURE_BYTES);
        }
        let heading = match &result.failure {
            None if result.applied => "Finished: applied".to_owned(),
            None if spec.pull_state => "Finished: read the state".to_owned(),
            None if spec.recovery.is_some() => "Finished: recovered".to_owned(),
            None if spec.push_state => "Finished: wrote the state".to_owned(),
            None if self.status().plan.is_some_and(|plan| plan.has_changes) => "Finished: planned".to_owned(),
            None => "Finished: no changes".to_owned(),
            Some(failure) if failure.kind() == Kind::Stopped => failure.message.clone(),
            // The engine's errors are already in the log, in full.
            Some(failure) => format!("Failed: {}", failure.message.lines().next().unwrap_or_default()),
        };
        let has_state = result.blobs().any(|blob| blob == Blob::State);
        self.status.send_modify(|status| status.result = Some(result));
        self.enter(Phase::Finished, &heading);
        if has_state && self.host.keeper == Keeper::Controller {
            log.notice("Holding the new state until the controller has stored it");
        }
    }
}
