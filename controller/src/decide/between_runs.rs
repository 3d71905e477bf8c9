//! With no run under way: is one due, and of what kind?

use std::collections::BTreeSet;

use belay_api::names::ACKNOWLEDGE_ANNOTATION;
use belay_api::{Reason, Trigger};
use jiff::Timestamp;

use super::commits::{self, Inputs};
use super::dependencies::{Name, Neighbourhood};
use super::handover::Interest;
use super::placement::Surroundings;
use super::schedule::{Due, Schedule};
use super::{
    Choice, Intent, Step, Wait, Wishes, approval, continuity, deletion, destroy, glass, inheritance, upgrade,
};
use crate::problem::Problem;
use crate::state::Location;
use crate::store::record::{Placement, Purpose, Record, Sight, Verdict, Wreck};

/// How often a recovery that only tidies up after a namespace is tried before the namespace may go without it.
const TIDYING_ATTEMPTS: u32 = 2;

/// The inputs that the object asks for now.
#[derive(Clone, Debug)]
pub struct Live {
    pub fingerprint: String,
    pub setting: String,
    pub revision: String,
    pub state_identity: String,
    pub location: Option<Location>,
    /// The optional Secrets and ConfigMaps that do not exist, as KIND/NAME.
    pub missing_optional: BTreeSet<String>,
    /// The optional keys of `varsFrom` that their Secrets lack, as SECRET/KEY.
    pub formerly_empty_keys: Vec<String>,
}

pub struct Facts<'a> {
    pub wishes: &'a Wishes,
    pub record: &'a Record,
    pub live: Result<Live, Problem>,
    pub surroundings: Surroundings,
    pub neighbours: Neighbourhood,
    /// Whether the managed state is the one on record, and has nothing to destroy. Looked at only for a deletion.
    pub state_is_empty: bool,
    /// The other objects that use the state, or may. Looked for only before a destroy on deletion.
    pub state_users: Vec<(Name, Interest)>,
    /// Whether the Secret that the last run wrote its outputs to has been deleted.
    pub outputs_are_gone: bool,
    pub may_break_glass: bool,
    pub now: Timestamp,
}

impl Live {
    /// As in [`Sight::setting`].
    pub fn setting_in(&self, surroundings: &Surroundings) -> String {
        format!("{}/{}", self.setting, surroundings.credentials)
    }
}

impl Facts<'_> {
    pub fn sight(&self) -> Sight {
        let live = self.live.as_ref().ok();
        Sight {
            fingerprint: live.map(|live| live.fingerprint.clone()),
            setting: live.map(|live| live.setting_in(&self.surroundings)),
            references: self.surroundings.found.clone(),
        }
    }
}

/// A [`Step::Begin`] from here is still subject to admission.
pub fn choose(facts: &Facts<'_>) -> Step {
    let Facts { wishes, record, .. } = facts;
    if record.uncertain.iter().any(|change| wishes.acknowledged_runs.contains(&change.run)) {
        return Step::Acknowledge;
    }
    let met_another_state = record.last.as_ref().is_some_and(|last| last.failed_with(Reason::StateMismatch));
    if met_another_state && continuity::is_accepted(wishes, record) {
        return Step::AcceptState;
    }
    let step = match &record.wreck {
        // Recovery changes no infrastructure, so neither a suspension nor a hold stands in its way.
        Some(wreck) => recover(facts, wreck),
        None if let Some(step) = glass::choose(facts) => step,
        None if wishes.deleting => deletion::choose(facts),
        None => held(facts).map_or_else(|| apply(facts), |wait| Ok(Step::Wait(wait))),
    };
    step.unwrap_or_else(|problem| Step::Wait(Wait::Blocked(problem)))
}

/// What the user has set to keep runs from beginning.
pub(super) fn held(Facts { wishes, record, .. }: &Facts<'_>) -> Option<Wait> {
    if wishes.suspended {
        return Some(Wait::Suspended);
    }
    (wishes.hold_on_uncertain && !record.uncertain.is_empty()).then(|| Wait::Blocked(uncertainty(record)))
}

