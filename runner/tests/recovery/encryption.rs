//! With OpenTofu's encryption, what a run hands over is encrypted, and another runner can still use it.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use belay_proto::failure::Kind;
use belay_proto::run_spec::Readable;
use belay_proto::{Blob, Engine, Phase, RunResult};
use bytes::Bytes;

use crate::fake_controller::*;
use crate::support::assert_failed;
use crate::support::http_backend::HttpBackend;
use crate::support::job::Job;
use crate::support::runner::{Options, Runner};
use crate::support::state::json;

pub const PET: &str = "resource \"random_pet\" \"canary\" {}\n";
const OLD: &str = "the first passphrase";
const NEW: &str = "the second passphrase";

/// `passphrase` is an expression.
pub fn method(name: &str, passphrase: &str) -> String {
    format!(
        "key_provider \"pbkdf2\" \"{name}\" {{\n passphrase = {passphrase}\n iterations = 200000\n}}\n\
         method \"aes_gcm\" \"{name}\" {{ keys = key_provider.pbkdf2.{name} }}\n"
    )
}

pub fn enforced(targets: &[&str], passphrase: &str) -> String {
    let blocks =
        targets.iter().map(|it| format!("{it} {{\n method = method.aes_gcm.old\n enforced = true\n}}\n"));
    method("old", passphrase) + &blocks.collect::<String>()
}

pub fn in_code(settings: &str) -> String {
    format!("terraform {{\nencryption {{\n{settings}}}\n}}\n")
}

/// A plan file is a zip archive, in which the names of the members are not compressed.
#[track_caller]
pub fn assert_encrypted(stored: &[u8]) {
    let text = String::from_utf8_lossy(stored);
    assert!(!stored.is_empty() && !text.contains("tfstate-prev") && !text.contains("canary"), "{text:.300}");
}

async fn runner_with(settings: &str, job: &Job) -> Runner {
    let runner =
        Runner::spawn_with(Options { env: &[("TF_ENCRYPTION", settings)], ..Options::default() }).await;
    runner.start(job).await;
    runner
}

async fn crash_after_apply(job: &Job, env: Env<'_>) -> CrashedRun {
    let run = FakeController::applying_in(job, env).await;
    assert!(run.finished().await.applied);
    let crashed = run.kill();
    assert_encrypted(&crashed.plan);
    crashed.journal.iter().for_each(|entry| assert_encrypted(&entry.data));
    crashed
}

#[tokio::test]
async fn the_key_may_come_from_variables_locals_files_and_the_workspace() {
    let code =
        in_code(&enforced(&["state", "plan"], "local.passphrase")) + "module \"m\" { source = \"../m\" }\n";
    let values = r#"{"variable": {"part": {}},
        "locals": {"passphrase": "${var.part}-${file(\"../key\")}-${terraform.workspace}"}}"#;
    let files =
        [("root/main.tf", code.as_str()), ("root/values.tf.json", values), ("m/main.tf", PET), ("key", OLD)];
    let job =
        Job::of_files(Engine::Tofu, &files).with_blob(Blob::Variables, r#"{"part": "a"}"#).with(|spec| {
            spec.tap = true;
            spec.path = "root".into();
            spec.workspace = "blue".into();
        });
    let (result, state) = recover(&crash_after_apply(&job, &[]).await.recovery(), &[]).await;
    assert_eq!(result.uncertain, []);
    assert_encrypted(&state);
    assert_eq!(next_plan(&job.with_state(state), &[]).await, [0, 0, 0]);
}

#[tokio::test]
async fn a_module_that_encrypts_only_its_plans_is_encrypted_with_that_key() {
    let job = tapped(Engine::Tofu, &(in_code(&enforced(&["plan"], &format!("{OLD:?}"))) + PET));
    let (_, state) = recover(&crash_after_apply(&job, &[]).await.recovery(), &[]).await;
    assert_eq!(objects(&state), ["canary"]);
}

#[tokio::test]
async fn without_the_key_a_recovery_waits_and_a_fallback_lets_it_go_on() {
    let old = enforced(&["state"], &format!("{OLD:?}"));
    let recovery = crash_after_apply(&tapped(Engine::Tofu, PET), &[("TF_ENCRYPTION", &old)]).await.recovery();

    let result = runner_with(&old.replace(OLD, NEW), &recovery).await.result().await;
    assert_failed(&result, Kind::Recovery, "Give the module the key that it had then");
    assert!(result.needs_recovery && result.blobs.is_empty(), "{result:?}");

    let rotated = method("old", &format!("{OLD:?}"))
        + &method("new", &format!("{NEW:?}"))
        + "state {\n method = method.aes_gcm.new\n fallback { method = method.aes_gcm.old }\n}\n";
    assert_encrypted(&recover(&recovery, &[("TF_ENCRYPTION", &rotated)]).await.1);
}

