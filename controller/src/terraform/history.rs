//! `TerraformRun` objects. Nothing rests on them, so trouble with one is logged and never stops a run.

use std::collections::HashMap;

use belay_api::names::{RUN_LABEL, TERRAFORM_UID_LABEL};
use belay_api::{
    NameRef, Reason, RunPhase, TerraformRun, TerraformRunSpec, TerraformRunStatus, Trigger, brief_duration,
    log_name,
};
use belay_core::model::{Run, RunKind, RunResult, Stage};
use belay_core::status::{success, time};
use belay_store::api::{NOT_FOUND, create_if_absent, is_namespace_terminating, tolerate};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::ResourceExt;
use kube::api::{DeleteParams, ListParams, Patch, PatchParams};
use kube::core::DeserializeGuard;
use tracing::warn;

use super::Reconciler;
use crate::pod::owned_by;

const KEPT_OF_EACH_KIND: usize = 5;

/// Counted apart, so that neither retries nor empty drift checks push out the last apply that worked.
#[derive(PartialEq, Eq, Hash)]
enum Kind {
    /// Named by an uncertain change or by the pending plan.
    Cited,
    Applied,
    FailedToApply,
    Other,
}

impl Reconciler<'_> {
    pub(super) async fn open_history(&self, run: &Run) {
        let spec = TerraformRunSpec {
            terraform_ref: NameRef { name: self.object.name_any() },
            trigger: run.trigger,
            revision: run.inputs.revision.clone(),
            generation: run.generation,
        };
        let entry = TerraformRun { metadata: owned_by(&self.object, &run.name), spec, status: None };
        log_failure(create_if_absent(&self.api(), &entry).await);
        self.update_history(run).await;
    }

    pub(super) async fn update_history(&self, run: &Run) {
        let mut status = status_of(run);
        self.context.sessions.diary(&self.key, &run.id, |diary| {
            // With no event yet, as after a restart, what an earlier controller wrote must stand.
            if diary.next > 0 {
                status.phases = diary.phases(run.created_at, run.outcome().map(|outcome| outcome.at));
                status.progress = diary.progress();
            }
        });
        let patch = Patch::Merge(serde_json::json!({ "status": status }));
        log_failure(tolerate(
            NOT_FOUND,
            self.api::<TerraformRun>().patch_status(&run.name, &PatchParams::default(), &patch).await,
        ));
    }

    pub(super) async fn prune_history(&self) {
        let api = self.api::<DeserializeGuard<TerraformRun>>();
        let prune = async {
            let record = &self.record.value;
            let ours = format!("{TERRAFORM_UID_LABEL}={}", record.uid);
            let runs = api.list(&ListParams::default().labels(&ours)).await?;
            let runs = runs.into_iter().filter_map(|guard| guard.0.ok()).collect();
            let cited = record.uncertain.iter().map(|change| change.run.as_str());
            let cited: Vec<_> = cited.chain(record.pending.iter().map(|it| it.run.name.as_str())).collect();
            let (kept, surplus) = sort_out(runs, &cited);
            for name in surplus {
                tolerate(NOT_FOUND, api.delete(&name, &DeleteParams::default()).await)?;
            }
            let logs = self.api::<ConfigMap>();
            for log in
                logs.list_metadata(&ListParams::default().labels(&format!("{ours},{RUN_LABEL}"))).await?
            {
                let (name, run) = (log.name_any(), log.labels().get(RUN_LABEL));
                if run.is_some_and(|run| name == log_name(run) && !kept.contains(run)) {
                    tolerate(NOT_FOUND, logs.delete(&name, &DeleteParams::default()).await)?;
                }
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

/// The names of the runs that stay, and of those that go.
fn sort_out(mut runs: Vec<TerraformRun>, cited: &[&str]) -> (Vec<String>, Vec<String>) {
    runs.sort_by_key(|run| std::cmp::Reverse(run.creation_timestamp()));
    let (mut counts, mut kept, mut surplus) = (HashMap::new(), Vec::new(), Vec::new());
    for run in runs {
        let name = run.name_any();
        let status = run.status.unwrap_or_default();
        let kind = match (status.apply_started, status.phase) {
            (Some(true), Some(RunPhase::Succeeded)) => Kind::Applied,
            _ if cited.contains(&name.as_str()) => Kind::Cited,
            (Some(true), _) => Kind::FailedToApply,
            _ => Kind::Other,
        };
        let count: &mut usize = counts.entry(kind).or_default();
        *count += 1;
        if *count <= KEPT_OF_EACH_KIND { kept.push(name) } else { surplus.push(name) }
    }
    (kept, surplus)
}

fn status_of(run: &Run) -> TerraformRunStatus {
    let (phase, summary) = match &run.stage {
        Stage::Launching => (RunPhase::Pending, None),
        Stage::Started if run.kind == RunKind::Recover => (RunPhase::Recovering, None),
        Stage::Started => (RunPhase::Planning, None),
        Stage::Applying => (RunPhase::Applying, None),
        Stage::Ended(outcome) => match &outcome.result {
            RunResult::Succeeded if run.trigger == Trigger::Command => (RunPhase::Succeeded, None),
            RunResult::Succeeded => (RunPhase::Succeeded, Some(success(run, false))),
            RunResult::Failed(problem) if problem.reason == Reason::Cancelled => {
                (RunPhase::Cancelled, Some((problem.reason, problem.message.clone())))
            }
            RunResult::Failed(problem) if problem.reason == Reason::GlassBroken => {
                (RunPhase::Succeeded, Some((problem.reason, problem.message.clone())))
            }
            RunResult::Failed(problem) => (RunPhase::Failed, Some((problem.reason, problem.message.clone()))),
            RunResult::Locked(lock) => {
                (RunPhase::Failed, Some((Reason::LockHeld, format!("The state lock is {}.", lock))))
            }
            RunResult::Superseded => (RunPhase::Cancelled, None),
        },
    };
    let (reason, message) = summary.unzip();
    TerraformRunStatus {
        phase: Some(phase),
        pod: Some(run.pod().to_owned()),
        changes: run.changes,
        summary: run.changes.map(|changes| changes.to_string()),
        apply_started: Some(run.began_to_apply()),
        reason: reason.map(|reason| reason.to_string()),
        message,
        started_at: Some(time(run.created_at)),
        finished_at: run.outcome().map(|outcome| time(outcome.at)),
        duration: run
            .outcome()
            .map(|outcome| brief_duration(outcome.at.duration_since(run.created_at).as_secs())),
        phases: Vec::new(),
        progress: None,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::testing::at;

    #[test]
    fn neither_retries_nor_drift_checks_push_out_an_apply_or_a_run_that_left_doubt() {
        let run = |index: i64| {
            let phase = if (1..=8).contains(&index) { "Failed" } else { "Succeeded" };
            serde_json::from_value(json!({
                "metadata": {"name": format!("run-{index}"), "creationTimestamp": time(at(index))},
                "spec": {"terraformRef": {"name": "x"}, "trigger": "DriftCheck", "revision": "r", "generation": 1},
                "status": {"applyStarted": index <= 8, "phase": phase},
            }))
            .unwrap()
        };
        let (kept, surplus) = sort_out((0..16).map(run).collect(), &["run-1"]);
        assert_eq!(surplus, ["run-10", "run-9", "run-3", "run-2"]);
        assert_eq!(kept.len(), 12);
    }
}
