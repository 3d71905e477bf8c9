//! What a user has to know or mend, as opposed to an error that a retry may cure.

mod api_error;

use belay_api::Reason;
use belay_proto::shorten;
use serde::{Deserialize, Serialize};

pub use self::api_error::{
    NOT_FOUND, create, create_if_absent, has_reason, is_conflict, is_kind_missing, is_namespace_terminating,
    is_watch_expired, refusal, tolerate,
};

/// Where tofu-controller cuts its messages.
const MAX_MESSAGE_BYTES: usize = 20_000;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Problem {
    pub reason: Reason,
    /// The cause and the way out.
    pub message: String,
}

impl Problem {
    pub fn new(reason: Reason, message: impl Into<String>) -> Self {
        Self { reason, message: shorten(message.into(), MAX_MESSAGE_BYTES) }
    }

    /// Whether only a person can end it.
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
        )
    }
}

impl std::fmt::Display for Problem {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.message)
    }
}

/// So that `?` can carry one out of a step, to be recognised where status is derived.
impl std::error::Error for Problem {}
