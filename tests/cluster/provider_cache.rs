//! Runs on the `--unusual` cluster, where a PVC named `providers` is its namespace's cache.

use std::fs::{self, File};
use std::io::Write;
use std::path::Path;

use belay_tests::api::{self, text};
use belay_tests::{Engine, TestNamespace, condition, until};
use serde_json::json;
use walkdir::WalkDir;
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipWriter};

const CODE: &str = "resource \"null_resource\" \"it\" {}";

async fn create_cache_pvc(ns: &TestNamespace, mode: &str) {
    let common = json!({"accessModes": [mode], "storageClassName": ""});
    let size = json!({"storage": "1Gi"});
    let volume = json!({"capacity": size, "hostPath": {"path": ns.fake_cloud.path()}});
    let claim = json!({"resources": {"requests": size}, "volumeName": ns.name});
    ns.cluster.create(api::VOLUME, &ns.name, json!({"spec": api::merged(common.clone(), volume)})).await;
    ns.api.create(api::PVC, "providers", json!({"spec": api::merged(common, claim)})).await;
    let is_bound =
        async || ns.api.get(api::PVC, "providers").await.filter(|it| it["status"]["phase"] == "Bound");
    until("the PVC to be bound", is_bound).await;
}

/// Fills the mirror with zip files. The engine only links to an unpacked provider, which leaves nothing to cache.
fn fill_mirror(mirror: &Path) {
    let top = Path::new(env!("CARGO_MANIFEST_DIR")).with_file_name(".tools").join("providers");
    for program in WalkDir::new(&top).min_depth(6).max_depth(6).follow_links(true) {
        let program = program.unwrap().into_path();
        let parts: Vec<_> =
            program.strip_prefix(&top).unwrap().iter().map(|it| it.to_str().unwrap()).collect();
        let [host, namespace, "null", version, platform, name] = parts[..] else { continue };
        let directory = mirror.join(host).join(namespace).join("null");
        fs::create_dir_all(&directory).unwrap();
        let file = File::create(directory.join(format!("terraform-provider-null_{version}_{platform}.zip")));
        let mut archive = ZipWriter::new(file.unwrap());
        let stored = SimpleFileOptions::default().compression_method(CompressionMethod::Stored);
        archive.start_file(name, stored.unix_permissions(0o755)).unwrap();
        archive.write_all(&fs::read(&program).unwrap()).unwrap();
        archive.finish().unwrap();
    }
}

/// Returns the part of a spec that installs from the namespace's own mirror.
fn use_mirror(ns: &TestNamespace) -> serde_json::Value {
    let settings = "provider_installation {\n  filesystem_mirror { path = \"/fake-cloud/mirror\" }\n}\n";
    fs::write(ns.fake_cloud.path().join("engine.tfrc"), settings).unwrap();
    let env = json!([{"name": "TF_CLI_CONFIG_FILE", "value": "/fake-cloud/engine.tfrc"}]);
    json!({"runnerPodTemplate": {"spec": {"env": env}}})
}

#[tokio::test]
async fn without_a_pvc_the_controller_gives_a_new_pod_the_providers_of_its_objects_last_run() {
    let ns = TestNamespace::new().await;
    let (from_the_mirror, mirror) = (use_mirror(&ns), ns.fake_cloud.path().join("mirror"));
    fill_mirror(&mirror);
    ns.create("it", Engine::Tofu, CODE, from_the_mirror.clone()).await;
    ns.ready("it").await;

    fs::remove_dir_all(mirror).unwrap();
    let status = ns.request_run("it").await;
    assert_eq!(condition(&status, "Ready")["status"], "True", "{status}");
    ns.create("other", Engine::Tofu, CODE, from_the_mirror).await;
    ns.edit("it", json!({"module": {"files": {"more.tf": "\n"}}})).await;
    for name in ["it", "other"] {
        ns.reason_with(name, "TFExecInitFailed", "hashicorp/null").await;
    }
}

#[tokio::test]
async fn a_namespaces_cache_serves_its_own_runners_alone() {
    let ns = TestNamespace::new().await;
    let neighbour = ns.neighbour().await;
    create_cache_pvc(&ns, "ReadWriteMany").await;
    create_cache_pvc(&neighbour, "ReadWriteOnce").await;
    use_mirror(&neighbour);
    let from_the_mirror = use_mirror(&ns);
    fill_mirror(&ns.fake_cloud.path().join("mirror"));
    ns.create("first", Engine::Tofu, CODE, from_the_mirror.clone()).await;
    ns.ready("first").await;

    fs::remove_dir_all(ns.fake_cloud.path().join("mirror")).unwrap();
    for ns in [&ns, &neighbour] {
        ns.create("offline", Engine::Tofu, CODE, from_the_mirror.clone()).await;
    }
    ns.ready("offline").await;
    neighbour.reason_with("offline", "TFExecInitFailed", "hashicorp/null").await;
    assert!(text(&neighbour.event("ProviderCacheUnused").await["note"]).contains("Make it ReadWriteMany"));
}
