//! The last checks of a plan, and the permission to apply it.

use anyhow::{Context, Result};
use belay_api::{Changes, Reason, Trigger};
use belay_core::model::{
    Backend, KnownState, Location, Record, Resources, Run, RunKind, RunResult, Stage, UsedState,
};
use belay_core::object::{approval, continuity, destroy, migration, ownership, transition};
use belay_core::run::apply_gate::{self, InputChange};
use belay_proto::{Blob, PlanSummary, RunStatus};

use super::Reconciler;
use super::report::Severity;
use crate::source::used_files::CompareMode;

/// What a run has learnt of its state by the time that it has a plan.
#[derive(Clone)]
pub(super) struct Learnt {
    used: Option<UsedState>,
    known: Option<KnownState>,
}

impl Learnt {
    pub fn note_in(self, record: &mut Record) {
        record.used_state = self.used.or(record.used_state.take());
        self.known.into_iter().for_each(|known| record.note_state(known));
    }
}

impl Reconciler<'_> {
    /// All that a recovery would need is stored before the runner may change anything.
    pub(super) async fn permit_apply(&mut self, status: RunStatus) -> Result<()> {
        let summary = status.plan.context("the runner has no plan")?;
        let (run, runner) = (self.current()?, self.runner()?);
        if run.stage != Stage::Applying {
            let learnt = self.check_state(&run, &status).await?;
            let id = match run.trigger {
                Trigger::Approval if self.plan_is_stale(&run, &status)? => {
                    self.save(|record| record.pending = None).await?;
                    return self.end(RunResult::Superseded).await;
                }
                Trigger::Approval => {
                    approval::approved_as(self.pending()?.0, &self.desired, &self.record.value)
                }
                _ => Some(approval::plan_id(&run)),
            };
            let Some(id) = id else { return self.end(RunResult::Superseded).await };
            if let Some(result) = self.objection(&run, &status, &learnt).await? {
                return self.end(result).await;
            }
            let plan = match runner.download(Blob::Plan).await {
                Err(error) if error.code() == tonic::Code::OutOfRange => {
                    return Ok(runner.cancel(error.message(), None).await.map(drop)?);
                }
                plan => self.context.blobs.put(&plan?).await?,
            };
            self.claim_for_apply(&run, &status).await?;
            let desired = self.desired.clone();
            let applying = Run {
                stage: Stage::Applying,
                plan: Some(plan),
                changes: Some(changes(summary)),
                backend: Backend::reported(&status),
                ..run.clone()
            };
            self.save(|record| {
                learnt.note_in(record);
                record.expect_resources(&run.inputs.state_identity);
                transition::mark_plan_applied(record, id, &desired);
                record.current = Some(applying);
            })
            .await?;
        }
        runner.permit_apply().await?;
        self.update_history(&self.current()?).await;
        if run.trigger == Trigger::DriftCheck {
            let PlanSummary { add, change, destroy, .. } = summary;
            let message = format!("Correcting drift: {add} to add, {change} to change, {destroy} to destroy");
            self.emit(Severity::Warning, Reason::DriftDetected, &message).await;
        }
        Ok(())
    }

    /// Fails with a problem if `run` has planned changes to another object's state, or to another than the one that was applied.
    pub(super) async fn check_state(&mut self, run: &Run, status: &RunStatus) -> Result<Learnt> {
        let used = self.used_state(run, status).await?;
        let owner = match &used {
            Some(used) => used.owner.clone(),
            None => self.other_owner_of(&self.keys_of_run(run, status)).await?.map(|owner| owner.to_string()),
        };
        if let Some(owner) = owner {
            self.save(|record| {
                Learnt { used, known: None }.note_in(record);
                if run.kind == RunKind::Destroy {
                    record.other_owner = Some(owner.clone());
                }
            })
            .await?;
            return Err(ownership::not_owned(&owner).into());
        }
        migration::check_backend(status, &self.record.value)?;
        if status.state_version.is_some() {
            continuity::check_run(&self.record.value, run, status)?;
        }
        let known =
            KnownState::reported(&run.inputs.state_identity, status).filter(|_| !status.state_is_blank);
        Ok(Learnt { used, known })
    }

    /// Two new objects can have planned against one state before either had an owner.
    async fn claim_for_apply(&mut self, run: &Run, status: &RunStatus) -> Result<()> {
        let keys = self.keys_of_run(run, status);
        if keys.is_empty() {
            return Ok(());
        }
        self.claim(&keys, true).await?;
        match &self.record.value.other_owner {
            Some(owner) => Err(ownership::not_owned(owner).into()),
            None => Ok(()),
        }
    }

    /// Why the plan must not be applied now. What follows the run then says what the object waits for.
    async fn objection(
        &mut self,
        run: &Run,
        status: &RunStatus,
        learnt: &Learnt,
    ) -> Result<Option<RunResult>> {
        let is_withdrawn = if run.kind == RunKind::Destroy {
            !self.state_users().await?.is_empty() || self.graph().blocking_dependants(true).is_some()
        } else {
            let builds_on_a_destroy = !run.inputs.destroy && self.graph().has_destroyed_dependency();
            builds_on_a_destroy || self.is_superseded(run, status).await?
        };
        if is_withdrawn {
            return Ok(Some(RunResult::Superseded));
        }
        if run.kind == RunKind::Apply
            && run.inputs.destroy
            && status.plan.is_some_and(|plan| plan.destroy > 0)
            && let Some(problem) = destroy::blocking_dependants(&self.with_dependants_resources().await?)
        {
            self.save(|record| learnt.clone().note_in(record)).await?;
            let waits_by_itself = self.record.value.resources() == Resources::Some;
            return Ok(Some(if waits_by_itself {
                RunResult::Superseded
            } else {
                RunResult::Failed(problem)
            }));
        }
        match &run.inputs.location {
            Some(location) => self.check_lock_and_state(run, location).await,
            None => Ok(None),
        }
    }

    async fn is_superseded(&mut self, run: &Run, status: &RunStatus) -> Result<bool> {
        let change = self.change_since(run, status).await?;
        let before = self.record.value.superseded_plans.unwrap_or_default();
        if !apply_gate::is_superseded(change, status, before) {
            return Ok(false);
        }
        self.save(|record| record.superseded_plans = Some(apply_gate::count(before, change))).await?;
        tracing::info!(run = run.name, ?change, "the plan is superseded");
        Ok(true)
    }

    async fn change_since(&mut self, run: &Run, status: &RunStatus) -> Result<InputChange> {
        self.context.sources.polls.poll_again_for(&self.key, &run.id);
        let graph = self.graph();
        let live = self.live(&graph).await?;
        let Some(live) = live.ok().filter(|live| live.state_identity == run.inputs.state_identity) else {
            return Ok(InputChange::Unusable);
        };
        let pod_references = self.pod_references().await?;
        let (planned, folders, mode) = if run.trigger == Trigger::Approval {
            let (pending, saved_plan) = self.pending()?;
            (&pending.fingerprint, &saved_plan.folders, CompareMode::KeepPlan)
        } else {
            (&run.inputs.fingerprint, &status.module_folders, CompareMode::SkipRun)
        };
        let has_same_setting = run.observed.config_hash == Some(live.config_hash_with(&pod_references));
        if live.fingerprint == *planned
            || (has_same_setting && !folders.is_empty() && self.has_same_files(run, folders, mode).await?)
        {
            return Ok(apply_gate::pod_change(run, &pod_references));
        }
        Ok(InputChange::Inputs)
    }

    /// The plan may have been made without the lock, or someone may have broken that since.
    async fn check_lock_and_state(&self, run: &Run, location: &Location) -> Result<Option<RunResult>> {
        let holder = self.acquire_lock(run, location).await?;
        if holder.id != run.lock_id {
            return Ok(Some(RunResult::Locked(holder)));
        }
        let stored = self.read_state(location).await?.map(|state| state.sha256);
        Ok((stored != run.base_state).then_some(RunResult::Superseded))
    }
}

pub fn changes(summary: PlanSummary) -> Changes {
    Changes { add: summary.add.into(), change: summary.change.into(), destroy: summary.destroy.into() }
}
