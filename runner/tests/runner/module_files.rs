//! The runner's checks read the same files as the engine, and everything in them.

use std::fs;
use std::path::Path;
use std::process::Command;

use belay_proto::failure::Kind;
use belay_proto::file::Place;
use belay_proto::{Blob, Engine, File, RunResult};

use crate::support::job::{Job, ONE_RESOURCE};
use crate::support::runner::{Options, Runner};
use crate::support::state::resources;
use crate::support::{assert_failed, on_both_engines};

const BACKEND: &str = "terraform {\n  backend \"http\" {}\n}\n";
/// Both engines accept these, and some other parsers of HCL do not.
pub const UNUSUAL_EXPRESSIONS: &str = r#"
locals {
  tags = { team = "a", team = "b" }
  sizes = {
    for env in ["dev", "prod"] : env =>
    env == "prod" ?
    "large" :
    "small"
  }
}
"#;

pub fn mapped(name: &str, content: &[u8]) -> File {
    File { place: Place::Module.into(), path: name.into(), content: content.to_vec().into() }
}

async fn assert_refused(job: &Job, kind: Kind, words: &str) {
    let (_runner, result) = Runner::completed(job).await;
    assert_failed(&result, kind, words);
    assert!(result.blobs().all(|blob| blob == Blob::Outputs) && !result.needs_recovery, "{result:?}");
}

fn once(verb: &str, dir: &Path) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_belay-runner"));
    command.args(["once", verb, "--engine=terraform", "--dir=module", "--journal-dir=journal"]);
    command.arg("--termination-log=ending").current_dir(dir);
    command
}

async fn result_with(script: &str, job: &Job) -> RunResult {
    let runner = Runner::spawn_with(Options { fake_engine: Some(script), ..Options::default() }).await;
    runner.start(job).await;
    runner.complete().await
}

#[tokio::test]
async fn terraform_is_not_given_a_module_of_tofu_files() {
    let files = [("main.tofu", ONE_RESOURCE)];
    assert_refused(&Job::of_files(Engine::Terraform, &files), Kind::Source, "does not read main.tofu").await;
    Runner::applies(&Job::of_files(Engine::Tofu, &files)).await;
}

#[tokio::test]
async fn the_engine_and_not_its_name_decides_whether_tofu_files_count() {
    let job = Job::of_files(Engine::Tofu, &[("main.tofu", ONE_RESOURCE)]);
    assert_failed(&result_with("exec terraform \"$@\"", &job).await, Kind::Source, "does not read main.tofu");
}

#[tokio::test]
async fn tofu_files_are_refused_if_the_engine_states_no_version() {
    let job = Job::of_files(Engine::Tofu, &[("main.tofu", ONE_RESOURCE)]);
    assert_failed(&result_with("echo something else", &job).await, Kind::Setup, "Cannot tell whether");
}

#[test]
fn once_does_not_destroy_a_module_whose_files_terraform_no_longer_reads() {
    let dir = tempfile::tempdir().unwrap();
    let module = dir.path().join("module");
    fs::create_dir(&module).unwrap();
    fs::write(module.join("main.tf"), ONE_RESOURCE).unwrap();
    assert!(once("apply", dir.path()).output().unwrap().status.success());
    fs::rename(module.join("main.tf"), module.join("main.tofu")).unwrap();
    for verb in ["apply", "destroy"] {
        let output = once(verb, dir.path()).output().unwrap();
        let log = String::from_utf8_lossy(&output.stdout);
        assert!(output.status.code() == Some(1) && log.contains("does not read main.tofu"), "{log}");
    }
    assert_eq!(resources(&fs::read(module.join("terraform.tfstate")).unwrap()), ["one"]);
}

#[tokio::test]
async fn terraform_does_not_destroy_what_a_file_renamed_to_tofu_declares() {
    let job = |root: &str, child: &str| {
        let call = "module \"child\" { source = \"./child\" }";
        let files =
            [("calls.tf", call), (root, ONE_RESOURCE), ("child/versions.tf", ""), (child, ONE_RESOURCE)];
        Job::of_files(Engine::Terraform, &files)
    };
    let (runner, _) = Runner::completed(&job("main.tf", "child/main.tf")).await;
    let state = runner.download(Blob::State).await;

    let in_child = job("main.tf", "child/main.tofu").with_state(state.clone());
    assert_refused(
        &in_child,
        Kind::Source,
        "module.child.terraform_data.one, which child/main.tofu declares",
    )
    .await;
    let in_root = job("main.tofu", "child/main.tf").with_state(state.clone());
    assert_refused(&in_root, Kind::Source, "terraform_data.one, which main.tofu declares").await;

    let (runner, result) = Runner::completed(&in_root.with(|spec| spec.destroy = true)).await;
    assert!(result.applied && resources(&runner.download(Blob::State).await).is_empty(), "{result:?}");
}

