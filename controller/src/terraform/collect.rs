//! Stores the result of a finished runner: state first, then outputs, then the record.

use anyhow::{Context, Result};
use belay_api::{Reason, Trigger};
use belay_core::model::{
    Backend, ConditionError, KnownState, Location, LockInfo, Outcome, Run, RunKind, RunResult, Stage, State,
};
use belay_core::object::{continuity, destroy, idle, migration, transition};
use belay_core::run::result;
use belay_proto::failure::Kind;
use belay_proto::{Blob, Failure, RunStatus};
use belay_store::gzip;

use super::Reconciler;
use super::apply::changes;
use super::report::Severity;
use crate::pod::pod_status;
use crate::state::WriteResult;

/// A longer list would crowd the record.
const MAX_LISTED_OUTPUTS: usize = 1000;
const MAX_FOLDER_BYTES: usize = 16 << 10;

impl Reconciler<'_> {
    /// Safe to repeat: the runner keeps its result until it is released.
    pub(super) async fn collect(&mut self, status: RunStatus, lock: Option<LockInfo>) -> Result<()> {
        let (run, report) =
            (self.current()?, status.result.clone().context("the runner has finished without a result")?);
        let needs_recovery =
            report.needs_recovery || lock.as_ref().is_some_and(|lock| result::is_own_lock(&run, lock));
        let eviction = self.pod.as_ref().and_then(pod_status::eviction);
        let result = result::result_of(&run, &self.desired, &report, lock, eviction.as_deref());
        let mut outcome = Outcome {
            at: self.context.clock.now(),
            result,
            needs_recovery,
            applied: report.applied,
            errored_state: None,
            left_changes: (run.kind.only_plans() || run.saved_plan.is_some())
                && status.plan.is_some_and(|plan| plan.has_changes),
        };
        let mut known_state = self.store_state(&run, &report, &mut outcome).await?;
        if let Err(problem) = migration::check_backend(&status, &self.record.value) {
            // A destroy that finds no state has not succeeded.
            if outcome.result == RunResult::Succeeded && run.trigger != Trigger::Command {
                outcome.result = RunResult::Failed(problem);
            }
        } else if status.state_version.is_some() {
            match continuity::check_run(&self.record.value, &run, &status) {
                Ok(()) => known_state = KnownState::reported(&run.inputs.state_identity, &status),
                Err(problem) if continuity::fails(&run, &outcome.result) => {
                    outcome.result = RunResult::Failed(problem)
                }
                Err(_) => {}
            }
        }
        // A run that met a lock has not read a managed state.
        let used_state = match outcome.result {
            RunResult::Locked(_) => None,
            _ if run.began_to_apply() => None,
            _ => self.used_state(&run, &status).await?,
        };
        let is_destroyed = destroy::has_emptied_state(&run, &outcome, &self.desired);
        if is_destroyed && run.kind == RunKind::Apply {
            self.remove_outputs().await?;
        }

        let mut outputs = None;
        if outcome.result == RunResult::Succeeded && report.blobs().any(|blob| blob == Blob::Outputs) {
            match self.write_outputs(&self.runner()?.download(Blob::Outputs).await?).await {
                Ok(written) => outputs = Some(written),
                Err(error) => outcome.result = RunResult::Failed(error.downcast()?),
            }
        }

        if report.blobs().any(|blob| blob == Blob::ReadablePlan) {
            let written =
                self.write_readable_plan(&run, self.runner()?.download(Blob::ReadablePlan).await?).await;
            if let Err(error) = written {
                let problem = error.downcast()?;
                if outcome.result == RunResult::Succeeded {
                    outcome.result = RunResult::Failed(problem);
                }
            }
        }

        if let Some(inventory) = report.inventory.clone() {
            self.write_inventory(inventory).await?;
        }

        let folders = Some(status.module_folders.clone())
            .filter(|all| all.concat().len() + all.len() <= MAX_FOLDER_BYTES)
            .unwrap_or_default();
        let backend = run.backend.clone().or(Backend::reported(&status));
        let is_superseded = failed_as(&report, Kind::Superseded).is_some();
        let crashed_run_name = self
            .record
            .value
            .pending_recovery
            .as_ref()
            .map_or(&run.name, |recovery| &recovery.crashed_run.name)
            .clone();
        self.save(|record| {
            transition::add_uncertain(record, &crashed_run_name, &report.uncertain);
            record.pending.take_if(|_| is_superseded);
            known_state.into_iter().for_each(|known| record.note_state(known));
            let state_of_run =
                record.known_state.as_mut().filter(|it| it.identity == run.inputs.state_identity);
            state_of_run.into_iter().for_each(|known| known.is_empty |= is_destroyed);
            record.used_state = used_state.or(record.used_state.take());
            if run.inputs.destroy && outcome.result == RunResult::Succeeded {
                (record.status_history.outputs, record.status_history.outputs_written) = (Vec::new(), false);
            }
            if let Some(outputs) = outputs {
                record.status_history.outputs = outputs.names.into_iter().take(MAX_LISTED_OUTPUTS).collect();
                record.status_history.outputs_written = outputs.in_secret;
            }
            if matches!(run.kind, RunKind::Apply | RunKind::Destroy) && status.plan.is_some() {
                record.status_history.unprotected = Some(status.unprotected).filter(|why| !why.is_empty());
            }
            record.current = Some(Run {
                stage: Stage::Ended(outcome),
                changes: status.plan.map(changes),
                folders,
                backend,
                ..run
            });
        })
        .await?;
        self.announce(&report, &crashed_run_name).await;
        Ok(())
    }

    /// Returns what is now known of managed state, if the run changed it.
    async fn store_state(
        &self,
        run: &Run,
        report: &belay_proto::RunResult,
        outcome: &mut Outcome,
    ) -> Result<Option<KnownState>> {
        if !report.blobs().any(|blob| blob == Blob::State) {
            return Ok(None);
        }
        let Some(content) = self.download_state(run, report, outcome).await? else { return Ok(None) };
        let Some(location) = &run.inputs.location else {
            outcome.errored_state = Some(self.context.blobs.put(&gzip::compress(content).await?).await?);
            outcome.needs_recovery = true;
            return Ok(None);
        };
        // Encryption hides that a state is empty.
        let is_destroyed = destroy::has_emptied_state(run, outcome, &self.desired);
        let parsed =
            State::parse(content).map(|state| State { is_empty: state.is_empty || is_destroyed, ..state });
        let problem = match parsed {
            Ok(state) => match self
                .context
                .states
                .write(location, &state, run.base_state.as_deref(), &run.lock_id)
                .await?
            {
                WriteResult::Done => {
                    return Ok(Some(KnownState::managed(location, &state)));
                }
                // The history is all that is left of any state there.
                WriteResult::NoSecret if self.namespace_is_terminating().await? => {
                    return Ok(Some(KnownState::managed(location, &state)));
                }
                WriteResult::Conflict | WriteResult::NoSecret => overtaken(run, location, &state),
            },
            Err(cause) => ConditionError::new(
                Reason::TFExecApplyFailed,
                format!("The state that run {} left is unusable: {cause}.", run.name),
            ),
        };
        (outcome.result, outcome.needs_recovery) = (RunResult::Failed(problem), true);
        Ok(None)
    }

    async fn announce(&self, report: &belay_proto::RunResult, crashed_run_name: &str) {
        if !report.freed_lock_id.is_empty() {
            let message = format!(
                "Freed the state lock {}, which the dead run {crashed_run_name} held",
                report.freed_lock_id
            );
            self.emit(Severity::Normal, Reason::ForceUnlock, &message).await;
        }
        if let Some(failure) = failed_as(report, Kind::Superseded) {
            self.emit(Severity::Warning, Reason::ApprovalRefused, &failure.message).await;
        }
        if !report.uncertain.is_empty() {
            let problem = idle::uncertainty(&self.record.value);
            self.emit(Severity::Warning, problem.reason, &problem.message).await;
        }
    }
}

fn failed_as(report: &belay_proto::RunResult, kind: Kind) -> Option<&Failure> {
    report.failure.as_ref().filter(|failure| failure.kind() == kind)
}

fn overtaken(run: &Run, location: &Location, state: &State) -> ConditionError {
    let message = format!(
        "The Secret {} was changed or removed while run {} held its lock. The run's state, {}, is kept in the controller's namespace.",
        location.secret_name(),
        run.name,
        state.version
    );
    ConditionError::new(Reason::StateMismatch, message)
}
