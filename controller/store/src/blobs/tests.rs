use jiff::SignedDuration;

use super::*;
use belay_fake_api::secrets_server::ApiServer;

async fn empty_vault() -> (ApiServer, BlobStore) {
    let server = ApiServer::start().await;
    let blobs = BlobStore::new(server.secrets.clone(), None, Clock::default());
    (server, blobs)
}

#[tokio::test]
async fn a_chunk_that_admission_answers_with_a_conflict_is_sent_again() {
    let (server, blobs) = empty_vault().await;
    server.fail_creates(2, 409, "Conflict");
    let content = vec![7; CHUNK_BYTES + 1];
    let blob = blobs.put(&content).await.unwrap();
    assert_eq!(server.names().len(), 2);
    assert!(blobs.get(&blob).await.unwrap() == content);
}

#[tokio::test]
async fn a_write_succeeds_only_if_the_blob_is_stored() {
    for (code, reason) in [(409, "Conflict"), (409, ""), (404, "NotFound")] {
        let (server, blobs) = empty_vault().await;
        server.fail_creates(100, code, reason);
        assert!(blobs.put(b"state").await.is_err(), "{code} {reason}");
    }
}

#[tokio::test]
async fn a_blob_that_exists_can_be_written_again() {
    let (server, blobs) = empty_vault().await;
    assert_eq!(blobs.put(b"state").await.unwrap(), blobs.put(b"state").await.unwrap());
    assert_eq!(server.names().len(), 1);
}

/// What a sweep does where no document names any blob.
async fn sweep(blobs: &BlobStore) {
    let settled_until = blobs.settled_until();
    blobs.collect(blobs.groups().await.unwrap(), settled_until).await.unwrap();
}

#[tokio::test]
async fn a_restored_blob_is_spared_until_its_documents_have_had_time_to_follow() {
    let (server, blobs) = empty_vault().await;
    blobs.put(b"state").await.unwrap();
    server.restore_from_backup(SignedDuration::from_mins(1));
    sweep(&blobs).await;
    assert_eq!(server.names().len(), 1);
    server.let_time_pass(SignedDuration::from_mins(59));
    sweep(&blobs).await;
    assert_eq!(server.names().len(), 1);
    server.let_time_pass(SignedDuration::from_mins(2));
    sweep(&blobs).await;
    assert_eq!(server.names(), [""; 0]);
}

#[tokio::test]
async fn a_blob_that_was_not_restored_is_collected_at_once_even_by_the_next_leader() {
    let (server, blobs) = empty_vault().await;
    blobs.put(b"credentials").await.unwrap();
    sweep(&BlobStore::new(server.secrets.clone(), None, Clock::default())).await;
    assert_eq!(server.names(), [""; 0]);
}
