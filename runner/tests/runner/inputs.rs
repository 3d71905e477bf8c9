//! What the engine is shown besides the module: variables, fetched modules, and what planning leaves for the apply.
//! The target `comparison` has the cases that one run can show.

use std::fs;
use std::path::Path;
use std::process::Command;

use belay_proto::failure::Kind;
use belay_proto::{Blob, Engine, Phase, PlanSummary};
use bytes::Bytes;
use nix::unistd::Pid;
use prost::Message;
use tempfile::TempDir;

use crate::support::http_backend::HttpBackend;
use crate::support::job::{Job, ONE_RESOURCE, user_backend};
use crate::support::processes::Process;
use crate::support::runner::{Options, Runner};
use crate::support::state::{json, resources};
use crate::support::{assert_failed, on_both_engines, until};

const STORES_A: &str = "variable \"a\" {}\nresource \"terraform_data\" \"it\" { input = var.a }\n\
                        output \"a\" { value = terraform_data.it.output }\n";
const GIVEN: &str = r#"{"a": "given"}"#;

fn run_in(dir: &Path, script: &str) {
    let output = Command::new("sh").args(["-ec", script]).current_dir(dir).output().unwrap();
    assert!(output.status.success(), "{output:?}");
}

/// A remote module that follows a branch.
struct Repository(TempDir);

impl Repository {
    fn new() -> Self {
        let repository = Self(tempfile::tempdir().unwrap());
        fs::write(repository.0.path().join("main.tf"), ONE_RESOURCE).unwrap();
        repository.commit("git init -qb main; touch versions.tf");
        repository
    }

    fn commit(&self, edit: &str) {
        let commit = "git -c user.name=a -c user.email=a@example.com -c commit.gpgsign=false commit -qm edit";
        run_in(self.0.path(), &format!("{edit}; git add -A; {commit}"));
    }

    fn call(&self) -> String {
        format!("module \"remote\" {{ source = \"git::file://{}?ref=main\" }}", self.0.path().display())
    }
}

/// Runs `script` before each plan, as a data source would.
fn while_planning(script: &str) -> String {
    format!("if [ \"$1\" = plan ]; then\n{script}\nfi\nPATH=${{PATH#*:}} exec tofu \"$@\"")
}

fn provisions(command: &str) -> String {
    format!(
        "resource \"terraform_data\" \"it\" {{\n provisioner \"local-exec\" {{ command = {command:?} }}\n}}"
    )
}

#[tokio::test]
async fn a_warm_runner_fetches_modules_again_on_request_and_keeps_them() {
    let repository = Repository::new();
    let job = Job::new(Engine::Tofu, &repository.call()).with(|spec| {
        spec.keep_folder = true;
        spec.plan_only = true;
    });
    let mut runner = Runner::spawn().await;
    for (index, (init_again, planned)) in
        [(false, 1), (false, 1), (true, 3), (false, 3)].into_iter().enumerate()
    {
        runner.start(&job.clone().with(|spec| spec.init_again = init_again)).await;
        assert_eq!(runner.reaches(Phase::Finished).await.plan.unwrap().add, planned, "run {index}");
        assert!(runner.release_to_stay(3_600_000).await);
        repository.commit(&format!("echo 'resource \"terraform_data\" \"r{index}\" {{}}' >> main.tf"));
    }
}

#[tokio::test]
async fn terraform_does_not_destroy_what_a_remote_module_has_moved_to_a_tofu_file() {
    let repository = Repository::new();
    let files =
        [("main.tf", "module \"local\" { source = \"./local\" }"), ("local/main.tf", &repository.call())];
    let job = Job::of_files(Engine::Terraform, &files);
    let state = Runner::completed(&job).await.0.download(Blob::State).await;
    repository.commit("mv main.tf main.tofu");
    let (_runner, result) = Runner::completed(&job.with_state(state)).await;
    assert_failed(&result, Kind::Source, "modules/local.remote/main.tofu declares");
}

