//! Constructors for [`LockStatus`], and its text, shared by logs and statuses.

use std::fmt;

use crate::lock_status::{Free, State, Unknown};
use crate::{LockInfo, LockStatus};

impl LockStatus {
    pub fn free() -> Self {
        Self { state: Some(State::Free(Free {})) }
    }

    pub fn held_by_this_run(lock: LockInfo) -> Self {
        Self { state: Some(State::HeldByThisRun(lock)) }
    }

    pub fn held_by_another(holder: LockInfo) -> Self {
        Self { state: Some(State::HeldByAnother(holder)) }
    }

    pub fn unknown(error: impl Into<String>) -> Self {
        Self { state: Some(State::Unknown(Unknown { error: error.into() })) }
    }

    pub fn other_holder(&self) -> Option<&LockInfo> {
        match &self.state {
            Some(State::HeldByAnother(holder)) => Some(holder),
            _ => None,
        }
    }
}

impl LockInfo {
    /// The engines write `who` as USER@HOST.
    pub fn host(&self) -> Option<&str> {
        self.who.rsplit_once('@').map(|(_, host)| host).filter(|host| !host.is_empty())
    }
}

impl fmt::Display for LockStatus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.state {
            Some(State::Free(_)) => f.write_str("free"),
            Some(State::HeldByThisRun(_)) => f.write_str("held by this run"),
            Some(State::HeldByAnother(holder)) => holder.fmt(f),
            Some(State::Unknown(unknown)) => write!(f, "unknown: {}", unknown.error),
            None => f.write_str("unknown"),
        }
    }
}

impl fmt::Display for LockInfo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "held by {}", if self.who.is_empty() { "someone else" } else { &self.who })?;
        for (label, value) in
            [(" for ", &self.operation), (" since ", &self.created), (", lock id ", &self.id)]
        {
            if !value.is_empty() {
                write!(f, "{label}{value}")?;
            }
        }
        Ok(())
    }
}
