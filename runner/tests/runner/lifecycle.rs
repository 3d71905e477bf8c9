mod environment;

use belay_proto::failure::Kind;
use belay_proto::*;
use tonic::Code;

use crate::support::gate::Gate;
use crate::support::job::{Job, ONE_RESOURCE};
use crate::support::runner::{RUN, Runner};
use crate::support::state::{json, resources};
use crate::support::{assert_failed, on_both_engines};

#[tokio::test]
async fn a_module_is_created_only_when_permitted_then_left_alone_then_destroyed() {
    on_both_engines(async |engine| {
        let dir = tempfile::tempdir().unwrap();
        let file = dir.path().join("made");
        let module = r#"
            variable "file" {}
            resource "local_file" "made" {
              filename = var.file
              content  = terraform.workspace
            }
            output "hidden" {
              value     = local_file.made.content
              sensitive = true
            }"#;
        let job = Job::new(engine, module)
            .with(|spec| spec.workspace = "blue".into())
            .with_blob(Blob::Variables, serde_json::json!({ "file": file }).to_string());

        let mut runner = Runner::started(&job).await;
        let plan = runner.reaches(Phase::AwaitingApply).await.plan;
        assert_eq!(
            plan,
            Some(PlanSummary {
                has_changes: true,
                add: 1,
                outputs: 1,
                is_from_model: true,
                ..PlanSummary::default()
            })
        );
        assert!(!runner.download(Blob::Plan).await.is_empty());
        assert!(runner.descendants().is_empty() && !file.exists());
        let result = runner.complete().await;
        assert_eq!((result.failure, result.applied, result.needs_recovery), (None, true, false));
        assert_eq!(std::fs::read_to_string(&file).unwrap(), "blue");
        assert_eq!(json(&runner.download(Blob::Outputs).await)["hidden"]["value"], "blue");
        let state = runner.download(Blob::State).await;
        assert_eq!(resources(&state), ["made"]);
        assert_eq!(runner.release().await, 0);

        let job = job.with_state(state.clone());
        let result = Runner::started(&job).await.result().await;
        assert_eq!((&result.failure, result.applied), (&None, false));
        assert_eq!(result.blobs().collect::<Vec<_>>(), [Blob::Outputs]);

        let (runner, result) = Runner::completed(&job.with(|spec| spec.destroy = true)).await;
        assert_eq!((result.failure, file.exists()), (None, false));
        let emptied = runner.download(Blob::State).await;
        assert!(resources(&emptied).is_empty());
        assert_eq!(json(&emptied)["lineage"], json(&state)["lineage"]);
    })
    .await;
}

#[tokio::test]
async fn a_change_of_outputs_alone_is_a_change() {
    on_both_engines(async |engine| {
        let runner = Runner::started(&Job::new(engine, "output \"x\" { value = 1 }")).await;
        let plan = runner.reaches(Phase::AwaitingApply).await.plan;
        assert_eq!(
            plan,
            Some(PlanSummary {
                has_changes: true,
                outputs: 1,
                is_from_model: true,
                ..PlanSummary::default()
            })
        );
    })
    .await;
}

#[tokio::test]
async fn calls_in_the_wrong_phase_or_for_another_run_are_refused() {
    let mut gate = Gate::new();
    let job = Job::new(Engine::Tofu, &(gate.in_plan() + ONE_RESOURCE));
    let runner = Runner::started(&job).await;
    gate.reached().await;
    assert_eq!(runner.start_as(RUN, &job).await.unwrap().phase(), Phase::Planning);
    let release =
        runner.client().release(ReleaseRequest { run_id: RUN.into(), stay_millis: 0 }).await.map(drop);
    let upload = runner.upload(Blob::Variables, transfer::chunks("{}".into())).await;
    for refused in [runner.start_as("another", &job).await.map(drop), runner.apply().await, release, upload] {
        assert_eq!(refused.unwrap_err().code(), Code::FailedPrecondition);
    }
    gate.open();
    runner.reaches(Phase::AwaitingApply).await;
    let other_run = runner.client().apply(ApplyRequest { run_id: "another".into() }).await;
    assert_eq!(other_run.unwrap_err().code(), Code::NotFound);
    assert_eq!(runner.status().await.phase(), Phase::AwaitingApply);
}

#[tokio::test]
async fn a_repeated_start_or_apply_changes_nothing() {
    let job = Job::new(Engine::Tofu, ONE_RESOURCE);
    let runner = Runner::started(&job).await;
    let result = runner.complete().await;
    runner.apply().await.unwrap();
    assert_eq!(runner.start_as(RUN, &job).await.unwrap().result, Some(result));
    assert_eq!(runner.logged("==> Finished").await.matches("Creation complete").count(), 1);
}

#[tokio::test]
async fn events_replay_from_any_number() {
    let (runner, _) = Runner::completed(&Job::new(Engine::Tofu, ONE_RESOURCE)).await;
    let all = runner.events(0).await;
    for (index, event) in all.iter().enumerate() {
        assert_eq!(event.number, index as u64);
        assert_eq!(runner.events(event.number).await, all[index..]);
    }
}

#[tokio::test]
async fn a_dropped_connection_cancels_nothing() {
    on_both_engines(async |engine| {
        let mut gate = Gate::new();
        let runner = Runner::applying(&Job::new(engine, &gate.in_apply())).await;
        let events = runner.client().events(EventsRequest { run_id: RUN.into(), from: 0 }).await.unwrap();
        gate.reached().await;
        drop(events);
        assert_eq!(runner.status().await.stop, None);
        gate.open();
        assert_eq!(runner.result().await.failure, None);
        assert_eq!(resources(&runner.download(Blob::State).await), ["after", "before"]);
    })
    .await;
}

#[tokio::test]
async fn a_failed_apply_offers_what_it_made() {
    on_both_engines(async |engine| {
        let failing = r#"resource "terraform_data" "two" {
          depends_on = [terraform_data.one]
          provisioner "local-exec" { command = "exit 7" }
        }"#;
        let (mut runner, result) =
            Runner::completed(&Job::new(engine, &[ONE_RESOURCE, failing].concat())).await;
        assert_failed(&result, Kind::Apply, "exit status 7");
        assert!(!result.applied && !result.needs_recovery, "{result:?}");
        assert_eq!(resources(&runner.download(Blob::State).await), ["one", "two"]);
        assert_eq!(runner.release().await, 1);
    })
    .await;
}
