//! Runs on the `--unusual` cluster, where a PVC named `providers` is its namespace's cache.

use std::fs::{self, File};
use std::io::Write;
use std::path::Path;

use belay_tests::api::{self, text};
use belay_tests::{Engine, TestNamespace, until};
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

#[tokio::test]
async fn a_namespaces_cache_serves_its_own_runners_alone() {
    let ns = TestNamespace::new().await;
    let neighbour = ns.neighbour().await;
    create_cache_pvc(&ns, "ReadWriteMany").await;
    create_cache_pvc(&neighbour, "ReadWriteOnce").await;
    for ns in [&ns, &neighbour] {
        let settings = "provider_installation {\n  filesystem_mirror { path = \"/fake-cloud/mirror\" }\n}\n";
        fs::write(ns.fake_cloud.path().join("engine.tfrc"), settings).unwrap();
    }
    let env = json!([{"name": "TF_CLI_CONFIG_FILE", "value": "/fake-cloud/engine.tfrc"}]);
    let from_the_mirror = json!({"runnerPodTemplate": {"spec": {"env": env}}});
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
