use belay_proto::failure::Kind;
use belay_proto::{Blob, Engine, OwnBackend, Phase};
use serde_json::json;

use crate::support::gate::Gate;
use crate::support::http_backend::HttpBackend;
use crate::support::job::Job;
use crate::support::runner::{Options, Runner};
use crate::support::{assert_failed, on_both_engines, state};

fn of_template(template: &str) -> Job {
    Job::of_files(Engine::Tofu, &[("main.tf.tpl", template)])
}

#[tokio::test]
async fn a_template_replaces_main_tf_and_its_plan_is_applied_though_a_later_pod_renders_otherwise() {
    let template = "\u{feff}variable \"values\" {}\r\n{{- range .Values.names }}\r\n\
        resource \"terraform_data\" {{ quote . }} { input = {{ env \"POD_NAME\" | upper | toJson }} }\r\n{{- end }}\r\n\
        output \"seen\" { value = [terraform_data.a.output, terraform_data.b.output, file(\"kept.txt\")] }";
    let files = [
        ("shared.tpl", template),
        ("main.tf.tpl", "-> shared.tpl"),
        ("kept.txt", "no code"),
        ("main.tf", "-> kept.txt"),
    ];
    let start_in = async |pod: &str, job: Job| {
        let runner = Runner::spawn_with(Options { env: &[("POD_NAME", pod)], ..Options::default() }).await;
        runner.start(&job).await;
        runner
    };
    on_both_engines(async |engine| {
        // A plan holds the path of managed state, which is the same in all pods and differs between these runners.
        let server = HttpBackend::start();
        let job = Job::of_files(engine, &files)
            .on(&server.config())
            .with_blob(Blob::Variables, r#"{"values": {"names": ["a", "b"]}}"#);
        let planner = start_in("first", job.clone().with(|spec| spec.portable_plan = true)).await;
        planner.reaches(Phase::AwaitingApply).await;
        let approved = job
            .with(|spec| spec.apply_saved = true)
            .with_blob(Blob::Plan, planner.download(Blob::Plan).await);

        let applier = start_in("second", approved).await;
        let result = applier.complete().await;
        assert!(result.applied && result.failure.is_none(), "{result:?}");
        let outputs = state::json(&applier.download(Blob::Outputs).await);
        assert_eq!(outputs["seen"]["value"], json!(["FIRST", "FIRST", "no code"]));
    })
    .await;
}

#[tokio::test]
async fn a_backend_in_a_template_is_seen_and_its_stale_lock_is_freed() {
    let server = HttpBackend::start();
    let mut gate = Gate::new();
    let job =
        of_template(&format!("terraform {{\n{{{{ `backend` }}}} \"http\" {{}}\n}}\n{}", gate.in_plan()));
    assert_failed(&Runner::completed(&job).await.1, Kind::OwnBackend, "declares a backend in main.tf");

    let job = job.on(&OwnBackend { configuration: String::new(), ..server.config() });
    let runner = Runner::started(&job).await;
    gate.reached().await;
    drop(runner);
    let id = server.lock_id().unwrap();
    let (_runner, result) = Runner::completed(&job.recovery()).await;
    assert_eq!((result.failure, result.freed_lock_id, server.lock_id()), (None, id, None));
}

#[tokio::test]
async fn a_broken_template_fails_its_run_and_not_the_recovery_of_that_run() {
    let job = of_template("\n{{ toHcl . }}").on(&OwnBackend::default());
    assert_failed(
        &Runner::completed(&job).await.1,
        Kind::Template,
        "line 2: the function \"toHcl\" is unknown",
    );
    let (_runner, result) = Runner::completed(&job.recovery()).await;
    assert!(result.failure.is_none() && !result.needs_recovery, "{result:?}");
}

#[tokio::test]
async fn a_secret_that_a_template_puts_in_the_code_or_in_an_error_is_redacted() {
    for (template, kind) in
        [("{{ fail .token }}", Kind::Template), ("locals { a = {{ quote .token }} b }", Kind::Init)]
    {
        let job = of_template(template)
            .with_blob(Blob::Variables, r#"{"token": "hunter2"}"#)
            .with(|spec| spec.secrets = vec!["hunter2".into()]);
        let (runner, result) = Runner::completed(&job).await;
        assert_failed(&result, kind, "(redacted)");
        let seen = format!("{result:?}{}", runner.logged("Failed").await);
        assert!(!seen.contains("hunter2"), "{seen}");
    }
}

#[tokio::test]
async fn a_missing_key_is_refused_in_a_new_plan_and_not_in_what_follows_an_earlier_one() {
    let template = "resource \"terraform_data\" \"it\" { input = \"{{ env `ZONE` | default .region }}\" }";
    let server = HttpBackend::start();
    let job = || of_template(template).on(&server.config());
    assert_failed(&Runner::completed(&job()).await.1, Kind::Template, "there is no key \"region\"");
    let (_runner, destroyed) = Runner::completed(&job().with(|spec| spec.destroy = true)).await;
    assert_eq!(destroyed.failure, None);

    let planner = Runner::spawn_with(Options { env: &[("ZONE", "a")], ..Options::default() }).await;
    planner.start(&job().with(|spec| (spec.portable_plan, spec.plan_only) = (true, true))).await;
    assert_eq!(planner.result().await.failure, None);
    let plan = planner.download(Blob::Plan).await;
    let (_runner, recovered) = Runner::completed(&job().recovery().with_blob(Blob::Plan, plan.clone())).await;
    assert_eq!(recovered.failure, None);
    Runner::applies(&job().with(|spec| spec.apply_saved = true).with_blob(Blob::Plan, plan)).await;
}
