//! Blobs, and what the controller keeps in them.

use std::collections::BTreeSet;

use belay_proto::limits::MIB;
use bytes::Bytes;
use k8s_openapi::api::core::v1::Secret;
use kube::ResourceExt;
use prost::Message;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::{document, losses, secret, secrets, server_with};
use crate::gzip;
use crate::inputs::Bundle;
use crate::naming::sha256_hex;
use crate::runner::pod_copy::PodCopy;
use crate::runner::rescue::Policies;
use crate::state::History;
use crate::store::journal;
use crate::store::packed::{self, Packed};
use crate::store::record::Record;
use crate::store::vault::{BlobRef, Vault};

async fn vault() -> Vault {
    let server = server_with(secrets("blobs").into_iter().map(|(_, secret)| secret)).await;
    Vault::new(server.secrets.clone(), None)
}

fn opened<T: DeserializeOwned>(path: &str) -> T {
    serde_json::from_value(document(&secret(path))).unwrap()
}

async fn unpacked(vault: &Vault, blob: &BlobRef) -> Bytes {
    gzip::decompress(vault.get(blob).await.unwrap(), MIB).await.unwrap()
}

async fn copy_opens_whole<T: Packed>(vault: &Vault, blob: &BlobRef) -> T {
    let stored: Value = serde_json::from_slice(&unpacked(vault, blob).await).unwrap();
    let copy: T = packed::load(vault, blob).await.unwrap();
    assert_eq!(losses(&stored["content"], &json!(copy)), [""; 0]);
    copy
}

#[tokio::test]
async fn a_bundle_of_inputs_is_written_again_byte_for_byte() {
    let vault = vault().await;
    let blob = opened::<Record>("records/settled.json").kept.unwrap().bundle;
    let bundle = Bundle::load(&vault, &blob).await.unwrap();
    assert_eq!(bundle.encode_to_vec(), unpacked(&vault, &blob).await);
    assert_eq!(bundle.variables, r#"{"text":"throwaway-value"}"#);
    assert_eq!(bundle.spec.workspace, "blue");
    assert_eq!(bundle.spec.targets, ["terraform_data.it"]);
    assert_eq!(bundle.spec.files[0].content, "throwaway-value");
}

#[tokio::test]
async fn the_copies_of_a_pod_and_of_network_policies_open_whole() {
    let vault = vault().await;
    let record: Record = opened("records/settled.json");
    let pod: PodCopy = copy_opens_whole(&vault, &record.kept.unwrap().pod.unwrap().blob).await;
    assert_eq!(Vec::from_iter(pod.data.keys()), ["ConfigMap/env", "Secret/pull", "Secret/values"]);
    let policies: Policies = copy_opens_whole(&vault, &record.network_policies.unwrap()).await;
    assert_eq!(Vec::from_iter(policies.0.keys()), ["egress"]);
}

#[tokio::test]
async fn each_version_of_a_state_can_be_read() {
    let vault = vault().await;
    let history: History = opened("states/killed-tofu.json");
    assert_eq!(history.versions.len(), 2);
    for version in &history.versions {
        assert_eq!(sha256_hex(unpacked(&vault, &version.blob).await), version.sha256);
    }
}

#[tokio::test]
async fn a_journal_gives_back_each_entry_of_its_batches() {
    let vault = vault().await;
    let run = opened::<Record>("records/killed-tofu.json").wreck.unwrap().dead;
    let mut stored_bytes = 0;
    for (_, batch) in secrets("blobs").iter().filter(|(_, it)| it.labels()["belay.dev/group"] == run.id) {
        let packed = batch.data.as_ref().unwrap()["chunk"].0.clone();
        stored_bytes += gzip::decompress(packed.into(), MIB).await.unwrap().len();
    }
    let entries = journal::read(&vault, &run.id).await.unwrap();
    assert!(!entries.is_empty() && entries.iter().zip(0..).all(|(entry, number)| entry.number == number));
    assert_eq!(journal::encode(&entries).len(), stored_bytes);
}

/// A blob that its document does not claim would be deleted by the first sweep after an upgrade.
#[test]
fn each_blob_that_is_needed_is_still_claimed_by_a_document() {
    let mut claimed = BTreeSet::new();
    for (file, _) in secrets("records") {
        let record: Record = opened(&format!("records/{file}"));
        claimed.extend(record.blob_groups());
        // The plan of a run that has ended is named, but no longer needed.
        claimed.extend(record.last.and_then(|run| run.plan).map(|plan| plan.group));
    }
    for (file, _) in secrets("states") {
        let history: History = opened(&format!("states/{file}"));
        claimed.extend(history.versions.into_iter().map(|version| version.blob.group));
    }
    let group = |(_, chunk): &(String, Secret)| chunk.labels()["belay.dev/group"].clone();
    let stored: BTreeSet<_> = secrets("blobs").iter().map(group).collect();
    assert_eq!(&stored - &claimed, BTreeSet::new());
}
