use belay_fake_api::FakeSecrets;
use jiff::SignedDuration;

use super::*;

fn empty_store() -> (FakeSecrets, BlobStore) {
    let server = FakeSecrets::with([]);
    let blobs = BlobStore::new(server.secrets.clone(), None, "test", Clock::default());
    (server, blobs)
}

#[tokio::test]
async fn a_chunk_that_admission_answers_with_a_conflict_is_sent_again() {
    let (server, blobs) = empty_store();
    server.fail_creates(2, 409, "Conflict");
    let content = vec![7; CHUNK_BYTES + 1];
    let blob = blobs.put(&content).await.unwrap();
    assert_eq!(server.names().len(), 2);
    assert!(blobs.get(&blob).await.unwrap() == content);
}

#[tokio::test]
async fn a_write_succeeds_only_if_the_blob_is_stored() {
    for (code, reason) in [(409, "Conflict"), (409, ""), (404, "NotFound")] {
        let (server, blobs) = empty_store();
        server.fail_creates(100, code, reason);
        assert!(blobs.put(b"state").await.is_err(), "{code} {reason}");
    }
}

#[tokio::test]
async fn a_blob_that_exists_can_be_written_again() {
    let (server, blobs) = empty_store();
    assert_eq!(blobs.put(b"state").await.unwrap(), blobs.put(b"state").await.unwrap());
    assert_eq!(server.names().len(), 1);
}

/// What garbage collection does where no document names any blob.
async fn collect_all(blobs: &BlobStore) {
    let settled_until = blobs.settled_until();
    for (name, group) in blobs.list_groups().await.unwrap() {
        blobs.collect(&name, group, settled_until).await.unwrap();
    }
}

#[tokio::test]
async fn a_restored_blob_is_not_collected_until_its_documents_have_had_time_to_follow() {
    let (server, blobs) = empty_store();
    blobs.put(b"state").await.unwrap();
    server.restore_from_backup(SignedDuration::from_mins(1));
    collect_all(&blobs).await;
    assert_eq!(server.names().len(), 1);
    server.let_time_pass(SignedDuration::from_mins(59));
    collect_all(&blobs).await;
    assert_eq!(server.names().len(), 1);
    server.let_time_pass(SignedDuration::from_mins(2));
    collect_all(&blobs).await;
    assert_eq!(server.names(), [""; 0]);
}

#[tokio::test]
async fn a_blob_of_this_process_is_collected_at_once() {
    let (server, blobs) = empty_store();
    blobs.put(b"credentials").await.unwrap();
    collect_all(&blobs).await;
    assert_eq!(server.names(), [""; 0]);
}

#[tokio::test]
async fn a_blob_of_another_process_is_not_collected_while_that_may_still_name_it() {
    let (server, blobs) = empty_store();
    blobs.put(b"credentials").await.unwrap();
    let next_leader = BlobStore::new(server.secrets.clone(), None, "next", Clock::default());
    collect_all(&next_leader).await;
    assert_eq!(server.names().len(), 1);
    server.let_time_pass(OTHER_WRITER_GRACE.try_into().unwrap());
    collect_all(&next_leader).await;
    assert_eq!(server.names(), [""; 0]);
}

#[tokio::test]
async fn a_small_blob_of_a_record_takes_no_secret() {
    let (server, blobs) = empty_store();
    let small = blobs.put_for_record(&[1; MAX_INLINE_BYTES]).await.unwrap();
    assert_eq!(server.names(), [""; 0]);
    assert!(blobs.get(&small).await.unwrap() == [1; MAX_INLINE_BYTES].as_slice());
    blobs.put_for_record(&[1; MAX_INLINE_BYTES + 1]).await.unwrap();
    assert_eq!(server.names().len(), 1);
}
