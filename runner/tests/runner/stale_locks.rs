//! Recoveries on the user's own backend. Every engine here has this machine's name in its lock, so a recovery that is
//! given another hostname sees someone else's lock.

use belay_proto::failure::Kind;
use belay_proto::{BackendSetting, Blob, Engine, LockStatus, OwnBackend, RunResult};
use serde_json::json;

use crate::support::gate::Gate;
use crate::support::http_backend::HttpBackend;
use crate::support::job::{Job, ONE_RESOURCE, hostname};
use crate::support::runner::{Options, Runner};
use crate::support::servers::{self, Locking, S3, new_bucket, s3_backend};
use crate::support::{assert_failed, eventually, on_both_engines};

async fn outcome(job: &Job) -> RunResult {
    Runner::completed(job).await.1
}

/// Returns the job, which can run to its end from now on.
async fn killed_in_plan(engine: Engine, backend: &OwnBackend) -> (Job, Gate) {
    let mut gate = Gate::new();
    let job = Job::new(engine, &gate.in_plan()).on(backend);
    let runner = Runner::started(&job).await;
    gate.reached().await;
    drop(runner);
    gate.open();
    (job, gate)
}

async fn assert_frees(recovery: &Job, lock_id: impl Fn() -> Option<String>) {
    let id = lock_id().expect("the crashed run left a lock");
    let (runner, result) = Runner::completed(recovery).await;
    assert_eq!((result.failure, result.freed_lock_id, result.needs_recovery), (None, id, false));
    assert_eq!((lock_id(), runner.lock_status(false).await), (None, LockStatus::free()));
}

async fn assert_frees_only_a_crashed_runs_lock(
    job: impl Fn(&str) -> Job,
    lock_id: impl Fn() -> Option<String>,
) {
    let mut gate = Gate::new();
    let job = job(&gate.in_apply());
    let runner = Runner::applying(&job).await;
    gate.reached().await;
    let id = lock_id().unwrap();
    assert_failed(&outcome(&job.recovery_of("another-host")).await, Kind::Locked, &id);
    assert_eq!(lock_id(), Some(id));

    drop(runner);
    gate.open();
    assert_frees(&job.recovery(), lock_id).await;
    let again = outcome(&job.recovery()).await;
    assert_eq!((again.failure, again.freed_lock_id.as_str()), (None, ""));
    Runner::applies(&job).await;
}

#[tokio::test]
async fn on_http_only_a_crashed_runs_lock_is_freed() {
    on_both_engines(async |engine| {
        let server = HttpBackend::start();
        assert_frees_only_a_crashed_runs_lock(
            |module| Job::new(engine, module).on(&server.config()),
            || server.lock_id(),
        )
        .await;
    })
    .await;
}

#[tokio::test]
async fn on_s3_with_dynamodb_only_a_crashed_runs_lock_is_freed() {
    on_both_engines(async |engine| {
        let s3 = new_bucket().await;
        let job = |module: &str| Job::new(engine, module).on(&s3_backend(&s3, Locking::DynamoDb));
        assert_frees_only_a_crashed_runs_lock(job, || s3.lock_id("state")).await;
    })
    .await;
}

#[tokio::test]
async fn on_s3_with_a_lockfile_only_a_crashed_runs_lock_is_freed_in_its_own_workspace() {
    on_both_engines(async |engine| {
        let s3 = new_bucket().await;
        let job = |module: &str| {
            Job::new(engine, module)
                .on(&s3_backend(&s3, Locking::LockFile))
                .with(|spec| spec.workspace = "blue".into())
        };
        assert_frees_only_a_crashed_runs_lock(job, || s3.lock_id("env:/blue/state")).await;
    })
    .await;
}

#[tokio::test]
async fn on_pg_a_live_lock_is_reported_and_a_stale_one_goes_with_its_session() {
    on_both_engines(async |engine| {
        let mut gate = Gate::new();
        let job = Job::new(engine, &gate.in_apply()).on(&servers::postgres().await);
        let runner = Runner::applying(&job).await;
        gate.reached().await;
        // The engine reports the caller's own hostname here, which is also the crashed host's name.
        assert_failed(&outcome(&job.recovery()).await, Kind::Locked, "someone else");
        drop(runner);
        gate.open();
        let recovered =
            async || Some(outcome(&job.recovery()).await).filter(|result| result.failure.is_none());
        assert_eq!(eventually("the session to end", recovered).await.freed_lock_id, "");
        Runner::applies(&job).await;
    })
    .await;
}

#[tokio::test]
async fn a_run_killed_between_the_two_locks_of_s3_is_recovered() {
    on_both_engines(async |engine| {
        let s3 = new_bucket().await;
        let (job, _gate) = killed_in_plan(engine, &s3_backend(&s3, Locking::Both)).await;
        s3.dynamodb("DeleteItem", json!({ "Key": { "LockID": { "S": format!("{}/state", s3.name) } } }));
        assert_frees(&job.recovery(), || s3.lock_id("state")).await;
    })
    .await;
}