#[tokio::test]
async fn a_tofu_file_is_accepted_if_the_engine_reads_it_or_the_plan_deletes_none_of_it() {
    on_both_engines(async |engine| {
        let job = |count: u8| {
            let code = |name| format!("resource \"terraform_data\" \"{name}\" {{ count = {count} }}");
            Job::of_files(engine, &[("main.tf", &code("one")), ("extra.tofu", &code("extra"))])
        };
        let state = Runner::completed(&job(1)).await.0.download(Blob::State).await;
        let (runner, result) = Runner::completed(&job(0).with_state(state)).await;
        assert!(result.applied && resources(&runner.download(Blob::State).await).is_empty(), "{result:?}");
    })
    .await;
}

#[test]
fn once_destroys_what_a_file_renamed_to_tofu_declares_only_on_request() {
    let dir = tempfile::tempdir().unwrap();
    let module = dir.path().join("module");
    let stored = || resources(&fs::read(module.join("terraform.tfstate")).unwrap());
    fs::create_dir(&module).unwrap();
    fs::write(module.join("versions.tf"), "terraform {}").unwrap();
    fs::write(module.join("main.tf"), ONE_RESOURCE).unwrap();
    assert!(once("apply", dir.path()).output().unwrap().status.success());
    fs::rename(module.join("main.tf"), module.join("main.tofu")).unwrap();

    let output = once("apply", dir.path()).output().unwrap();
    let log = String::from_utf8_lossy(&output.stdout);
    assert!(output.status.code() == Some(1) && log.contains("which main.tofu declares"), "{log}");
    assert_eq!(stored(), ["one"]);
    assert!(once("destroy", dir.path()).output().unwrap().status.success());
    assert!(stored().is_empty());
}

#[test]
fn once_skips_a_link_to_variables_that_are_not_there() {
    let dir = tempfile::tempdir().unwrap();
    let module = dir.path().join("module");
    fs::create_dir(&module).unwrap();
    fs::write(module.join("main.tf"), "variable \"a\" {\n  sensitive = true\n  default = null\n}\n").unwrap();
    std::os::unix::fs::symlink("../ignored.tfvars", module.join("terraform.tfvars")).unwrap();
    let output = once("apply", dir.path()).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stdout));
}

#[tokio::test]
async fn a_backend_is_found_beside_any_expression_and_in_a_mapped_file() {
    on_both_engines(async |engine| {
        let job = Job::new(engine, &format!("{UNUSUAL_EXPRESSIONS}{BACKEND}{ONE_RESOURCE}"));
        assert_refused(&job, Kind::OwnBackend, "main.tf").await;
        let job =
            Job::new(engine, ONE_RESOURCE).with(|spec| spec.files = vec![mapped("b.tf", BACKEND.as_bytes())]);
        assert_refused(&job, Kind::OwnBackend, "b.tf").await;
    })
    .await;
}

#[tokio::test]
async fn a_backend_in_a_file_that_the_engine_skips_is_accepted() {
    Runner::applies(&Job::of_files(Engine::Tofu, &[("a.tf", BACKEND), ("a.tofu", ONE_RESOURCE)])).await;
    Runner::applies(&Job::of_files(Engine::Terraform, &[("a.tf", ONE_RESOURCE), ("a.tofu", BACKEND)])).await;
}

#[tokio::test]
async fn an_override_that_would_take_the_managed_state_elsewhere_is_refused() {
    let local = "terraform {\n  backend \"local\" {}\n}\n";
    let job = Job::of_files(Engine::Tofu, &[("main.tf", ONE_RESOURCE), ("zzzz_override.tf", local)]);
    let job = job.with_managed(|managed| managed.may_override = true);
    assert_refused(&job, Kind::OwnBackend, "zzzz_override.tf would override").await;
}

#[tokio::test]
async fn a_file_that_only_the_engine_can_read_stops_the_run_before_its_plan() {
    let job = Job::new(Engine::Tofu, "\nlocals {");
    assert_failed(&result_with("exit 0", &job).await, Kind::Source, "main.tf line 2");
}

