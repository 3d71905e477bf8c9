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

impl Document for Claim {
    const KIND: &str = "owner";
    const FORMAT: u32 = 1;
}

/// Gives up the claim that `record` has, unless another object has taken it.
pub async fn release(documents: &Documents, record: &Record) -> Result<()> {
    let Some(key) = &record.claim else { return Ok(()) };
    let claim = documents.load(key, Claim::default).await?;
    if claim.value.uid == record.uid { documents.delete(&claim).await } else { Ok(()) }
}
