//! Suggests which command to run next, from an object's status.

use belay_api::Reason::{self, *};
use belay_api::names::DESTROY_LAST_APPLIED_ANNOTATION;
use belay_api::names::condition::READY;
use serde::Serialize;

use crate::object::{Object, State};

#[derive(Debug, Serialize)]
pub struct Advice {
    pub command: String,
    pub why: &'static str,
}

/// The most urgent step comes first.
pub fn next_steps(object: &Object) -> Vec<Advice> {
    let advise = |verb, why| Advice { command: object.command(verb), why };
    let among = |reasons: &[Reason]| reasons.iter().any(|reason| object.has_reason(*reason));
    let in_namespace = |verb, why| Advice { command: format!("belay {verb} -n {}", object.namespace), why };
    let suggests =
        |verb| object.condition(READY).is_some_and(|ready| ready.message.contains(&object.command(verb)));
    let first = match object.state() {
        State::Ready => None,
        State::Unseen => Some(in_namespace("doctor", "if this lasts, see whether the controller runs")),
        State::Suspended => Some(advise("resume", "let it run again")),
        State::Planned if object.is_plan_only() => Some(advise("show plan", "read the plan")),
        State::Planned => Some(advise("approve", "read the plan, and approve it")),
        State::Running | State::Deleting => Some(advise("logs -f", "follow the run")),
        State::Locked => Some(advise("force-unlock", "see whether the holder is alive, and free the lock")),
        _ if among(&[UncertainChanges]) => None,
        _ if among(&[DriftDetected]) => Some(advise("show plan", "see what has drifted")),
        _ if among(&[StateMismatch]) && suggests("state migrate") => Some(advise(
            "state migrate",
            "copy the state to the workspace or backend that the object now names",
        )),
        _ if among(&[StateInUse, WaitingForNewObjects]) => {
            Some(in_namespace("get", "see the objects that the deletion waits for"))
        }
        _ if among(&[StateMismatch, StateUnreadable]) => {
            Some(advise("state history", "find a version to restore"))
        }
        _ if among(&[
            DependencyNotReady,
            DependencyCycle,
            DeletionBlockedByDependantsReason,
            DestroyBlockedByDependants,
        ]) =>
        {
            Some(in_namespace("graph", "see what it waits for"))
        }
        _ if among(&[RunnerNotStarted, RunnerUnreachable]) => {
            Some(advise("doctor", "try to start and reach a runner"))
        }
        _ if among(&[RetryLimitReached, Cancelled]) => Some(advise("reconcile --wait", "run it again")),
        _ if among(&[
            DestroyNotConfirmed,
            DestroyIncomplete,
            InvalidSpec,
            UnsupportedField,
            AccessDenied,
            ArtifactFailed,
            VarsGenerationFailed,
            BackendConfigFailed,
        ]) =>
        {
            let command = format!("kubectl edit terraform {} -n {}", object.name, object.namespace);
            Some(Advice { command, why: "fix the problem in the message, here or in the manifest's source" })
        }
        _ => Some(advise("logs", "read why the run failed")),
    };
    let mut steps = Vec::from_iter(first);
    if !object.status.uncertain.is_empty() {
        steps.push(advise("uncertain", "check the changes that the state may lack"));
    }
    let is_deletion_stuck = object.is_deleting() && object.state() != State::Deleting;
    if is_deletion_stuck && offers_last_applied(object) {
        let command = format!("{} --last-applied", object.command("delete"));
        steps.push(Advice { command, why: "destroy with the inputs of the last apply" });
    }
    if is_deletion_stuck {
        steps.push(advise("abandon", "finish the deletion without a destroy"));
    }
    steps
}

/// True if the object's destroy has failed on an edit.
pub fn offers_last_applied(object: &Object) -> bool {
    object.condition(READY).is_some_and(|ready| ready.message.contains(DESTROY_LAST_APPLIED_ANNOTATION))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::object::tests::object;

    #[test]
    fn each_problem_suggests_the_command_that_fixes_it() {
        for (ready, reason, more, verb) in [
            ("Unknown", "TerraformPlannedWithChanges", &[][..], "approve"),
            ("False", "LockHeld", &["StateLocked"], "force-unlock"),
            ("False", "StateMismatch", &["Stalled"], "state history"),
            ("False", "TFExecApplyFailed", &[], "logs"),
        ] {
            let steps = next_steps(&object(json!({}), ready, reason, more));
            assert_eq!(steps[0].command, format!("belay {verb} app -n team"));
        }
        assert!(next_steps(&object(json!({}), "True", "NoDrift", &[])).is_empty());
    }

    #[test]
    fn a_failing_deletion_also_suggests_abandon() {
        let mut object = object(json!({}), "False", "TFExecPlanFailed", &[]);
        object.raw["metadata"]["deletionTimestamp"] = "2026-01-02T03:04:05Z".into();
        assert_eq!(next_steps(&object)[1].command, "belay abandon app -n team");
        let conditions = object.status.conditions.iter_mut();
        conditions.for_each(|it| it.message = format!("Or set {DESTROY_LAST_APPLIED_ANNOTATION}=true"));
        assert_eq!(next_steps(&object)[1].command, "belay delete app -n team --last-applied");
    }
}
