//! The engine's settings in the environment of a pod.

use belay_proto::failure::Kind;
use belay_proto::{Engine, RunResult};

use crate::support::assert_failed;
use crate::support::http_backend::HttpBackend;
use crate::support::job::{Job, ONE_RESOURCE};
use crate::support::runner::{Options, Runner};

async fn completed(env: &[(&str, &str)], job: &Job) -> RunResult {
    let runner = Runner::spawn_with(Options { env, ..Options::default() }).await;
    runner.start(job).await;
    runner.complete().await
}

#[tokio::test]
async fn a_setting_that_would_be_dropped_is_refused_with_the_field_to_use() {
    let job = Job::new(Engine::Tofu, ONE_RESOURCE);
    let destroy = job.clone().with(|spec| spec.destroy = true);
    for (variable, job, words) in [
        (("TF_WORKSPACE", "staging"), &job, "spec.workspace"),
        (("TF_WORKSPACE", "staging"), &destroy, "spec.workspace"),
        (("TF_DATA_DIR", "data"), &job, "TF_DATA_DIR"),
        (("TF_CLI_ARGS_destroy", "-target=a.b"), &destroy, "spec.targets"),
    ] {
        let result = completed(&[variable], job).await;
        assert_failed(&result, Kind::Setup, words);
        assert!(!result.needs_recovery);
    }
    let staging = job.with(|spec| spec.workspace = "staging".into());
    assert!(
        completed(&[("TF_WORKSPACE", "staging"), ("TF_CLI_ARGS", "-parallelism=2")], &staging).await.applied
    );
}

#[tokio::test]
async fn a_recovery_drops_the_settings_that_the_crashed_run_dropped() {
    let env = [("TF_WORKSPACE", "staging"), ("TF_DATA_DIR", "data"), ("TF_CLI_ARGS_plan", "-out=x")];
    let job = Job::new(Engine::Tofu, ONE_RESOURCE).on(&HttpBackend::start().config());
    assert_eq!(completed(&env, &job.recovery()).await.failure, None);
}
