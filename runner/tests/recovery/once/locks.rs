//! Which locks `once` frees on a machine that others use too.

use belay_proto::Engine;
use serde_json::json;

use super::{Folder, PETS};
use crate::fake_controller::objects;
use crate::support::gate::Gate;
use crate::support::http_backend::HttpBackend;
use crate::support::job::{ONE_RESOURCE, hostname};
use crate::support::on_both_engines;
use crate::support::servers::{Locking, new_bucket};
use crate::support::state;
use crate::write_gate::WriteGate;

/// Rewrites the record in the form of release 775f34c, which stored a time in place of the lock's id.
pub fn as_released(folder: &Folder) {
    let mut record = state::json(folder.read("journal/run.json").as_bytes());
    let old = ["dir", "engine", "workspace", "private_hostnames"];
    record.as_object_mut().unwrap().retain(|name, _| old.contains(&name.as_str()));
    let (began, now) = (jiff::Timestamp::UNIX_EPOCH, jiff::Timestamp::now());
    record["claim"] = json!({ "hostname": hostname(), "began": began, "seen_holding": now });
    folder.write("journal/run.json", &record.to_string());
}

async fn killed(engine: Engine, server: &HttpBackend) -> Folder {
    let mut gate = WriteGate::new();
    let folder = Folder::new(engine, &(gate.resource("random_pet.pets") + PETS)).on(server);
    folder.kill_at(&mut gate, &["apply"]).await;
    folder
}

/// The lock of an engine on the same host, which began to wait when the holder took its lock.
fn waiters_lock(server: &HttpBackend) -> Option<Vec<u8>> {
    let mut lock = state::json(server.store().lock.as_ref().unwrap());
    lock["ID"] = "waiter".into();
    Some(lock.to_string().into())
}

#[tokio::test]
async fn the_lock_of_an_engine_that_waited_during_the_crashed_run_is_kept() {
    on_both_engines(async |engine| {
        let server = HttpBackend::start();
        let folder = killed(engine, &server).await;
        let waiters = waiters_lock(&server);
        server.store().lock = waiters;
        let message = folder.once(&["plan"], 1).await;
        assert!(message.contains("lock id waiter") && message.contains("had another id"), "{message}");
        assert_eq!(server.lock_id().unwrap(), "waiter");
    })
    .await;
}

#[tokio::test]
async fn a_journal_of_the_release_frees_one_lock_and_not_the_next() {
    let server = HttpBackend::start();
    let folder = killed(Engine::Tofu, &server).await;
    as_released(&folder);
    let waiters = waiters_lock(&server);
    server.store().lock_once_unlocked = waiters;
    for _ in 0..2 {
        assert!(folder.once(&["plan"], 1).await.contains("lock id waiter"));
        assert_eq!(server.lock_id().unwrap(), "waiter");
    }
    server.store().lock = None;
    folder.once(&["plan"], 0).await;
    assert_eq!(objects(&server.store().state), ["pets[0]", "pets[1]"]);
}

#[tokio::test]
async fn a_lock_that_names_the_servers_own_user_is_freed() {
    on_both_engines(async |engine| {
        let server = HttpBackend::start();
        server.store().who = Some("jane");
        killed(engine, &server).await.once(&["plan"], 0).await;
        assert_eq!(server.lock_id(), None);
        assert_eq!(objects(&server.store().state), ["pets[0]", "pets[1]"]);
    })
    .await;
}

#[tokio::test]
async fn a_lock_on_s3_is_freed_by_its_id_whatever_timeout_the_user_has_set() {
    on_both_engines(async |engine| {
        let s3 = new_bucket().await;
        let locking = if engine == Engine::Tofu { Locking::DynamoDb } else { Locking::LockFile };
        let settings = s3.settings("state", locking).into_iter();
        let options: String =
            settings.map(|(key, value)| format!(" '-backend-config={key}={value}'")).collect();
        let mut gate = WriteGate::new();
        let folder = Folder::new(engine, &(gate.resource("") + "terraform {\n backend \"s3\" {}\n}\n"))
            .with("AWS_EC2_METADATA_DISABLED", "true")
            .with("TF_CLI_ARGS_init", &options)
            .with("TF_WORKSPACE", "blue");
        let waiting =
            folder.with("TF_CLI_ARGS", "-lock-timeout=1h").with("TF_CLI_ARGS_state_rm", "-lock-timeout=1h");
        waiting.kill_at(&mut gate, &["apply"]).await;
        assert!(s3.lock_id("env:/blue/state").is_some());
        folder.once(&["plan"], 0).await;
        assert_eq!(s3.lock_id("env:/blue/state"), None);
    })
    .await;
}

#[tokio::test]
async fn a_killed_plan_without_the_lock_is_no_obstacle_to_credentials_that_cannot_lock() {
    let server = HttpBackend::start();
    server.store().forbidden = "LOCK";
    let mut gate = Gate::new();
    let folder =
        Folder::new(Engine::Tofu, &gate.in_plan()).on(&server).with("TF_CLI_ARGS_plan", "-lock=false");
    let run = folder.start(&["plan"]);
    gate.reached().await;
    drop(run);
    gate.open();
    folder.once(&["plan"], 0).await;
}

#[tokio::test]
async fn a_lock_whose_grant_was_lost_is_freed_by_the_next_job_under_a_private_hostname() {
    let server = HttpBackend::start();
    let folder = Folder::new(Engine::Tofu, ONE_RESOURCE).on(&server);
    server.store().loses_next_grant = true;
    folder.once(&["apply", "--private-hostname"], 1).await;
    assert!(server.lock_id().is_some());
    folder.once(&["apply"], 0).await;
    assert_eq!(server.lock_id(), None);
}
