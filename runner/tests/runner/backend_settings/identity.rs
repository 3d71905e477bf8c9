//! Which state a run uses, and what it finds there.

use belay_proto::failure::Kind;
use belay_proto::{Engine, OwnBackend, StateIdentity, StateVersion};

use crate::support::http_backend::HttpBackend;
use crate::support::job::{Job, ONE_RESOURCE, hostname, user_backend};
use crate::support::runner::{Options, Runner};
use crate::support::{assert_failed, on_both_engines};

fn pull(engine: Engine, backend: &OwnBackend) -> Job {
    Job::new(engine, ONE_RESOURCE).on(backend).with(|spec| spec.pull_state = true)
}

#[tokio::test]
async fn a_state_has_one_identity_on_both_engines_wherever_its_settings_come_from() {
    let server = HttpBackend::start();
    let first = Runner::completed(&pull(Engine::Tofu, &server.config_with(&[("password", "old")]))).await.0;
    let status = first.status().await;
    assert!(status.state_is_empty && status.state_is_blank && status.state_version.is_some());

    let address = server.config().settings[0].value.replace("//", "//me:new@") + "/";
    let second =
        Runner::spawn_with(Options { env: &[("TF_HTTP_ADDRESS", &address)], ..Options::default() }).await;
    let backend =
        OwnBackend { expected_identity: status.state_identity.clone(), ..user_backend("http", &[]) };
    second.start(&Job::new(Engine::Terraform, ONE_RESOURCE).on(&backend)).await;
    assert_eq!(second.complete().await.failure, None);
    let applied = second.status().await;
    assert!(applied.state_identity.is_some() && !applied.state_is_empty);
    assert_eq!(applied.state_identity, status.state_identity);
}

#[tokio::test]
async fn a_run_that_leads_to_another_state_frees_no_lock_and_writes_nothing() {
    on_both_engines(async |engine| {
        let server = HttpBackend::start();
        let lock = serde_json::json!({ "ID": "dead", "Who": format!("me@{}", hostname()) });
        server.store().lock = Some(lock.to_string().into());
        let expected = StateIdentity { id: "other".into(), description: "s3 (bucket=b)".into() };
        let backend = OwnBackend { expected_identity: Some(expected), ..server.config() };
        let job = Job::new(engine, ONE_RESOURCE).on(&backend);
        let broken = Job::new(engine, "module \"m\" { source = \"./missing\" }").on(&backend);
        for job in [job.recovery(), broken.recovery(), job] {
            let (runner, result) = Runner::completed(&job).await;
            let both = "s3 (bucket=b), but its settings lead to http (address=127.0.0.1:";
            assert_failed(&result, Kind::StateMismatch, both);
            assert!(runner.status().await.state_identity.is_some());
        }
        assert_eq!((server.lock_id().as_deref(), server.store().writes), (Some("dead"), 0));
    })
    .await;
}

#[tokio::test]
async fn a_run_that_expects_a_state_fails_if_the_state_is_missing() {
    let expected_state = Some(StateVersion { lineage: "known".into(), serial: 1 });
    let backend = OwnBackend { expected_state, ..HttpBackend::start().config() };
    let (_, result) = Runner::completed(&pull(Engine::Tofu, &backend)).await;
    assert_failed(&result, Kind::StateMismatch, "does not descend from known/1");
}

#[tokio::test]
async fn a_run_that_expects_a_state_does_not_plan_if_it_cannot_read_the_state() {
    let expected_state = Some(StateVersion { lineage: "known".into(), serial: 1 });
    let backend = OwnBackend { expected_state, ..HttpBackend::start().config() };
    let script =
        "[ \"$1\" = state ] && echo 'The backend is down' >&2 && exit 1\nPATH=${PATH#*:} exec tofu \"$@\"";
    let runner = Runner::spawn_with(Options { fake_engine: Some(script), ..Options::default() }).await;
    runner.start(&Job::new(Engine::Tofu, ONE_RESOURCE).on(&backend)).await;
    assert_failed(&runner.complete().await, Kind::Plan, "The backend is down");
    assert_eq!(runner.status().await.plan, None);
}
