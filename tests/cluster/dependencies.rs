use belay_tests::api::merged;
use belay_tests::flux::{self, ArtifactServer};
use belay_tests::http_cloud::{HttpCloud, Reply};
use belay_tests::{Engine, TestNamespace};
use serde_json::{Value, json};

/// A spec that depends on `dependency`. Its retry interval is so long that only a watch can trigger a reconcile.
fn after(dependency: &str) -> Value {
    json!({"dependsOn": [{"name": dependency}], "retryInterval": "1h"})
}

#[tokio::test]
async fn a_dependant_runs_after_its_dependency_with_the_outputs_of_the_same_commit() {
    let ns = TestNamespace::new().await;
    let server = ArtifactServer::start().await;
    let cloud = HttpCloud::start().await;
    let kind = flux::source("GitRepository");
    flux::install_crd(&ns, kind).await;
    ns.api.create(kind, "repo", json!({})).await;
    let commit = async |word: &str| {
        let base = format!("{}output \"word\" {{ value = \"{word}\" }}", cloud.resource(word, ""));
        let top = format!("variable \"word\" {{}}\noutput \"seen\" {{ value = \"{word} ${{var.word}}\" }}");
        let archive = flux::archive(&[("base/main.tf", base.as_bytes()), ("top/main.tf", top.as_bytes())]);
        ns.api.patch_status(kind, "repo", server.publish(word, archive)).await;
    };
    let spec = |path: &str| {
        let source = json!({"kind": "GitRepository", "name": "repo"});
        json!({"module": null, "sourceRef": source, "path": path, "writeOutputsToSecret": {"name": path}})
    };
    commit("one").await;
    let reads_base = merged(after("base"), json!({"varsFrom": [{"kind": "Secret", "name": "base"}]}));
    ns.create("top", Engine::Tofu, "", merged(spec("top"), reads_base)).await;
    ns.reason_with("top", "DependencyNotReady", "base does not exist").await;
    ns.create("base", Engine::Tofu, "", spec("base")).await;
    ns.ready("top").await;
    assert_eq!(ns.api.secret_text("top", "seen").await, "one one");

    cloud.set_reply("create two", Reply::Hold);
    commit("two").await;
    cloud.called("create two").await;
    ns.reason_with("top", "DependencyNotReady", "base is not ready (Progressing)").await;
    cloud.set_reply("create two", Reply::Accept);
    ns.ready("top").await;
    assert_eq!(ns.api.secret_text("top", "seen").await.as_str(), "two two");
    assert_eq!(ns.runs("top").await.len(), 2);
}
