//! `TerraformRun` objects. Nothing rests on them, so trouble with one is logged and never stops a run.

use belay_api::names::TERRAFORM_UID_LABEL;
use belay_api::{NameRef, Reason, RunPhase, TerraformRun, TerraformRunSpec, TerraformRunStatus};
use belay_proto::LockInfo;
use kube::ResourceExt;
use kube::api::{DeleteParams, ListParams, Patch, PatchParams, PostParams};
use kube::core::DeserializeGuard;
use tracing::warn;

use super::Pass;
use crate::decide::status::{success, time};
use crate::problem::{CONFLICT, NOT_FOUND, is_namespace_terminating, tolerate};
use crate::runner::pod::owned_by;
use crate::store::record::{Purpose, Run, Stage, Verdict};

/// Counted apart, so that retries and empty drift checks do not push out the runs that changed something.
const KEPT_APPLIES: usize = 5;
const KEPT_OTHERS: usize = 5;

impl Pass<'_> {
    pub(super) async fn open_history(&self, run: &Run) {
        let spec = TerraformRunSpec {
            terraform_ref: NameRef { name: self.object.name_any() },
            trigger: run.trigger,
            revision: run.inputs.revision.clone(),
            generation: run.generation,
        };
        let entry = TerraformRun { metadata: owned_by(&self.object, &run.name), spec, status: None };
        log_failure(tolerate(
            CONFLICT,
            self.api::<TerraformRun>().create(&PostParams::default(), &entry).await,
        ));
        self.update_history(run).await;
    }

    pub(super) async fn update_history(&self, run: &Run) {
        let patch = Patch::Merge(serde_json::json!({ "status": status_of(run) }));
        log_failure(tolerate(
            NOT_FOUND,
            self.api::<TerraformRun>().patch_status(&run.name, &PatchParams::default(), &patch).await,
        ));
    }

    pub(super) async fn prune_history(&self) {
        let api = self.api::<DeserializeGuard<TerraformRun>>();
        let prune = async {
            let ours =
                ListParams::default().labels(&format!("{TERRAFORM_UID_LABEL}={}", self.record.value.uid));
            let runs = api.list(&ours).await?.items.into_iter().filter_map(|guard| guard.0.ok()).collect();
            for name in surplus(runs) {
                tolerate(NOT_FOUND, api.delete(&name, &DeleteParams::default()).await)?;
            }
            Ok(())
        };
        log_failure(prune.await);
    }
}

fn log_failure(result: kube::Result<()>) {
    if let Some(error) = result.err().filter(|error| !is_namespace_terminating(error)) {
        warn!(%error, "cannot keep the history of runs");
    }
}

fn surplus(mut runs: Vec<TerraformRun>) -> Vec<String> {
    runs.sort_by_key(|run| std::cmp::Reverse(run.creation_timestamp()));
    let applied =
        |run: &TerraformRun| run.status.as_ref().is_some_and(|status| status.apply_started == Some(true));
    let (applies, others): (Vec<_>, Vec<_>) = runs.into_iter().partition(applied);
    applies
        .iter()
        .skip(KEPT_APPLIES)
        .chain(others.iter().skip(KEPT_OTHERS))
        .map(ResourceExt::name_any)
        .collect()
}

fn status_of(run: &Run) -> TerraformRunStatus {
    let (phase, summary) = match &run.stage {
        Stage::Launching => (RunPhase::Pending, None),
        Stage::Started if run.purpose == Purpose::Recover => (RunPhase::Recovering, None),
        Stage::Started => (RunPhase::Planning, None),
        Stage::Applying => (RunPhase::Applying, None),
        Stage::Ended(outcome) => match &outcome.verdict {
            Verdict::Succeeded => (RunPhase::Succeeded, Some(success(run, false))),
            Verdict::Failed(problem) if problem.reason == Reason::Cancelled => {
                (RunPhase::Cancelled, Some((problem.reason, problem.message.clone())))
            }
            Verdict::Failed(problem) => (RunPhase::Failed, Some((problem.reason, problem.message.clone()))),
            Verdict::Locked(lock) => (
                RunPhase::Failed,
                Some((Reason::LockHeld, format!("The state lock is {}.", LockInfo::from(lock.clone())))),
            ),
            Verdict::Withdrawn => (RunPhase::Cancelled, None),
        },
    };
    let (reason, message) = summary.unzip();
    TerraformRunStatus {
        phase: Some(phase),
        changes: run.changes,
        apply_started: Some(run.began_to_apply()),
        reason: reason.map(|reason| reason.to_string()),
        message,
        started_at: Some(time(run.created_at)),
        finished_at: run.outcome().map(|outcome| time(outcome.at)),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::testing::at;

    #[test]
    fn later_drift_checks_do_not_push_out_an_apply() {
        let run = |index: i64| {
            serde_json::from_value(json!({
                "metadata": {"name": format!("run-{index}"), "creationTimestamp": time(at(index))},
                "spec": {"terraformRef": {"name": "x"}, "trigger": "DriftCheck", "revision": "r", "generation": 1},
                "status": {"applyStarted": index == 0},
            }))
            .unwrap()
        };
        assert_eq!(surplus((0..8).map(run).collect()), ["run-2", "run-1"]);
    }
}
