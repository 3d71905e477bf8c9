//! Which engine a run uses and reports, and what it says of one that Belay does not support.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use belay_proto::failure::Kind;
use belay_proto::{Blob, Engine, Phase, RunStatus};
use bytes::Bytes;
use tempfile::TempDir;

use crate::fake_controller::{Env, FakeController, objects, recover, tapped};
use crate::support::http_backend::HttpBackend;
use crate::support::job::{Job, ONE_RESOURCE};
use crate::support::runner::{Options, Runner};
use crate::support::{assert_failed, on_both_engines};

const PET: &str = "resource \"random_pet\" \"pet\" {}\noutput \"o\" { value = 1 }\n";

/// Shell scripts that come first on the `PATH`. In them, `tofu` is the real one.
pub struct Programs {
    dir: TempDir,
    pub path: String,
}

impl Programs {
    pub fn new(scripts: &[(&str, &str)]) -> Self {
        let (dir, path) = (tempfile::tempdir().unwrap(), std::env::var("PATH").unwrap());
        for (name, script) in scripts {
            let (text, program) = (dir.path().join("text"), dir.path().join(name));
            let calls = dir.path().join("calls").display().to_string();
            let head = format!("#!/bin/bash\nset -o pipefail\nPATH='{path}'\necho $1 >> {calls}");
            fs::write(&text, format!("{head}\n{script}\n")).unwrap();
            // A file that this process had open for writing can be busy while another thread forks.
            assert!(Command::new("cp").arg(text).arg(&program).status().unwrap().success());
            fs::set_permissions(program, fs::Permissions::from_mode(0o755)).unwrap();
        }
        Self { path: format!("{}:{path}", dir.path().display()), dir }
    }