#[tokio::test]
async fn what_planning_writes_at_home_travels_with_the_plan_except_credentials() {
    let backend = HttpBackend::start();
    let job = Job::new(Engine::Tofu, &provisions("cd; test -f build/fn.zip -a -f .build/fn.zip"))
        .on(&backend.config());
    let script = while_planning(
        "(cd; mkdir -p build .build .aws/cli/cache; touch build/fn.zip .build/fn.zip .aws/cli/cache/token)",
    );
    let run = async |job: Job, home: &TempDir| {
        let env = [("HOME", home.path().to_str().unwrap())];
        let runner =
            Runner::spawn_with(Options { fake_engine: Some(&script), env: &env, ..Options::default() }).await;
        runner.start(&job).await;
        assert_eq!(runner.complete().await.failure, None);
        runner.download(Blob::Plan).await
    };
    let [first, second] = [(); 2].map(|()| tempfile::tempdir().unwrap());
    fs::write(first.path().join("from-an-init-container"), "").unwrap();
    let planning = job.clone().with(|spec| (spec.plan_only, spec.portable_plan) = (true, true));
    let plan = run(planning, &first).await;
    run(job.with(|spec| spec.apply_saved = true).with_blob(Blob::Plan, plan), &second).await;
    assert!([".aws", "from-an-init-container"].iter().all(|name| !second.path().join(name).exists()));
}

const TUNNEL: &str = "nohup sleep 600 >/dev/null 2>&1 & echo $! > \"$SCRATCH/tunnel\"";
const THROUGH_TUNNEL: &str = "kill -0 $(cat \"$SCRATCH/tunnel\")";

fn tunnel_in(scratch: &Path) -> Pid {
    Pid::from_raw(fs::read_to_string(scratch.join("tunnel")).unwrap().trim().parse().unwrap())
}

#[tokio::test]
async fn a_process_that_planning_starts_lives_until_the_run_ends() {
    let script = while_planning(TUNNEL);
    for plan_only in [false, true] {
        let runner = Runner::spawn_with(Options { fake_engine: Some(&script), ..Options::default() }).await;
        let job = Job::new(Engine::Tofu, &provisions(THROUGH_TUNNEL));
        runner.start(&job.with(|spec| (spec.text_plan, spec.plan_only) = (true, plan_only))).await;
        assert_eq!(runner.complete().await.failure, None);
        assert!(Process::find(tunnel_in(&runner.scratch(""))).is_none() && runner.descendants().is_empty());
    }
}

#[tokio::test]
async fn a_process_that_holds_the_engines_output_open_does_not_hold_up_the_run() {
    let script = while_planning("sleep 600 &");
    let runner = Runner::spawn_with(Options { fake_engine: Some(&script), ..Options::default() }).await;
    runner.start(&Job::new(Engine::Tofu, ONE_RESOURCE)).await;
    assert!(runner.complete().await.applied);
}

#[tokio::test]
async fn a_process_that_planning_starts_ends_with_a_killed_once() {
    let scratch = tempfile::tempdir().unwrap();
    let dir = scratch.path();
    fs::write(dir.join("script"), format!("#!/bin/sh\n{}", while_planning(TUNNEL))).unwrap();
    run_in(dir, "mkdir module; install script tofu");
    let command = format!("{THROUGH_TUNNEL} && touch \"$SCRATCH/reached\" && sleep 600");
    fs::write(dir.join("module/main.tf"), provisions(&command)).unwrap();
    let mut once = Command::new(env!("CARGO_BIN_EXE_belay-runner"))
        .args([
            "once",
            "apply",
            "--engine=tofu",
            "--dir=module",
            "--journal-dir=journal",
            "--termination-log=end",
        ])
        .current_dir(dir)
        .env("SCRATCH", dir)
        .env("PATH", format!("{}:{}", dir.display(), std::env::var("PATH").unwrap()))
        .stdout(std::process::Stdio::null())
        .spawn()
        .unwrap();
    until("the provisioner", || dir.join("reached").exists() || dir.join("end").exists()).await;
    once.kill().unwrap();
    once.wait().unwrap();
    assert!(dir.join("reached").exists());
    until("the process to end", || Process::find(tunnel_in(dir)).is_none_or(|it| it.is_zombie())).await;
}

