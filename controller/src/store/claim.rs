//! Which object owns a state, and so may destroy it. A claim counts while its object exists and that object's
//! record has the claim's key.

use serde::{Deserialize, Serialize};

use super::document::Document;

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
