//! An error that the user has to know of or fix, as the reason and message of a condition.

use belay_api::Reason;
use belay_proto::shorten;
use serde::{Deserialize, Serialize};

/// tofu-controller truncates its messages at the same length.
const MAX_MESSAGE_BYTES: usize = 20_000;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ConditionError {
    pub reason: Reason,
    /// The cause, and how to fix it.
    pub message: String,
}

impl ConditionError {
    pub fn new(reason: Reason, message: impl Into<String>) -> Self {
        Self { reason, message: shorten(message.into(), MAX_MESSAGE_BYTES) }
    }

    /// True if retrying cannot help, and a person must act.
    pub fn stalls(&self) -> bool {
        use Reason::*;
        matches!(
            self.reason,
            InvalidSpec
                | UnsupportedField
                | AccessDenied
                | StateMismatch
                | StateUnreadable
                | StateTooLarge
                | StateInUse
                | UncertainChanges
                | DependencyCycle
                | IdentityLost
                | RescueImpossible
                | RetryLimitReached
                | GlassBroken
                | DestroyNotConfirmed
                | DestroyIncomplete
        )
    }
}

impl std::fmt::Display for ConditionError {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.message)
    }
}

pub fn invalid(message: impl Into<String>) -> ConditionError {
    ConditionError::new(Reason::InvalidSpec, message)
}
