//! May a run that is due begin, given the managed state and its lock as they are?

use belay_api::Reason;
use belay_api::names::ACCEPT_STATE_ANNOTATION;

use super::{Intent, Step, Wait, Wishes, inheritance};
use crate::problem::Problem;
use crate::state::{Holder, Location, Version};
use crate::store::record::Record;

#[derive(Clone, Debug, Default)]
pub struct StateFacts {
    pub version: Option<Version>,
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
    let step = match mismatch(record, &location, state) {
        Some(_) if is_accepted(wishes, record) => Step::AcceptState,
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

/// Whether the user has said to go on without the state on record.
pub fn is_accepted(wishes: &Wishes, record: &Record) -> bool {
    let unseen = record.inheritance.filter(|it| it.expects_state).map(|_| inheritance::NO_STATE.to_owned());
    let mut versions = record.known_states().map(|known| known.version.to_string()).chain(unseen);
    record.wreck.is_none() && versions.any(|version| wishes.accept_state == Some(version))
}

/// Why the managed state must not be used.
pub fn mismatch(record: &Record, location: &Location, state: &StateFacts) -> Option<Problem> {
    let secret = format!("Secret {}", location.secret_name());
    match &record.wreck {
        Some(wreck) => state.moved_since_wreck.then(|| {
            let message = format!(
                "Someone else changed the state in {secret} before the changes of run {} were stored.",
                wreck.dead.name
            );
            Problem::new(Reason::StateMismatch, message)
        }),
        None => match record.known_version(&location.identity()) {
            Some(known) => discontinuity(&secret, known, state.version.as_ref()),
            None => inheritance::missing_state(&secret, record).filter(|_| state.version.is_none()),
        },
    }
}

/// Taking a missing or older state at its word would create everything a second time.
pub fn discontinuity(place: &str, known: &Version, found: Option<&Version>) -> Option<Problem> {
    let found = match found {
        Some(version) if version.descends_from(known) => return None,
        Some(version) if version.lineage == known.lineage => format!("holds an older state, {version}"),
        Some(version) => format!("holds a state of another lineage, {version}"),
        None => "is missing its state".to_owned(),
    };
    let message = format!(
        "The {place} {found}, but this object last saw {known} (lineage/serial) there. Restore that state, or go on from \
         what is there by annotating this object with {ACCEPT_STATE_ANNOTATION}={known}"
    );
    Some(Problem::new(Reason::StateMismatch, message))
}
