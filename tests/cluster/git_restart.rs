//! Separate from the `git` module, because this test needs the cluster to itself.

use belay_tests::api::{self, name_of};
use belay_tests::fake_cloud::ONE_FILE;
use belay_tests::git::{HttpsServer, Repositories, TOKEN};
use belay_tests::{Engine, TestNamespace, faults, until};
use serde_json::json;

use crate::git::{create, create_secret};

#[tokio::test]
async fn a_new_controller_changes_no_status_starts_no_run_and_downloads_nothing() {
    let ns = TestNamespace::exclusive().await;
    let repositories = Repositories::default();
    let server = HttpsServer::start(&repositories).await;
    repositories.commit("code", &[("main.tf", ONE_FILE)]);
    create_secret(&ns, "git", json!({"bearerToken": TOKEN, "ca.crt": server.certificate})).await;
    create(&ns, "app", Engine::Tofu, &server.url("code"), "git", json!({})).await;
    ns.ready("app").await;
    let object = async || ns.api.get(api::TERRAFORM, "app").await.unwrap();
    let before = object().await;
    let earlier = server.requests();

    server.set_silent(true);
    ns.controller().delete(api::POD, &name_of(&faults::leader(&ns).await)).await;
    until("the new leader's poll", async || (server.requests() > earlier).then_some(())).await;
    server.set_silent(false);
    // A listing takes two requests, and a download three more.
    until("the listing", async || (server.requests() >= earlier + 2).then_some(())).await;
    faults::scale_controller(&ns, 2).await;
    assert_eq!(object().await, before);
    assert_eq!(ns.runs("app").await.len(), 1);
    assert_eq!(server.requests(), earlier + 2);
}
