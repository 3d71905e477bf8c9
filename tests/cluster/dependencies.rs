use belay_tests::api::{self, merged};
use belay_tests::cloud::{Answer, Cloud};
use belay_tests::flux::{self, ArtifactServer};
use belay_tests::{Engine, Site, condition};
use serde_json::{Value, json};

/// With waits so long that only a watch can move the object on.
pub fn after(dependency: &str) -> Value {
    json!({"dependsOn": [{"name": dependency}], "retryInterval": "1h"})
}

#[tokio::test]
async fn a_dependant_runs_after_its_dependency_with_the_outputs_of_the_same_commit() {
    let (site, server, cloud) = (Site::new().await, ArtifactServer::start().await, Cloud::start().await);
    let kind = flux::source("GitRepository");
    flux::install_crd(&site, kind).await;
    site.api.create(kind, "repo", json!({})).await;
    let commit = async |word: &str| {
        let base = format!("{}output \"word\" {{ value = \"{word}\" }}", cloud.resource(word, ""));
        let top = format!("variable \"word\" {{}}\noutput \"seen\" {{ value = \"{word} ${{var.word}}\" }}");
        let archive = flux::archive(&[("base/main.tf", base.as_bytes()), ("top/main.tf", top.as_bytes())]);
        site.api.patch_status(kind, "repo", server.publish(word, archive)).await;
    };
    let spec = |path: &str| {
        let source = json!({"kind": "GitRepository", "name": "repo"});
        json!({"module": null, "sourceRef": source, "path": path, "writeOutputsToSecret": {"name": path}})
    };
    commit("one").await;
    let reads_base = merged(after("base"), json!({"varsFrom": [{"kind": "Secret", "name": "base"}]}));
    site.create("top", Engine::Tofu, "", merged(spec("top"), reads_base)).await;
    site.trouble("top", "DependencyNotReady", "base does not exist").await;
    site.create("base", Engine::Tofu, "", spec("base")).await;
    site.ready("top").await;
    assert_eq!(site.api.secret_text("top", "seen").await, "one one");

    cloud.answer("create two", Answer::Hold);
    commit("two").await;
    cloud.called("create two").await;
    site.trouble("top", "DependencyNotReady", "base is not ready (Progressing)").await;
    cloud.answer("create two", Answer::Accept);
    site.ready("top").await;
    assert_eq!(
        (site.api.secret_text("top", "seen").await.as_str(), site.runs("top").await.len()),
        ("two two", 2)
    );
}

#[tokio::test]
async fn a_dependant_that_reads_no_output_runs_again_when_its_dependency_has_changed_something() {
    let site = Site::new().await;
    let base = "variable \"text\" { default = \"first\" }\nresource \"local_file\" \"it\" {\n  filename = \"/world/it\"\n  content = var.text\n}";
    site.create("base", Engine::Tofu, base, json!({})).await;
    let more = merged(after("base"), json!({"writeOutputsToSecret": {"name": "out"}}));
    site.create("top", Engine::Tofu, "output \"seen\" { value = file(\"/world/it\") }", more).await;
    let first = site.ready("top").await;
    site.edit("base", json!({"vars": [{"name": "text", "value": "second"}]})).await;
    site.status_when("top", "another run", |status| status["lastRun"] != first["lastRun"]).await;
    site.ready("top").await;
    assert_eq!(site.api.secret_text("out", "seen").await, "second");
}

#[tokio::test]
async fn a_cycle_is_reported_and_neither_it_nor_another_namespace_holds_up_a_deletion() {
    let (site, cloud) = (Site::new().await, Cloud::start().await);
    let destroys = json!({"destroyResourcesOnDeletion": true});
    site.create("a", Engine::Tofu, &cloud.resource("a", ""), destroys.clone()).await;
    site.create("b", Engine::Tofu, &cloud.resource("b", ""), merged(after("a"), destroys)).await;
    site.ready("b").await;
    let stranger = site.neighbour().await;
    stranger
        .create("c", Engine::Tofu, "", json!({"dependsOn": [{"name": "a", "namespace": site.namespace}]}))
        .await;
    stranger.trouble("c", "AccessDenied", "allowCrossNamespaceRefs").await;

    site.edit("a", after("b")).await;
    for (name, other) in [("a", "b"), ("b", "a")] {
        let circle = format!("{0}/{name} -> {0}/{other} -> {0}/{name}", site.namespace);
        assert_eq!(
            condition(&site.trouble(name, "DependencyCycle", &circle).await, "Stalled")["status"],
            "True"
        );
    }
    site.api.delete(api::TERRAFORM, "a").await;
    site.trouble("a", "DeletionBlockedByDependantsReason", &format!("are gone: {}/b.", site.namespace)).await;
    site.delete("b").await;
    site.api.gone(api::TERRAFORM, "a").await;
    assert_eq!(cloud.calls().iter().filter(|call| call.starts_with("destroy")).count(), 2);
}

#[tokio::test]
async fn spec_destroy_goes_from_the_dependants_to_the_root_and_takes_the_outputs() {
    let (site, cloud) = (Site::new().await, Cloud::start().await);
    let net = cloud.resource("net", "") + "output \"id\" { value = terraform_data.net.id }";
    site.create(
        "net",
        Engine::Tofu,
        &net,
        json!({"writeOutputsToSecret": {"name": "net"}, "retryInterval": "1h"}),
    )
    .await;
    // It has no resources, and must not hide those of the object above it.
    site.create("link", Engine::Tofu, "locals {}", after("net")).await;
    let reads_net = merged(after("link"), json!({"varsFrom": [{"kind": "Secret", "name": "net"}]}));
    site.create("app", Engine::Tofu, &(cloud.resource("app", "") + "variable \"id\" {}"), reads_net).await;
    site.ready("app").await;

    site.edit("net", json!({"destroy": true})).await;
    let status =
        site.status_when("net", "an outcome", |it| condition(it, "Ready")["status"] != "Unknown").await;
    assert_eq!(cloud.calls(), ["create net", "create app"]);
    let message = api::text(&condition(&status, "Ready")["message"]);
    assert!(message.contains(&format!("no resources: {}/app.", site.namespace)), "{message}");

    site.edit("app", json!({"destroy": true})).await;
    site.ready("net").await;
    assert_eq!(cloud.calls(), ["create net", "create app", "destroy app", "destroy net"]);
    assert_eq!(site.api.get(api::SECRET, "net").await, None);
    assert_eq!(condition(&site.request_run("app").await, "Ready")["status"], "True");
}
