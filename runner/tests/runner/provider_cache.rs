use std::fs;
use std::path::{Path, PathBuf};

use belay_proto::failure::Kind;
use belay_proto::*;
use futures::future::join_all;
use tempfile::TempDir;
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
    let mut mirror = Mirror::start(&["local", "null"]).await;
    let cache = tempfile::tempdir().unwrap();
    let mut gate = Gate::new();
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

/// A cache that one apply has filled, and the lock file of that apply.
struct FilledCache {
    engine: Engine,
    mirror: Mirror,
    dir: TempDir,
    lock_file: String,
}

impl FilledCache {
    async fn new(engine: Engine) -> Self {
        let mirror = Mirror::start(&["null"]).await;
        let dir = tempfile::tempdir().unwrap();
        let first = applies(&mirror, dir.path(), &Job::new(engine, NULL)).await;
        let lock_file =
            fs::read_to_string(first.scratch(&format!("work/source/.terraform/.belay/{LOCK_FILE}.belay")))
                .unwrap();
        Self { engine, mirror, dir, lock_file }
    }

    fn locked_job(&self) -> Job {
        Job::of_files(self.engine, &[("main.tf", NULL), (LOCK_FILE, &self.lock_file)])
    }

    fn corrupt_locked_hash(&mut self) {
        let hash = self.lock_file.split('"').find(|part| part.starts_with("h1:")).unwrap();
        self.lock_file = self.lock_file.replace(hash, &format!("h1:{}=", "A".repeat(43)));
    }

    fn rename_cached_version(&self, version: &str) {
        let dir = programs(self.dir.path())[0].ancestors().nth(3).unwrap().to_owned();
        fs::rename(&dir, dir.with_file_name(version)).unwrap();
    }

    async fn applies(&self, job: &Job) -> Runner {
        applies(&self.mirror, self.dir.path(), job).await
    }

    async fn assert_init_fails(&self, upgrade: bool, words: &str) {
        let job = self.locked_job().with(|spec| spec.upgrade_on_init = upgrade);
        assert_failed(&started(&self.mirror, self.dir.path(), &job).await.result().await, Kind::Init, words);
    }
}

#[tokio::test]
async fn the_registry_selects_the_version_of_a_cached_provider_that_the_lock_file_lacks() {
    let mut cache = FilledCache::new(Engine::Tofu).await;
    cache.mirror = Mirror::start(&["local", "null"]).await;
    let files = [("main.tf", NULL), ("local.tf", "provider \"local\" {}"), (LOCK_FILE, &cache.lock_file)];
    for _ in 0..2 {
        let requests = cache.mirror.requests();
        cache.applies(&Job::of_files(Engine::Tofu, &files)).await;
        assert!(cache.mirror.requests() > requests);
    }
}

#[tokio::test]
async fn a_locked_provider_comes_from_the_cache_only_if_its_hash_matches() {
    on_both_engines(async |engine| {
        let mut cache = FilledCache::new(engine).await;
        let requests = cache.mirror.requests();
        cache.applies(&cache.locked_job()).await;
        assert_eq!(cache.mirror.requests(), requests);
        cache.corrupt_locked_hash();
        cache.assert_init_fails(false, "checksums").await;
    })
    .await;
}

#[tokio::test]
async fn a_damaged_or_missing_file_in_the_cache_is_downloaded_again() {
    on_both_engines(async |engine| {
        let cache = FilledCache::new(engine).await;
        let program = programs(cache.dir.path()).pop().unwrap();
        let genuine = fs::read(&program).unwrap();
        for job in [cache.locked_job(), Job::new(engine, NULL)] {
            fs::remove_file(&program).unwrap();
            fs::write(&program, &genuine[..1000]).unwrap();
            cache.applies(&job).await.logged("is damaged").await;
            assert!(fs::read(&program).unwrap() == genuine);
        }
        fs::remove_file(&program).unwrap();
        cache.applies(&Job::new(engine, NULL)).await;
        assert!(fs::read(&program).unwrap() == genuine);
    })
    .await;
}

#[tokio::test]
async fn a_cached_version_does_not_hide_a_download_with_a_wrong_checksum() {
    on_both_engines(async |engine| {
        let mut cache = FilledCache::new(engine).await;
        cache.rename_cached_version("99.0.0");
        cache.corrupt_locked_hash();
        cache.assert_init_fails(true, "checksums").await;
    })
    .await;
}

#[tokio::test]
async fn an_older_cached_version_is_not_used_while_the_registry_is_down() {
    on_both_engines(async |engine| {
        let mut cache = FilledCache::new(engine).await;
        cache.rename_cached_version("0.1.0");
        cache.mirror.stop().await;
        cache.assert_init_fails(true, "refused").await;
    })
    .await;
}

#[tokio::test]
async fn a_module_that_brings_providers_bypasses_the_cache() {
    let mirror = Mirror::start(&["null"]).await;
    let cache = tempfile::tempdir().unwrap();
    let files = [("main.tf", NULL), ("terraform.d/plugins/README", "")];
    applies(&mirror, cache.path(), &Job::of_files(Engine::Tofu, &files)).await;
    assert!(programs(cache.path()).is_empty());
}

#[tokio::test]
async fn a_cache_that_cannot_be_written_causes_only_a_warning() {
    let mirror = Mirror::start(&["null"]).await;
    let file = tempfile::NamedTempFile::new().unwrap();
    applies(&mirror, file.path(), &Job::new(Engine::Tofu, NULL))
        .await
        .logged("Cannot add to the provider cache")
        .await;
}
