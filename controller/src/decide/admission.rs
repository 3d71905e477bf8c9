//! May a run that is due begin, given the managed state and its lock as they are?

use belay_api::Reason;
use belay_api::names::ACCEPT_STATE_ANNOTATION;

use super::{Intent, Step, Wait, Wishes};
use crate::problem::Problem;
use crate::state::{Holder, Location, Version};
use crate::store::record::{KnownState, Purpose, Record};

#[derive(Clone, Debug, Default)]
pub struct StateFacts {
    pub version: Option<Version>,
    pub has_resources: bool,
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
    if let Some((known, problem)) = mismatch(record, &location, state) {
        let accepted = known.is_some_and(|known| wishes.accept_state == Some(known.version.to_string()));
        return if accepted { Step::AcceptState } else { Step::Wait(Wait::Blocked(problem)) };
    }
    if intent.purpose == Purpose::Destroy && !state.has_resources {
        return Step::LetGo;
    }
    let is_ours = |lock: &&Holder| record.wreck.as_ref().is_some_and(|wreck| wreck.dead.lock_id == lock.id);
    match state.lock.as_ref().filter(|lock| !is_ours(lock)) {
        Some(lock) if wishes.may_break(lock) => Step::BreakLease(location, lock.clone()),
        Some(lock) => Step::Wait(Wait::Locked(lock.clone())),
        None => Step::Begin(intent),
    }
}

/// Why the stored state must not be used, and the state on record if accepting the stored one would settle it.
///
/// Taking a missing or older state at its word would create everything a second time.
pub fn mismatch<'a>(
    record: &'a Record,
    location: &Location,
    state: &StateFacts,
) -> Option<(Option<&'a KnownState>, Problem)> {
    let secret = location.secret_name();
    if let Some(wreck) = &record.wreck {
        let message = format!(
            "Someone else changed the state in Secret {secret} before the changes of run {} were stored.",
            wreck.dead.name
        );
        return state.moved_since_wreck.then(|| (None, Problem::new(Reason::StateMismatch, message)));
    }
    let known =
        record.known_state.as_ref().filter(|known| known.location.identity() == location.identity())?;
    let found = match &state.version {
        Some(version) if version.descends_from(&known.version) => return None,
        Some(version) if version.lineage == known.version.lineage => {
            format!("holds an older state, {version}")
        }
        Some(version) => format!("holds a state of another lineage, {version}"),
        None => "is missing or holds no state".to_owned(),
    };
    let message = format!(
        "The Secret {secret} {found}, but this object last saw {0} (lineage/serial) there. Restore that state, or go on from \
         what is there by annotating this object with {ACCEPT_STATE_ANNOTATION}={0}",
        known.version
    );
    Some((Some(known), Problem::new(Reason::StateMismatch, message)))
}
