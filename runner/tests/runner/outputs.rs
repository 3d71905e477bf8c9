use std::process::Command;

use belay_proto::*;

use crate::support::http_backend::HttpBackend;
use crate::support::job::Job;
use crate::support::on_both_engines;
use crate::support::runner::Runner;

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
            assert_eq!(String::from_utf8_lossy(&ours), String::from_utf8_lossy(&printed));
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
