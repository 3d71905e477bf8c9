//! The packages that a runner gives the controller, and gets from it.

use belay_proto::failure::Kind;
use belay_proto::*;
use bytes::Bytes;
use futures::TryStreamExt;

use crate::support::job::Job;
use crate::support::mirror::Mirror;
use crate::support::runner::{Options, RUN, Runner};
use crate::support::{assert_failed, on_both_engines};

const NULL: &str = "resource \"null_resource\" \"it\" {}\n";
const LOCK_FILE: &str = ".terraform.lock.hcl";

/// What the controller has after an object's first run.
struct Kept {
    engine: Engine,
    mirror: Mirror,
    name: String,
    archive: Bytes,
    lock_file: String,
}

impl Kept {
    async fn new(engine: Engine) -> Self {
        let mirror = Mirror::start(&["null"]).await;
        let runner = spawn(&mirror).await;
        assert!(complete(&runner, Job::new(engine, NULL)).await.applied);
        let name = the_only_provider(&runner).await.name;
        let request = DownloadProviderRequest { run_id: RUN.into(), name: name.clone() };
        let parts = runner.client().download_provider(request).await.unwrap().into_inner();
        let archive = parts.map_ok(|part| part.data).try_collect::<Vec<_>>().await.unwrap().concat().into();
        let lock_file = runner.scratch(&format!("work/source/.terraform/.belay/{LOCK_FILE}.belay"));
        Self { engine, mirror, name, archive, lock_file: std::fs::read_to_string(lock_file).unwrap() }
    }

    async fn run(&self, lock_file: Option<&str>, has_same_inputs: bool) -> (Runner, RunResult) {
        let runner = spawn(&self.mirror).await;
        let _ = upload(&runner, &self.name, &self.archive, has_same_inputs).await;
        let files: Vec<_> =
            [("main.tf", NULL)].into_iter().chain(lock_file.map(|it| (LOCK_FILE, it))).collect();
        let result = complete(&runner, Job::of_files(self.engine, &files)).await;
        (runner, result)
    }

    fn with_hash(&self, other: &str) -> String {
        self.lock_file.replace(self.lock_file.split('"').find(|part| part.starts_with("h1:")).unwrap(), other)
    }
}

async fn spawn(mirror: &Mirror) -> Runner {
    let settings = mirror.environment();
    let env: Vec<_> = settings.iter().map(|(name, value)| (*name, value.as_str())).collect();
    Runner::spawn_with(Options { env: &env, ..Options::default() }).await
}

async fn upload(
    runner: &Runner,
    name: &str,
    archive: &Bytes,
    has_same_inputs: bool,
) -> Result<(), tonic::Status> {
    let request = |part| UploadProviderRequest {
        turn: 0,
        name: name.into(),
        has_same_inputs,
        data: archive.slice_ref(part),
        link_target: String::new(),
    };
    let requests: Vec<_> = archive.chunks(transfer::CHUNK_BYTES).map(request).collect();
    runner.client().upload_provider(futures::stream::iter(requests)).await.map(drop)
}

async fn complete(runner: &Runner, job: Job) -> RunResult {
    runner.start(&job.with(|spec| spec.tap = true)).await;
    runner.complete().await
}

async fn providers(runner: &Runner) -> Vec<InstalledProvider> {
    runner
        .client()
        .list_providers(ListProvidersRequest { run_id: RUN.into() })
        .await
        .unwrap()
        .into_inner()
        .providers
}

async fn the_only_provider(runner: &Runner) -> InstalledProvider {
    let [provider] = providers(runner).await.try_into().unwrap();
    provider
}

#[tokio::test]
async fn an_uploaded_package_is_used_with_the_same_inputs_or_if_the_lock_file_has_its_hash() {
    on_both_engines(async |engine| {
        let mut kept = Kept::new(engine).await;
        kept.mirror.stop().await;
        let for_other_platforms = kept.with_hash(&format!("zh:{}", "0".repeat(64)));
        let (locked, unlocked) = (Some(kept.lock_file.as_str()), [None, Some(for_other_platforms.as_str())]);
        for (lock_file, has_same_inputs) in [(locked, false), (unlocked[0], true), (unlocked[1], true)] {
            let (runner, result) = kept.run(lock_file, has_same_inputs).await;
            assert!(result.applied, "{result:?}");
            let expected = InstalledProvider {
                name: kept.name.clone(),
                is_locked: !has_same_inputs,
                ..InstalledProvider::default()
            };
            assert_eq!(the_only_provider(&runner).await, expected);
        }
        for lock_file in unlocked {
            assert_failed(&kept.run(lock_file, false).await.1, Kind::Init, "refused");
        }
    })
    .await;
}

