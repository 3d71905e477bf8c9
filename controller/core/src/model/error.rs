//! The controller's one error type. Each variant says what happens next.

use std::fmt::{self, Display};

use super::api_error;
use super::condition_error::ConditionError;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Clone, Debug, PartialEq)]
pub enum Error {
    /// A write lost a race and stored nothing. The controller reads again and decides again at once.
    Conflict,
    /// The error may be transient. The controller retries with backoff.
    Retry(Cause),
    /// The user has to fix something that the object refers to. The controller retries after `spec.retryInterval`.
    Blocked(ConditionError),
    /// A person must act. The controller waits for a change.
    Stalled(ConditionError),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Cause {
    /// The API server answered with an error of its own. If the request was a write, it may still take effect.
    Api(String),
    /// The API server did not answer. If the request was a write, it may still take effect.
    Network(String),
    /// The API server or an admission webhook rejected the request, and stored nothing.
    Refused(String),
    RunnerUnreachable(String),
    /// The runner is not in a state in which it can do what was asked.
    RunnerRefused(String),
    /// A blob from the runner exceeds its size limit.
    TooLarge(String),
    /// Other objects have used up the memory budget. The data itself may be fine.
    OutOfMemory,
    /// The limit on concurrent code comparisons is reached.
    CompareThrottled,
    /// The Git server has not answered yet. After a long wait, this holds a message for the user.
    GitPollPending(Option<ConditionError>),
    Other(String),
}

impl Error {
    pub fn other(cause: impl Display) -> Self {
        Self::Retry(Cause::Other(format!("{cause:#}")))
    }

    /// Returns the error for a condition. Any other error is passed on as `Err`.
    pub fn into_condition(self) -> Result<ConditionError> {
        match self {
            Self::Blocked(error) | Self::Stalled(error) => Ok(error),
            Self::Conflict | Self::Retry(_) => Err(self),
        }
    }

    pub fn is_condition(&self) -> bool {
        matches!(self, Self::Blocked(_) | Self::Stalled(_))
    }

    pub fn is_out_of_memory(&self) -> bool {
        *self == Self::Retry(Cause::OutOfMemory)
    }

    /// Prefixes the API server's message with the operation that failed.
    pub fn context(self, what: impl Display) -> Self {
        match self {
            Self::Retry(Cause::Api(cause)) => Self::Retry(Cause::Api(format!("{what}: {cause}"))),
            Self::Retry(Cause::Refused(cause)) => Self::Retry(Cause::Refused(format!("{what}: {cause}"))),
            other => other,
        }
    }
}

impl From<ConditionError> for Error {
    fn from(error: ConditionError) -> Self {
        if error.stalls() { Self::Stalled(error) } else { Self::Blocked(error) }
    }
}

impl From<kube::Error> for Error {
    fn from(error: kube::Error) -> Self {
        if api_error::is_conflict(&error) {
            return Self::Conflict;
        }
        if let Some(message) = api_error::refusal(&error) {
            return Self::Retry(Cause::Refused(message.to_owned()));
        }
        Self::Retry(match error {
            // The library's own wording repeats the message in debug form.
            kube::Error::Api(status) => Cause::Api(status.message.clone()),
            other => Cause::Network(with_sources(&other)),
        })
    }
}

impl From<tonic::Status> for Error {
    fn from(status: tonic::Status) -> Self {
        use tonic::Code;
        let message = status.message().to_owned();
        Self::Retry(match status.code() {
            Code::Cancelled | Code::DeadlineExceeded | Code::Unavailable | Code::Unknown => {
                Cause::RunnerUnreachable(message)
            }
            Code::FailedPrecondition => Cause::RunnerRefused(message),
            Code::OutOfRange => Cause::TooLarge(message),
            _ => Cause::Other(format!("the runner said: {message}")),
        })
    }
}

impl From<std::io::Error> for Error {
    fn from(error: std::io::Error) -> Self {
        match error.kind() {
            std::io::ErrorKind::OutOfMemory => Self::Retry(Cause::OutOfMemory),
            _ => Self::other(error),
        }
    }
}

impl Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Conflict => f.write_str("a write lost a race with another"),
            Self::Blocked(error) | Self::Stalled(error) => error.fmt(f),
            Self::Retry(
                Cause::Api(cause) | Cause::Network(cause) | Cause::Refused(cause) | Cause::Other(cause),
            ) => f.write_str(cause),
            Self::Retry(
                Cause::RunnerUnreachable(cause) | Cause::RunnerRefused(cause) | Cause::TooLarge(cause),
            ) => {
                write!(f, "the runner said: {cause}")
            }
            Self::Retry(Cause::OutOfMemory) => f.write_str("the controller is busy with other large objects"),
            Self::Retry(Cause::CompareThrottled) => f.write_str("other objects are comparing their code"),
            Self::Retry(Cause::GitPollPending(_)) => f.write_str("the Git server has not answered yet"),
        }
    }
}

impl std::error::Error for Error {}

fn with_sources(error: &(dyn std::error::Error + 'static)) -> String {
    let chain = std::iter::successors(Some(error), |error| error.source());
    chain.map(ToString::to_string).collect::<Vec<_>>().join(": ")
}

#[cfg(test)]
mod tests {
    use belay_api::Reason;

    use super::*;

    fn api(code: u16, reason: &str) -> Error {
        let status = serde_json::json!({"code": code, "reason": reason, "message": "why"});
        kube::Error::Api(serde_json::from_value(status).unwrap()).into()
    }

    #[test]
    fn an_api_error_is_typed_by_its_reason() {
        assert_eq!(api(409, "Conflict"), Error::Conflict);
        assert_eq!(api(409, "AlreadyExists"), Error::Conflict);
        assert_eq!(api(403, "Forbidden"), Error::Retry(Cause::Refused("why".into())));
        assert_eq!(api(504, "Timeout"), Error::Retry(Cause::Api("why".into())));
    }

    #[test]
    fn a_condition_stalls_only_if_a_person_must_act() {
        assert!(matches!(ConditionError::new(Reason::InvalidSpec, "").into(), Error::Stalled(_)));
        assert!(matches!(ConditionError::new(Reason::ArtifactFailed, "").into(), Error::Blocked(_)));
    }
}
