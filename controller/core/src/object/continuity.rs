//! Checks that a run starts from the right state. A run that trusted a missing, older or unrelated state would create
//! every resource a second time.

use belay_api::names::ACCEPT_STATE_ANNOTATION;
use belay_api::{Reason, Trigger};
use belay_proto::RunStatus;

use super::migration;
use crate::model::{
    Backend, ConditionError, EarlierState, KnownState, Record, Run, RunKind, RunResult, StateSummary, Version,
};
use crate::spec::DesiredSpec;

/// The state that a run's state must descend from.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Expected<'a> {
    /// This object has seen the state, though perhaps at another location than the spec now selects.
    Known(&'a KnownState),
    /// An earlier object left the state behind.
    Earlier(&'a EarlierState),
}

/// The state at the location that the run's inputs select.
pub struct FoundState<'a> {
    /// As in [`crate::model::Inputs::state_identity`].
    pub identity: &'a str,
    pub backend: Option<&'a Backend>,
    pub version: Option<&'a Version>,
    pub is_empty: bool,
    /// Whether Belay has just copied the state there, or a plan has found all the module's resources in it.
    pub is_confirmed: bool,
}

impl<'a> Expected<'a> {
    pub fn version(self) -> &'a Version {
        match self {
            Self::Known(known) => &known.version,
            Self::Earlier(earlier) => &earlier.version,
        }
    }
}

pub fn expected<'a>(record: &'a Record, identity: &str, kind: RunKind) -> Option<Expected<'a>> {
    // A run that applies nothing may look at any state.
    let applied = owned_resources(record).filter(|_| kind == RunKind::Apply);
    let seen_there = record
        .known(identity)
        .filter(|known| applied.is_none_or(|applied| known.version.descends_from(&applied.version)));
    let earlier = record.earlier_state.as_ref().filter(|earlier| earlier.location.identity() == identity);
    seen_there.or(applied).map(Expected::Known).or(earlier.map(Expected::Earlier))
}

/// The expected state for a run on the user's own backend. A command run accepts any state, unless it reads the
/// source of a migration.
pub fn expected_by<'a>(record: &'a Record, run: &Run) -> Option<Expected<'a>> {
    let reads_for_migration =
        record.request_log.migration.as_ref().is_some_and(|migration| migration.state.is_none());
    let is_checked = run.trigger != Trigger::Command || reads_for_migration;
    expected(record, &run.inputs.state_identity, run.kind).filter(|_| is_checked)
}

/// The state that this object has applied, if the object owns it and it has resources.
fn owned_resources(record: &Record) -> Option<&KnownState> {
    record.applied_state().filter(|applied| !applied.is_empty && record.other_owner.is_none())
}

pub fn check(record: &Record, expected: Expected<'_>, found: &FoundState<'_>) -> Result<(), ConditionError> {
    let wanted = expected.version();
    let holds = match found.version {
        Some(version) if may_be_another_copy(expected, found) => {
            format!("holds a copy that has been changed or emptied, {version}")
        }
        Some(version) if version.descends_from(wanted) => return Ok(()),
        Some(version) if version.lineage == wanted.lineage => format!("holds an older state, {version}"),
        Some(version) => format!("holds a state of another lineage, {version}"),
        None => "is missing its state".to_owned(),
    };
    let Record { name, namespace, .. } = record;
    let place = describe(found.identity, found.backend);
    let accept = accept_command(record, wanted);
    let message = match expected {
        Expected::Known(known) if has_moved(known, found) => format!(
            "This object's resources are in the {}, but it now leads to the {place}, which {holds}. A run would create \
             them again. Undo the change, or copy the state there with `belay state migrate {name} -n {namespace}`. To \
             leave the resources behind and go on from what is there, run: {accept}",
            describe(&known.identity, known.backend.as_ref())
        ),
        Expected::Known(_) => format!(
            "The {place} {holds}, but this object last saw {wanted} (lineage/serial) there. Restore that state, or go on \
             from what is there with: {accept}"
        ),
        Expected::Earlier(EarlierState { id, at, consent, .. }) => format!(
            "The {place} {holds}, but Belay has kept a state with resources that was there at {at:.0}. A run would create \
             them again. Restore it with `belay state restore {name} {id} -n {namespace}`. {}To go on without it, run: {accept}",
            consent.as_ref().map(|consent| format!("{consent} ")).unwrap_or_default()
        ),
    };
    Err(ConditionError::new(Reason::StateMismatch, message))
}

