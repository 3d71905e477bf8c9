//! Blobs, and what the controller keeps in them.

use std::collections::BTreeSet;

use belay_core::model::naming::sha256_hex;
use belay_core::model::{BlobRef, History, Record};
use belay_fake_api::FakeSecrets;
use belay_proto::limits::MIB;
use belay_store::blobs::BlobStore;
use belay_store::compressed::{self, CompressedDocument};
use belay_store::{Clock, gzip, journal};
use bytes::Bytes;
use k8s_openapi::api::core::v1::Secret;
use kube::ResourceExt;
use prost::Message;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::{document, losses, secret, secrets};
use crate::pod::copy::PodCopy;
use crate::pod::rescue::Policies;
use crate::source::Bundle;

fn blobs() -> BlobStore {
    let server = FakeSecrets::with(secrets("blobs").into_iter().map(|(_, secret)| secret));
    BlobStore::new(server.secrets.clone(), None, "test", Clock::default())
}

fn opened<T: DeserializeOwned>(path: &str) -> T {
    serde_json::from_value(document(&secret(path))).unwrap()
}

async fn decompressed(blobs: &BlobStore, blob: &BlobRef) -> Bytes {
    gzip::decompress(blobs.get(blob).await.unwrap(), MIB).await.unwrap()
}

async fn copy_opens_whole<T: CompressedDocument>(blobs: &BlobStore, blob: &BlobRef) -> T {
    let stored: Value = serde_json::from_slice(&decompressed(blobs, blob).await).unwrap();
    let copy: T = compressed::load(blobs, blob).await.unwrap();
    assert_eq!(losses(&stored["content"], &json!(copy)), [""; 0]);
    copy
}

#[tokio::test]
async fn a_bundle_of_inputs_is_written_again_byte_for_byte() {
    let blobs = blobs();
    let blob = opened::<Record>("records/settled.json").last_applied_inputs.unwrap().bundle;
    let bundle = Bundle::load(&blobs, &blob).await.unwrap();
    assert_eq!(bundle.encode_to_vec(), decompressed(&blobs, &blob).await);
    assert_eq!(bundle.variables, r#"{"text":"throwaway-value"}"#);
    assert_eq!(bundle.spec.workspace, "blue");
    assert_eq!(bundle.spec.targets, ["terraform_data.it"]);
    assert_eq!(bundle.spec.files[0].content, "throwaway-value");
}

#[tokio::test]
async fn the_copies_of_a_pod_and_of_network_policies_open_whole() {
    let blobs = blobs();
    let record: Record = opened("records/settled.json");
    let pod: PodCopy = copy_opens_whole(&blobs, &record.last_applied_inputs.unwrap().pod.unwrap().blob).await;
    assert_eq!(Vec::from_iter(pod.data.keys()), ["ConfigMap/env", "Secret/pull", "Secret/values"]);
    let policies: Policies = copy_opens_whole(&blobs, &record.network_policies.unwrap()).await;
    assert_eq!(Vec::from_iter(policies.0.keys()), ["egress"]);
}

#[tokio::test]
async fn each_version_of_a_state_can_be_read() {
    let blobs = blobs();
    let history: History = opened("states/killed-tofu.json");
    assert_eq!(history.versions.len(), 2);
    for version in &history.versions {
        assert_eq!(sha256_hex(decompressed(&blobs, &version.blob).await), version.sha256);
    }
}

#[tokio::test]
async fn a_journal_returns_each_entry_of_its_batches() {
    let blobs = blobs();
    let run = opened::<Record>("records/killed-tofu.json").pending_recovery.unwrap().crashed_run;
    let mut stored_bytes = 0;
    for (_, batch) in secrets("blobs").iter().filter(|(_, it)| it.labels()["belay.dev/group"] == run.id) {
        let compressed = batch.data.as_ref().unwrap()["chunk"].0.clone();
        stored_bytes += gzip::decompress(compressed.into(), MIB).await.unwrap().len();
    }
    let entries = journal::read(&blobs, &run.id).await.unwrap();
    assert!(!entries.is_empty() && entries.iter().zip(0..).all(|(entry, number)| entry.number == number));
    assert_eq!(journal::encode(&entries).len(), stored_bytes);
}

/// A blob that its document does not reference would be deleted by the first garbage collection after an upgrade.
#[test]
fn each_needed_blob_is_still_referenced_by_a_document() {
    let mut referenced = BTreeSet::new();
    for (file, _) in secrets("records") {
        let record: Record = opened(&format!("records/{file}"));
        referenced.extend(record.blob_groups());
        // The plan of a run that has ended is named, but no longer needed.
        referenced.extend(record.last.and_then(|run| run.plan).map(|plan| plan.group));
    }
    for (file, _) in secrets("states") {
        let history: History = opened(&format!("states/{file}"));
        referenced.extend(history.versions.into_iter().map(|version| version.blob.group));
    }
    let group = |(_, chunk): &(String, Secret)| chunk.labels()["belay.dev/group"].clone();
    let stored: BTreeSet<_> = secrets("blobs").iter().map(group).collect();
    assert_eq!(&stored - &referenced, BTreeSet::new());
}
