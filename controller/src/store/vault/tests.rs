use jiff::SignedDuration;

use super::*;
use crate::testing::api_server::ApiServer;

async fn empty_vault() -> (ApiServer, Vault) {
    let server = ApiServer::start().await;
    let vault = Vault::new(server.secrets.clone(), None);
    (server, vault)
}

#[tokio::test]
async fn a_chunk_that_admission_answers_with_a_conflict_is_sent_again() {
    let (server, vault) = empty_vault().await;
    server.fail_creates(2, 409, "Conflict");
    let content = vec![7; CHUNK_BYTES + 1];
    let blob = vault.put(&content).await.unwrap();
    assert_eq!(server.names().len(), 2);
    assert!(vault.get(&blob).await.unwrap() == content);
}

#[tokio::test]
async fn a_write_succeeds_only_if_the_blob_is_stored() {
    for (code, reason) in [(409, "Conflict"), (409, ""), (404, "NotFound")] {
        let (server, vault) = empty_vault().await;
        server.fail_creates(100, code, reason);
        assert!(vault.put(b"state").await.is_err(), "{code} {reason}");
    }
}

#[tokio::test]
async fn a_blob_that_exists_can_be_written_again() {
    let (server, vault) = empty_vault().await;
    assert_eq!(vault.put(b"state").await.unwrap(), vault.put(b"state").await.unwrap());
    assert_eq!(server.names().len(), 1);
}

/// What a sweep does where no document names any blob.
async fn sweep(vault: &Vault) {
    let settled_until = vault.settled_until();
    vault.collect(vault.groups().await.unwrap(), settled_until).await.unwrap();
}

#[tokio::test]
async fn a_restored_blob_is_spared_until_its_documents_have_had_time_to_follow() {
    let (server, vault) = empty_vault().await;
    vault.put(b"state").await.unwrap();
    server.restore_from_backup(SignedDuration::from_mins(1));
    sweep(&vault).await;
    assert_eq!(server.names().len(), 1);
    server.let_time_pass(SignedDuration::from_mins(59));
    sweep(&vault).await;
    assert_eq!(server.names().len(), 1);
    server.let_time_pass(SignedDuration::from_mins(2));
    sweep(&vault).await;
    assert_eq!(server.names(), [""; 0]);
}

#[tokio::test]
async fn a_blob_that_was_not_restored_is_collected_at_once_even_by_the_next_leader() {
    let (server, vault) = empty_vault().await;
    vault.put(b"credentials").await.unwrap();
    sweep(&Vault::new(server.secrets.clone(), None)).await;
    assert_eq!(server.names(), [""; 0]);
}