#[tokio::test]
async fn a_package_that_is_cut_short_or_has_other_content_is_downloaded_and_reported() {
    on_both_engines(async |engine| {
        let mut kept = Kept::new(engine).await;
        let whole = kept.archive.clone();
        let mut altered = zstd::decode_all(whole.as_ref()).unwrap();
        let middle = altered.len() / 2;
        altered[middle] ^= 1;
        let altered = Bytes::from(zstd::encode_all(altered.as_slice(), 1).unwrap());
        let lock_file = kept.lock_file.clone();
        for (archive, lock_file) in
            [(whole.slice(..1000), None), (altered.clone(), None), (altered, Some(&*lock_file))]
        {
            kept.archive = archive;
            let (runner, result) = kept.run(lock_file, true).await;
            assert!(result.applied, "{result:?}");
            let listed = the_only_provider(&runner).await;
            assert!(listed.was_damaged && listed.name == kept.name, "{listed:?}");
        }
    })
    .await;
}

#[tokio::test]
async fn a_name_cannot_lead_out_of_the_cache() {
    let runner = Runner::spawn().await;
    let refusal = upload(&runner, "../../../../../it", &"data".into(), true).await.unwrap_err();
    assert_eq!(refusal.code(), tonic::Code::InvalidArgument);
}

#[tokio::test]
async fn a_link_into_a_mirror_is_used_only_while_it_leads_to_the_same_build() {
    on_both_engines(async |engine| {
        let first = Runner::spawn().await;
        assert!(complete(&first, Job::new(engine, NULL)).await.applied);
        let linked = the_only_provider(&first).await;
        let other_build = tempfile::tempdir().unwrap();
        std::fs::write(other_build.path().join("terraform-provider-null"), "another build").unwrap();
        let other_build = other_build.path().to_str().unwrap();
        for (target, is_used) in [(&*linked.link_target, true), (other_build, false), ("/removed", false)] {
            let runner = Runner::spawn().await;
            let link = UploadProviderRequest {
                name: linked.name.clone(),
                link_target: target.into(),
                has_same_inputs: true,
                ..UploadProviderRequest::default()
            };
            runner.client().upload_provider(futures::stream::iter([link])).await.unwrap();
            assert!(complete(&runner, Job::new(engine, NULL)).await.applied);
            assert_eq!(
                the_only_provider(&runner).await,
                InstalledProvider { was_damaged: !is_used, ..linked.clone() }
            );
            let lock_file = format!("work/source/.terraform/.belay/{LOCK_FILE}.belay");
            let [own, expected] = [&runner, &first].map(|it| std::fs::read(it.scratch(&lock_file)).unwrap());
            assert_eq!(own, expected);
        }
    })
    .await;
}

#[tokio::test]
async fn a_download_into_the_users_own_cache_is_not_listed() {
    let (mirror, cache) = (Mirror::start(&["null"]).await, tempfile::tempdir().unwrap());
    let settings = mirror.environment();
    let mut env: Vec<_> = settings.iter().map(|(name, value)| (*name, value.as_str())).collect();
    env.push(("TF_PLUGIN_CACHE_DIR", cache.path().to_str().unwrap()));
    let runner = Runner::spawn_with(Options { env: &env, ..Options::default() }).await;
    assert!(complete(&runner, Job::new(Engine::Tofu, NULL)).await.applied);
    assert_eq!(providers(&runner).await, []);
}

#[tokio::test]
async fn a_plan_applies_without_the_tap_though_init_has_added_hashes_since() {
    // As after a download from a registry, if the plan had its package from a cache.
    let adds_a_hash = format!(
        r#"PATH=${{PATH#*:}}; [ "$1" = init ] || exec tofu "$@"
           tofu "$@" && sed -i 's/hashes = \[/&"zh:{}",/' {LOCK_FILE}"#,
        "0".repeat(64)
    );
    let job = Job::new(Engine::Tofu, NULL).with(|spec| spec.tap = false);
    let (planner, _) =
        Runner::completed(&job.clone().with(|spec| (spec.plan_only, spec.portable_plan) = (true, true)))
            .await;
    let approved =
        job.with(|spec| spec.apply_saved = true).with_blob(Blob::Plan, planner.download(Blob::Plan).await);
    let runner = Runner::spawn_with(Options { fake_engine: Some(&adds_a_hash), ..Options::default() }).await;
    runner.start(&approved).await;
    let result = runner.complete().await;
    assert!(result.applied, "{result:?}");
}
