//! May a run that is due begin, given the managed state and its lock as they are?

use belay_api::Reason;

use super::continuity::{self, Found};
use super::{Intent, Step, Wait, Wishes, inheritance};
use crate::problem::Problem;
use crate::state::{Holder, Location, Version};
use crate::store::record::{Purpose, Record};

#[derive(Clone, Debug, Default)]
pub struct StateFacts {
    pub version: Option<Version>,
    pub is_empty: bool,
    pub lock: Option<Holder>,
    /// Whether someone else has written since the run that awaits recovery began.
    pub moved_since_wreck: bool,
}

pub fn admit(
    intent: Intent,
    location: Location,
    state: &StateFacts,
    wishes: &Wishes,
    record: &Record,
) -> Step {
    let is_dispensable = intent.is_dispensable;
    let step = match mismatch(record, &location, intent.purpose, state) {
        Some(_) if continuity::is_accepted(wishes, record) => Step::AcceptState,
        Some(problem) => Step::Wait(Wait::Blocked(problem)),
        None => pass_lock(intent, location, state, wishes, record),
    };
    match step {
        Step::Wait(_) if is_dispensable => Step::SkipRecovery,
        step => step,
    }
}

fn pass_lock(
    intent: Intent,
    location: Location,
    state: &StateFacts,
    wishes: &Wishes,
    record: &Record,
) -> Step {
    let is_ours = |lock: &&Holder| record.wreck.as_ref().is_some_and(|wreck| wreck.dead.lock_id == lock.id);
    match state.lock.as_ref().filter(|lock| !is_ours(lock) && !wishes.plans_without_lock(intent.trigger)) {
        Some(lock) if wishes.may_break(lock) => Step::BreakLease(location, lock.clone()),
        Some(lock) => Step::Wait(Wait::Locked(lock.clone())),
        None => Step::Begin(intent),
    }
}

/// Why the managed state must not be used.
pub fn mismatch(
    record: &Record,
    location: &Location,
    purpose: Purpose,
    state: &StateFacts,
) -> Option<Problem> {
    let secret = format!("Secret {}", location.secret_name());
    if let Some(wreck) = &record.wreck {
        let message = format!(
            "Someone else changed the state in {secret} before the changes of run {} were stored.",
            wreck.dead.name
        );
        return state.moved_since_wreck.then(|| Problem::new(Reason::StateMismatch, message));
    }
    let identity = location.identity();
    let found = Found {
        identity: &identity,
        backend: None,
        version: state.version.as_ref(),
        is_empty: state.is_empty,
        is_confirmed: false,
    };
    match continuity::expected(record, &identity, purpose) {
        Some(expected) => continuity::check(record, expected, &found).err(),
        None => inheritance::missing_state(&secret, record).filter(|_| state.version.is_none()),
    }
}