#[tokio::test]
async fn a_broken_link_that_the_module_reads_is_named() {
    let main =
        "module \"child\" { source = \"../child\" }\noutput \"users\" { value = fileset(\"users\", \"*\") }";
    for (link, target) in [
        ("prod/db.tf", "-> ../common/db.tf"),
        ("prod/db.tf", "-> ../../../../not/in/the/source.tf"),
        ("prod/main.tf.tpl", "-> ../common/main.tf.tpl"),
        ("prod/terraform.tfvars", "-> ../common/prod.tfvars"),
        ("prod/users", "-> ../common/users"),
        ("child/db.tf", "-> ../common/db.tf"),
    ] {
        let files = [("prod/main.tf", main), ("child/main.tf", ONE_RESOURCE), (link, target)];
        let job = Job::of_files(Engine::Tofu, &files).with(|spec| spec.path = "prod".into());
        assert_refused(&job, Kind::Source, &format!("{link}, which is a link")).await;
    }
}

#[tokio::test]
async fn other_links_work_or_do_no_harm() {
    on_both_engines(async |engine| {
        let files = [
            ("prod/main.tf", "-> ../common/main.tf"),
            ("prod/late.tf", "-> mapped/late"),
            ("prod/notes", "-> gone"),
            ("common/main.tf", ONE_RESOURCE),
            ("dev/db.tf", "-> ../gone.tf"),
            ("dev/null", "-> /dev/null"),
        ];
        let job = Job::of_files(engine, &files).with(|spec| {
            spec.path = "prod".into();
            spec.files = vec![mapped("mapped/late", b"resource \"terraform_data\" \"two\" {}")];
        });
        let (runner, result) = Runner::completed(&job).await;
        assert_eq!(result.failure, None);
        assert_eq!(resources(&runner.download(Blob::State).await), ["one", "two"]);
    })
    .await;
}

#[tokio::test]
async fn a_lock_file_with_a_byte_order_mark_is_applied_behind_the_tap() {
    let files = [("main.tf", "resource \"random_pet\" \"it\" {}")];
    // Stands for a committed lock file, which `init` leaves as it is.
    let script = "PATH=${PATH#*:}; tofu \"$@\"; code=$?\n\
                  [ \"$1\" = init ] && sed -i '1s/^/\\xef\\xbb\\xbf/' .terraform.lock.hcl; exit $code";
    let result = result_with(script, &Job::of_files(Engine::Tofu, &files).with(|spec| spec.tap = true)).await;
    assert!(result.applied, "{result:?}");
}

#[tokio::test]
async fn an_apply_is_recovered_though_no_new_run_would_begin_with_its_code() {
    let planned = Job::new(Engine::Terraform, ONE_RESOURCE).with(|spec| spec.plan_only = true);
    let plan = Runner::completed(&planned).await.0.download(Blob::Plan).await;
    for files in [[("main.tf", BACKEND), ("db.tf", "-> gone.tf")], [("a.tofu", ""), ("b.tofu", "")]] {
        let recovery =
            Job::of_files(Engine::Terraform, &files).recovery().with_blob(Blob::Plan, plan.clone());
        assert_eq!(Runner::started(&recovery).await.result().await.failure, None);
    }
}

#[test]
fn once_keeps_a_crashed_run_on_record_until_its_folder_has_code_again() {
    let dir = tempfile::tempdir().unwrap();
    let module = dir.path().join("module");
    fs::create_dir(&module).unwrap();
    // The first plan is killed, and the file is renamed before the recovery.
    let script = "#!/bin/sh\nif [ \"$1\" = plan ] && mkdir ../killed; then mv main.tf main.tofu; kill -9 $$; fi\n\
                  PATH=${PATH#*:}; exec terraform \"$@\"";
    fs::write(dir.path().join("script"), script).unwrap();
    assert!(
        Command::new("install").args(["script", "terraform"]).current_dir(&dir).status().unwrap().success()
    );
    let path = format!("{}:{}", dir.path().display(), std::env::var("PATH").unwrap());
    let log =
        || String::from_utf8(once("plan", dir.path()).env("PATH", &path).output().unwrap().stdout).unwrap();

    fs::write(module.join("main.tf"), ONE_RESOURCE).unwrap();
    let first = log();
    assert!(first.contains("does not read main.tofu") && !first.contains("Finished: recovered"), "{first}");
    fs::rename(module.join("main.tofu"), module.join("main.tf")).unwrap();
    let second = log();
    assert!(second.contains("Finished: recovered"), "{second}");
}
