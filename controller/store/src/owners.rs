//! Which object owns a state, and so may destroy it. A claim counts while its object exists and that object's
//! record has the claim's key.

use belay_core::model::Result;
use belay_core::model::{Record, StateOwner};

use crate::documents::DocumentStore;

/// Gives up the claims that `record` has.
pub async fn release_all(documents: &DocumentStore, record: &Record) -> Result<()> {
    for key in record.state_key.iter().chain(&record.other_state_keys) {
        release_key(documents, key, &record.uid).await?;
    }
    Ok(())
}

/// Does nothing if another object has taken the claim.
pub async fn release_key(documents: &DocumentStore, key: &str, uid: &str) -> Result<()> {
    let claim = documents.load(key, StateOwner::default).await?;
    if claim.value.uid == uid { documents.delete(&claim).await } else { Ok(()) }
}
