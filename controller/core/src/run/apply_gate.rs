//! Checks that a plan is still wanted when it is ready to apply. An edit of the spec stops a run at once, and the
//! other inputs are read again here.

use belay_proto::RunStatus;

use super::plan_report;
use super::pod_source::PodReferences;
use crate::model::{Run, SupersededPlans};

/// After this many consecutive superseded plans, the inputs are assumed to change faster than a plan takes.
const MAX_SUPERSEDED_PLANS: u32 = 3;

/// How the inputs have changed since a run began.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum InputChange {
    None,
    /// Only a Secret or a ConfigMap of the pod. It may hold variables, or credentials that are rotated.
    PodReference,
    /// The module's files, the variables, or the state of a dependency.
    Inputs,
    /// The inputs cannot be read, or select another state.
    Unusable,
}

/// A deleted reference does not count, because a secret store's driver can remove its Secret at any time.
pub fn pod_change(run: &Run, pod_references: &PodReferences) -> InputChange {
    let differs = |(name, sum): (&String, &String)| run.observed.references.get(name) != Some(sum);
    if pod_references.found.iter().any(differs) { InputChange::PodReference } else { InputChange::None }
}

pub fn is_superseded(change: InputChange, status: &RunStatus, before: SupersededPlans) -> bool {
    let removes_nothing = status.plan.is_some_and(|plan| !plan_report::is_destructive(plan));
    match change {
        InputChange::None => false,
        InputChange::PodReference => before.by_pod_references < MAX_SUPERSEDED_PLANS,
        InputChange::Inputs => before.by_inputs < MAX_SUPERSEDED_PLANS || !removes_nothing,
        InputChange::Unusable => true,
    }
}

pub fn count(mut superseded: SupersededPlans, change: InputChange) -> SupersededPlans {
    match change {
        InputChange::PodReference => {
            superseded.by_pod_references = superseded.by_pod_references.saturating_add(1)
        }
        InputChange::Inputs => superseded.by_inputs = superseded.by_inputs.saturating_add(1),
        InputChange::None | InputChange::Unusable => {}
    }
    superseded
}

#[cfg(test)]
mod tests {
    use belay_proto::{LEVEL, PlanSummary};

    use super::*;
    use crate::model::Stage;
    use crate::testing::run;

    fn planned(destroy: u32, forget: u32) -> RunStatus {
        let plan = PlanSummary {
            has_changes: true,
            add: 1,
            change: 1,
            destroy,
            forget,
            is_from_model: true,
            ..PlanSummary::default()
        };
        RunStatus { plan: Some(plan), level: LEVEL, ..RunStatus::default() }
    }

    fn after(change: InputChange, times: u32) -> SupersededPlans {
        (0..times).fold(SupersededPlans::default(), |before, _| count(before, change))
    }

    #[test]
    fn any_change_of_the_inputs_supersedes_a_plan() {
        assert!(!is_superseded(InputChange::None, &planned(3, 0), after(InputChange::None, 0)));
        for change in [InputChange::PodReference, InputChange::Inputs, InputChange::Unusable] {
            assert!(
                is_superseded(change, &planned(0, 0), after(change, MAX_SUPERSEDED_PLANS - 1)),
                "{change:?}"
            );
        }
    }

    #[test]
    fn if_inputs_keep_changing_a_plan_applies_only_if_it_is_known_to_remove_nothing() {
        assert!(!is_superseded(
            InputChange::Inputs,
            &planned(0, 0),
            after(InputChange::Inputs, MAX_SUPERSEDED_PLANS)
        ));
        let counted = planned(0, 0).plan.map(|plan| PlanSummary { is_from_model: false, ..plan });
        for status in [planned(1, 0), planned(0, 1), RunStatus { plan: counted, ..planned(0, 0) }] {
            assert!(
                is_superseded(InputChange::Inputs, &status, after(InputChange::Inputs, 99)),
                "{status:?}"
            );
        }
        assert!(is_superseded(InputChange::Unusable, &planned(0, 0), after(InputChange::Inputs, 99)));
    }

    #[test]
    fn credentials_that_rotate_during_every_plan_do_not_block_the_apply_forever() {
        let mut run = run(Stage::Started);
        run.observed.references = [("Secret/env".into(), "old".into())].into();
        let change = |found: &[&str]| {
            let found = found.iter().map(|sum| ("Secret/env".to_owned(), (*sum).to_owned())).collect();
            pod_change(&run, &PodReferences { found, ..PodReferences::default() })
        };
        assert_eq!(
            [change(&["old"]), change(&[]), change(&["new"])],
            [InputChange::None, InputChange::None, InputChange::PodReference]
        );
        assert!(!is_superseded(
            InputChange::PodReference,
            &planned(1, 0),
            after(InputChange::PodReference, MAX_SUPERSEDED_PLANS)
        ));
        assert!(is_superseded(
            InputChange::PodReference,
            &planned(1, 0),
            after(InputChange::Inputs, MAX_SUPERSEDED_PLANS)
        ));
    }
}
