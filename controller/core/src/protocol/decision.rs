//! What the shell is to do next.

use std::time::Duration;

use super::effect::Effect;
use super::query::{Freshness, Query};
use crate::model::{ConditionError, Error, NextRecord, Record};

#[derive(Clone, Debug, PartialEq)]
pub enum Decision {
    /// Answer the query, and decide again. A query writes nothing.
    Read(Query, Freshness),
    /// Perform an effect that is safe to repeat, and decide again with its result, even if that is an error.
    Try(Effect),
    Act(Action),
    Wait(Report),
    /// Perform the effects, of which one may remove the finalizer, and forget the object.
    Finish(Vec<Effect>),
}

/// The record is written first, by compare-and-swap. The effects follow in order, up to the first that fails.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Action {
    pub record: Option<NextRecord>,
    pub effects: Vec<Effect>,
    /// True if the step goes on with the replies that it has. Otherwise a new step begins with none.
    pub continues_step: bool,
    /// True if the action serves a user's request, and does not move the object on.
    pub serves_request: bool,
}

/// Ends a reconcile.
#[derive(Clone, Debug, PartialEq)]
pub struct Report {
    /// The status, Events and metrics.
    pub effects: Vec<Effect>,
    pub requeue: Requeue,
    /// The conflict or the fault that ended the reconcile, if one did.
    pub error: Option<Error>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Requeue {
    After(Duration),
    /// After a pause that grows with each failure in a row, up to this.
    Backoff(Duration),
}

impl Decision {
    pub(crate) fn write(record: Record, effects: Vec<Effect>) -> Self {
        Self::Act(Action { record: Some(NextRecord(Box::new(record))), effects, ..Action::default() })
    }

    pub(crate) fn act(effects: Vec<Effect>) -> Self {
        Self::Act(Action { effects, ..Action::default() })
    }
}

/// Why the core stopped before the end of a function.
#[derive(Debug)]
pub(crate) enum Interrupt {
    /// The shell has to act first.
    Decision(Box<Decision>),
    Error(Error),
}

pub(crate) type Flow<T> = std::result::Result<T, Interrupt>;

impl From<Decision> for Interrupt {
    fn from(decision: Decision) -> Self {
        Self::Decision(Box::new(decision))
    }
}

impl From<Error> for Interrupt {
    fn from(error: Error) -> Self {
        Self::Error(error)
    }
}

impl From<ConditionError> for Interrupt {
    fn from(error: ConditionError) -> Self {
        Self::Error(error.into())
    }
}

/// Makes any error of `flow` a value.
pub(crate) fn catch<T>(flow: Flow<T>) -> Flow<std::result::Result<T, Error>> {
    match flow {
        Ok(value) => Ok(Ok(value)),
        Err(Interrupt::Error(error)) => Ok(Err(error)),
        Err(decision) => Err(decision),
    }
}

/// Makes an error for the user a value, and passes any other on.
pub(crate) fn catch_condition<T>(flow: Flow<T>) -> Flow<std::result::Result<T, ConditionError>> {
    match catch(flow)? {
        Ok(value) => Ok(Ok(value)),
        Err(error) => Ok(Err(error.into_condition()?)),
    }
}
