//! What a run reports of the files that it has used.

use std::process::Command;

use belay_proto::*;

use crate::support::job::{Job, ONE_RESOURCE};
use crate::support::runner::{Options, Runner};
use crate::support::{assert_failed, on_both_engines};

/// The root module is in `envs/prod`, beside another root.
fn job(engine: Engine, code: &str, files: &[(&str, &str)]) -> Job {
    let roots = [("envs/prod/main.tf", code), ("envs/dev/main.tf", ONE_RESOURCE), ("README.md", "")];
    Job::of_files(engine, &[&roots, files].concat()).with(|spec| {
        spec.path = "envs/prod".into();
        spec.tap = true;
    })
}

async fn file_use(runner: &Runner) -> FileUse {
    let result = runner.complete().await;
    assert_eq!(result.failure, None);
    let mut report = runner.status().await.file_use.unwrap();
    report.opened.retain(|file| !file.starts_with("envs/prod/"));
    report.opened_by_apply.retain(|file| !file.starts_with("envs/prod/"));
    report
}

fn names(names: &[&str]) -> Vec<String> {
    names.iter().map(|name| name.to_string()).collect()
}

#[tokio::test]
async fn a_run_reports_what_it_opened_listed_and_looked_for_and_nothing_else() {
    let code = r#"
        variable "name" {}
        resource "terraform_data" "upload" { input = { source = "../../app.zip", none = "../absent", up = "../" } }
        module "net" { source = "../../modules/net" }
        resource "terraform_data" "it" {
          input = [file(var.name), fileset("../../users", "*"), try(file("../../later.yaml"), "")]
          provisioner "local-exec" { command = "cat $${PWD%/*}/hook.sh" }
        }"#;
    let files = [
        ("modules/net/main.tf", ONE_RESOURCE),
        ("vars/prod.tfvars", "name = \"../../current/a.txt\""),
        ("vars/dev.tfvars", ""),
        ("current", "-> v2"),
        ("v2/a.txt", ""),
        ("users/ann", ""),
        ("envs/hook.sh", ""),
        ("app.zip", ""),
    ];
    on_both_engines(async |engine| {
        let env = [("TF_CLI_ARGS_plan", "-var-file=../../vars/prod.tfvars")];
        let runner = Runner::spawn_with(Options { env: &env, ..Options::default() }).await;
        // A portable plan has the runner walk through the whole source.
        runner.start(&job(engine, code, &files).with(|spec| spec.portable_plan = true)).await;
        let expected = FileUse {
            opened: names(&["v2/a.txt", "vars/prod.tfvars"]),
            opened_by_apply: names(&["app.zip", "envs/hook.sh"]),
            searched: names(&["later.yaml", "users"]),
            has_provisioners: true,
            plan_has_provisioners: true,
            ..FileUse::default()
        };
        assert_eq!(file_use(&runner).await, expected);
        assert_eq!(runner.status().await.module_folders, ["envs/prod", "modules/net"]);
    })
    .await;
}

#[tokio::test]
async fn a_warm_runner_that_skips_init_still_reports_what_init_opened() {
    let engine = "[ $1 = init ] && cat ../../backend.hcl; PATH=${PATH#*$SCRATCH:} exec tofu \"$@\"";
    let mut runner = Runner::spawn_with(Options { fake_engine: Some(engine), ..Options::default() }).await;
    let job = job(Engine::Tofu, "", &[("backend.hcl", "")]).with(|spec| spec.keep_folder = true);
    for _ in 0..2 {
        runner.start(&job).await;
        assert_eq!(
            file_use(&runner).await,
            FileUse { opened: names(&["backend.hcl"]), ..FileUse::default() }
        );
        assert!(runner.release_to_stay(3_600_000).await);
    }
    runner.logged("the last run's folder is used").await;
}

#[tokio::test]
async fn a_module_from_a_branch_is_reported_and_one_from_a_tag_is_not() {
    let repository = tempfile::tempdir().unwrap();
    let script = "git init -b v2 && mkdir net && touch net/main.tf && git add . && \
                  git -c user.name=Test -c user.email=test@belay.test commit -m First && git tag stable";
    let mut git = Command::new("sh");
    git.args(["-c", script]).current_dir(&repository).env("HOME", repository.path());
    assert!(git.output().unwrap().status.success());
    let call = |name, query| {
        format!("module {name} {{ source = \"git::file://{}//net{query}\" }}\n", repository.path().display())
    };
    on_both_engines(async |engine| {
        let code = call("a_tag", "?ref=stable") + &call("branch", "?ref=v2&depth=1");
        let runner = Runner::started(&job(engine, &code, &[])).await;
        assert_eq!(file_use(&runner).await.branch_module, "branch");
    })
    .await;
}

#[tokio::test]
async fn a_plan_that_has_read_an_lfs_pointer_is_refused() {
    let pointer =
        format!("version https://git-lfs.github.com/spec/v1\noid sha256:{}\nsize 9\n", "0".repeat(64));
    let code = "resource \"terraform_data\" \"it\" { input = filemd5(\"../../app.zip\") }";
    let runner = Runner::started(&job(Engine::Tofu, code, &[("app.zip", &pointer)])).await;
    let result = runner.complete().await;
    let message = result.failure.unwrap().message;
    assert!(!result.applied && message.contains("\"app.zip\", which is a Git LFS pointer"), "{message}");
}

#[tokio::test]
async fn a_run_that_has_read_a_file_of_git_crypt_names_it() {
    let encrypted = format!("\0GITCRYPT\0{}", "x".repeat(5000));
    let upload =
        |name| format!("resource \"terraform_data\" \"it\" {{ input = filebase64(\"../../{name}\") }}");
    let with_key = |code: &str| job(Engine::Tofu, code, &[("tls.key", &encrypted)]);
    let (_runner, result) = Runner::completed(&with_key(&upload("tls.key"))).await;
    assert_failed(&result, failure::Kind::Source, "\"tls.key\", which git-crypt has encrypted");
    assert!(!result.applied);
    Runner::applies(&with_key(&upload("README.md"))).await;

    // The engine reports only an invalid character.
    let variables = job(Engine::Tofu, ONE_RESOURCE, &[("envs/prod/db.auto.tfvars", &encrypted)]);
    let message = Runner::completed(&variables).await.1.failure.unwrap().message;
    assert!(message.contains("db.auto.tfvars\", which git-crypt has encrypted"), "{message}");
}
