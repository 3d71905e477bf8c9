//! The harness points the controller at a port on which nothing else listens, so every other test runs with
//! notification-controller down.

use std::sync::Arc;

use axum::http::StatusCode;
use belay_tests::api::{self, text};
use belay_tests::{Engine, TestNamespace, until};
use parking_lot::Mutex;
use serde_json::{Value, json};

/// As in `harness/belay_cluster/release.py`.
const EVENTS_PORT: u16 = 9090;
const REVISION: &str = "infra.contrib.fluxcd.io/revision";

#[tokio::test]
async fn outcomes_reach_notification_controller_with_the_revision_and_the_objects_annotations() {
    let ns = TestNamespace::new().await;
    let received = Arc::new(Mutex::new(Vec::<Value>::new()));
    let inbox = Arc::clone(&received);
    let receive = async move |body: String| {
        inbox.lock().push(serde_json::from_str(&body).unwrap());
        StatusCode::ACCEPTED
    };
    let listener = tokio::net::TcpListener::bind((belay_tests::host(), EVENTS_PORT)).await.unwrap();
    tokio::spawn(
        axum::serve(listener, axum::Router::new().route("/", axum::routing::post(receive))).into_future(),
    );
    let event = async |reason: &str| {
        let is_it = |it: &&Value| it["involvedObject"]["namespace"] == ns.name && it["reason"] == reason;
        until(reason, async || received.lock().iter().find(is_it).cloned()).await
    };

    let annotations = json!({"event.toolkit.fluxcd.io/team": "net", "other": "private"});
    let spec = ns.spec(Engine::Tofu, r#"resource "terraform_data" "it" {}"#);
    ns.api
        .create(api::TERRAFORM, "app", json!({"metadata": {"annotations": annotations}, "spec": spec}))
        .await;
    let revision = ns.ready("app").await["lastAppliedRevision"].clone();
    let applied = event("TerraformAppliedSucceed").await;
    let metadata = json!({"event.toolkit.fluxcd.io/team": "net", REVISION: revision});
    assert_eq!(&applied["severity"], &json!("info"));
    assert_eq!(&applied["metadata"], &metadata);
    assert_eq!(applied["message"], format!("Applied successfully: {}", text(&revision)));
    let about = ["apiVersion", "kind", "name"].map(|field| text(&applied["involvedObject"][field]));
    assert_eq!(about, ["infra.contrib.fluxcd.io/v1alpha2", "Terraform", "app"]);
    assert_eq!(ns.event("TerraformAppliedSucceed").await["metadata"]["annotations"], metadata);

    ns.edit("app", json!({"module": {"files": null, "git": {"url": "https://127.0.0.1:1/repo"}}})).await;
    let refused = event("ArtifactFailed").await;
    assert_eq!(refused["severity"], "error");
    assert!(text(&refused["message"]).contains("127.0.0.1 is a loopback address"), "{refused}");
}
