//! The next step of an object without an active run: whether a run is due, and of what kind.

use std::collections::{BTreeMap, BTreeSet};

use belay_api::names::ACKNOWLEDGE_ANNOTATION;
use belay_api::{Reason, Trigger};
use jiff::Timestamp;

use super::commits::{self, InputsChange};
use super::dependencies::DependencyGraph;
use super::first_destroy::UnusedState;
use super::handover::StateUse;
use super::{approval, break_glass, continuity, deletion, destroy, migration, plan_check};
use crate::model::naming::short_checksum;
use crate::model::{
    ConditionError, InputKind, InputsSource, Location, NamespacedName, ObservedInputs, PendingRecovery,
    PodSource, Record, RunKind, RunRequest, RunResult, Step, Wait,
};
use crate::run::pod_source::PodReferences;
use crate::spec::{DesiredSpec, Due, Schedule};

/// How often a best-effort recovery is tried in a terminating namespace before it is skipped.
const BEST_EFFORT_ATTEMPTS: u32 = 2;

/// The inputs that the object asks for now.
#[derive(Clone, Debug, Default)]
pub struct InputsSummary {
    pub fingerprint: String,
    pub config_hash: String,
    pub checksums: BTreeMap<InputKind, String>,
    pub revision: String,
    pub state_identity: String,
    pub location: Option<Location>,
    /// The optional Secrets and ConfigMaps that do not exist, as KIND/NAME.
    pub missing_optional: BTreeSet<String>,
    /// The Secrets, ConfigMaps and optional keys that exist.
    pub found: BTreeSet<String>,
    /// As in [`crate::model::Inputs::code_digest`].
    pub code_digest: String,
    /// As in [`crate::model::Inputs::non_sensitive`].
    pub non_sensitive: String,
    /// A sentence for each way in which 775f34c would have resolved the same spec to other code or variables.
    pub release_differences: Vec<String>,
}

pub struct IdleObservation<'a> {
    pub desired: &'a DesiredSpec,
    pub record: &'a Record,
    pub live: Result<InputsSummary, ConditionError>,
    pub pod_references: PodReferences,
    pub graph: DependencyGraph,
    /// True if the managed state is the recorded one, and has nothing to destroy. Read only for a deletion.
    pub state_is_empty: bool,
    /// Read only for the deletion of an object that has never run.
    pub unused_state: Option<UnusedState>,
    /// The other objects that use the state, or may use it. Read only before a destroy on deletion.
    pub state_users: Vec<(NamespacedName, StateUse)>,
    pub may_break_glass: bool,
    pub now: Timestamp,
}

impl InputsSummary {
    /// As in [`ObservedInputs::config_hash`].
    pub fn config_hash_with(&self, pod_references: &PodReferences) -> String {
        format!("{}/{}", self.config_hash, pod_references.credentials)
    }

    pub fn observed_with(&self, pod_references: &PodReferences) -> ObservedInputs {
        let mut checksums = self.checksums.clone();
        checksums.insert(InputKind::PodEnvironment, short_checksum(&pod_references.credentials));
        ObservedInputs {
            fingerprint: Some(self.fingerprint.clone()),
            config_hash: Some(self.config_hash_with(pod_references)),
            references: pod_references.found.clone(),
            checksums,
        }
    }
}

impl IdleObservation<'_> {
    pub fn observed_inputs(&self) -> ObservedInputs {
        match &self.live {
            Ok(live) => live.observed_with(&self.pod_references),
            Err(_) => {
                ObservedInputs { references: self.pod_references.found.clone(), ..ObservedInputs::default() }
            }
        }
    }
}

/// A [`Step::Begin`] from here must still pass the checks in [`super::preflight`].
pub fn choose(observation: &IdleObservation<'_>) -> Step {
    let IdleObservation { desired, record, .. } = observation;
    if record.uncertain.iter().any(|change| desired.acknowledged_runs.contains(&change.run)) {
        return Step::Acknowledge;
    }
    let found_other_state = record.last.as_ref().is_some_and(|last| last.failed_with(Reason::StateMismatch));
    if found_other_state && continuity::is_accepted(desired, record) {
        return Step::AcceptState;
    }
    let step = match &record.pending_recovery {
        // A recovery changes no infrastructure, so neither a suspension nor a hold blocks it.
        Some(recovery) => recover(observation, recovery),
        None if let Some(step) = break_glass::choose(observation) => step,
        None if desired.deleting => deletion::choose(observation),
        None => held(observation).map_or_else(|| apply(observation), |wait| Ok(Step::Wait(wait))),
    };
    step.unwrap_or_else(|error| Step::Wait(Wait::Blocked(error)))
}

