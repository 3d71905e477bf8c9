//! `TerraformRun`s and their logs. Nothing rests on them, so a failure here is logged and never stops a run.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use belay_api::names::{DELETED_WITH_OBJECT_LABEL, RUN_LABEL, TERRAFORM_UID_LABEL};
use belay_api::{LOG_KEY, NameRef, RunPhase, TerraformRun, TerraformRunSpec, TerraformRunStatus, log_name};
use belay_core::model::api_error::is_namespace_terminating;
use belay_core::model::{Result, Run};
use belay_core::status::run_object;
use belay_store::api::{NOT_FOUND, create_if_absent, ignore_status};
use belay_store::gzip;
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::{DeleteParams, ListParams, Patch, PatchParams};
use kube::core::DeserializeGuard;
use kube::{Resource, ResourceExt};
use tracing::warn;

use super::detached;
use super::object::ObjectClient;
use super::reconciler::Scope;
use crate::cache::objects::{EndedRun, RunObjects};
use crate::context::Context;

const KEPT_OF_EACH_KIND: usize = 5;
/// For the last events of a runner that has finished, which travel apart from its status.
const CATCH_UP_TIMEOUT: Duration = Duration::from_secs(15);

/// Counted apart, so that neither retries nor empty drift checks push out the last apply that worked.
#[derive(PartialEq, Eq, Hash)]
enum Kind {
    /// Named by an uncertain change or by the pending plan.
    Cited,
    Applied,
    FailedToApply,
    Other,
}

pub async fn create(client: ObjectClient<'_>, run: &Run, known: &mut RunObjects) {
    if known.current.as_ref().is_some_and(|current| current.name == run.name) {
        return;
    }
    let spec = TerraformRunSpec {
        terraform_ref: NameRef { name: client.object.name_any() },
        trigger: run.trigger,
        revision: run.inputs.revision.clone(),
        generation: run.generation,
    };
    let object = TerraformRun { metadata: detached::metadata(client.object, &run.name), spec, status: None };
    let created = belay_store::api::create(&client.api(), &object).await;
    known.current = created.as_ref().ok().and_then(|created| created.owner_ref(&()));
    known.written = None;
    if !detached::is_wanted(client.object) {
        known.are_detached = false;
    }
    log_failure(ignore_status(kube::core::response::reason::ALREADY_EXISTS, created));
}

pub async fn update(scope: Scope<'_>, run: &Run, status: &TerraformRunStatus, known: &mut RunObjects) {
    let mut status = Box::new(status.clone());
    scope.context.sessions.log(scope.key, &run.id, |log| {
        // With no event yet, as after a restart, what an earlier controller wrote must stand.
        if log.next > 0 {
            status.phases = log.phases(run.created_at, run.outcome().map(|outcome| outcome.at));
            status.progress = log.progress();
        }
    });
    if known.written.as_ref() == Some(&status) {
        return;
    }
    let patch = Patch::Merge(serde_json::json!({ "status": status }));
    let api = scope.client().api::<TerraformRun>();
    let written =
        ignore_status(NOT_FOUND, api.patch_status(&run.name, &PatchParams::default(), &patch).await);
    known.written = written.is_ok().then_some(status);
    if known.written.is_none() && run.outcome().is_some() {
        known.ended = None;
    }
    log_failure(written);
}

/// Stores the log as the runner redacted it, unless this session has done so.
pub async fn store_log(scope: Scope<'_>, known: &RunObjects, catch_up: bool) -> Result<()> {
    let Scope { context: Context { sessions, .. }, key, .. } = scope;
    let run = scope.run()?;
    if sessions.log(key, &run.id, |log| log.log_is_stored) != Some(false) {
        return Ok(());
    }
    if catch_up {
        sessions.catch_up(key, &run.id, CATCH_UP_TIMEOUT).await;
    }
    let Some(text) = sessions.log(key, &run.id, |log| log.log()).filter(|text| !text.is_empty()) else {
        return Ok(());
    };
    let mut metadata = detached::metadata(scope.object, &log_name(&run.name));
    metadata.labels.get_or_insert_default().insert(RUN_LABEL.to_owned(), run.name.clone());
    if let Some(run_object) = known.current.clone().filter(|current| current.name == run.name) {
        metadata.owner_references = Some(vec![run_object]);
        metadata.labels.get_or_insert_default().remove(DELETED_WITH_OBJECT_LABEL);
    }
    let compressed = gzip::compress(text.into()).await?;
    let binary_data = Some(BTreeMap::from([(LOG_KEY.to_owned(), ByteString(compressed.into()))]));
    let config_map = ConfigMap { metadata, binary_data, immutable: Some(true), data: None };
    match create_if_absent(&scope.client().api(), &config_map).await {
        Err(error) if is_namespace_terminating(&error) => {}
        created => created?,
    }
    sessions.log(key, &run.id, |log| log.log_is_stored = true);
    Ok(())
}

/// If this process did not create the run's object, the next pruning lists them all.
pub fn note_ended(known: &mut RunObjects, run: &Run) {
    known.written = None;
    if known.current.take().is_none_or(|current| current.name != run.name) {
        known.ended = None;
    }
    if let Some(ended) = &mut known.ended {
        ended.push(EndedRun { owns_log: true, ..ended_run(run.name.clone(), run_object::derive(run)) });
    }
}

