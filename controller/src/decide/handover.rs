//! Before a destroy on deletion: does another object use the state? A rename is a new object and a deletion at once,
//! and must not destroy what the new object is about to take over.

use belay_api::Reason;
use belay_api::names::DESTROY_ANYWAY_ANNOTATION;

use super::Wishes;
use super::dependencies::{Name, list};
use crate::problem::Problem;
use crate::store::record::{Purpose, Record, UsedPlan};

/// Which state a spec leads to, as far as it says by itself.
#[derive(Clone, Debug, PartialEq)]
pub enum Target {
    /// With its owner key, unless a Secret or a ConfigMap gives the suffix.
    Managed(Option<String>),
    OwnBackend,
}

pub struct Other<'a> {
    pub wishes: &'a Wishes,
    pub target: Target,
    pub record: &'a Record,
}

/// How another object stands to the state.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Interest {
    /// It is in the same namespace, and its next plan will show.
    Unknown,
    /// It is in the same namespace, and its plan has no changes.
    Successor,
    WouldApply,
}

/// `keys` are those of the state that `owner` is about to destroy. Absent if `other` has no use for that state.
pub fn interest(owner: &Record, keys: &[String], other: &Other<'_>) -> Option<Interest> {
    let Other { wishes, record, .. } = other;
    if wishes.deleting || wishes.purpose != Purpose::Apply {
        return None;
    }
    let is_same_namespace = record.namespace == owner.namespace;
    match shares_state(owner, keys, other) {
        Some(false) => return None,
        None => return is_same_namespace.then_some(Interest::Unknown),
        Some(true) if !is_same_namespace => return Some(Interest::WouldApply),
        Some(true) => {}
    }
    let is_current = |plan: &&UsedPlan| {
        let has_seen = |applied| plan.version.as_ref().is_some_and(|version| version.descends_from(applied));
        plan.generation == wishes.generation
            && owner.applied_state().is_none_or(|applied| has_seen(&applied.version))
    };
    let Some(used) = &record.used_state else { return Some(Interest::Unknown) };
    Some(match used.plan.as_ref().filter(is_current) {
        Some(plan) if plan.has_changes => Interest::WouldApply,
        // It makes its claim once its run has ended.
        Some(_) if record.claim.is_some() && record.claim.as_ref() == used.keys.first() => {
            Interest::Successor
        }
        _ => Interest::Unknown,
    })
}

/// Absent if only a run of `other` can tell.
fn shares_state(
    owner: &Record,
    keys: &[String],
    Other { wishes, target, record }: &Other<'_>,
) -> Option<bool> {
    if let Some(used) = record.used_state.as_ref().filter(|used| used.settings == wishes.state_settings) {
        let mut owners_claims = owner.claim.iter().chain(&owner.lineage_claim);
        let best_key = if used.owner.is_none() {
            record.claim.as_ref().or(used.keys.first())
        } else {
            used.keys.first()
        };
        return Some(
            best_key.is_some_and(|key| keys.contains(key))
                || owners_claims.any(|key| used.keys.contains(key)),
        );
    }
    let is_managed = owner.kept.as_ref().is_none_or(|kept| kept.location.is_some());
    match target {
        Target::Managed(Some(key)) => Some(keys.contains(key)),
        Target::Managed(None) if !is_managed => Some(false),
        Target::OwnBackend if is_managed && owner.kept.is_some() => Some(false),
        // A record of 775f34c has only the claim.
        _ => record.claim.as_ref().filter(|_| record.used_state.is_none()).map(|claim| keys.contains(claim)),
    }
}

/// The object that takes the state over, if there is one. Fails if the destroy must wait.
pub fn successor(record: &Record, others: &[(Name, Interest)]) -> Result<Option<Name>, Problem> {
    let with = |wanted: Interest| others.iter().filter(move |(_, it)| *it == wanted).map(|(name, _)| name);
    if let Some(name) = with(Interest::Successor).next() {
        return Ok(Some(name.clone()));
    }
    let names = |wanted| with(wanted).map(Name::to_string).collect::<Vec<_>>();
    let anyway = format!(
        "To destroy anyway, run `belay delete {} -n {} --destroy-anyway`, or annotate this object with \
         {DESTROY_ANYWAY_ANNOTATION}=true",
        record.name, record.namespace
    );
    let applying = names(Interest::WouldApply);
    if !applying.is_empty() {
        let message = format!(
            "Nothing is destroyed, as other objects would apply to this state: {}. An object of this namespace takes the \
             state over once its plan has no changes. Otherwise delete them, or give them a state of their own. {anyway}",
            list(&applying)
        );
        return Err(Problem::new(Reason::StateInUse, message));
    }
    let unknown = names(Interest::Unknown);
    if !unknown.is_empty() {
        let message = format!(
            "The destroy waits for the next plan of objects that may be about to take this state over: {}. `belay \
             reconcile` starts one. {anyway}",
            list(&unknown)
        );
        return Err(Problem::new(Reason::WaitingForNewObjects, message));
    }
    Ok(None)
}