/// Fails if someone else has taken every resource out of this object's state. After a `state rm` they still exist, and
/// the state does not tell that from a destroy.
pub fn check_emptied(record: &Record, kind: RunKind, found: &FoundState<'_>) -> Result<(), ConditionError> {
    let makes_plan = !matches!(kind, RunKind::Recover | RunKind::BreakGlass);
    let known = owned_resources(record).filter(|known| !has_moved(known, found));
    match known.zip(found.version) {
        Some((known, version)) if found.is_empty && *version != known.version && makes_plan => {
            let message = format!(
                "The {} has been emptied outside Belay. It holds {version} (lineage/serial), and this object last saw \
                 resources there, in {}. If they still exist, a run would create them again, and a destroy would miss them. Restore that state, or go \
                 on from what is there with: {}",
                describe(found.identity, found.backend),
                known.version,
                accept_command(record, &known.version)
            );
            Err(ConditionError::new(Reason::StateMismatch, message))
        }
        _ => Ok(()),
    }
}

/// Every message ends with the annotation's value, for scripts.
fn accept_command(Record { name, namespace, .. }: &Record, given_up: &Version) -> String {
    format!("kubectl annotate tf {name} -n {namespace} --overwrite {ACCEPT_STATE_ANNOTATION}={given_up}")
}

/// Checks the state that a runner has found in the user's own backend. If the check fails, that state must not be
/// used.
pub fn check_run(record: &Record, run: &Run, status: &RunStatus) -> Result<(), ConditionError> {
    let identity = &run.inputs.state_identity;
    // A command run's state is checked like that of an apply, though the request does not fail on a mismatch.
    let kind = if run.trigger == Trigger::Command { RunKind::Apply } else { run.kind };
    let Some(expected) = expected(record, identity, kind) else { return Ok(()) };
    let backend = Backend::reported(status);
    let version = status.state_version.clone().and_then(Version::found);
    let has_succeeded = status.result.as_ref().is_some_and(|result| result.failure.is_none());
    let has_migrated = run.trigger == Trigger::Command
        && record.request_log.migration.as_ref().is_some_and(|it| it.state.is_some());
    let needs_no_change = !status.state_is_empty && status.plan.is_some_and(|plan| !plan.has_changes);
    let found = FoundState {
        identity,
        backend: backend.as_ref(),
        version: version.as_ref(),
        is_empty: status.state_is_empty,
        is_confirmed: has_succeeded && (has_migrated || needs_no_change),
    };
    check(record, expected, &found)?;
    if run.began_to_apply() || has_migrated { Ok(()) } else { check_emptied(record, kind, &found) }
}

/// True if a failure of [`check_run`] becomes the run's result. A destroy that finds another state empty has not
/// succeeded.
pub fn fails(run: &Run, result: &RunResult) -> bool {
    match result {
        _ if run.trigger == Trigger::Command => false,
        RunResult::Failed(error) => error.reason == Reason::StateMismatch && run.kind != RunKind::Recover,
        RunResult::Succeeded => {
            matches!(run.kind, RunKind::Apply | RunKind::Destroy) && !run.began_to_apply()
        }
        RunResult::Locked(_) | RunResult::Superseded => false,
    }
}

/// A state that was split by copying keeps its lineage, so at a new location a later serial proves nothing.
fn may_be_another_copy(expected: Expected<'_>, found: &FoundState<'_>) -> bool {
    let Expected::Known(known) = expected else { return false };
    let Some(version) = found.version.filter(|version| version.descends_from(&known.version)) else {
        return false;
    };
    let is_unchanged = *version == known.version && !found.is_empty;
    has_moved(known, found) && !known.is_empty && !is_unchanged && !found.is_confirmed
}

