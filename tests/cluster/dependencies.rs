use belay_tests::api::{self, merged};
use belay_tests::flux::{self, ArtifactServer};
use belay_tests::http_cloud::{HttpCloud, Reply};
use belay_tests::{Engine, TestNamespace, condition};
use serde_json::{Value, json};

/// A spec that depends on `dependency`. Its retry interval is so long that only a watch can trigger a reconcile.
pub fn after(dependency: &str) -> Value {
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

#[tokio::test]
async fn a_dependant_that_reads_no_output_runs_again_when_its_dependency_has_changed_something() {
    let ns = TestNamespace::new().await;
    let base = "variable \"text\" { default = \"first\" }\nresource \"local_file\" \"it\" {\n  filename = \"/fake-cloud/it\"\n  content = var.text\n}";
    ns.create("base", Engine::Tofu, base, json!({})).await;
    let more = merged(after("base"), json!({"writeOutputsToSecret": {"name": "out"}}));
    ns.create("top", Engine::Tofu, "output \"seen\" { value = file(\"/fake-cloud/it\") }", more).await;
    let first = ns.ready("top").await;
    ns.edit("base", json!({"vars": [{"name": "text", "value": "second"}]})).await;
    ns.status_when("top", "another run", |status| status["lastRun"] != first["lastRun"]).await;
    ns.ready("top").await;
    assert_eq!(ns.api.secret_text("out", "seen").await, "second");
}

#[tokio::test]
async fn a_cycle_is_reported_and_neither_it_nor_another_namespace_blocks_a_deletion() {
    let ns = TestNamespace::new().await;
    let cloud = HttpCloud::start().await;
    let destroys = json!({"destroyResourcesOnDeletion": true});
    ns.create("a", Engine::Tofu, &cloud.resource("a", ""), destroys.clone()).await;
    ns.create("b", Engine::Tofu, &cloud.resource("b", ""), merged(after("a"), destroys)).await;
    ns.ready("b").await;
    let stranger = ns.neighbour().await;
    stranger.create("c", Engine::Tofu, "", json!({"dependsOn": [{"name": "a", "namespace": ns.name}]})).await;
    stranger.reason_with("c", "AccessDenied", "allowCrossNamespaceRefs").await;

    ns.edit("a", after("b")).await;
    for (name, other) in [("a", "b"), ("b", "a")] {
        let cycle = format!("{0}/{name} -> {0}/{other} -> {0}/{name}", ns.name);
        assert_eq!(
            condition(&ns.reason_with(name, "DependencyCycle", &cycle).await, "Stalled")["status"],
            "True"
        );
    }
    ns.api.delete(api::TERRAFORM, "a").await;
    ns.reason_with("a", "DeletionBlockedByDependantsReason", &format!("are gone: {}/b.", ns.name)).await;
    ns.delete("b").await;
    ns.api.gone(api::TERRAFORM, "a").await;
    assert_eq!(cloud.calls().iter().filter(|call| call.starts_with("destroy")).count(), 2);
}

#[tokio::test]
async fn spec_destroy_destroys_dependants_first_and_deletes_the_outputs_secret() {
    let ns = TestNamespace::new().await;
    let cloud = HttpCloud::start().await;
    let net = cloud.resource("net", "") + "output \"id\" { value = terraform_data.net.id }";
    ns.create(
        "net",
        Engine::Tofu,
        &net,
        json!({"writeOutputsToSecret": {"name": "net"}, "retryInterval": "1h"}),
    )
    .await;
    // "link" has no resources, and must not hide the resources of its own dependant from "net".
    ns.create("link", Engine::Tofu, "locals {}", after("net")).await;
    let reads_net = merged(after("link"), json!({"varsFrom": [{"kind": "Secret", "name": "net"}]}));
    ns.create("app", Engine::Tofu, &(cloud.resource("app", "") + "variable \"id\" {}"), reads_net).await;
    ns.ready("app").await;

    ns.edit("net", json!({"destroy": true})).await;
    let status =
        ns.status_when("net", "an outcome", |it| condition(it, "Ready")["status"] != "Unknown").await;
    assert_eq!(cloud.calls(), ["create net", "create app"]);
    let message = api::text(&condition(&status, "Ready")["message"]);
    assert!(message.contains(&format!("no resources: {}/app.", ns.name)), "{message}");

    ns.edit("app", json!({"destroy": true})).await;
    ns.ready("net").await;
    assert_eq!(cloud.calls(), ["create net", "create app", "destroy app", "destroy net"]);
    assert_eq!(ns.api.get(api::SECRET, "net").await, None);
    assert_eq!(condition(&ns.request_run("app").await, "Ready")["status"], "True");
}
