use std::process::Command;

use belay_proto::*;

use crate::support::http_backend::HttpBackend;
use crate::support::job::Job;
use crate::support::on_both_engines;
use crate::support::runner::{RUN, Runner};
use crate::support::state::json;

const EVERY_KIND: &str = r#"
output "text" { value = "a \"b\" <c> & \\ é \u2028 {[,:]}\n" }
output "large" { value = 123456789012345678901234567890.5 }
output "empty" { value = { list = [], map = {}, set = toset([]), text = "", nothing = null } }
output "nested" { value = [{ a = tomap({ "k ey" = [true, false] }) }, tolist([1, 2])] }
output "absent" { value = null }
output "Hidden" {
  value     = { password = "x" }
  sensitive = true
}
"#;

#[tokio::test]
async fn outputs_are_what_the_engine_would_print_to_the_byte() {
    on_both_engines(async |engine| {
        for code in [EVERY_KIND, "resource \"terraform_data\" \"it\" {}"] {
            let (runner, _) = Runner::completed(&Job::new(engine, code)).await;
            let dir = tempfile::tempdir().unwrap();
            std::fs::write(dir.path().join("terraform.tfstate"), runner.download(Blob::State).await).unwrap();
            let program = if engine == Engine::Tofu { "tofu" } else { "terraform" };
            let printed =
                Command::new(program).args(["output", "-json"]).current_dir(&dir).output().unwrap().stdout;
            let ours = runner.download(Blob::Outputs).await;
            let ours = String::from_utf8_lossy(&ours).replace("\n    \"non_sensitive\": true,", "");
            assert_eq!(ours, String::from_utf8_lossy(&printed));
        }
    })
    .await;
}

#[tokio::test]
async fn outputs_come_from_the_state_that_the_plan_read() {
    on_both_engines(async |engine| {
        let backend = HttpBackend::start();
        let job = Job::new(engine, EVERY_KIND).on(&backend.config());
        let applied = Runner::completed(&job).await.0.download(Blob::Outputs).await;

        // As if someone else were applying, and wrote their state just before this run gets the lock.
        let theirs = std::mem::take(&mut backend.store().state);
        backend.store().state_once_locked = Some(theirs);
        let (runner, result) = Runner::completed(&job).await;
        assert!(!result.applied);
        assert_eq!(runner.download(Blob::Outputs).await, applied);
    })
    .await;
}

/// The password is replaced in each round, and another resource fails in all but the first.
fn password(round: u32) -> String {
    format!(
        r#"resource "terraform_data" "password" {{ triggers_replace = {round} }}
        resource "terraform_data" "alarm" {{
          triggers_replace = terraform_data.password.id
          provisioner "local-exec" {{ command = "test {round} = 1" }}
        }}
        output "password" {{ value = terraform_data.password.id }}"#
    )
}

#[tokio::test]
async fn a_failed_apply_a_declined_plan_and_a_recovery_offer_the_outputs_of_the_stored_state() {
    on_both_engines(async |engine| {
        let backend = HttpBackend::start();
        let job = |round| Job::new(engine, &password(round)).on(&backend.config());
        let offered =
            async |runner: &Runner| json(&runner.download(Blob::Outputs).await)["password"]["value"].clone();
        let first = offered(&Runner::completed(&job(1)).await.0).await;

        let (runner, result) = Runner::completed(&job(2)).await;
        assert!(result.failure.is_some());
        let stored = json(&backend.store().state)["outputs"]["password"]["value"].clone();
        assert!(stored.is_string() && stored != first);
        assert_eq!(offered(&runner).await, stored);

        let runner = Runner::started(&job(3)).await;
        runner.reaches(Phase::AwaitingApply).await;
        runner.client().decline(DeclineRequest { run_id: RUN.into() }).await.unwrap();
        runner.result().await;
        assert_eq!(offered(&runner).await, stored);

        assert_eq!(offered(&Runner::completed(&job(3).recovery()).await.0).await, stored);
    })
    .await;
}

#[tokio::test]
async fn an_apply_that_is_stopped_does_not_offer_the_outputs_from_before_it() {
    let backend = HttpBackend::start();
    let job = |code: &str| Job::new(Engine::Tofu, code).on(&backend.config());
    Runner::applies(&job(&password(1))).await;
    let runner = Runner::applying(&job(&password(2).replace("test 2 = 1", "sleep 60"))).await;
    runner.reaches(Phase::Applying).await;
    runner.cancel(Some(2000)).await;
    assert!(runner.result().await.blobs().all(|blob| blob != Blob::Outputs));
}

#[tokio::test]
async fn the_outputs_of_an_encrypted_state_are_said_to_be_so() {
    let encryption = r#"terraform {
      encryption {
        key_provider "pbkdf2" "key" { passphrase = "a passphrase that is long enough" }
        method "aes_gcm" "method" { keys = key_provider.pbkdf2.key }
        state { method = method.aes_gcm.method }
      }
    }"#;
    let job = Job::new(Engine::Tofu, &format!("{encryption}\noutput \"x\" {{ value = 1 }}"));
    let (runner, _) = Runner::completed(&job).await;
    assert_eq!(json(&runner.download(Blob::Outputs).await)["x"]["value"], 1);
    assert!(runner.status().await.has_encryption);
}
