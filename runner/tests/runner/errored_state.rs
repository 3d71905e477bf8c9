//! The rescue of a state that the user's own backend refused.

use belay_proto::failure::Kind;
use belay_proto::{Blob, Engine, Phase, RunResult};

use crate::support::gate::Gate;
use crate::support::http_backend::HttpBackend;
use crate::support::job::{Job, ONE_RESOURCE};
use crate::support::runner::Runner;
use crate::support::state::{json, resources};
use crate::support::{assert_failed, on_both_engines};

/// Applies `module` and the gate's resources while the server stops taking writes. Returns the recovery.
async fn refused_mid_apply(engine: Engine, server: &HttpBackend, module: &str) -> Job {
    let mut gate = Gate::new();
    let job = Job::new(engine, &(gate.in_apply() + module)).on(&server.config());
    let runner = Runner::applying(&job).await;
    gate.reached().await;
    server.store().forbidden = "POST";
    gate.open();
    let result = runner.result().await;
    assert_failed(&result, Kind::Apply, "errored.tfstate");
    assert!(result.needs_recovery, "{result:?}");
    server.store().forbidden = "";
    job.recovery()
        .with_blob(Blob::Plan, runner.download(Blob::Plan).await)
        .with_blob(Blob::ErroredState, runner.download(Blob::State).await)
}

async fn outcome(job: &Job) -> RunResult {
    Runner::completed(job).await.1
}

async fn apply(engine: Engine, server: &HttpBackend, module: &str) {
    Runner::applies(&Job::new(engine, module).on(&server.config())).await;
}

async fn outcome_without_a_write(recovery: &Job, server: &HttpBackend) -> RunResult {
    let writes = server.store().writes;
    let result = outcome(recovery).await;
    assert_eq!((server.lock_id(), server.store().writes), (None, writes));
    result
}

#[tokio::test]
async fn a_refused_first_state_is_pushed_once() {
    on_both_engines(async |engine| {
        let server = HttpBackend::start();
        let recovery = refused_mid_apply(engine, &server, "").await;
        assert_eq!(outcome(&recovery).await.failure, None);
        assert_eq!(resources(&server.store().state), ["after", "before"]);
        assert_eq!(outcome_without_a_write(&recovery, &server).await.failure, None);
    })
    .await;
}

#[tokio::test]
async fn a_refused_state_is_pushed_when_the_backend_takes_it_and_never_over_its_descendant() {
    on_both_engines(async |engine| {
        let server = HttpBackend::start();
        apply(engine, &server, ONE_RESOURCE).await;
        let recovery = refused_mid_apply(engine, &server, ONE_RESOURCE).await;
        server.store().forbidden = "POST";
        assert_failed(&outcome(&recovery).await, Kind::Recovery, "403");
        server.store().forbidden = "";
        assert_eq!(outcome(&recovery).await.failure, None);
        assert_eq!(resources(&server.store().state), ["after", "before", "one"]);
        assert_eq!(outcome_without_a_write(&recovery, &server).await.failure, None);

        let more = ["one", "before", "after", "more"].map(|name| ONE_RESOURCE.replace("one", name));
        apply(engine, &server, &more.concat()).await;
        assert_failed(&outcome_without_a_write(&recovery, &server).await, Kind::StateMoved, "Someone else");
    })
    .await;
}

#[tokio::test]
async fn a_refused_state_is_not_pushed_over_a_diverged_or_foreign_one() {
    on_both_engines(async |engine| {
        let server = HttpBackend::start();
        apply(engine, &server, ONE_RESOURCE).await;
        let recovery = refused_mid_apply(engine, &server, ONE_RESOURCE).await;
        apply(engine, &server, &ONE_RESOURCE.replace("one", "theirs")).await;
        let refused_serial = json(&recovery.blobs.last().unwrap().1)["serial"].as_u64().unwrap();
        let their_serial = json(&server.store().state)["serial"].as_u64().unwrap();
        for serial in [their_serial, refused_serial, refused_serial + 1] {
            let mut diverged = json(&server.store().state);
            diverged["serial"] = serial.into();
            server.store().state = diverged.to_string().into();
            assert_failed(
                &outcome_without_a_write(&recovery, &server).await,
                Kind::StateMoved,
                "Someone else",
            );
        }
        let mut foreign = json(&server.store().state);
        foreign["lineage"] = "foreign".into();
        foreign["serial"] = 1.into();
        server.store().state = foreign.to_string().into();
        assert_failed(&outcome_without_a_write(&recovery, &server).await, Kind::StateMoved, "lineage");
    })
    .await;
}

#[tokio::test]
async fn without_a_readable_plan_a_refused_state_is_not_pushed_over_a_later_one_with_a_lower_serial() {
    on_both_engines(async |engine| {
        let server = HttpBackend::start();
        apply(engine, &server, ONE_RESOURCE).await;
        let mut recovery = refused_mid_apply(engine, &server, ONE_RESOURCE).await;
        for (blob, content) in &mut recovery.blobs {
            let mut bytes = content.to_vec();
            if *blob == Blob::ErroredState {
                let mut state = json(content);
                state["serial"] = 50.into();
                bytes = state.to_string().into();
            }
            // The plan is a zip file, which then lacks one of its members.
            while let Some(at) = bytes.windows(12).position(|name| name == b"tfstate-prev") {
                bytes[at] = b'x';
            }
            *content = bytes.into();
        }
        let before = server.store().state.clone();
        apply(engine, &server, &(ONE_RESOURCE.to_owned() + &ONE_RESOURCE.replace("one", "theirs"))).await;
        assert_failed(&outcome_without_a_write(&recovery, &server).await, Kind::StateMoved, "theirs");
        server.store().state = before;
        assert_eq!(outcome(&recovery).await.failure, None);
        assert_eq!(resources(&server.store().state), ["after", "before", "one"]);
    })
    .await;
}

#[tokio::test]
async fn an_encrypted_state_is_pushed_once_and_stays_encrypted() {
    let encryption = r#"terraform {
      encryption {
        key_provider "pbkdf2" "key" {
          passphrase = "a passphrase for this test"
          iterations = 200000
        }
        method "aes_gcm" "method" { keys = key_provider.pbkdf2.key }
        state {
          method   = method.aes_gcm.method
          enforced = true
        }
      }
    }"#;
    let server = HttpBackend::start();
    let recovery = refused_mid_apply(Engine::Tofu, &server, encryption).await;
    assert_eq!(outcome(&recovery).await.failure, None);
    assert!(json(&server.store().state)["encrypted_data"].is_string());
    assert_eq!(outcome_without_a_write(&recovery, &server).await.failure, None);
    let next = Runner::started(&Job::new(Engine::Tofu, encryption).on(&server.config())).await;
    assert_eq!(next.reaches(Phase::AwaitingApply).await.plan.unwrap().destroy, 2);
}
