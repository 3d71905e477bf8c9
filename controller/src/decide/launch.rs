//! From a run on record to a runner that has been told to start. Until then it can be ended with nothing to collect.

use std::time::Duration;

use belay_api::Reason;
use belay_proto::Phase;

use super::during_run::{Contact, Facts, PodState, UNREMARKABLE_SILENCE, is_outdated, unreachable, working};
use super::{Step, Wait, stopping};
use crate::problem::Problem;
use crate::store::record::{Stage, Verdict};

/// For a Secret that a driver makes as it mounts the pod. A longer wait would keep the slot from other objects.
const PATIENCE_WITH_WHAT_IS_MISSING: Duration = Duration::from_secs(30);

pub fn decide(facts: &Facts<'_>) -> Step {
    let Facts { run, pod, wishes, .. } = facts;
    let not_started = |cause: &str| {
        Problem::new(Reason::RunnerNotStarted, format!("The pod {} has not started: {cause}", run.pod()))
    };
    if facts.recovery_is_given_up || is_outdated(run, wishes) {
        return Step::End(Verdict::Withdrawn);
    }
    if let Some(problem) = stopping::request(run, wishes) {
        return Step::End(Verdict::Failed(problem));
    }
    if run.warm.is_some() && run.stage == Stage::Launching && !is_at_hand(facts) {
        return Step::ForgoWarmRunner;
    }
    if pod.is_deleted {
        let message = format!("The pod {} was {} before the run began.", run.pod(), pod.removal());
        return Step::End(Verdict::Failed(Problem::new(Reason::RunInterrupted, message)));
    }
    let timeout = wishes.timeouts().start.unwrap_or(facts.creation_timeout);
    let age = facts.now.duration_since(run.created_at).unsigned_abs();
    let is_late = age >= timeout;
    let trouble = match (&pod.state, &facts.contact) {
        (PodState::Stuck(cause) | PodState::Ended(cause), _) => {
            return Step::End(Verdict::Failed(not_started(cause)));
        }
        // What a deletion lacks is not coming, and the next attempt has a copy of it.
        (PodState::Lacking(cause), _) if wishes.deleting || age >= PATIENCE_WITH_WHAT_IS_MISSING => {
            return Step::End(Verdict::Failed(not_started(cause)));
        }
        // Either step can fail again and again, and must not keep its slot for ever.
        (PodState::Absent, _) if !is_late => return Step::CreatePod,
        (_, Contact::Reached { .. }) if !is_late => return Step::Start,
        (PodState::Delayed(cause) | PodState::Lacking(cause), _) => Some(not_started(cause)),
        (PodState::Running, Contact::Silent { lasting, error }) if *lasting >= UNREMARKABLE_SILENCE => {
            Some(unreachable(run, error))
        }
        _ => None,
    };
    match (trouble, &pod.state) {
        (Some(problem), _) if is_late => Step::End(Verdict::Failed(problem)),
        (Some(problem), _) => Step::Wait(Wait::Troubled(problem)),
        (None, state) if is_late => {
            let activity =
                if let PodState::Slow(activity) = state { activity } else { "Its Events say why." };
            let cause =
                format!("it was not ready within spec.timeouts.start, {} s. {activity}", timeout.as_secs());
            Step::End(Verdict::Failed(not_started(&cause)))
        }
        (None, PodState::Slow(activity)) => {
            let message = format!("The pod {} is starting. {activity}", run.pod());
            Step::Wait(Wait::Awaiting(Problem::new(Reason::RunnerStarting, message)))
        }
        (None, _) => Step::Wait(working(facts, Phase::Idle)),
    }
}

/// Whatever became of a warm runner while it idled is no failure of this run.
fn is_at_hand(Facts { pod, contact, .. }: &Facts<'_>) -> bool {
    let is_silent = matches!(contact, Contact::Silent { lasting, .. } if *lasting >= UNREMARKABLE_SILENCE);
    pod.state == PodState::Running && !pod.is_deleted && !is_silent
}
