//! Records, owners and state histories.

use belay_core::model::{History, Record, ReleaseCheck, StateOwner};
use belay_fake_api::FakeSecrets;
use belay_store::Clock;
use belay_store::documents::{Document, DocumentStore};
use k8s_openapi::api::core::v1::Secret;
use kube::ResourceExt;
use serde_json::json;

use super::{document, losses, secrets};

/// Loads the document by its key, as a controller does, and requires that writing it again would lose nothing.
async fn open_whole<T: Document>(file: &str, secret: &Secret) -> T {
    let server = FakeSecrets::with([secret.clone()]);
    let documents = DocumentStore { secrets: server.secrets.clone(), clock: Clock::default() };
    let name = secret.name_any();
    let key = name.rsplit_once(&format!("{}-", T::KIND)).unwrap().1;
    let stored = documents.load::<T>(key, || panic!("{file} was not found by its key")).await;
    let value = stored.unwrap_or_else(|error| panic!("{file}: {error:#}")).value;
    assert_eq!(losses(&document(secret), &json!(value)), [""; 0], "{file}");

    let mut listed = 0;
    documents.for_each::<T>(|_| listed += 1).await.unwrap();
    assert_eq!(listed, 1, "{file} was not found by its label");
    value
}

#[tokio::test]
async fn each_record_opens_whole() {
    for (file, secret) in secrets("records") {
        let record: Record = open_whole(&file, &secret).await;
        assert_eq!(record.release_check, Some(ReleaseCheck::InputsAndProviders), "{file}");
    }
}

#[tokio::test]
async fn an_owner_opens_whole() {
    for (file, secret) in secrets("owners") {
        open_whole::<StateOwner>(&file, &secret).await;
    }
}

#[tokio::test]
async fn each_state_history_opens_whole_and_is_found_by_its_location() {
    for (file, secret) in secrets("states") {
        let history: History = open_whole(&file, &secret).await;
        assert_eq!(format!("belay-state-{}", History::key(&history.location)), secret.name_any());
    }
}