    pub fn tofu_that_states(version: &str) -> String {
        format!(r#"tofu "$@" | sed -uE 's/("tofu":"|^OpenTofu v)[0-9.]+/\1{version}/'"#)
    }

    fn env(&self) -> [(&str, &str); 1] {
        [("PATH", &self.path)]
    }

    fn calls(&self) -> String {
        fs::read_to_string(self.dir.path().join("calls")).unwrap()
    }
}

async fn start(job: &Job, env: Env<'_>) -> Runner {
    let runner = Runner::spawn_with(Options { env, ..Options::default() }).await;
    runner.start(job).await;
    runner
}

async fn finished(job: &Job, env: Env<'_>) -> (RunStatus, String) {
    let runner = start(job, env).await;
    runner.complete().await;
    (runner.status().await, runner.logged("==> F").await)
}

fn plan_only(module: &str) -> Job {
    Job::new(Engine::Tofu, module).with(|spec| spec.plan_only = true)
}

#[tokio::test]
async fn a_run_reports_its_engine_whatever_that_is_named_and_starts_no_process_for_it() {
    let programs = Programs::new(&[("terraform", &Programs::tofu_that_states("1.9.7"))]);
    let (status, _) = finished(&Job::new(Engine::Terraform, ONE_RESOURCE), &programs.env()).await;
    assert_eq!((status.engine.as_str(), status.unsupported_engines.len()), ("OpenTofu 1.9.7", 0));
    assert!(!programs.calls().contains("version"), "{}", programs.calls());

    let broken = Job::new(Engine::Terraform, "module \"m\" { source = \"./none\" }");
    let (status, _) = finished(&broken, &programs.env()).await;
    assert_failed(&status.result.unwrap(), Kind::Init, "");
    assert_eq!(status.engine, "OpenTofu 1.9.7");
}

#[tokio::test]
async fn an_engine_that_belay_does_not_know_runs_and_is_said_to_be_so() {
    let neither = r#"tofu "$@" | sed -uE 's/"tofu":/"other":/; s/^OpenTofu/Other/'"#.to_owned();
    for (script, words) in [
        (Programs::tofu_that_states("1.99.0"), "OpenTofu 1.99.0 is newer than Belay knows"),
        (Programs::tofu_that_states("1.5.0"), "OpenTofu 1.5.0 is older than Belay knows"),
        (neither, "tofu version` names no known engine"),
    ] {
        let programs = Programs::new(&[("tofu", &script)]);
        let (status, log) = finished(&plan_only(ONE_RESOURCE), &programs.env()).await;
        assert_eq!(status.result.unwrap().failure, None);
        let of_plan = status.plan_report.unwrap().warnings.concat();
        for said in [status.unsupported_engines.concat(), of_plan, log] {
            assert!(said.contains(words), "{said}");
        }
    }
}

#[tokio::test]
async fn a_state_and_a_plan_of_a_newer_engine_are_said_to_be_so_also_in_a_recovery() {
    let state =
        r#"{"version": 4, "terraform_version": "1.98.0", "serial": 1, "lineage": "a", "resources": []}"#;
    let of_state = "The state was written by Terraform 1.98.0, which is newer than Belay knows";
    let (status, _) = finished(&plan_only(ONE_RESOURCE).with_state(state.into()), &[]).await;
    assert!(status.unsupported_engines.concat().contains(of_state), "{status:?}");

    let newer = Programs::new(&[("tofu", &Programs::tofu_that_states("1.99.0"))]);
    let job = tapped(Engine::Tofu, PET).with_state(state.into());
    let run = FakeController::applying_in(&job, &newer.env()).await;
    run.finished().await;
    let (status, log) = finished(&run.kill().recovery(), &[]).await;
    assert_eq!(status.result.unwrap().failure, None);
    for words in [of_state, "The saved plan was written by OpenTofu 1.99.0, which is newer"] {
        assert!(status.unsupported_engines.concat().contains(words) && log.contains(words), "{log}");
    }
}

/// As release 775f34c stored it, which did not record the engine.
fn without_engine(plan: &Bytes) -> Vec<u8> {
    let mut plan = plan.to_vec();
    // The last value of a field counts.
    prost::encoding::string::encode(60, &String::new(), &mut plan);
    plan
}

#[tokio::test]
async fn a_saved_plan_is_applied_by_its_own_version_if_the_image_still_has_that() {
    let job = Job::new(Engine::Tofu, ONE_RESOURCE);
    let newer = "[ $1 = version ] && echo OpenTofu v1.12.99";
    for is_recorded in [true, false] {
        let planner = start(&job.clone().with(|spec| spec.portable_plan = true), &[]).await;
        let made_by = planner.reaches(Phase::AwaitingApply).await.engine;
        let kept = format!("tofu-{}", made_by.split_once(' ').unwrap().1);
        let plan = planner.download(Blob::Plan).await;
        let plan = if is_recorded { plan } else { without_engine(&plan).into() };

        let approved = job.clone().with(|spec| spec.apply_saved = true).with_blob(Blob::Plan, plan);
        let (status, _) = finished(&approved, &Programs::new(&[("tofu", newer)]).env()).await;
        assert_failed(&status.result.unwrap(), Kind::Superseded, "the engine is now OpenTofu 1.12.99");

        let both = Programs::new(&[("tofu", newer), (&kept, "exec tofu \"$@\"")]);
        let (status, log) = finished(&approved, &both.env()).await;
        assert!(status.result.unwrap().applied && status.engine == made_by, "{log}");
    }
}

/// A plan can write files, such as an archive, and the apply must find those of its own plan.
#[tokio::test]
async fn no_plan_for_the_keys_of_providers_comes_after_the_plan_that_is_applied() {
    let module = "provider \"random\" {\n alias = \"many\"\n for_each = toset([\"a\"])\n}\n\
                  resource \"random_pet\" \"pet\" {\n for_each = { x = \"a\" }\n provider = random.many[each.value]\n}\n";
    let script = "[ $TF_LOG ] && echo traced >> ${0%/*}/calls\nexec tofu \"$@\"";
    let plans = |programs: &Programs| {
        programs
            .calls()
            .lines()
            .filter(|call| ["plan", "traced"].contains(call))
            .collect::<Vec<_>>()
            .join(" ")
    };
    let (job, first) = (tapped(Engine::Tofu, module), Programs::new(&[("tofu", script)]));
    let planner = start(&job.clone().with(|spec| spec.portable_plan = true), &first.env()).await;
    planner.reaches(Phase::AwaitingApply).await;
    assert_eq!(plans(&first), "plan plan traced plan");

    let approved =
        job.with(|spec| spec.apply_saved = true).with_blob(Blob::Plan, planner.download(Blob::Plan).await);
    let second = Programs::new(&[("tofu", script)]);
    let run = FakeController::applying_in(&approved, &second.env()).await;
    run.finished().await;
    assert_eq!(plans(&second), "");
    let (_, state) = recover(&run.kill().recovery(), &[]).await;
    assert!(String::from_utf8_lossy(&state).contains(r#".many[\"a\"]"#));
}

#[tokio::test]
async fn a_recovery_keeps_to_the_crashed_runs_product_when_the_default_is_the_other() {
    let run = FakeController::applying(&tapped(Engine::Tofu, PET)).await;
    run.finished().await;
    let made_by = run.runner.status().await.engine;
    let recovery = run.kill().recovery().with(|spec| spec.set_engine(Engine::Unspecified));
    let (status, log) = finished(&recovery, &[]).await;
    assert!(status.result.unwrap().failure.is_none() && status.engine == made_by, "{log}");
}

#[tokio::test]
async fn a_warning_on_stdout_spoils_no_result() {
    // What OpenTofu 1.12 prints if `TF_CLI_CONFIG_FILE` names no file.
    let script = "printf '\\nWarning: Unable to open CLI configuration file\\n\\nIt does not exist.\\n'\nexec tofu \"$@\"";
    let programs = Programs::new(&[("tofu", script)]);
    let server = HttpBackend::start();
    let run =
        FakeController::applying_in(&tapped(Engine::Tofu, PET).on(&server.config()), &programs.env()).await;
    assert_eq!(run.finished().await.failure, None);
    let status = run.runner.status().await;
    assert!(status.plan.unwrap().is_from_model && status.state_version.unwrap().serial > 0);
    assert_eq!(crate::support::state::json(&run.runner.download(Blob::Outputs).await)["o"]["value"], 1);

    let mut crashed = run.kill();
    crashed.job = tapped(Engine::Tofu, PET);
    assert_eq!(objects(&recover(&crashed.recovery(), &programs.env()).await.1), ["pet"]);
}

/// A Git repository with a module that calls another of the same repository.
pub struct RemoteModule(TempDir);

impl RemoteModule {
    pub fn new() -> Self {
        let module = Self(tempfile::tempdir().unwrap());
        module.git(&["init", "--quiet"]);
        fs::create_dir(module.0.path().join("inner")).unwrap();
        module.commit("data.txt", "");
        module.commit("main.tf", "module \"inner\" { source = \"./inner\" }\n");
        module.commit("inner/main.tf", PET);
        module
    }

    pub fn source(&self) -> String {
        format!("git::file://{}", self.0.path().display())
    }

    pub fn raise_constraint(&self) {
        let random = "random = { source = \"hashicorp/random\", version = \">= 99\" }";
        self.commit(
            "inner/versions.tf",
            &format!("terraform {{\n required_providers {{\n{random}\n}}\n}}\n"),
        );
    }

    fn commit(&self, name: &str, text: &str) {
        fs::write(self.0.path().join(name), text).unwrap();
        self.git(&["add", "."]);
        self.git(&["-c", "user.name=test", "-c", "user.email=test@example.com", "commit", "-qm", name]);
    }

    fn git(&self, arguments: &[&str]) {
        assert!(Command::new("git").args(arguments).current_dir(self.0.path()).status().unwrap().success());
    }
}

#[tokio::test]
async fn a_recovery_uses_the_remote_modules_of_the_crashed_run() {
    on_both_engines(async |engine| {
        let remote = RemoteModule::new();
        let caller = format!("module \"remote\" {{ source = {:?} }}\n", remote.source());
        let files = [("main.tf", "module \"local\" { source = \"./local\" }\n"), ("local/main.tf", &caller)];
        let job = Job::of_files(engine, &files).with(|spec| (spec.tap, spec.upgrade_on_init) = (true, true));
        let run = FakeController::applying(&job).await;
        run.finished().await;
        remote.raise_constraint();
        assert_eq!(objects(&recover(&run.kill().recovery(), &[]).await.1), ["pet"]);
    })
    .await;
}

#[tokio::test]
async fn a_remote_module_is_fetched_again_if_init_needs_another_of_its_files() {
    let remote = RemoteModule::new();
    remote.commit("data.txt", "./inner");
    remote.commit("main.tf", "module \"inner\" { source = file(\"${path.module}/data.txt\") }\n");
    let job = tapped(Engine::Tofu, &format!("module \"remote\" {{ source = {:?} }}\n", remote.source()));
    let run = FakeController::applying(&job).await;
    run.finished().await;
    assert_eq!(objects(&recover(&run.kill().recovery(), &[]).await.1), ["pet"]);
}
