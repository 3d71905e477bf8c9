//! Apart from `git`, as it has the cluster to itself.

use belay_tests::api::{self, name_of};
use belay_tests::git::{HttpsServer, Repositories, TOKEN};
use belay_tests::world::ONE_FILE;
use belay_tests::{Engine, Site, faults, until};
use serde_json::json;

use crate::git::{create, create_secret};

#[tokio::test]
async fn a_new_controller_changes_no_status_starts_no_run_and_downloads_nothing() {
    let (site, repositories) = (Site::alone().await, Repositories::default());
    let server = HttpsServer::start(&repositories).await;
    repositories.commit("code", &[("main.tf", ONE_FILE)]);
    create_secret(&site, "git", json!({"bearerToken": TOKEN, "ca.crt": server.certificate})).await;
    create(&site, "app", Engine::Tofu, &server.url("code"), "git", json!({})).await;
    site.ready("app").await;
    let object = async || site.api.get(api::TERRAFORM, "app").await.unwrap();
    let (before, earlier) = (object().await, server.requests());

    server.set_silent(true);
    site.controller().delete(api::POD, &name_of(&faults::leader(&site).await)).await;
    until("the new leader's poll", async || (server.requests() > earlier).then_some(())).await;
    server.set_silent(false);
    // A listing takes two requests, and a download three more.
    until("the listing", async || (server.requests() >= earlier + 2).then_some(())).await;
    faults::scale_controller(&site, 2).await;
    assert_eq!(object().await, before);
    assert_eq!((site.runs("app").await.len(), server.requests()), (1, earlier + 2));
}
