use std::ops::Range;

use belay_fake_api::FakeSecrets;
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;
use kube::ResourceExt;

use super::*;
use crate::Clock;

pub fn entries(numbers: impl IntoIterator<Item = u64>) -> Vec<JournalEntry> {
    numbers.into_iter().map(|number| JournalEntry { number, data: number.to_string().into() }).collect()
}

pub async fn journal_of(batches: &[Range<u64>]) -> (FakeSecrets, BlobStore) {
    let server = FakeSecrets::with([]);
    let blobs = BlobStore::new(server.secrets.clone(), None, "test", Clock::default());
    for batch in batches {
        append(&blobs, "run", &entries(batch.clone()), &JournalChunkNames::default()).await.unwrap();
    }
    (server, blobs)
}

#[tokio::test]
async fn overlapping_batches_give_each_entry_once() {
    let (_server, blobs) = journal_of(&[2..4, 0..2, 1..3]).await;
    assert_eq!(read(&blobs, "run").await.unwrap(), entries(0..4));
}

#[tokio::test]
async fn the_entries_on_both_sides_of_a_gap_are_read() {
    let (_server, blobs) = journal_of(&[0..2, 5..6]).await;
    assert_eq!(read(&blobs, "run").await.unwrap(), entries([0, 1, 5]));
}

#[tokio::test]
async fn a_damaged_or_incomplete_batch_is_read_as_a_lost_end() {
    let damages: [fn(&mut Secret); 3] = [
        |secret| secret.data = Some([("chunk".to_owned(), ByteString(vec![1]))].into()),
        |secret| drop(secret.annotations_mut().insert("belay.dev/chunks".into(), "2".into())),
        |secret| secret.annotations_mut().clear(),
    ];
    for damage in damages {
        let (server, blobs) = journal_of(&[2..3, 3..4]).await;
        server.change_each(damage);
        append(&blobs, "run", &entries(0..2), &JournalChunkNames::default()).await.unwrap();
        assert_eq!(read(&blobs, "run").await.unwrap(), [entries(0..2), vec![lost(2)]].concat());
    }
}

#[tokio::test]
async fn an_end_that_this_process_stored_and_the_store_has_lost_is_marked() {
    let (_server, blobs) = journal_of(&[]).await;
    let chunk_names = JournalChunkNames::default();
    append(&blobs, "run", &entries(0..5), &chunk_names).await.unwrap();
    mark_lost_end(&blobs, "run", &chunk_names).await.unwrap();
    assert_eq!(read(&blobs, "run").await.unwrap(), entries(0..5));

    let (_server, restored) = journal_of(&[0..1, 1..2]).await;
    mark_lost_end(&restored, "run", &chunk_names).await.unwrap();
    assert_eq!(read(&restored, "run").await.unwrap(), [entries(0..2), vec![lost(4)]].concat());
}