pub async fn prune(client: ObjectClient<'_>, latest: Option<&Run>, cited: &[String], known: &mut RunObjects) {
    let prune = async {
        let was_listed = known.ended.is_some();
        let runs = match known.ended.take() {
            Some(runs) => runs,
            None => {
                let listed = list(client, latest).await?;
                known.are_detached = !listed.iter().any(|run| client.owns(run));
                listed
                    .into_iter()
                    .map(|run| ended_run(run.name_any(), run.status.unwrap_or_default()))
                    .collect()
            }
        };
        let (kept, surplus) = partition_for_pruning(runs, cited);
        let params = DeleteParams::default();
        for run in surplus {
            ignore_status(
                NOT_FOUND,
                client.api::<DeserializeGuard<TerraformRun>>().delete(&run.name, &params).await,
            )?;
            if was_listed && !run.owns_log {
                ignore_status(
                    NOT_FOUND,
                    client.api::<ConfigMap>().delete(&log_name(&run.name), &params).await,
                )?;
            }
        }
        if !was_listed {
            delete_other_logs(client, &kept).await?;
        }
        known.ended = Some(kept);
        Ok(())
    };
    log_failure(prune.await);
    if detached::is_wanted(client.object) && !known.are_detached {
        log_failure(detach_all(client).await.map(|()| known.are_detached = true));
    }
}

/// The runs from before the object was set to destroy on deletion must stay for that destroy too.
async fn detach_all(client: ObjectClient<'_>) -> kube::Result<()> {
    let selector = ListParams::default().labels(&format!("{TERRAFORM_UID_LABEL}={}", client.uid()));
    for run in client.api::<TerraformRun>().list_metadata(&selector).await? {
        if client.owns(&run) {
            detached::detach_run(client, &run.name_any()).await?;
        }
    }
    Ok(())
}

/// Oldest first. For a consistent list, the API server may read every run of the namespace from etcd. So its cache is
/// used, if that has the end of the latest run.
async fn list(client: ObjectClient<'_>, latest: Option<&Run>) -> kube::Result<Vec<TerraformRun>> {
    let selector = ListParams::default().labels(&format!("{TERRAFORM_UID_LABEL}={}", client.uid()));
    let is_latest = |run: &TerraformRun| {
        run.metadata.name.as_ref() == latest.map(|latest| &latest.name)
            && run.status.as_ref().is_some_and(|status| status.finished_at.is_some())
    };
    let mut runs = Vec::new();
    for params in [selector.clone().match_any(), selector] {
        let listed = client.api::<DeserializeGuard<TerraformRun>>().list(&params).await?;
        runs = listed.into_iter().filter_map(|guard| guard.0.ok()).collect();
        if runs.iter().any(is_latest) {
            break;
        }
    }
    runs.sort_by_key(ResourceExt::creation_timestamp);
    Ok(runs)
}

/// A stale list can only make this leave a log, which then goes with its run or its object.
async fn delete_other_logs(client: ObjectClient<'_>, kept: &[EndedRun]) -> kube::Result<()> {
    let logs = client.api::<ConfigMap>();
    let selector =
        ListParams::default().labels(&format!("{TERRAFORM_UID_LABEL}={},{RUN_LABEL}", client.uid()));
    for log in logs.list_metadata(&selector.match_any()).await? {
        let Some(run) = log.labels().get(RUN_LABEL) else { continue };
        if log.name_any() == log_name(run) && kept.iter().all(|kept| kept.name != *run) {
            ignore_status(NOT_FOUND, logs.delete(&log.name_any(), &DeleteParams::default()).await)?;
        }
    }
    Ok(())
}

fn ended_run(name: String, status: TerraformRunStatus) -> EndedRun {
    EndedRun {
        name,
        apply_started: status.apply_started == Some(true),
        has_succeeded: status.phase == Some(RunPhase::Succeeded),
        owns_log: false,
    }
}

fn log_failure(result: kube::Result<()>) {
    if let Some(error) = result.err().filter(|error| !is_namespace_terminating(error)) {
        warn!(%error, "cannot keep the history of runs");
    }
}

/// The runs that stay, and those that go. All three lists are oldest first.
fn partition_for_pruning(runs: Vec<EndedRun>, cited: &[String]) -> (Vec<EndedRun>, Vec<EndedRun>) {
    let mut counts: HashMap<Kind, usize> = HashMap::new();
    let (mut kept, mut surplus): (Vec<_>, Vec<_>) = runs.into_iter().rev().partition(|run| {
        let kind = match run {
            EndedRun { apply_started: true, has_succeeded: true, .. } => Kind::Applied,
            _ if cited.contains(&run.name) => Kind::Cited,
            EndedRun { apply_started: true, .. } => Kind::FailedToApply,
            _ => Kind::Other,
        };
        let count = counts.entry(kind).or_default();
        *count += 1;
        *count <= KEPT_OF_EACH_KIND
    });
    kept.reverse();
    surplus.reverse();
    (kept, surplus)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn neither_retries_nor_drift_checks_push_out_an_apply_or_a_cited_run() {
        let run = |index: i64| EndedRun {
            name: format!("run-{index}"),
            apply_started: index <= 8,
            has_succeeded: !(1..=8).contains(&index),
            owns_log: true,
        };
        let (kept, surplus) = partition_for_pruning((0..16).map(run).collect(), &["run-1".to_owned()]);
        assert_eq!(
            surplus.iter().map(|run| &run.name).collect::<Vec<_>>(),
            ["run-2", "run-3", "run-9", "run-10"]
        );
        assert_eq!(kept.len(), 12);
    }
}