fn apply(facts: &Facts<'_>) -> Result<Step, Problem> {
    let Facts { wishes, record, surroundings, neighbours, .. } = facts;
    if surroundings.namespace_is_terminating {
        let message =
            "The namespace is being deleted, so nothing more runs until this object is deleted with it.";
        return Err(Problem::new(Reason::NamespaceTerminating, message));
    }
    let schedule = wishes.schedule.clone()?;
    wishes.misspelt_approval.clone().map_or(Ok(()), Err)?;
    neighbours.cycle().map_or(Ok(()), Err)?;
    if wishes.applies_destroy() {
        inheritance::check_destroy(wishes, record)?;
    }
    if destroy::has_outlived_its_inputs(facts) {
        let next_look = facts.now.checked_add(schedule.interval).unwrap_or(Timestamp::MAX);
        return Ok(Step::Wait(Wait::Resting(next_look)));
    }
    // A destroy goes before those of its dependencies, so it cannot wait for them.
    let unready_dependency = |revision| neighbours.unready_dependency(revision).filter(|_| !wishes.destroy);
    // An input that is missing may be the output of a dependency.
    let live = facts.live.clone().map_err(|problem| match problem.stalls() {
        true => problem,
        false => unready_dependency(None).unwrap_or(problem),
    })?;
    upgrade::check_optional_keys(wishes, record, &live)?;
    let inputs = commits::judge(facts, &live);
    let step = match &record.pending {
        Some(pending) => approval::next(facts, pending, &live, &schedule)?,
        None if inputs == Inputs::Uncompared
            && matches!(
                next_run(facts, &live, &schedule, false)?,
                Due::At(_) | Due::Now(Trigger::DriftCheck | Trigger::Interval)
            ) =>
        {
            Step::CompareCommit
        }
        None => begin_when(next_run(facts, &live, &schedule, inputs != Inputs::Same)?, |trigger| Intent {
            purpose: wishes.purpose,
            trigger,
            inputs: Choice::Live,
            location: live.location.clone(),
            placement: Placement::Live,
            is_dispensable: false,
            saw: facts.sight(),
        }),
    };
    // To be spared a commit is to have run it, which dependants wait for.
    if let Step::Begin(_) | Step::CompareCommit = step {
        let obstacle = if destroy::is_pending(wishes, record) {
            destroy::blocking_dependants(neighbours)
        } else {
            unready_dependency(Some(&live.revision))
        };
        obstacle.or_else(|| surroundings.lost_default_identity(record.kept.as_ref())).map_or(Ok(()), Err)?;
    }
    Ok(step)
}

fn next_run(
    facts: &Facts<'_>,
    live: &Live,
    schedule: &Schedule,
    has_new_inputs: bool,
) -> Result<Due, Problem> {
    let Facts { wishes, record, surroundings, now, .. } = facts;
    let Some(last) = &record.last else { return Ok(Due::Now(Trigger::Created)) };
    let has_succeeded = last.verdict() == Some(&Verdict::Succeeded);
    // Records of format 1 have no copy of the pod, which a destroy may need long before the interval is over.
    let lacks_copy =
        last.purpose == Purpose::Apply && last.inputs.pod.is_none() && wishes.destroy_on_deletion;
    if lacks_copy && has_succeeded && last.generation == wishes.generation {
        return Ok(Due::Now(Trigger::DriftCheck));
    }
    // A request drops a plan too, and is then the cause to name.
    let plan_was_dropped = last.parked.is_some() && !wishes.has_request_since(Some(last));
    let has_changed = has_new_inputs
        || surroundings.are_new_since(last)
        || (record.retry_now && !has_succeeded)
        || (has_succeeded && (facts.outputs_are_gone || plan_was_dropped));
    let due = schedule.next_after(last, record.failures, wishes, has_changed, *now);
    schedule.check_retry(&due, Some(last), record.failures)?;
    Ok(schedule.slowed(due, last, record.restless_runs, wishes, &live.revision, *now))
}