/// The wait that the user has configured: a suspension, or a hold on uncertain changes.
pub(super) fn held(IdleObservation { desired, record, .. }: &IdleObservation<'_>) -> Option<Wait> {
    if desired.suspended {
        return Some(Wait::Suspended);
    }
    (desired.hold_on_uncertain && !record.uncertain.is_empty()).then(|| Wait::Blocked(uncertainty(record)))
}

fn apply(observation: &IdleObservation<'_>) -> Result<Step, ConditionError> {
    let IdleObservation { desired, record, pod_references, graph, .. } = observation;
    if pod_references.namespace_is_terminating {
        let message =
            "The namespace is being deleted, so nothing more runs until this object is deleted with it.";
        return Err(ConditionError::new(Reason::NamespaceTerminating, message));
    }
    let schedule = desired.schedule.clone()?;
    if let Some(error) = desired.misspelt_approval.clone().or_else(|| graph.cycle()) {
        return Err(error);
    }
    if desired.applies_destroy() {
        migration::check_destroy(desired, record)?;
    }
    if destroy::has_outlived_its_inputs(observation) {
        let next_check = observation.now.checked_add(schedule.interval).unwrap_or(Timestamp::MAX);
        return Ok(Step::Wait(Wait::IdleUntil(next_check)));
    }
    // A destroy comes before those of its dependencies, so it cannot wait for them.
    let unready_dependency = |revision| graph.unready_dependency(revision).filter(|_| !desired.destroy);
    // An input that is missing may be the output of a dependency.
    let live = observation
        .live
        .clone()
        .map_err(|error| if error.stalls() { error } else { unready_dependency(None).unwrap_or(error) })?;
    let inputs = commits::classify_inputs(observation, &live);
    let step = match &record.pending {
        Some(pending) => approval::next(observation, pending, &live, &schedule)?,
        None if inputs == InputsChange::Uncompared
            && matches!(
                next_run(observation, &live, &schedule, false)?,
                Due::At(_) | Due::Now(Trigger::DriftCheck | Trigger::Interval)
            ) =>
        {
            Step::CompareCommit
        }
        None => {
            begin_when(next_run(observation, &live, &schedule, inputs != InputsChange::Same)?, |trigger| {
                RunRequest {
                    kind: desired.run_kind,
                    trigger,
                    inputs: InputsSource::Live,
                    location: live.location.clone(),
                    pod_source: PodSource::Live,
                    is_best_effort: false,
                    observed: observation.observed_inputs(),
                }
            })
        }
    };
    // Skipping a commit counts as having run it, which dependants wait for, so a comparison has the same
    // preconditions as a run.
    if let Step::Begin(_) | Step::CompareCommit = step {
        let obstacle = if destroy::is_pending(desired, record) {
            destroy::blocking_dependants(graph)
        } else {
            unready_dependency(Some(&live.revision))
        };
        let lost_identity = || pod_references.lost_default_identity(record.last_applied_inputs.as_ref());
        if let Some(error) = obstacle.or_else(lost_identity) {
            return Err(error);
        }
    }
    Ok(step)
}

fn next_run(
    observation: &IdleObservation<'_>,
    live: &InputsSummary,
    schedule: &Schedule,
    has_new_inputs: bool,
) -> Result<Due, ConditionError> {
    let IdleObservation { desired, record, pod_references, now, .. } = observation;
    let Some(last) = &record.last else { return Ok(Due::Now(Trigger::Created)) };
    let has_succeeded = last.result() == Some(&RunResult::Succeeded);
    // A reconcile request also drops a plan, and is then the trigger to report.
    let plan_was_dropped = last.saved_plan.is_some() && !desired.has_request_since(Some(last));
    let needs_outputs = record.outputs.need_run() && desired.run_kind == RunKind::Apply && !desired.destroy;
    if plan_was_dropped
        && !has_new_inputs
        && let Some(trigger) = plan_check::replacing_trigger(record, last)
    {
        return Ok(Due::Now(trigger));
    }
    let has_changed = has_new_inputs
        || pod_references.are_new_since(last)
        || (record.retry_now && !has_succeeded)
        || (has_succeeded && (needs_outputs || plan_was_dropped));
    let due = schedule.next_after(last, record.failures, desired, has_changed, *now);
    schedule.check_retry(&due, Some(last), record.failures)?;
    Ok(schedule.with_convergence_backoff(
        due,
        last,
        record.non_converging_runs,
        desired,
        &live.revision,
        *now,
    ))
}

