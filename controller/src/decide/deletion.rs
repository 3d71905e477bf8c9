//! For an object that is being deleted, and has no run under way or to recover: destroy, wait, or let go?

use belay_api::{Reason, Trigger};

use super::between_runs::{Facts, Live, begin_when, held};
use super::schedule::Due;
use super::{Choice, Intent, Step, Wait, Wishes, handover, inheritance, placement, upgrade};
use crate::problem::Problem;
use crate::store::record::{Inputs, Placement, Purpose, Record, Run, Verdict};

pub fn choose(facts: &Facts<'_>) -> Result<Step, Problem> {
    let Facts { wishes, record, .. } = facts;
    if wishes.abandoned {
        return Ok(Step::LetGo);
    }
    let is_due = destroy_is_due(wishes, record) && !facts.state_is_empty;
    if let Some(problem) = facts.neighbours.blocking_dependants(is_due) {
        return Err(problem);
    }
    if !is_due {
        return Ok(Step::LetGo);
    }
    if let Some(wait) = held(facts) {
        return Ok(Step::Wait(wait));
    }
    if let Some(successor) = handover::successor(record, &facts.state_users)? {
        return Ok(Step::HandOver(successor));
    }
    inheritance::check_destroy(wishes, record)?;
    destroy(facts)
}

/// As far as the record can tell. The state may yet turn out to be empty.
pub fn destroy_is_due(wishes: &Wishes, record: &Record) -> bool {
    is_asked_for(wishes, record) && !wishes.is_plan_only() && record.rival.is_none()
}

fn is_asked_for(wishes: &Wishes, record: &Record) -> bool {
    let destroyed = last_attempt(record).and_then(Run::verdict) == Some(&Verdict::Succeeded);
    wishes.destroy_on_deletion && !destroyed && (record.kept.is_some() || wishes.applied_before)
}

fn last_attempt(record: &Record) -> Option<&Run> {
    record.last.as_ref().filter(|last| last.purpose == Purpose::Destroy)
}

/// What the user should know of an object that goes without the destroy that it asked for.
pub fn omission(wishes: &Wishes, record: &Record) -> Option<Problem> {
    let cause = match &record.rival {
        _ if !is_asked_for(wishes, record) => return None,
        _ if wishes.abandoned => "it was abandoned".to_owned(),
        _ if wishes.is_plan_only() => "it is planOnly".to_owned(),
        Some(owner) => format!("its state belongs to {owner}"),
        None => return None,
    };
    Some(Problem::new(
        Reason::NotDestroyed,
        format!("The object goes without a destroy, as {cause}. The state is kept."),
    ))
}

pub fn foreground_deletion() -> Wait {
    let message = "Deletion in progress. It waits for the garbage collector to remove the finalizer foregroundDeletion.";
    Wait::Awaiting(Problem::new(Reason::Progressing, message))
}

fn destroy(facts: &Facts<'_>) -> Result<Step, Problem> {
    let Facts { wishes, record, surroundings, now, .. } = facts;
    let last = last_attempt(record);
    let (inputs, location, placement) = match (usable_live(facts, last), &record.kept) {
        (Some(live), _) => (Choice::Live, live.location.clone(), Placement::Live),
        (None, Some(kept)) => (
            Choice::Stored(Box::new(kept.clone())),
            kept.location.clone(),
            place_kept(facts, kept, last.is_some())?,
        ),
        (None, None) if surroundings.namespace_is_terminating => return Err(placement::no_copy()),
        (None, None) => (Choice::Live, facts.live.clone()?.location, Placement::Live),
    };
    if wishes.dependents_are_being_deleted {
        return Ok(Step::Wait(foreground_deletion()));
    }
    let due = last.map_or(Due::Now(Trigger::Deletion), |last| {
        let has_changed = facts.sight().fingerprint != last.saw.fingerprint
            || surroundings.are_new_since(last)
            || surroundings.have_moved_since(last, placement);
        wishes.schedule().next_after(last, record.failures, wishes, has_changed, *now)
    });
    let trigger = Trigger::Deletion;
    Ok(begin_when(due, |_| Intent {
        purpose: Purpose::Destroy,
        trigger,
        inputs,
        location,
        placement,
        is_dispensable: false,
        saw: facts.sight(),
    }))
}

/// The copy's credentials may have expired, so every other attempt has the live ones, if those are in the same places.
/// After an edit they could be another account's, where the same names mean other things.
fn place_kept(facts: &Facts<'_>, kept: &Inputs, is_a_retry: bool) -> Result<Placement, Problem> {
    let Facts { surroundings, record, live, .. } = facts;
    let is_unedited = surroundings.are_whole(Some(kept))
        && kept.pod.as_ref().is_some_and(|pod| pod.credentials == surroundings.credentials)
        && live.as_ref().ok().is_none_or(|live| live.state_identity == kept.state_identity);
    let has_same_account = surroundings.found.keys().all(|name| kept.references.contains(name));
    match surroundings.place_destroy(kept) {
        Ok(_) if is_unedited && has_same_account && is_a_retry && record.failures % 2 == 1 => {
            Ok(Placement::Live)
        }
        // The user has named another service account in place of the one that is gone.
        Err(_) if is_unedited => Ok(Placement::Live),
        placement => placement,
    }
}

/// The live inputs, if they and the pod's all still exist, and lead to the state that was applied.
fn usable_live<'a>(facts: &'a Facts<'_>, last: Option<&Run>) -> Option<&'a Live> {
    let kept = facts.record.kept.as_ref();
    // Which state a module's own backend block leads to shows only in a run.
    let led_elsewhere = |last: &Run| {
        last.failed_with(Reason::StateMismatch)
            && kept.is_some_and(|kept| kept.fingerprint != last.inputs.fingerprint)
    };
    facts.live.as_ref().ok().filter(|live| {
        facts.surroundings.are_whole(kept)
            && !last.is_some_and(led_elsewhere)
            && upgrade::check_optional_keys(facts.wishes, facts.record, live).is_ok()
            && kept.is_none_or(|kept| {
                live.state_identity == kept.state_identity
                    && kept.references.is_disjoint(&live.missing_optional)
            })
    })
}