fn recover(facts: &Facts<'_>, wreck: &Wreck) -> Result<Step, Problem> {
    let Facts { wishes, surroundings, now, .. } = facts;
    let dead = &wreck.dead;
    let is_managed = dead.inputs.location.is_some();
    let is_going = wishes.deleting || surroundings.namespace_is_terminating;
    // The pod's environment can locate the state, and may have been edited since the run died.
    let live_pod_led_elsewhere = wreck.last_attempt.as_ref().is_some_and(|last| {
        let is_mismatch = last.failed_with(Reason::StateMismatch);
        !is_managed && last.placement == Placement::Live && is_mismatch
    });
    let placement = if live_pod_led_elsewhere || (is_going && !surroundings.are_whole(Some(&dead.inputs))) {
        surroundings.place_recovery(dead)
    } else {
        Ok(Placement::Live)
    };
    // No destroy needs this state, and it is about to be nobody's.
    let only_tidies = surroundings.namespace_is_terminating && is_managed && !wishes.destroy_on_deletion;
    let is_dispensable = only_tidies || wishes.abandoned;
    let is_given_up =
        only_tidies && wreck.attempts >= TIDYING_ATTEMPTS && !has_a_new_place(facts, wreck, &placement);
    if is_given_up || wishes.skips(wreck) || (is_dispensable && placement.is_err()) {
        return Ok(Step::SkipRecovery);
    }
    if wishes.dependents_are_being_deleted {
        return Ok(Step::Wait(deletion::foreground_deletion()));
    }
    let due = wreck.last_attempt.as_ref().map_or(Due::Now(Trigger::Recovery), |last| {
        let has_changed = surroundings.are_new_since(last) || has_a_new_place(facts, wreck, &placement);
        wishes.schedule().next_after(last, wreck.attempts, wishes, has_changed, *now)
    });
    // The dead run's credentials may have expired, or be why it died, so every other attempt has the live ones.
    let is_same_backend = |live: &Live| live.state_identity == dead.inputs.state_identity;
    let inputs = match wreck.attempts % 2 == 1 && facts.live.as_ref().is_ok_and(is_same_backend) {
        true => Choice::StoredWithLiveCredentials(Box::new(dead.inputs.clone())),
        false => Choice::Stored(Box::new(dead.inputs.clone())),
    };
    let placement = placement?;
    Ok(begin_when(due, |_| Intent {
        purpose: Purpose::Recover,
        trigger: Trigger::Recovery,
        inputs,
        location: dead.inputs.location.clone(),
        placement,
        is_dispensable,
        saw: facts.sight(),
    }))
}

fn has_a_new_place(facts: &Facts<'_>, wreck: &Wreck, placement: &Result<Placement, Problem>) -> bool {
    let last_and_next = wreck.last_attempt.as_ref().zip(placement.as_ref().ok());
    last_and_next.is_some_and(|(last, next)| facts.surroundings.have_moved_since(last, *next))
}

pub(super) fn begin_when(due: Due, intent: impl FnOnce(Trigger) -> Intent) -> Step {
    match due {
        Due::Now(trigger) => Step::Begin(intent(trigger)),
        Due::At(time) => Step::Wait(Wait::Resting(time)),
    }
}

/// Names the uncertain changes, and says how to acknowledge them.
pub fn uncertainty(record: &Record) -> Problem {
    let mut runs: Vec<&str> = record.uncertain.iter().map(|change| change.run.as_str()).collect();
    runs.dedup();
    let message = format!(
        "These changes may have happened without reaching the state. Check them, import what exists, and then annotate \
         this object with {ACKNOWLEDGE_ANNOTATION}={}: {}",
        runs.join(","),
        uncertain_changes(record)
    );
    Problem::new(Reason::UncertainChanges, message)
}

pub fn uncertain_changes(record: &Record) -> String {
    let changes = record.uncertain.iter().map(|change| format!("{} ({})", change.address, change.action));
    changes.collect::<Vec<_>>().join(", ")
}
