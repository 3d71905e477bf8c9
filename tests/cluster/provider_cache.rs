//! For the unusual cluster, where a claim named `providers` is its namespace's cache.

use std::fs::{self, File};
use std::io::Write;
use std::path::Path;

use belay_tests::api::{self, text};
use belay_tests::{Engine, Site, until};
use serde_json::json;
use walkdir::WalkDir;
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipWriter};

const CODE: &str = "resource \"null_resource\" \"it\" {}";

async fn claim_world(site: &Site, mode: &str) {
    let common = json!({"accessModes": [mode], "storageClassName": ""});
    let size = json!({"storage": "1Gi"});
    let volume = json!({"capacity": size, "hostPath": {"path": site.world.path()}});
    let claim = json!({"resources": {"requests": size}, "volumeName": site.namespace});
    site.cluster
        .create(api::VOLUME, &site.namespace, json!({"spec": api::merged(common.clone(), volume)}))
        .await;
    site.api.create(api::CLAIM, "providers", json!({"spec": api::merged(common, claim)})).await;
    let is_bound =
        async || site.api.get(api::CLAIM, "providers").await.filter(|it| it["status"]["phase"] == "Bound");
    until("the claim to be bound", is_bound).await;
}

/// Packed, as the engine only links to a provider that it finds unpacked, and so has nothing to cache.
fn fill_mirror(mirror: &Path) {
    let top = Path::new(env!("CARGO_MANIFEST_DIR")).with_file_name(".tools").join("providers");
    for program in WalkDir::new(&top).min_depth(6).max_depth(6).follow_links(true) {
        let program = program.unwrap().into_path();
        let parts: Vec<_> =
            program.strip_prefix(&top).unwrap().iter().map(|it| it.to_str().unwrap()).collect();
        let [host, namespace, "null", version, platform, name] = parts[..] else { continue };
        let folder = mirror.join(host).join(namespace).join("null");
        fs::create_dir_all(&folder).unwrap();
        let file = File::create(folder.join(format!("terraform-provider-null_{version}_{platform}.zip")));
        let mut archive = ZipWriter::new(file.unwrap());
        let stored = SimpleFileOptions::default().compression_method(CompressionMethod::Stored);
        archive.start_file(name, stored.unix_permissions(0o755)).unwrap();
        archive.write_all(&fs::read(&program).unwrap()).unwrap();
        archive.finish().unwrap();
    }
}

#[tokio::test]
async fn a_namespaces_cache_serves_its_own_runners_alone() {
    let site = Site::new().await;
    let neighbour = site.neighbour().await;
    claim_world(&site, "ReadWriteMany").await;
    claim_world(&neighbour, "ReadWriteOnce").await;
    for site in [&site, &neighbour] {
        let settings = "provider_installation {\n  filesystem_mirror { path = \"/world/mirror\" }\n}\n";
        fs::write(site.world.path().join("engine.tfrc"), settings).unwrap();
    }
    let env = json!([{"name": "TF_CLI_CONFIG_FILE", "value": "/world/engine.tfrc"}]);
    let from_the_mirror = json!({"runnerPodTemplate": {"spec": {"env": env}}});
    fill_mirror(&site.world.path().join("mirror"));
    site.create("first", Engine::Tofu, CODE, from_the_mirror.clone()).await;
    site.ready("first").await;

    fs::remove_dir_all(site.world.path().join("mirror")).unwrap();
    for site in [&site, &neighbour] {
        site.create("offline", Engine::Tofu, CODE, from_the_mirror.clone()).await;
    }
    site.ready("offline").await;
    neighbour.trouble("offline", "TFExecInitFailed", "hashicorp/null").await;
    assert!(text(&neighbour.event("ProviderCacheUnused").await["note"]).contains("Make it ReadWriteMany"));
}
