use belay_proto::failure::Kind;
use belay_proto::lock_status::State;
use belay_proto::{Engine, LockStatus};
use tonic::Code;

use crate::support::gate::Gate;
use crate::support::http_backend::HttpBackend;
use crate::support::job::{Job, ONE_RESOURCE, hostname};
use crate::support::runner::Runner;
use crate::support::servers::{Locking, new_bucket, s3_backend};
use crate::support::{assert_failed, on_both_engines};

#[tokio::test]
async fn a_held_lock_names_its_holder_and_only_its_id_frees_it() {
    on_both_engines(async |engine| {
        let mut gate = Gate::new();
        let server = HttpBackend::start();
        let holding = Runner::applying(&Job::new(engine, &gate.in_apply()).on(&server.config())).await;
        gate.reached().await;
        holding.logged("before: Creation complete").await;
        assert!(matches!(holding.lock_status(false).await.state, Some(State::HeldByThisRun(_))));
        let id = server.lock_id().unwrap();
        assert_eq!(holding.unlock(&id).await.unwrap_err().code(), Code::FailedPrecondition);

        let (runner, result) = Runner::completed(&Job::new(engine, ONE_RESOURCE).on(&server.config())).await;
        assert_failed(&result, Kind::Locked, &id);
        assert!(!result.needs_recovery, "{result:?}");
        for probe in [false, true] {
            let holder = runner.lock_status(probe).await.other_holder().unwrap().clone();
            assert_eq!((&holder.id, holder.operation.as_str()), (&id, "OperationTypeApply"));
            assert!(holder.who.ends_with(&format!("@{}", hostname())) && !holder.created.is_empty());
        }

        assert!(runner.unlock("").await.unwrap_err().message().contains("id is required"));
        assert!(runner.unlock("wrong").await.unwrap_err().message().contains(&id));
        assert_eq!(server.lock_id().as_ref(), Some(&id));
        for _held_and_then_gone in 0..2 {
            assert_eq!(runner.unlock(&id).await.unwrap(), LockStatus::free());
            assert_eq!(server.lock_id(), None);
        }
    })
    .await;
}

#[tokio::test]
async fn the_lock_is_free_after_a_run() {
    on_both_engines(async |engine| {
        let server = HttpBackend::start();
        let (runner, _) = Runner::completed(&Job::new(engine, ONE_RESOURCE).on(&server.config())).await;
        let writes = server.store().writes;
        for probe in [false, true] {
            assert_eq!(runner.lock_status(probe).await, LockStatus::free());
        }
        assert_eq!((server.lock_id(), server.store().writes), (None, writes));
    })
    .await;
}

#[tokio::test]
async fn the_lock_of_an_unreachable_backend_is_unknown() {
    on_both_engines(async |engine| {
        let server = HttpBackend::start();
        let (runner, _) = Runner::completed(&Job::new(engine, ONE_RESOURCE).on(&server.config())).await;
        server.store().drops_connections = true;
        assert!(matches!(runner.lock_status(true).await.state, Some(State::Unknown(_))));
        assert!(runner.unlock("any").await.unwrap_err().message().contains("unknown"));
    })
    .await;
}

async fn assert_unknown(job: Job) {
    let (runner, result) = Runner::completed(&job).await;
    assert_failed(&result, Kind::Plan, "Error acquiring the state lock");
    for probe in [false, true] {
        assert!(matches!(runner.lock_status(probe).await.state, Some(State::Unknown(_))));
    }
}

#[tokio::test]
async fn a_forbidden_lock_is_not_a_held_lock() {
    on_both_engines(async |engine| {
        let server = HttpBackend::start();
        server.store().forbidden = "LOCK";
        assert_unknown(Job::new(engine, ONE_RESOURCE).on(&server.config())).await;
    })
    .await;
}

#[tokio::test]
async fn a_missing_lock_table_is_not_a_held_lock() {
    on_both_engines(async |engine| {
        let s3 = new_bucket().await;
        s3.dynamodb("DeleteTable", serde_json::json!({}));
        assert_unknown(Job::new(engine, ONE_RESOURCE).on(&s3_backend(&s3, Locking::DynamoDb))).await;
    })
    .await;
}

#[tokio::test]
async fn the_lock_of_managed_state_is_not_the_runners_to_free() {
    let (runner, _) = Runner::completed(&Job::new(Engine::Tofu, ONE_RESOURCE)).await;
    assert!(matches!(runner.lock_status(false).await.state, Some(State::HeldByThisRun(_))));
    assert_eq!(runner.unlock("any").await.unwrap_err().code(), Code::FailedPrecondition);
}
