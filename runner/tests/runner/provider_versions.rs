//! Which versions a run uses: of a provider that has a newer one than the lock file's, and of the engine.

use std::fs;
use std::path::PathBuf;

use belay_proto::failure::Kind;
use belay_proto::{Blob, Engine, Phase, RunSpec, RunStatus};
use tempfile::TempDir;

use crate::support::job::{Job, ONE_RESOURCE};
use crate::support::runner::{Options, Runner};
use crate::support::{assert_failed, on_both_engines};

const LOCKED: &str = "3.3.0";
const NEWEST: &str = "3.9.0";

/// Has one program as both versions of the null provider.
struct Registry {
    engine: Engine,
    source: String,
    dir: TempDir,
}

impl Registry {
    fn new(engine: Engine) -> Self {
        let host = if engine == Engine::Tofu { "registry.opentofu.org" } else { "registry.terraform.io" };
        let source = format!("{host}/hashicorp/null");
        let real = PathBuf::from(std::env::var("TF_CLI_CONFIG_FILE").unwrap()).with_file_name("providers");
        let dir = tempfile::tempdir().unwrap();
        let versions = dir.path().join("providers").join(&source);
        for version in [LOCKED, NEWEST] {
            let platform = versions.join(version).join("linux_amd64");
            fs::create_dir_all(&platform).unwrap();
            for file in fs::read_dir(real.join(&source).join(LOCKED).join("linux_amd64")).unwrap() {
                let file = file.unwrap();
                fs::copy(file.path(), platform.join(file.file_name())).unwrap();
            }
        }
        let mirror = dir.path().join("providers");
        let settings =
            format!("provider_installation {{\n  filesystem_mirror {{\n    path = {mirror:?}\n  }}\n}}\n");
        fs::write(dir.path().join("engine.tfrc"), settings).unwrap();
        Self { engine, source, dir }
    }

    fn job(&self, locked: &str, change: impl FnOnce(&mut RunSpec)) -> Job {
        let lock_file = format!("provider {:?} {{\r\n  version = {locked:?}\r\n}}\r\n", self.source);
        let files =
            [("main.tf", "resource \"null_resource\" \"it\" {}\n"), (".terraform.lock.hcl", &lock_file)];
        Job::of_files(self.engine, &files).with(change)
    }

    /// Also returns the version that the plan was made with.
    async fn plan(&self, job: &Job) -> (Runner, RunStatus, &'static str) {
        let settings = self.dir.path().join("engine.tfrc");
        let env = [("TF_CLI_CONFIG_FILE", settings.to_str().unwrap())];
        let runner = Runner::spawn_with(Options { env: &env, ..Options::default() }).await;
        runner.start(job).await;
        let status = runner.reaches(Phase::AwaitingApply).await;
        let lock_file = fs::read_to_string(runner.scratch("work/source/.terraform.lock.hcl")).unwrap();
        (runner, status, if lock_file.contains(NEWEST) { NEWEST } else { LOCKED })
    }
}

#[tokio::test]
async fn an_upgrade_past_the_lock_file_is_reported() {
    on_both_engines(async |engine| {
        let registry = Registry::new(engine);
        let (runner, status, version) =
            registry.plan(&registry.job(LOCKED, |spec| spec.upgrade_on_init = true)).await;
        assert_eq!((version, status.has_lock_file), (NEWEST, true));
        runner.logged(&format!("null {NEWEST}, where the dependency lock file has {LOCKED}")).await;
    })
    .await;
}

#[tokio::test]
async fn a_lock_file_that_lowers_a_provider_holds_and_its_plan_can_wait_for_approval() {
    on_both_engines(async |engine| {
        let registry = Registry::new(engine);
        let check = |spec: &mut RunSpec| (spec.check_lock_file, spec.portable_if_different) = (true, true);
        let (_, status, _) = registry.plan(&registry.job(NEWEST, check)).await;
        assert_eq!(status.lowered_providers, [""; 0]);

        let (runner, status, version) = registry.plan(&registry.job(LOCKED, check)).await;
        assert_eq!(version, LOCKED);
        assert!(matches!(&status.lowered_providers[..], [it] if it.contains(LOCKED) && it.contains(NEWEST)));
        let approved = registry
            .job(LOCKED, |spec| spec.apply_saved = true)
            .with_blob(Blob::Plan, runner.download(Blob::Plan).await);
        let (runner, _, version) = registry.plan(&approved).await;
        assert!(version == LOCKED && runner.complete().await.applied);
    })
    .await;
}

/// OpenTofu takes over the versions of such a file, unless it is told to upgrade.
#[tokio::test]
async fn a_lock_file_that_terraform_wrote_can_lower_a_provider_under_opentofu() {
    let registry =
        Registry { source: "registry.terraform.io/hashicorp/null".into(), ..Registry::new(Engine::Tofu) };
    assert_eq!(registry.plan(&registry.job(LOCKED, |_| {})).await.2, LOCKED);
    let (_, status, version) = registry.plan(&registry.job(LOCKED, |spec| spec.check_lock_file = true)).await;
    assert_eq!((version, status.lowered_providers.len()), (LOCKED, 1));
}

#[tokio::test]
async fn a_plan_of_another_engine_is_superseded_before_its_apply_begins() {
    let planner =
        Runner::started(&Job::new(Engine::Tofu, ONE_RESOURCE).with(|spec| spec.portable_plan = true)).await;
    planner.reaches(Phase::AwaitingApply).await;
    let approved = Job::new(Engine::Terraform, ONE_RESOURCE).with(|spec| spec.apply_saved = true);
    let runner = Runner::started(&approved.with_blob(Blob::Plan, planner.download(Blob::Plan).await)).await;
    assert_failed(&runner.result().await, Kind::Superseded, "the engine is now Terraform");
}