fn has_moved(known: &KnownState, found: &FoundState<'_>) -> bool {
    !known.is_at(found.identity, found.backend)
}

/// The identity of a managed state is NAMESPACE/SECRET, and any other is a checksum.
pub fn describe(identity: &str, backend: Option<&Backend>) -> String {
    match (backend, identity.split_once('/')) {
        (Some(backend), _) => format!("backend {}", backend.description),
        (None, Some((_, secret))) => format!("Secret {secret}"),
        (None, None) => "backend".to_owned(),
    }
}

/// Fails if `belay state migrate` has nothing to do, for an object whose inputs now have `identity`.
pub fn check_migration(record: &Record, identity: &str) -> Result<(), String> {
    let applied = owned_resources(record)
        .ok_or("This object owns no state with resources, so there is nothing to migrate.")?;
    // Only a run shows which state a module's own backend block selects.
    let found_other_state = record
        .last
        .as_ref()
        .is_some_and(|last| last.inputs.location.is_none() && last.failed_with(Reason::StateMismatch));
    if applied.identity == identity && !found_other_state {
        return Err(
            "The object still leads to the state that it applied. Change its workspace or its backend first."
                .to_owned(),
        );
    }
    Ok(())
}

/// Whether a migration has to write over `stored`. Fails if that would lose resources.
pub fn needs_copy(stored: Option<&StateSummary>, new: &Version) -> Result<bool, String> {
    match stored {
        Some(stored) if !stored.is_empty && stored.version == *new => Ok(false),
        Some(stored) if !stored.is_empty && !new.descends_from(&stored.version) => Err(format!(
            "The new place has another state with resources, {}. Choose a place that has none.",
            stored.version
        )),
        _ => Ok(true),
    }
}

/// True if `run` has found the applied state at a new location, so that the old location is no longer used.
pub fn has_followed_migration(record: &Record, run: &Run) -> bool {
    let found = record.known(&run.inputs.state_identity);
    record.applied_state().zip(found).is_some_and(|(applied, found)| {
        applied.identity != found.identity && found.version.descends_from(&applied.version)
    })
}

/// True if the user has given up the recorded state with `belay.dev/accept-state`.
pub fn is_accepted(desired: &DesiredSpec, record: &Record) -> bool {
    let unseen = record.migration_state.filter(|it| it.expects_state).map(|_| migration::NO_STATE.to_owned());
    let earlier = record.earlier_state.iter().map(|earlier| &earlier.version);
    let versions = record.known_states().map(|known| &known.version).chain(earlier);
    let mut values = versions.map(Version::to_string).chain(unseen);
    record.pending_recovery.is_none() && values.any(|value| desired.accept_state == Some(value))
}

/// Forgets the state that the user has given up. `identity` is the state that the spec now selects.
pub fn accept(record: &mut Record, value: Option<&str>, identity: Option<&str>) {
    let is_named = |version: &Version| value == Some(&version.to_string());
    // The module's own backend block or the pod's environment can select another state under the same identity.
    let found_backend = record.last.as_ref().and_then(|last| last.backend.as_ref());
    // A deletion would otherwise destroy the resources that were to be left behind.
    if record.applied_state().is_some_and(|applied| {
        is_named(&applied.version)
            && identity.is_some_and(|it| it != applied.identity || !applied.is_at(it, found_backend))
    }) {
        record.last_applied_inputs = None;
    }
    let forgotten = [
        record.known_state.take_if(|known| is_named(&known.version)).map(|known| known.version),
        record.last_applied_state.take_if(|known| is_named(&known.version)).map(|known| known.version),
        record.earlier_state.take_if(|earlier| is_named(&earlier.version)).map(|earlier| earlier.version),
    ];
    if let Some(version) = forgotten.into_iter().flatten().next() {
        record.dismissed_lineage = Some(version.lineage);
    }
    record.migration_state.iter_mut().for_each(|migration| migration.expects_state = false);
    // The accepted state has been kept out of the history until now.
    record.state_seen = None;
    record.last = None;
    record.failures = 0;
}
