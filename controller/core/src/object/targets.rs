//! Keeps a deletion from finishing while its targets leave resources in the state, which no object would then manage.

use belay_api::Reason;
use belay_api::names::CONFIRM_DESTROY_ANNOTATION;
use belay_proto::{Remainder, RunStatus};

use crate::model::{ConditionError, Run, RunKind};
use crate::spec::DesiredSpec;

/// Runners below this level do not report what the targets leave.
const LEVEL_WITH_REMAINDER: u32 = 3;

/// Why the plan of `run` must neither be applied nor count as a finished destroy.
pub fn refusal(desired: &DesiredSpec, run: &Run, status: &RunStatus) -> Option<ConditionError> {
    if run.kind != RunKind::Destroy || run.began_to_apply() || desired.destroys_only_targets {
        return None;
    }
    let left = match &status.left_by_targets {
        Some(remainder) => format!("would leave {}", describe(remainder)),
        None if status.level < LEVEL_WITH_REMAINDER && desired.has_targets => {
            "may leave resources in the state, and the runner's image is too old to tell".to_owned()
        }
        None => return None,
    };
    let way_out = if desired.has_targets { "spec.targets" } else { "the targets from the pod's TF_CLI_ARGS" };
    let message = format!(
        "Nothing is destroyed, as the targets {left}. To destroy everything, remove {way_out}. To destroy only the \
         targets, annotate this object with {CONFIRM_DESTROY_ANNOTATION}=targets"
    );
    Some(ConditionError::new(Reason::DestroyIncomplete, message))
}

fn describe(Remainder { count, addresses }: &Remainder) -> String {
    match count.saturating_sub(addresses.len() as u64) {
        _ if addresses.is_empty() => format!("{count} resource(s) in the state"),
        0 => format!("these in the state: {}", addresses.join(", ")),
        more => format!("these in the state: {}, and {more} more", addresses.join(", ")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Stage;
    use crate::testing::{desired, run};

    fn message(status: &RunStatus) -> Option<String> {
        let destroy = Run { kind: RunKind::Destroy, ..run(Stage::Started) };
        refusal(&DesiredSpec { has_targets: true, ..desired() }, &destroy, status).map(|error| error.message)
    }

    #[test]
    fn a_refusal_counts_the_resources_that_it_cannot_name() {
        for (addresses, words) in
            [(vec!["a.b".to_owned()], "a.b, and 2 more."), (vec![], "leave 3 resource(s)")]
        {
            let left_by_targets = Some(Remainder { count: 3, addresses });
            assert!(message(&RunStatus { left_by_targets, ..RunStatus::default() }).unwrap().contains(words));
        }
    }

    #[test]
    fn targets_are_refused_unless_the_runner_can_tell_that_they_leave_nothing() {
        assert_eq!(message(&RunStatus { level: 3, ..RunStatus::default() }), None);
        assert!(message(&RunStatus { level: 2, ..RunStatus::default() }).unwrap().contains("too old"));
    }
}
