//! With no run under way: is one due, and of what kind?

use belay_api::names::ACKNOWLEDGE_ANNOTATION;
use belay_api::{Reason, Trigger};
use jiff::Timestamp;

use super::schedule::Due;
use super::{Intent, Step, Wait, Wishes};
use crate::problem::Problem;
use crate::state::Location;
use crate::store::record::{Inputs, Purpose, Record, Verdict, Wreck};

/// The inputs that the object asks for now.
#[derive(Clone, Debug)]
pub struct Live {
    pub fingerprint: String,
    pub state_identity: String,
    pub location: Option<Location>,
}

pub struct Facts<'a> {
    pub wishes: &'a Wishes,
    pub record: &'a Record,
    pub live: Result<Live, Problem>,
    pub namespace_is_terminating: bool,
    pub now: Timestamp,
}

/// A [`Step::Begin`] from here is still subject to admission.
pub fn choose(facts: &Facts<'_>) -> Step {
    let Facts { wishes, record, .. } = facts;
    if record.uncertain.iter().any(|change| wishes.acknowledged_runs.contains(&change.run)) {
        return Step::Acknowledge;
    }
    // Recovery changes no infrastructure, so neither a suspension nor a hold stands in its way.
    if let Some(wreck) = &record.wreck {
        return recover(facts, wreck);
    }
    if wishes.deleting && !destroy_is_due(wishes, record) {
        return Step::LetGo;
    }
    if wishes.suspended {
        return Step::Wait(Wait::Suspended);
    }
    if wishes.hold_on_uncertain && !record.uncertain.is_empty() {
        return Step::Wait(Wait::Blocked(uncertainty(record)));
    }
    let step = if wishes.deleting { destroy(facts) } else { apply(facts) };
    step.unwrap_or_else(|problem| Step::Wait(Wait::Blocked(problem)))
}

fn apply(facts: &Facts<'_>) -> Result<Step, Problem> {
    let Facts { wishes, record, now, .. } = facts;
    let (schedule, live) = (wishes.schedule.clone()?, facts.live.clone()?);
    let due = match &record.last {
        Some(last) => schedule.next_after(last, record.failures, wishes, &live.fingerprint, *now),
        None => Due::Now(Trigger::Created),
    };
    Ok(begin_when(due, |trigger| Intent {
        purpose: Purpose::Apply,
        trigger,
        stored_inputs: None,
        location: live.location,
    }))
}

fn destroy_is_due(wishes: &Wishes, record: &Record) -> bool {
    let destroyed = record
        .last
        .as_ref()
        .is_some_and(|last| last.purpose == Purpose::Destroy && last.verdict() == Some(&Verdict::Succeeded));
    wishes.destroy_on_deletion && !destroyed && (record.kept.is_some() || wishes.applied_before)
}

/// Uses the live inputs if they all exist and still lead to the state that was applied, else the kept ones.
fn destroy(facts: &Facts<'_>) -> Result<Step, Problem> {
    let Facts { wishes, record, now, .. } = facts;
    let (fingerprint, location, stored_inputs) = match (facts.live.clone(), &record.kept) {
        (Ok(live), Some(kept)) if live.state_identity != kept.state_identity => stored(kept),
        (Err(_), Some(kept)) => stored(kept),
        (live, _) => live.map(|live| (live.fingerprint, live.location, None))?,
    };
    if wishes.dependents_are_being_deleted {
        return Ok(Step::Wait(Wait::Working("Deletion in progress")));
    }
    let due = match record.last.as_ref().filter(|last| last.purpose == Purpose::Destroy) {
        Some(last) => wishes.schedule.clone().unwrap_or_default().next_after(
            last,
            record.failures,
            wishes,
            &fingerprint,
            *now,
        ),
        None => Due::Now(Trigger::Deletion),
    };
    Ok(begin_when(due, |_| Intent {
        purpose: Purpose::Destroy,
        trigger: Trigger::Deletion,
        stored_inputs,
        location,
    }))
}

fn recover(facts: &Facts<'_>, wreck: &Wreck) -> Step {
    let Facts { wishes, now, .. } = facts;
    let dead = &wreck.dead;
    // No pod can start there, and the state to recover goes with the namespace.
    let is_moot =
        facts.namespace_is_terminating && dead.inputs.location.is_some() && !wishes.destroy_on_deletion;
    if is_moot || wishes.skip_recovery.as_ref() == Some(&dead.name) {
        return Step::SkipRecovery;
    }
    if wishes.dependents_are_being_deleted {
        return Step::Wait(Wait::Working("Deletion in progress"));
    }
    let schedule = wishes.schedule.clone().unwrap_or_default();
    let due = match &wreck.last_attempt {
        Some(last) => schedule.next_after(last, wreck.attempts, wishes, &last.inputs.fingerprint, *now),
        None => Due::Now(Trigger::Recovery),
    };
    // A run that only planned left at most a lock. Its own inputs may be why `init` fails, so every other
    // attempt reaches the backend with the live ones.
    let try_live = !dead.began_to_apply()
        && wreck.attempts % 2 == 1
        && facts.live.as_ref().is_ok_and(|live| live.location.is_none());
    let stored_inputs = (!try_live).then(|| Box::new(dead.inputs.clone()));
    begin_when(due, |_| Intent {
        purpose: Purpose::Recover,
        trigger: Trigger::Recovery,
        stored_inputs,
        location: dead.inputs.location.clone(),
    })
}

fn stored(inputs: &Inputs) -> (String, Option<Location>, Option<Box<Inputs>>) {
    (inputs.fingerprint.clone(), inputs.location.clone(), Some(Box::new(inputs.clone())))
}

fn begin_when(due: Due, intent: impl FnOnce(Trigger) -> Intent) -> Step {
    match due {
        Due::Now(trigger) => Step::Begin(intent(trigger)),
        Due::At(time) => Step::Wait(Wait::Resting(time)),
    }
}

/// Names the uncertain changes, and says how to acknowledge them.
pub fn uncertainty(record: &Record) -> Problem {
    let mut runs: Vec<&str> = record.uncertain.iter().map(|change| change.run.as_str()).collect();
    runs.dedup();
    let changes: Vec<String> =
        record.uncertain.iter().map(|change| format!("{} ({})", change.address, change.action)).collect();
    let message = format!(
        "These changes may have happened without reaching the state. Check them, import what exists, and then annotate \
         this object with {ACKNOWLEDGE_ANNOTATION}={}: {}",
        runs.join(","),
        changes.join(", ")
    );
    Problem::new(Reason::UncertainChanges, message)
}