#[tokio::test]
async fn a_lock_that_keeps_a_workspace_from_being_created_is_freed() {
    on_both_engines(async |engine| {
        let s3 = new_bucket().await;
        let job = Job::new(engine, ONE_RESOURCE).on(&s3_backend(&s3, Locking::DynamoDb)).with(|spec| spec.workspace = "blue".into());
        // What a kill inside `workspace new` leaves: a lock, and no state.
        let path = format!("{}/env:/blue/state", s3.name);
        let info = json!({ "ID": "1234", "Operation": "init", "Info": "", "Who": format!("runner@{}", hostname()),
                           "Version": "1.0.0", "Created": "2026-01-01T00:00:00Z", "Path": path });
        // OpenTofu deletes the row only if it has the fields in the engine's own order.
        let fields = ["ID", "Operation", "Info", "Who", "Version", "Created", "Path"].map(|name| format!("{name:?}:{}", info[name]));
        let info = format!("{{{}}}", fields.join(","));
        s3.dynamodb("PutItem", json!({ "Item": { "LockID": { "S": path }, "Info": { "S": info } } }));
        assert_failed(&outcome(&job.recovery_of("another-host")).await, Kind::Locked, "1234");
        assert_frees(&job.recovery(), || s3.lock_id("env:/blue/state")).await;
        Runner::applies(&job).await;
    })
    .await;
}

#[tokio::test]
async fn a_lock_is_freed_though_the_module_cannot_plan_or_be_initialized() {
    on_both_engines(async |engine| {
        let server = HttpBackend::start();
        killed_in_plan(engine, &server.config()).await;
        let lock = server.store().lock.clone();
        for module in [
            "variable \"unset\" {}\noutput \"x\" { value = var.undeclared }",
            "provider \"random\" { no_such_setting = 1 }\nresource \"random_pet\" \"x\" {}",
            "resource \"absent_provider\" \"x\" {}",
            "module \"m\" { source = \"./missing\" }",
            "terraform { required_version = \"< 1\" }",
            "resource {{",
        ] {
            server.store().lock.clone_from(&lock);
            assert_frees(&Job::new(engine, module).on(&server.config()).recovery(), || server.lock_id())
                .await;
        }
    })
    .await;
}

#[tokio::test]
async fn a_run_whose_code_could_never_take_a_lock_is_recovered() {
    on_both_engines(async |engine| {
        let invalid = Job::new(engine, "resource {{");
        let local = Job::new(engine, ONE_RESOURCE).on(&OwnBackend::default());
        let misplaced = local.clone().with(|spec| spec.path = "absent".into());
        for job in [invalid.clone().on(&OwnBackend::default()), invalid, local, misplaced] {
            assert_eq!(outcome(&job.recovery()).await.failure, None);
        }
    })
    .await;
}

#[tokio::test]
async fn a_recovery_fails_unless_it_has_seen_the_lock_free() {
    on_both_engines(async |engine| {
        let server = HttpBackend::start();
        let (job, _gate) = killed_in_plan(engine, &server.config()).await;
        let id = server.lock_id().unwrap();
        server.store().forbidden = "LOCK";
        assert_failed(&outcome(&job.recovery()).await, Kind::Recovery, "unknown");
        server.store().forbidden = "";
        server.store().ignores_unlock = true;
        assert_failed(&outcome(&job.recovery()).await, Kind::Recovery, &id);
        server.store().drops_connections = true;
        let result = outcome(&job.recovery()).await;
        assert!(result.failure.is_some(), "{result:?}");
    })
    .await;
}

#[tokio::test]
async fn a_server_that_wants_the_lock_id_gets_it_from_opentofu_and_not_from_terraform() {
    on_both_engines(async |engine| {
        let server = HttpBackend::start();
        server.store().unlock_needs_id = true;
        let (job, _gate) = killed_in_plan(engine, &server.config()).await;
        match engine {
            Engine::Tofu => assert_frees(&job.recovery(), || server.lock_id()).await,
            _ => assert_failed(&outcome(&job.recovery()).await, Kind::Recovery, "backend's own tools"),
        }
    })
    .await;
}

const STALE: &str = "00000000000000000000000000000000";

fn with_settings(mut backend: OwnBackend, settings: &[(&str, &str)]) -> OwnBackend {
    let settings =
        settings.iter().map(|&(key, value)| BackendSetting { key: key.into(), value: value.into() });
    backend.settings.extend(settings);
    backend
}

/// What a kill between the two writes leaves: a state, a lock, and the digest of another state.
async fn killed_before_the_digest(s3: &S3, key: &str, job: impl Fn(&str) -> Job) -> Job {
    Runner::applies(&job(ONE_RESOURCE)).await;
    let mut gate = Gate::new();
    let runner = Runner::started(&job(&gate.in_plan())).await;
    gate.reached().await;
    drop(runner);
    s3.set_digest(key, STALE);
    job(ONE_RESOURCE)
}

