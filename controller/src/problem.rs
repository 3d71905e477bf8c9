//! What a user has to know or mend, as opposed to an error that a retry may cure.

use belay_api::Reason;
use belay_proto::shorten;
use serde::{Deserialize, Serialize};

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

/// What the API server said, if it refused the request as such, so that repeating it will not help.
pub fn refusal(error: &kube::Error) -> Option<&str> {
    match error {
        kube::Error::Api(status) if matches!(status.code, 400 | 403 | 413 | 422) => Some(&status.message),
        _ => None,
    }
}

/// Whether the API server refused to create something because its namespace is being deleted.
pub fn is_namespace_terminating(error: &kube::Error) -> bool {
    let kube::Error::Api(status) = error else { return false };
    let mut causes = status.details.iter().flat_map(|details| &details.causes);
    causes.any(|cause| cause.reason == "NamespaceTerminating")
}

/// For creating what may exist and deleting what may be gone.
pub fn tolerate<T>(code: u16, result: kube::Result<T>) -> kube::Result<()> {
    match result {
        Err(kube::Error::Api(status)) if status.code == code => Ok(()),
        other => other.map(drop),
    }
}

pub const NOT_FOUND: u16 = 404;
pub const CONFLICT: u16 = 409;