/// A state that cannot be parsed stands for one that the credentials may not read.
#[tokio::test]
async fn a_run_never_needs_the_default_workspaces_state() {
    on_both_engines(async |engine| {
        let states = tempfile::tempdir().unwrap();
        run_in(states.path(), "echo forbidden > default; mkdir -p named/other");
        let [default, named] =
            ["default", "named"].map(|name| states.path().join(name).display().to_string());
        let backend = user_backend("local", &[("path", &default), ("workspace_dir", &named)]);
        let job = Job::new(engine, ONE_RESOURCE).on(&backend).with(|spec| spec.workspace = "-pr@12".into());
        Runner::applies(&job).await;
        assert_eq!(
            resources(&fs::read(states.path().join("named/-pr@12/terraform.tfstate")).unwrap()),
            ["one"]
        );
        for job in [job.recovery(), job] {
            assert_eq!(Runner::completed(&job).await.1.failure, None);
        }
    })
    .await;
}

#[tokio::test]
async fn a_run_reports_what_the_last_release_would_have_shown_the_engine() {
    let listing = "output \"files\" { value = sha1(join(\",\", fileset(path.module, \"*.json\"))) }";
    for (name, text, expected) in [
        ("a.auto.tfvars", "a = 1", None),
        ("prod.auto.tfvars", "b = 1", None),
        ("prod.auto.tfvars", "a = 1", Some("prod.auto.tfvars")),
        ("generated.auto.tfvars.json", r#"{"b": 1}"#, Some("generated.auto.tfvars.json")),
        ("listing.tf", listing, Some("listing.tf")),
        ("prod.auto.tfvars", "a = \"given\"", None),
        ("listing.tf", &listing.replace("*.json", "policies/*.json"), None),
        ("notes.tf", "# See prod.auto.tfvars.\nlocals { scheme = \"external\" }", None),
    ] {
        let job = Job::of_files(Engine::Tofu, &[("main.tf", STORES_A), (name, text)]);
        let job = job.with(|spec| spec.plan_only = true).with_blob(Blob::Variables, GIVEN);
        let status = Runner::started(&job).await.reaches(Phase::Finished).await;
        let named: Vec<_> =
            status.release_differences.iter().map(|it| it.contains(name).then_some(name)).collect();
        assert_eq!(named, Vec::from_iter(expected.map(Some)), "{status:?}");
    }
}

#[tokio::test]
async fn a_file_that_the_object_lists_wins_as_it_did_before() {
    let job = Job::of_files(Engine::Tofu, &[("main.tf", STORES_A), ("prod.auto.tfvars", "a = 1")]);
    let job = job.with(|spec| (spec.plan_only, spec.var_files) = (true, vec!["prod.auto.tfvars".into()]));
    let runner = Runner::started(&job.with_blob(Blob::Variables, GIVEN)).await;
    assert_eq!(runner.reaches(Phase::Finished).await.release_differences, [""; 0]);
}

#[tokio::test]
async fn a_variable_from_the_pod_beats_the_modules_files_and_keeps_its_syntax() {
    let code = r#"
        variable "text" {}
        variable "list" { type = list(string) }
        variable "later" { type = string }
        variable "own" {}
        output "a" { value = [var.text, var.list, var.later, var.own] }"#;
    let file = "text = 1\nlist = []\nlater = 1\nown = \"file\"\n";
    let env = [
        ("BELAY_POD_VARIABLES", "later,list,text,undeclared,unset"),
        ("TF_VAR_text", "${not} \"code\"\n"),
        ("TF_VAR_list", "[\"pod\"] # a comment"),
        ("TF_VAR_later", "pod"),
        ("TF_VAR_undeclared", "pod"),
        ("TF_VAR_own", "template"),
    ];
    on_both_engines(async |engine| {
        let job = Job::of_files(engine, &[("main.tf", code), ("terraform.tfvars", file)]);
        let runner = Runner::spawn_with(Options { env: &env, ..Options::default() }).await;
        runner.start(&job.with_blob(Blob::Variables, r#"{"later": "given"}"#)).await;
        assert_eq!(runner.complete().await.failure, None);
        assert_eq!(
            json(&runner.download(Blob::Outputs).await)["a"]["value"],
            serde_json::json!(["${not} \"code\"\n", ["pod"], "given", "file"])
        );
        let differences = runner.status().await.release_differences;
        assert!(
            matches!(&differences[..], [it] if it.contains("terraform.tfvars both set the variable list"))
        );
    })
    .await;
}

#[tokio::test]
async fn an_approved_plan_gets_the_variables_that_it_was_made_with() {
    on_both_engines(async |engine| {
        let backend = HttpBackend::start();
        let ephemeral = "variable \"token\" { ephemeral = true }";
        let files = [("main.tf", STORES_A), ("token.tf", ephemeral), ("prod.auto.tfvars", "a = \"file\"")];
        let job = Job::of_files(engine, &files).on(&backend.config());
        let job = job.with_blob(Blob::Variables, r#"{"a": "given", "token": "secret"}"#);
        let planning = job.clone().with(|spec| (spec.plan_only, spec.portable_plan) = (true, true));
        let plan = Runner::completed(&planning).await.0.download(Blob::Plan).await;
        assert_eq!(output_after_applying(job, plan).await, "given");
    })
    .await;
}

/// A stored plan with the fields of release 775f34c that it cannot do without.
#[derive(Message)]
struct ReleasedBundle {
    #[prost(uint32, tag = "1")]
    format: u32,
    #[prost(bytes = "vec", tag = "2")]
    plan: Vec<u8>,
    #[prost(message, optional, tag = "5")]
    portable: Option<ReleasedFiles>,
}

#[derive(Message)]
struct ReleasedFiles {
    #[prost(message, required, tag = "1")]
    summary: PlanSummary,
    #[prost(bytes = "vec", tag = "2")]
    files: Vec<u8>,
}

#[tokio::test]
async fn a_plan_of_the_last_release_is_applied_among_the_files_that_it_was_made_with() {
    on_both_engines(async |engine| {
        let server = HttpBackend::start();
        let backend = server.config();
        let code = format!("{STORES_A}output \"files\" {{ value = fileset(path.module, \"*.json\") }}");
        let files = [("main.tf", code.as_str()), ("prod.auto.tfvars", "a = \"file\"")];
        let dir = tempfile::tempdir().unwrap();
        let block = format!("terraform {{\n{}\n}}\n", backend.configuration);
        let added = [("generated.auto.tfvars.json", GIVEN), ("zzz_belay_override.tf", &block)];
        files.iter().chain(&added).for_each(|(name, text)| fs::write(dir.path().join(name), text).unwrap());
        let settings: String =
            backend.settings.iter().map(|it| format!(" '-backend-config={}={}'", it.key, it.value)).collect();
        let program = if engine == Engine::Tofu { "tofu" } else { "terraform" };
        run_in(
            dir.path(),
            &format!("{program} init {settings}; {program} plan -out=plan; tar czf files -T /dev/null"),
        );
        let [plan, packed] = ["plan", "files"].map(|name| fs::read(dir.path().join(name)).unwrap());
        let summary = PlanSummary { has_changes: true, add: 1, ..PlanSummary::default() };
        let bundle =
            ReleasedBundle { format: 1, plan, portable: Some(ReleasedFiles { summary, files: packed }) };

        let job = Job::of_files(engine, &files).on(&backend).with_blob(Blob::Variables, GIVEN);
        assert_eq!(output_after_applying(job, bundle.encode_to_vec().into()).await, "file");
    })
    .await;
}

async fn output_after_applying(job: Job, plan: Bytes) -> serde_json::Value {
    let (runner, result) =
        Runner::completed(&job.with(|spec| spec.apply_saved = true).with_blob(Blob::Plan, plan)).await;
    assert_eq!(result.failure, None);
    json(&runner.download(Blob::Outputs).await)["a"]["value"].clone()
}

#[tokio::test]
async fn a_break_glass_shell_has_the_variables_and_the_workspace() {
    let runner = Runner::spawn().await;
    let script = runner.scratch("break-glass");
    let job = Job::new(Engine::Terraform, STORES_A).with_blob(Blob::Variables, GIVEN);
    let job = job.with(|spec| spec.workspace = "blue".into());
    runner.start(&job.with(|spec| spec.hold_file = script.display().to_string())).await;
    runner.reaches(Phase::Held).await;
    run_in(&runner.scratch("work/source"), "terraform workspace show | grep blue");
    let work = "echo var.a | terraform console | grep given; terraform plan | grep given; terraform output";
    run_in(&runner.scratch(""), &format!(". ./break-glass; {work}"));
}