fn recover(observation: &IdleObservation<'_>, recovery: &PendingRecovery) -> Result<Step, ConditionError> {
    let IdleObservation { desired, pod_references, now, .. } = observation;
    let crashed_run = &recovery.crashed_run;
    let is_managed = crashed_run.inputs.location.is_some();
    let is_deleting = desired.deleting || pod_references.namespace_is_terminating;
    // The pod's environment can locate the state, and may have been edited since the run crashed.
    let live_pod_found_other_state = recovery.last_attempt.as_ref().is_some_and(|last| {
        let is_mismatch = last.failed_with(Reason::StateMismatch);
        !is_managed && last.pod_source == PodSource::Live && is_mismatch
    });
    let pod_source = if live_pod_found_other_state
        || (is_deleting && !pod_references.all_exist(Some(&crashed_run.inputs)))
    {
        pod_references.source_for_recovery(crashed_run)
    } else {
        Ok(PodSource::Live)
    };
    // No destroy needs this state, and it is about to have no owner.
    let is_state_unneeded =
        pod_references.namespace_is_terminating && is_managed && !desired.destroy_on_deletion;
    let is_best_effort = is_state_unneeded || desired.abandoned;
    let is_exhausted = is_state_unneeded
        && recovery.attempts >= BEST_EFFORT_ATTEMPTS
        && !recovery.is_owed_an_attempt()
        && !has_new_pod_source(observation, recovery, &pod_source);
    if is_exhausted || desired.skips(recovery) || (is_best_effort && pod_source.is_err()) {
        return Ok(Step::SkipRecovery);
    }
    if desired.dependents_are_being_deleted {
        return Ok(Step::Wait(deletion::foreground_deletion()));
    }
    let due = recovery.last_attempt.as_ref().map_or(Due::Now(Trigger::Recovery), |last| {
        let has_changed = pod_references.are_new_since(last)
            || last.pinned_image_did_not_start()
            || has_new_pod_source(observation, recovery, &pod_source);
        desired.schedule().next_after(last, recovery.attempts, desired, has_changed, *now)
    });
    // The crashed run's credentials may have expired or caused the crash, so every second attempt uses the live ones.
    let is_same_backend = |live: &InputsSummary| live.state_identity == crashed_run.inputs.state_identity;
    let stored = Box::new(crashed_run.inputs.clone());
    let inputs = if recovery.attempts % 2 == 1 && observation.live.as_ref().is_ok_and(is_same_backend) {
        InputsSource::StoredWithLiveCredentials(stored)
    } else {
        InputsSource::Stored(stored)
    };
    let pod_source = pod_source?;
    Ok(begin_when(due, |_| RunRequest {
        kind: RunKind::Recover,
        trigger: Trigger::Recovery,
        inputs,
        location: crashed_run.inputs.location.clone(),
        pod_source,
        is_best_effort,
        observed: observation.observed_inputs(),
    }))
}

fn has_new_pod_source(
    observation: &IdleObservation<'_>,
    recovery: &PendingRecovery,
    pod_source: &Result<PodSource, ConditionError>,
) -> bool {
    let last_and_next = recovery.last_attempt.as_ref().zip(pod_source.as_ref().ok());
    last_and_next.is_some_and(|(last, next)| observation.pod_references.have_moved_since(last, *next))
}

pub(super) fn begin_when(due: Due, run_request: impl FnOnce(Trigger) -> RunRequest) -> Step {
    match due {
        Due::Now(trigger) => Step::Begin(run_request(trigger)),
        Due::At(time) => Step::Wait(Wait::IdleUntil(time)),
    }
}

/// Names the uncertain changes, and says how to acknowledge them.
pub fn uncertainty(record: &Record) -> ConditionError {
    let mut runs: Vec<&str> = record.uncertain.iter().map(|change| change.run.as_str()).collect();
    runs.dedup();
    let message = format!(
        "These changes may have happened without reaching the state. Check them, import what exists, and then annotate \
         this object with {ACKNOWLEDGE_ANNOTATION}={}: {}",
        runs.join(","),
        uncertain_changes(record)
    );
    ConditionError::new(Reason::UncertainChanges, message)
}

pub fn uncertain_changes(record: &Record) -> String {
    let changes = record.uncertain.iter().map(|change| format!("{} ({})", change.address, change.action));
    changes.collect::<Vec<_>>().join(", ")
}
