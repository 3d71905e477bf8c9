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

#[tokio::test]
async fn a_variable_for_every_command_is_kept_from_the_apply_of_an_engine_that_would_refuse_it() {
    let older = r#"[ $1 = apply ] && case "$TF_CLI_ARGS $TF_CLI_ARGS_apply" in *-var*) exit 1;; esac
        PATH=${PATH#*:} tofu "$@" > $SCRATCH/out; code=$?
        sed -E 's/("tofu":"|^OpenTofu v)[0-9.]+/\11.9.1/' $SCRATCH/out; exit $code"#;
    let env = [("TF_CLI_ARGS", "-var 'a=two words' -lock-timeout=5s")];
    let runner =
        Runner::spawn_with(Options { env: &env, fake_engine: Some(older), ..Options::default() }).await;
    runner.start(&Job::new(Engine::Tofu, &format!("variable \"a\" {{}}\n{ONE_RESOURCE}"))).await;
    let result = runner.complete().await;
    assert!(result.applied, "{result:?}");
}
