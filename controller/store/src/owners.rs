//! Releases the ownership of states. A [`StateOwner`] document is valid while its object exists and that object's
//! record has the document's key.

use belay_core::model::Result;
use belay_core::model::{Record, StateOwner};

use crate::documents::DocumentStore;

/// Releases every state key that `record` holds.
pub async fn release_all(documents: &DocumentStore, record: &Record) -> Result<()> {
    for key in record.state_key.iter().chain(&record.other_state_keys) {
        release_key(documents, key, &record.uid).await?;
    }
    Ok(())
}

/// Does nothing if another object now owns the key.
pub async fn release_key(documents: &DocumentStore, key: &str, uid: &str) -> Result<()> {
    let owner = documents.load(key, StateOwner::default).await?;
    if owner.value.uid == uid { documents.delete(&owner).await } else { Ok(()) }
}
