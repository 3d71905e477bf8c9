//! The object that owns a state, and so may apply to it and destroy it. The ownership is valid while that object
//! exists and its record has the state's key.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct StateOwner {
    pub namespace: String,
    pub name: String,
    pub uid: String,
}
