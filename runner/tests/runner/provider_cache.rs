use std::fs;
use std::path::{Path, PathBuf};

use belay_proto::failure::Kind;
use belay_proto::*;
use futures::future::join_all;
use walkdir::WalkDir;

use crate::support::gate::Gate;
use crate::support::job::Job;
use crate::support::mirror::Mirror;
use crate::support::runner::{Options, Runner};
use crate::support::{assert_failed, on_both_engines};

const NULL: &str = "resource \"null_resource\" \"it\" {}\n";
const LOCK_FILE: &str = ".terraform.lock.hcl";

async fn started(mirror: &Mirror, cache: &Path, job: &Job) -> Runner {
    let settings = mirror.environment();
    let mut env: Vec<_> = settings.iter().map(|(name, value)| (*name, value.as_str())).collect();
    env.push(("BELAY_PROVIDER_CACHE", cache.to_str().unwrap()));
    let runner = Runner::spawn_with(Options { env: &env, ..Options::default() }).await;
    runner.start(&job.clone().with(|spec| spec.tap = true)).await;
    runner
}

async fn applies(mirror: &Mirror, cache: &Path, job: &Job) -> Runner {
    let runner = started(mirror, cache, job).await;
    let result = runner.complete().await;
    assert!(result.applied && result.failure.is_none(), "{result:?}");
    runner
}

fn programs(cache: &Path) -> Vec<PathBuf> {
    let files = WalkDir::new(cache).into_iter().map(|entry| entry.unwrap().into_path());
    files
        .filter(|file| file.file_name().unwrap().to_str().unwrap().starts_with("terraform-provider-"))
        .collect()
}

#[tokio::test]
async fn twenty_inits_fill_a_cold_cache_beside_an_apply_and_later_runs_need_no_registry() {
    let (mut mirror, cache, mut gate) =
        (Mirror::start(&["local", "null"]).await, tempfile::tempdir().unwrap(), Gate::new());
    let applying = started(&mirror, cache.path(), &Job::new(Engine::Tofu, &gate.in_apply())).await;
    applying.reaches(Phase::AwaitingApply).await;
    applying.apply().await.unwrap();
    gate.reached().await;

    let job = |engine| {
        Job::new(engine, &format!("{NULL}provider \"local\" {{}}")).with(|spec| spec.upgrade_on_init = true)
    };
    let plan = async |engine| {
        let runner = started(&mirror, cache.path(), &job(engine).with(|spec| spec.plan_only = true)).await;
        assert_eq!(runner.result().await.failure, None);
        assert!(
            !runner.log().contains("damaged") && !runner.log().contains("Cannot add"),
            "{}",
            runner.log()
        );
    };
    join_all([Engine::Tofu, Engine::Terraform].repeat(10).into_iter().map(plan)).await;
    assert_eq!(programs(cache.path()).len(), 4, "one of each provider for each engine, and no scraps");

    mirror.stop().await;
    gate.open();
    assert_eq!(applying.result().await.failure, None);
    on_both_engines(async |engine| {
        applies(&mirror, cache.path(), &job(engine)).await.logged("trying the provider cache alone").await;
        let unknown = Job::new(engine, "resource \"random_pet\" \"it\" {}");
        assert_failed(&started(&mirror, cache.path(), &unknown).await.result().await, Kind::Init, "refused");
    })
    .await;
}

#[tokio::test]
async fn a_lock_file_decides_what_is_taken_from_the_cache_and_damage_is_mended() {
    on_both_engines(async |engine| {
        let (mirror, cache) = (Mirror::start(&["null"]).await, tempfile::tempdir().unwrap());
        let first = applies(&mirror, cache.path(), &Job::new(engine, NULL)).await;
        let lock = fs::read_to_string(first.scratch(&format!("work/source/{LOCK_FILE}.belay"))).unwrap();
        let locked = |lock: &str| Job::of_files(engine, &[("main.tf", NULL), (LOCK_FILE, lock)]);

        let asked = mirror.requests();
        applies(&mirror, cache.path(), &locked(&lock)).await;
        assert_eq!(mirror.requests(), asked);

        let hash = lock.split('"').find(|part| part.starts_with("h1:")).unwrap();
        let another = locked(&lock.replace(hash, &format!("h1:{}=", "A".repeat(43))));
        assert_failed(
            &started(&mirror, cache.path(), &another).await.result().await,
            Kind::Init,
            "checksums",
        );

        let program = programs(cache.path()).pop().unwrap();
        let genuine = fs::read(&program).unwrap();
        for job in [locked(&lock), Job::new(engine, NULL)] {
            fs::remove_file(&program).unwrap();
            fs::write(&program, &genuine[..1000]).unwrap();
            applies(&mirror, cache.path(), &job).await.logged("is damaged").await;
            assert!(fs::read(&program).unwrap() == genuine);
        }
        fs::remove_file(&program).unwrap();
        applies(&mirror, cache.path(), &Job::new(engine, NULL)).await;
        assert!(fs::read(&program).unwrap() == genuine);
    })
    .await;
}

#[tokio::test]
async fn the_cache_stands_in_neither_for_a_wrong_download_nor_for_a_newer_version() {
    on_both_engines(async |engine| {
        let (mut mirror, cache) = (Mirror::start(&["null"]).await, tempfile::tempdir().unwrap());
        let first = applies(&mirror, cache.path(), &Job::new(engine, NULL)).await;
        let lock = fs::read_to_string(first.scratch(&format!("work/source/{LOCK_FILE}.belay"))).unwrap();
        let version = programs(cache.path())[0].ancestors().nth(3).unwrap().to_owned();
        let fails = async |mirror: &Mirror, lock: &str, words| {
            let job = Job::of_files(engine, &[("main.tf", NULL), (LOCK_FILE, lock)]);
            let runner = started(mirror, cache.path(), &job.with(|spec| spec.upgrade_on_init = true)).await;
            assert_failed(&runner.result().await, Kind::Init, words);
        };

        fs::rename(&version, version.with_file_name("99.0.0")).unwrap();
        let hash = lock.split('"').find(|part| part.starts_with("h1:")).unwrap();
        fails(&mirror, &lock.replace(hash, &format!("h1:{}=", "A".repeat(43))), "checksums").await;

        fs::rename(version.with_file_name("99.0.0"), version.with_file_name("0.1.0")).unwrap();
        mirror.stop().await;
        fails(&mirror, &lock, "refused").await;
    })
    .await;
}

#[tokio::test]
async fn a_module_that_brings_providers_bypasses_the_cache() {
    let (mirror, cache) = (Mirror::start(&["null"]).await, tempfile::tempdir().unwrap());
    let files = [("main.tf", NULL), ("terraform.d/plugins/README", "")];
    applies(&mirror, cache.path(), &Job::of_files(Engine::Tofu, &files)).await;
    assert!(programs(cache.path()).is_empty());
}

#[tokio::test]
async fn a_cache_that_cannot_be_written_costs_only_a_warning() {
    let (mirror, file) = (Mirror::start(&["null"]).await, tempfile::NamedTempFile::new().unwrap());
    applies(&mirror, file.path(), &Job::new(Engine::Tofu, NULL))
        .await
        .logged("Cannot add to the provider cache")
        .await;
}
