//! Exit codes, which scripts rely on. docs/cli.md lists them.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    Done = 0,
    Failed = 1,
    Usage = 2,
    NotFound = 3,
    Forbidden = 4,
    Unreachable = 5,
    TimedOut = 6,
    /// Nothing is wrong, but the object is not Ready: it is running, waiting for approval, or suspended.
    Pending = 7,
    Interrupted = 130,
    ClosedPipe = 141,
}

#[derive(Debug, thiserror::Error)]
#[error("{1}")]
struct Failure(Exit, String);

impl Exit {
    /// An error that ends the program with this exit code.
    pub fn because(self, message: impl Into<String>) -> anyhow::Error {
        Failure(self, message.into()).into()
    }

    pub fn of(error: &anyhow::Error) -> Self {
        error.downcast_ref::<Failure>().map_or(Self::Failed, |failure| failure.0)
    }

    /// Turns a failure of this kind into `None`.
    pub fn allow<T>(self, result: anyhow::Result<T>) -> anyhow::Result<Option<T>> {
        match result {
            Err(error) if Self::of(&error) == self => Ok(None),
            other => other.map(Some),
        }
    }
}