#[tokio::test]
async fn a_stale_digest_is_repaired_only_under_the_crashed_runs_lock() {
    on_both_engines(async |engine| {
        let s3 = new_bucket().await;
        let backend = s3_backend(&s3, Locking::DynamoDb);
        let job =
            killed_before_the_digest(&s3, "state", |module| Job::new(engine, module).on(&backend)).await;
        assert_failed(&outcome(&job.recovery_of("another-host")).await, Kind::Locked, "lock id");
        assert_eq!(s3.digest("state").unwrap(), STALE);

        // With a state to compare, the recovery needs the `init` that the digest made fail.
        let recovery = job.recovery().with_blob(Blob::ErroredState, s3.get("state").unwrap());
        assert_frees(&recovery, || s3.lock_id("state")).await;
        let result = outcome(&job).await;
        assert_eq!((result.failure, result.applied), (None, false));
    })
    .await;
}

#[tokio::test]
async fn a_stale_digest_is_repaired_in_a_workspace_with_an_assumed_role() {
    on_both_engines(async |engine| {
        let s3 = new_bucket().await;
        let role = r#"{ role_arn = "arn:aws:iam::123456789012:role/state", external_id = "belay" }"#;
        let settings = [("workspace_key_prefix", "teams"), ("assume_role", role)];
        let backend = with_settings(s3_backend(&s3, Locking::DynamoDb), &settings);
        let job =
            |module: &str| Job::new(engine, module).on(&backend).with(|spec| spec.workspace = "blue".into());
        let job = killed_before_the_digest(&s3, "teams/blue/state", job).await;
        assert_frees(&job.recovery(), || s3.lock_id("teams/blue/state")).await;
        assert_eq!((s3.digest("teams/blue/state"), outcome(&job).await.failure), (None, None));
    })
    .await;
}

#[tokio::test]
async fn a_stale_digest_is_repaired_with_credentials_from_the_environment_a_profile_or_a_web_identity() {
    let dir = tempfile::tempdir().unwrap();
    let file = |name: &str, text: &str| {
        std::fs::write(dir.path().join(name), text).unwrap();
        dir.path().join(name).to_str().unwrap().to_owned()
    };
    let profiles = file("profiles", "[ops]\naws_access_key_id = test\naws_secret_access_key = hush-hush\n");
    let token = file("token", "hush-hush");
    let repairs = async |env: &[(&str, &str)]| {
        let s3 = new_bucket().await;
        let mut backend = s3_backend(&s3, Locking::DynamoDb);
        let job = |module: &str| Job::new(Engine::Tofu, module).on(&backend);
        let job = killed_before_the_digest(&s3, "state", job).await;
        backend.settings.retain(|setting| !["access_key", "secret_key"].contains(&setting.key.as_str()));
        // Sends the engine's own request for the web identity to moto, whichever setting the engine uses.
        let url = s3.url();
        let env = [env, &[("AWS_ENDPOINT_URL", &url)]].concat();
        let runner = Runner::spawn_with(Options { env: &env, ..Options::default() }).await;
        runner.start(&job.on(&backend).recovery()).await;
        assert_eq!((runner.complete().await.failure, s3.digest("state")), (None, None), "{env:?}");
        assert!(!runner.logged("Removed the crashed run's stale digest").await.contains("hush-hush"));
    };
    let keys = [("AWS_ACCESS_KEY_ID", "test"), ("AWS_SECRET_ACCESS_KEY", "hush-hush")];
    let profile = [("AWS_PROFILE", "ops"), ("AWS_SHARED_CREDENTIALS_FILE", &profiles)];
    let web =
        [("AWS_ROLE_ARN", "arn:aws:iam::123456789012:role/state"), ("AWS_WEB_IDENTITY_TOKEN_FILE", &token)];
    tokio::join!(repairs(&keys), repairs(&profile), repairs(&web));
}

#[tokio::test]
async fn a_stale_digest_that_cannot_be_repaired_keeps_no_lock_held_and_the_failure_names_the_command() {
    on_both_engines(async |engine| {
        let s3 = new_bucket().await;
        let backend = s3_backend(&s3, Locking::DynamoDb);
        let job =
            killed_before_the_digest(&s3, "state", |module| Job::new(engine, module).on(&backend)).await;
        let unsupported = job.clone().on(&with_settings(backend, &[("insecure", "true")]));
        assert_frees(&unsupported.recovery(), || s3.lock_id("state")).await;

        // This recovery could repair the digest, but no lock shows that it is the crashed run's.
        let recovery = job.recovery();
        let (recovered, result) = tokio::join!(outcome(&recovery), outcome(&job));
        assert_eq!((recovered.failure, s3.digest("state").unwrap().as_str()), (None, STALE));
        let command = format!("aws dynamodb put-item --region us-east-1 --table-name {} --item '", s3.name);
        assert_failed(&result, Kind::Init, &command);
        let message = result.failure.unwrap().message;
        let item = message.split_once(&command).unwrap().1.split_once('\'').unwrap().0;
        s3.dynamodb("PutItem", json!({ "Item": crate::support::state::json(item.as_bytes()) }));
        let result = outcome(&job).await;
        assert_eq!((result.failure, result.applied), (None, false));
    })
    .await;
}
