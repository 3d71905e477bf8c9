//! Stores the result of a finished runner: state first, then outputs, then the record.

use anyhow::{Context, Result};
use belay_api::{Reason, Trigger};
use belay_proto::failure::Kind;
use belay_proto::{Blob, Failure, RunResult, RunStatus};
use jiff::Timestamp;

use super::Pass;
use super::apply::changes;
use super::report::Severity;
use crate::decide::{between_runs, continuity, destroy, inheritance, transition};
use crate::gzip;
use crate::problem::Problem;
use crate::runner::pod_facts;
use crate::state::{Commit, Holder, Location, State};
use crate::store::record::{Backend, KnownState, Outcome, Purpose, Run, Stage, Verdict};

/// A longer list would crowd the record.
const MAX_LISTED_OUTPUTS: usize = 1000;
const MAX_FOLDER_BYTES: usize = 16 << 10;

impl Pass<'_> {
    /// Safe to repeat: the runner keeps its result until it is released.
    pub(super) async fn collect(&mut self, status: RunStatus, lock: Option<Holder>) -> Result<()> {
        let (run, result) =
            (self.current()?, status.result.clone().context("the runner has finished without a result")?);
        let needs_recovery =
            result.needs_recovery || lock.as_ref().is_some_and(|lock| transition::is_own_lock(&run, lock));
        let eviction = self.pod.as_ref().and_then(pod_facts::eviction);
        let verdict = transition::verdict_of(&run, &self.wishes, &result, lock, eviction.as_deref());
        let mut outcome = Outcome {
            at: Timestamp::now(),
            verdict,
            needs_recovery,
            applied: result.applied,
            errored_state: None,
            left_changes: (run.purpose.only_plans() || run.parked.is_some())
                && status.plan.is_some_and(|plan| plan.has_changes),
        };
        let mut known_state = self.store_state(&run, &result, &mut outcome).await?;
        if let Err(problem) = inheritance::check_backend(&status, &self.record.value) {
            // A destroy that finds no state has not succeeded.
            if outcome.verdict == Verdict::Succeeded && run.trigger != Trigger::Command {
                outcome.verdict = Verdict::Failed(problem);
            }
        } else if status.state_version.is_some() {
            match continuity::check_run(&self.record.value, &run, &status) {
                Ok(()) => known_state = KnownState::reported(&run.inputs.state_identity, &status),
                Err(problem) if continuity::fails(&run, &outcome.verdict) => {
                    outcome.verdict = Verdict::Failed(problem)
                }
                Err(_) => {}
            }
        }
        // A run that met a lock has not read a managed state.
        let used_state = match outcome.verdict {
            Verdict::Locked(_) => None,
            _ if run.began_to_apply() => None,
            _ => self.used_state(&run, &status).await?,
        };
        let is_destroyed = destroy::has_emptied_state(&run, &outcome, &self.wishes);
        if is_destroyed && run.purpose == Purpose::Apply {
            self.remove_outputs().await?;
        }

        let mut outputs = None;
        if outcome.verdict == Verdict::Succeeded && result.blobs().any(|blob| blob == Blob::Outputs) {
            match self.write_outputs(&self.runner()?.download(Blob::Outputs).await?).await {
                Ok(written) => outputs = Some(written),
                Err(error) => outcome.verdict = Verdict::Failed(error.downcast()?),
            }
        }

        if result.blobs().any(|blob| blob == Blob::ReadablePlan) {
            let written =
                self.write_readable_plan(&run, self.runner()?.download(Blob::ReadablePlan).await?).await;
            if let Err(error) = written {
                let problem = error.downcast()?;
                if outcome.verdict == Verdict::Succeeded {
                    outcome.verdict = Verdict::Failed(problem);
                }
            }
        }

        if let Some(inventory) = result.inventory.clone() {
            self.write_inventory(inventory).await?;
        }

        let folders = Some(status.module_folders.clone())
            .filter(|all| all.concat().len() + all.len() <= MAX_FOLDER_BYTES)
            .unwrap_or_default();
        let backend = run.backend.clone().or(Backend::reported(&status));
        let is_superseded = failed_as(&result, Kind::Superseded).is_some();
        let culprit = self.record.value.wreck.as_ref().map_or(&run.name, |wreck| &wreck.dead.name).clone();
        self.save(|record| {
            transition::add_uncertain(record, &culprit, &result.uncertain);
            record.pending.take_if(|_| is_superseded);
            known_state.into_iter().for_each(|known| record.note_state(known));
            let state_of_run =
                record.known_state.as_mut().filter(|it| it.identity == run.inputs.state_identity);
            state_of_run.into_iter().for_each(|known| known.is_empty |= is_destroyed);
            record.used_state = used_state.or(record.used_state.take());
            if run.inputs.destroy && outcome.verdict == Verdict::Succeeded {
                (record.milestones.outputs, record.milestones.outputs_written) = (Vec::new(), false);
            }
            if let Some(outputs) = outputs {
                record.milestones.outputs = outputs.names.into_iter().take(MAX_LISTED_OUTPUTS).collect();
                record.milestones.outputs_written = outputs.in_secret;
            }
            if matches!(run.purpose, Purpose::Apply | Purpose::Destroy) && status.plan.is_some() {
                record.milestones.unprotected = Some(status.unprotected).filter(|why| !why.is_empty());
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
        self.announce(&result, &culprit).await;
        Ok(())
    }

    /// Returns what is now known of managed state, if the run changed it.
    async fn store_state(
        &self,
        run: &Run,
        result: &RunResult,
        outcome: &mut Outcome,
    ) -> Result<Option<KnownState>> {
        if !result.blobs().any(|blob| blob == Blob::State) {
            return Ok(None);
        }
        let Some(content) = self.download_state(run, result, outcome).await? else { return Ok(None) };
        let Some(location) = &run.inputs.location else {
            outcome.errored_state = Some(self.context.vault.put(&gzip::compress(content).await?).await?);
            outcome.needs_recovery = true;
            return Ok(None);
        };
        // Encryption hides that a state is empty.
        let is_destroyed = destroy::has_emptied_state(run, outcome, &self.wishes);
        let parsed =
            State::parse(content).map(|state| State { is_empty: state.is_empty || is_destroyed, ..state });
        let problem = match parsed {
            Ok(state) => match self
                .context
                .states
                .write(location, &state, run.base_state.as_deref(), &run.lock_id)
                .await?
            {
                Commit::Done => {
                    return Ok(Some(KnownState::managed(location, &state)));
                }
                // The history is all that is left of any state there.
                Commit::NoSecret if self.namespace_is_terminating().await? => {
                    return Ok(Some(KnownState::managed(location, &state)));
                }
                Commit::Overtaken | Commit::NoSecret => overtaken(run, location, &state),
            },
            Err(cause) => Problem::new(
                Reason::TFExecApplyFailed,
                format!("The state that run {} left is unusable: {cause}.", run.name),
            ),
        };
        (outcome.verdict, outcome.needs_recovery) = (Verdict::Failed(problem), true);
        Ok(None)
    }

    async fn announce(&self, result: &RunResult, culprit: &str) {
        if !result.freed_lock_id.is_empty() {
            let message =
                format!("Freed the state lock {}, which the dead run {culprit} held", result.freed_lock_id);
            self.emit(Severity::Normal, Reason::ForceUnlock, &message).await;
        }
        if let Some(failure) = failed_as(result, Kind::Superseded) {
            self.emit(Severity::Warning, Reason::ApprovalRefused, &failure.message).await;
        }
        if !result.uncertain.is_empty() {
            let problem = between_runs::uncertainty(&self.record.value);
            self.emit(Severity::Warning, problem.reason, &problem.message).await;
        }
    }
}

fn failed_as(result: &RunResult, kind: Kind) -> Option<&Failure> {
    result.failure.as_ref().filter(|failure| failure.kind() == kind)
}

fn overtaken(run: &Run, location: &Location, state: &State) -> Problem {
    let message = format!(
        "The Secret {} was changed or removed while run {} held its lock. The run's state, {}, is kept in the controller's namespace.",
        location.secret_name(),
        run.name,
        state.version
    );
    Problem::new(Reason::StateMismatch, message)
}
