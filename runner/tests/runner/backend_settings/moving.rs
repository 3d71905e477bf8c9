//! Moving a state into the user's own backend, and objects out of a state.

use belay_proto::failure::Kind;
use belay_proto::{Blob, Engine, OwnBackend};
use serde_json::json;

use crate::support::http_backend::HttpBackend;
use crate::support::job::{Job, ONE_RESOURCE};
use crate::support::runner::Runner;
use crate::support::servers::postgres;
use crate::support::state::{one_resource, resources};
use crate::support::{assert_failed, on_both_engines};

fn push(engine: Engine, backend: &OwnBackend, lineage: &str) -> Job {
    let job = Job::new(engine, ONE_RESOURCE).on(backend).with(|spec| spec.push_state = true);
    job.with_blob(Blob::State, one_resource(lineage))
}

async fn assert_pushes(job: &Job) {
    let (runner, result) = Runner::completed(job).await;
    assert_eq!((result.failure, result.needs_recovery), (None, false));
    let status = runner.status().await;
    let version = status.state_version.unwrap();
    assert!(version.lineage == "ours" && version.serial >= 7, "{version:?}");
    assert!(!status.state_is_empty && status.state_identity.is_some() && status.plan.is_none());
}

#[tokio::test]
async fn a_pushed_state_keeps_its_lineage_and_replaces_none_with_resources() {
    on_both_engines(async |engine| {
        let server = HttpBackend::start();
        assert_pushes(&push(engine, &server.config(), "ours")).await;
        let writes = server.store().writes;
        assert_pushes(&push(engine, &server.config(), "ours")).await;
        let (_, result) = Runner::completed(&push(engine, &server.config(), "theirs")).await;
        assert_failed(&result, Kind::StateMismatch, "already has the state ours/");
        assert_eq!((server.lock_id(), server.store().writes), (None, writes));

        let outputs = json!({ "left": { "value": 1, "type": "number" } });
        server.store().state =
            json!({ "version": 4, "lineage": "ours", "serial": 40, "outputs": outputs }).to_string().into();
        assert_pushes(&push(engine, &server.config(), "ours")).await;
        assert_eq!(resources(&server.store().state), ["one"]);
    })
    .await;
}

#[tokio::test]
async fn a_push_creates_its_workspace() {
    on_both_engines(async |engine| {
        assert_pushes(&push(engine, &postgres().await, "ours").with(|spec| spec.workspace = "blue".into()))
            .await;
    })
    .await;
}

#[tokio::test]
async fn a_plan_counts_what_it_forgets() {
    on_both_engines(async |engine| {
        let module = "removed {\n from = terraform_data.one\n lifecycle { destroy = false }\n}\n";
        let job = Job::new(engine, module).with_state(one_resource("ours").into());
        let runner = Runner::completed(&job.with(|spec| spec.plan_only = true)).await.0;
        let plan = runner.status().await.plan.unwrap();
        assert_eq!((plan.has_changes, plan.destroy, plan.forget), (true, 0, 1));
    })
    .await;
}

#[tokio::test]
async fn a_pull_says_whether_the_module_encrypts_its_state() {
    let server = HttpBackend::start();
    for (code, expected) in [(ONE_RESOURCE, false), ("terraform {\n  encryption {}\n}\n", true)] {
        let job = Job::new(Engine::Tofu, code).on(&server.config()).with(|spec| spec.pull_state = true);
        let (runner, result) = Runner::completed(&job).await;
        assert_eq!((result.failure, runner.status().await.has_encryption), (None, expected));
    }
}
