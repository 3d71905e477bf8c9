use belay_tests::api::{self, Kind, merged};
use belay_tests::fake_cloud::ONE_FILE;
use belay_tests::flux::{self, ArtifactServer, archive};
use belay_tests::{Engine, TestNamespace};
use serde_json::{Value, json};

pub const GIT: Kind = flux::source("GitRepository");

/// A spec for a Flux source. Its retry interval is so long that only a watch can trigger a reconcile.
pub fn from(kind: Kind, name: &str) -> Value {
    json!({"module": null, "sourceRef": {"kind": kind.2, "name": name}, "retryInterval": "1h"})
}

#[tokio::test]
async fn sources_are_noticed_when_their_crds_come_after_the_controller() {
    let ns = TestNamespace::new().await;
    let server = ArtifactServer::start().await;
    let kinds = ["OCIRepository", "Bucket", "ExternalArtifact"].map(flux::source);
    for kind in kinds {
        if ns.cluster.get(api::CRD, &flux::crd_name(kind)).await.is_some() {
            ns.cluster.delete(api::CRD, &flux::crd_name(kind)).await;
            ns.cluster.gone(api::CRD, &flux::crd_name(kind)).await;
        }
        let name = kind.2.to_lowercase();
        ns.create(&name, Engine::Tofu, "", from(kind, "code")).await;
        assert!(ns.reason(&name, "ArtifactFailed").await.contains("Install or upgrade Flux"));
        flux::install_crd(&ns, kind).await;
        ns.api.create(kind, "code", json!({})).await;
        ns.api
            .patch_status(kind, "code", server.publish(kind.2, archive(&[("main.tf", ONE_FILE.as_bytes())])))
            .await;
    }
    for kind in kinds {
        assert_eq!(ns.ready(&kind.2.to_lowercase()).await["lastAppliedRevision"], kind.2);
    }
    assert_eq!(ns.fake_cloud.texts(), ["first"; 3]);
}

#[tokio::test]
async fn a_new_revision_is_applied_and_a_bad_artifact_is_refused() {
    let ns = TestNamespace::new().await;
    let server = ArtifactServer::start().await;
    flux::install_crd(&ns, GIT).await;
    let repository = |text: &str, more: &[(&str, &[u8])]| {
        let root = format!("module \"it\" {{\n  source = \"../../modules/it\"\n  text = {text:?}\n}}");
        archive(
            &[&[("envs/prod/main.tf", root.as_bytes()), ("modules/it/main.tf", ONE_FILE.as_bytes())], more]
                .concat(),
        )
    };
    let message_with = async |words: &str| {
        ns.status_when("app", words, |status| {
            api::text(&belay_tests::condition(status, "Ready")["message"]).contains(words)
        })
        .await;
    };
    ns.create("app", Engine::Tofu, "", merged(from(GIT, "code"), json!({"path": "./envs/prod"}))).await;
    message_with("code does not exist").await;
    ns.api.create(GIT, "code", json!({})).await;
    ns.api
        .patch_status(
            GIT,
            "code",
            json!({"conditions": [{"type": "Ready", "message": "authentication required"}]}),
        )
        .await;
    message_with("has no artifact yet. authentication required").await;

    ns.api.patch_status(GIT, "code", server.publish("main@sha1:1", repository("one", &[]))).await;
    message_with("Applied successfully: main@sha1:1").await;

    let tampered = json!({"artifact": {"digest": format!("sha256:{}", "0".repeat(64))}});
    ns.api
        .patch_status(GIT, "code", merged(server.publish("main@sha1:2", repository("two", &[])), tampered))
        .await;
    message_with("does not match the source's digest sha256:0000").await;
    ns.api
        .patch_status(
            GIT,
            "code",
            server.publish("main@sha1:3", repository("three", &[("../../fake-cloud/escaped", b"x")])),
        )
        .await;
    message_with("lies outside the archive's folder").await;
    assert_eq!(ns.fake_cloud.texts(), ["one"]);

    ns.api.patch_status(GIT, "code", server.publish("main@sha1:4", repository("four", &[]))).await;
    message_with("Applied successfully: main@sha1:4").await;
    assert_eq!(ns.fake_cloud.texts(), ["four"]);
}
