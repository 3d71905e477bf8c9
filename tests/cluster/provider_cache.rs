//! For the unusual cluster, where a claim named `providers` is its namespace's cache.

use belay_tests::api::{self, text};
use belay_tests::{Engine, Site};
use serde_json::json;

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
}

#[tokio::test]
async fn a_namespaces_cache_serves_its_own_runners_alone() {
    let site = Site::new().await;
    let neighbour = site.neighbour().await;
    claim_world(&site, "ReadWriteMany").await;
    claim_world(&neighbour, "ReadWriteOnce").await;
    site.create("first", Engine::Tofu, CODE, json!({})).await;
    site.ready("first").await;

    let without_a_source = json!({"runnerPodTemplate": {"spec": {"env": [{"name": "TF_CLI_CONFIG_FILE", "value": "/world/empty.tfrc"}]}}});
    for site in [&site, &neighbour] {
        let settings = "provider_installation {\n  filesystem_mirror { path = \"/home/runner\" }\n}\n";
        std::fs::write(site.world.path().join("empty.tfrc"), settings).unwrap();
        site.create("offline", Engine::Tofu, CODE, without_a_source.clone()).await;
    }
    site.ready("offline").await;
    neighbour.trouble("offline", "TFExecInitFailed", "hashicorp/null").await;
    assert!(text(&neighbour.event("ProviderCacheUnused").await["note"]).contains("Make it ReadWriteMany"));
}