#[tokio::test]
async fn a_waiting_plan_is_encrypted_and_another_runner_applies_it_unless_the_key_has_changed() {
    let server = HttpBackend::start();
    let settings = enforced(&["state", "plan"], &format!("{OLD:?}"));
    let job = tapped(Engine::Tofu, PET).on(&server.config());
    let planner = runner_with(&settings, &job.clone().with(|spec| spec.portable_plan = true)).await;
    planner.reaches(Phase::AwaitingApply).await;
    let plan = planner.download(Blob::Plan).await;
    assert_encrypted(&plan);

    let approved = job.with(|spec| spec.apply_saved = true).with_blob(Blob::Plan, plan);
    let result = runner_with(&settings.replace(OLD, NEW), &approved).await.result().await;
    assert_failed(&result, Kind::Superseded, "key has changed");
    let applier = runner_with(&settings, &approved).await;
    applier.reaches(Phase::AwaitingApply).await;
    assert_encrypted(&applier.download(Blob::Plan).await);
    assert!(applier.complete().await.applied);
    assert_encrypted(&server.store().state);
}

#[tokio::test]
async fn a_waiting_plan_is_superseded_if_the_environment_switches_encryption_on_or_off() {
    let [of_state, of_plan] = ["state", "plan"].map(|target| enforced(&[target], &format!("{OLD:?}")));
    let (of_state, of_plan) = (of_state.as_str(), of_plan.as_str());
    let server = HttpBackend::start();
    let managed = tapped(Engine::Tofu, PET);
    let own = managed.clone().on(&server.config());
    for (job, then, now) in
        [(&own, of_state, ""), (&own, of_plan, of_state), (&own, "", of_state), (&managed, "", of_state)]
    {
        let planner = runner_with(then, &job.clone().with(|spec| spec.portable_plan = true)).await;
        planner.reaches(Phase::AwaitingApply).await;
        let plan = planner.download(Blob::Plan).await;
        let approved = job.clone().with(|spec| spec.apply_saved = true).with_blob(Blob::Plan, plan);
        let applier = runner_with(now, &approved).await;
        assert_failed(&applier.result().await, Kind::Superseded, "since the plan was made");
    }
}

/// As when the runner is not dumpable, or a wrapper starts the engine in a sandbox.
#[tokio::test]
async fn an_engine_that_cannot_open_the_runners_descriptors_applies_and_recovers() {
    let wrapper = r#"#!/bin/sh
        for it; do shift; case $it in /proc/*) it=/proc/0/fd/0;; esac; set -- "$@" "$it"; done
        PATH=${PATH#*:} exec tofu "$@""#;
    let bin = tempfile::tempdir().unwrap();
    fs::write(bin.path().join("tofu"), wrapper).unwrap();
    fs::set_permissions(bin.path().join("tofu"), fs::Permissions::from_mode(0o755)).unwrap();
    let path = format!("{}:{}", bin.path().display(), std::env::var("PATH").unwrap());
    let settings = enforced(&["state"], &format!("{OLD:?}"));
    let env = [("PATH", path.as_str()), ("TF_ENCRYPTION", &settings)];
    let (result, state) =
        recover(&crash_after_apply(&tapped(Engine::Tofu, PET), &env).await.recovery(), &env).await;
    assert_eq!(result.uncertain, []);
    assert_encrypted(&state);
}

#[tokio::test]
async fn the_json_plan_has_only_redacted_changes() {
    let code = r#"
        variable "password" {
          default   = "canary"
          sensitive = true
        }
        resource "terraform_data" "it" { input = { open = "shown", password = var.password, pin = sensitive(12) } }"#;
    let mut job = tapped(Engine::Tofu, code).with(|spec| spec.plan_only = true);
    job.spec.set_readable(Readable::Json);
    let runner = runner_with(&enforced(&["state", "plan"], &format!("{OLD:?}")), &job).await;
    assert_eq!(runner.result().await.failure, None);
    let plan = runner.download(Blob::ReadablePlan).await;
    assert_encrypted(&plan);
    assert_eq!(
        json(&plan)["resource_changes"][0]["change"]["after"]["input"],
        serde_json::json!({"open": "shown", "password": "(sensitive value)", "pin": "(sensitive value)"})
    );
}

#[tokio::test]
async fn a_state_stays_encrypted_on_its_way_to_another_backend() {
    let [old, new] = [(); 2].map(|()| HttpBackend::start());
    let job = Job::new(Engine::Tofu, &(in_code(&enforced(&["state"], &format!("{OLD:?}"))) + PET));
    Runner::applies(&job.clone().on(&old.config())).await;
    let pull =
        job.clone().on(&old.config()).with(|spec| (spec.pull_state, spec.keep_encrypted) = (true, true));
    let state: Bytes = Runner::completed(&pull).await.0.download(Blob::PulledState).await;
    assert_encrypted(&state);
    assert_eq!(json(&state)["lineage"], json(&old.store().state)["lineage"]);
    assert!(json(&state)["serial"].as_u64() >= json(&old.store().state)["serial"].as_u64());

    let job = job.on(&new.config());
    let push = job.clone().with(|spec| spec.push_state = true).with_blob(Blob::State, state);
    let (_runner, RunResult { failure, .. }) = Runner::completed(&push).await;
    assert_eq!(failure, None);
    assert_eq!(next_plan(&job, &[]).await, [0, 0, 0]);
}

#[tokio::test]
async fn terraform_ignores_the_settings_and_so_does_the_runner() {
    let runner = runner_with(&enforced(&["state"], "\"unused\""), &tapped(Engine::Terraform, PET)).await;
    assert!(runner.complete().await.applied);
}
