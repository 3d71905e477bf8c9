//! Gives what the runner of release 775f34c wrote to the current binary, with both real engines. The files are in
//! `tests/fixtures`.
#![cfg(test)]

#[allow(dead_code, reason = "shared with the tests of the runner's service")]
#[path = "../runner/support/mod.rs"]
mod support;

mod fixtures;
mod once;

use belay_proto::{Blob, Phase};
use bytes::Bytes;
use prost::Message;
use serde_json::Value;

use crate::support::on_both_engines;
use crate::support::runner::Runner;
use crate::support::state::json;

#[tokio::test]
async fn a_journal_and_its_plan_rebuild_the_state_that_the_release_rebuilt() {
    on_both_engines(async |engine| {
        let record = fixtures::document("records/killed", engine);
        let crashed = &record["wreck"]["dead"];
        let history = fixtures::document("states/killed", engine);
        let [before, rebuilt] = [0, 1].map(|index| fixtures::unpacked(&history["versions"][index]["blob"]));
        let recovery = fixtures::job(crashed)
            .recovery()
            .with_state(before)
            .with_blob(Blob::Plan, fixtures::blob(&crashed["plan"]))
            .with_blob(Blob::Journal, fixtures::journal(crashed));

        let runner = Runner::started(&recovery).await;
        let result = runner.result().await;
        assert_eq!(result.failure, None);
        let uncertain: Vec<_> = result.uncertain.iter().map(|change| change.address.as_str()).collect();
        assert_eq!(uncertain, ["time_sleep.slow"]);
        let state = json(&runner.download(Blob::State).await);
        assert_eq!(state, json(&rebuilt));
        assert_eq!(attributes(&state, "replaced")["prefix"], "new");
        assert_eq!(attributes(&state, "updated")["destroy_duration"], "2ms");
        assert!(attributes(&state, "created")["result"].is_string());
        assert!(attributes(&state, "deleted").is_null());
    })
    .await;
}

/// The plan names the path of managed state in a pod, so only `make test-upgrade` can apply one.
#[tokio::test]
async fn a_plan_that_waited_for_approval_is_loaded_unchanged() {
    on_both_engines(async |engine| {
        let record = fixtures::document("records/waiting", engine);
        let run = &record["pending"]["run"];
        let stored = fixtures::blob(&run["parked"]["plan"]);
        let job =
            fixtures::job(run).with(|spec| spec.apply_saved = true).with_blob(Blob::Plan, stored.clone());

        let runner = Runner::started(&job).await;
        let summary = runner.reaches(Phase::AwaitingApply).await.plan.unwrap();
        assert_eq!([summary.add, summary.change, summary.destroy], [3, 0, 0]);
        let [stored, offered] = [stored, runner.download(Blob::Plan).await].map(PlanBundle::decode);
        let stored = stored.unwrap();
        let offered = offered.unwrap();
        assert!(!stored.plan.is_empty() && !stored.lock_file.is_empty());
        assert!(offered == stored);
    })
    .await;
}

#[tokio::test]
async fn a_plan_that_waited_for_approval_passes_its_first_check() {
    on_both_engines(async |engine| {
        let record = fixtures::document("records/waiting", engine);
        let run = &record["pending"]["run"];
        let job = fixtures::job(run)
            .with(|spec| (spec.apply_saved, spec.confirm_saved, spec.plan_only) = (true, true, true))
            .with_blob(Blob::Plan, fixtures::blob(&run["parked"]["plan"]));

        let (runner, result) = Runner::completed(&job).await;
        assert_eq!(result.failure, None);
        let status = runner.status().await;
        assert!(status.plan.unwrap().is_from_model && !status.plan_report.unwrap().digest.is_empty());
    })
    .await;
}

/// The parts of a stored plan that the recovery of its apply needs.
#[derive(PartialEq, Message)]
struct PlanBundle {
    #[prost(bytes = "bytes", tag = "2")]
    plan: Bytes,
    #[prost(bytes = "bytes", tag = "3")]
    lock_file: Bytes,
    #[prost(bool, tag = "4")]
    protected: bool,
}

/// The attributes of the first instance of the resource with this name, or null.
fn attributes(state: &Value, name: &str) -> Value {
    let resource = state["resources"].as_array().unwrap().iter().find(|resource| resource["name"] == name);
    resource.map(|resource| resource["instances"][0]["attributes"].clone()).unwrap_or_default()
}
