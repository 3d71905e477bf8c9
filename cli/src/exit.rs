//! Exit codes, which scripts rely on. docs/cli.md lists them.

use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    Done = 0,
    Failed = 1,
    Usage = 2,
    NotFound = 3,
    Forbidden = 4,
    Unreachable = 5,
    TimedOut = 6,
    /// Nothing is wrong, but the object is not Ready: it runs, waits for approval, or is suspended.
    Pending = 7,
    Interrupted = 130,
    ClosedPipe = 141,
}

#[derive(Debug)]
struct Failure(Exit, String);

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.1)
    }
}

impl std::error::Error for Failure {}

impl Exit {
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
