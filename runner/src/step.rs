//! The steps of an apply. A plan lists them, the engine reports them, and the journal records them.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Action {
    Create,
    Update,
    Delete,
}

/// One thing that the engine does to one object. A replacement is two steps.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Step {
    pub address: String,
    pub action: Action,
    /// The key of an object that was already deposed when the plan was made.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub deposed: String,
}

/// What the engine reports about its steps during an apply.
pub enum ApplyEvent {
    Started { address: String, action: Action, id: Option<String> },
    Provisioning { address: String },
    Ended { address: String, action: Action, succeeded: bool, id: Option<String> },
    ProviderLost,
}

impl Action {
    pub const ALL: [Self; 3] = [Self::Create, Self::Update, Self::Delete];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Create => "create",
            Self::Update => "update",
            Self::Delete => "delete",
        }
    }
}
