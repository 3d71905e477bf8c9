//! Which object owns a state, and so may destroy it. A claim counts while its object exists and that object's
//! record has the claim's key.

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::document::{Document, Documents};
use super::record::Record;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Claim {
    pub namespace: String,
    pub name: String,
    pub uid: String,
}

impl Claim {
    pub fn of(record: &Record) -> Self {
        Self { namespace: record.namespace.clone(), name: record.name.clone(), uid: record.uid.clone() }
    }
}

impl Document for Claim {
    const KIND: &str = "owner";
    const FORMAT: u32 = 1;
}

/// Gives up the claims that `record` has.
pub async fn release(documents: &Documents, record: &Record) -> Result<()> {
    for key in record.claim.iter().chain(&record.other_claims) {
        release_key(documents, key, &record.uid).await?;
    }
    Ok(())
}

/// Does nothing if another object has taken the claim.
pub async fn release_key(documents: &Documents, key: &str, uid: &str) -> Result<()> {
    let claim = documents.load(key, Claim::default).await?;
    if claim.value.uid == uid { documents.delete(&claim).await } else { Ok(()) }
}
