//! Whether an object upstream has run what is wanted of it. Its status cannot tell, as that lags behind a change of an
//! input. So this asks of its live spec, inputs and record what its own reconcile would ask: whether a run is due.

use belay_api::names::condition;
use belay_api::{Terraform, Trigger};
use jiff::Timestamp;

use super::dependencies::{DependencyGraph, Lag};
use super::idle::{self, IdleObservation, InputsSummary};
use crate::model::{Error, InputKind, NamespacedName, Record, Run, Step, Wait};
use crate::run::pod_source::PodReferences;
use crate::spec::DesiredSpec;

/// A direct or indirect dependency, as the API server has it.
#[derive(Clone, Debug)]
pub struct Upstream {
    pub object: Terraform,
    pub record: Record,
    /// Only the dependencies that the object is allowed to refer to.
    pub depends_on: Vec<NamespacedName>,
    /// Without the states of its dependencies.
    pub inputs: Result<InputsSummary, Error>,
    /// False if `inputs` stand for other code, as this controller does not poll the object's Git server.
    pub has_code: bool,
    pub pod_references: PodReferences,
}

/// `inputs` are complete, or absent if they cannot be read.
pub fn lag(upstream: &Upstream, inputs: Option<InputsSummary>, now: Timestamp) -> Option<Lag> {
    let Upstream { object, record, .. } = upstream;
    let desired = DesiredSpec::of(object);
    if desired.deleting {
        return Some(Lag::Deleting);
    }
    if desired.applies_destroy() {
        return Some(Lag::Destroying);
    }
    let is_settled = match (&record.last, inputs) {
        (None, _) => record.uid.is_empty() && is_ready_by_another_controller(object),
        (Some(_), None) => false,
        (Some(last), Some(inputs)) => {
            last.left_nothing_to_do()
                && record.pending_recovery.is_none()
                && !record.current.as_ref().is_some_and(Run::began_to_apply)
                && record.outputs.failure().is_none()
                && desired.generation_run_by(last) == desired.generation
                && !has_new_work(upstream, &desired, last, inputs, now)
        }
    };
    (!is_settled).then_some(if desired.suspended { Lag::Suspended } else { Lag::Pending })
}

/// During a migration by shards, tofu-controller may still run a dependency.
fn is_ready_by_another_controller(object: &Terraform) -> bool {
    let status =
        object.status.as_ref().filter(|status| status.observed_generation == object.metadata.generation);
    status
        .is_some_and(|it| it.conditions.iter().any(|it| it.type_ == condition::READY && it.status == "True"))
}

/// A drift check that is due is no new work.
fn has_new_work(
    upstream: &Upstream,
    desired: &DesiredSpec,
    last: &Run,
    inputs: InputsSummary,
    now: Timestamp,
) -> bool {
    let mut desired = desired.clone();
    let mut pod_references = upstream.pod_references.clone();
    // A suspension may well outlast a rotation of the pod's credentials, and is meant to hold back requests.
    if desired.suspended {
        pod_references.found.clone_from(&last.observed.references);
        desired = DesiredSpec {
            suspended: false,
            generation: last.generation,
            requested_at: last.requested_at.clone(),
            break_glass: None,
            ..desired
        };
    }
    if !upstream.has_code {
        let kinds = [InputKind::Variables, InputKind::Files, InputKind::Backend, InputKind::Dependencies];
        let differs = |kind| {
            last.observed.checksums.get(kind).is_some_and(|sum| inputs.checksums.get(kind) != Some(sum))
        };
        return kinds.iter().any(differs)
            || pod_references.are_new_since(last)
            || desired.has_request_since(Some(last));
    }
    let observation = IdleObservation {
        desired: &desired,
        record: &upstream.record,
        live: Ok(inputs),
        pod_references,
        graph: DependencyGraph::default(),
        state_is_empty: false,
        unused_state: None,
        state_users: Vec::new(),
        may_break_glass: false,
        now,
    };
    match idle::choose(&observation) {
        Step::Wait(Wait::IdleUntil(_)) => false,
        Step::Begin(request) => !matches!(request.trigger, Trigger::DriftCheck | Trigger::Interval),
        _ => true,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::model::RunResult;
    use crate::spec::spec_checksum;
    use crate::testing::{at, ended, live, object};

    /// It has run, and has been suspended since.
    fn suspended() -> Upstream {
        let mut object = object(json!({"suspend": true}));
        let mut last =
            Run { spec_checksum: Some(spec_checksum(&object.spec)), ..ended(RunResult::Succeeded) };
        last.observed.checksums.insert(InputKind::Variables, "first".into());
        object.metadata.generation = Some(last.generation + 3);
        Upstream {
            object,
            record: Record { uid: "uid".into(), last: Some(last), ..Record::default() },
            depends_on: Vec::new(),
            inputs: Ok(live()),
            has_code: true,
            pod_references: PodReferences::default(),
        }
    }

    #[test]
    fn without_its_code_an_object_is_judged_by_its_other_inputs() {
        let upstream = Upstream { has_code: false, ..suspended() };
        for (variables, expected) in [("first", None), ("second", Some(Lag::Suspended))] {
            let checksums = [(InputKind::Variables, variables.to_owned())].into();
            let inputs = InputsSummary { fingerprint: "other code".into(), checksums, ..live() };
            assert_eq!(lag(&upstream, Some(inputs), at(0)), expected);
        }
    }

    #[test]
    fn new_credentials_and_a_due_drift_check_hold_up_nothing_during_a_suspension() {
        let mut upstream = suspended();
        upstream.pod_references.found.insert("Secret/credentials".into(), "rotated".into());
        assert_eq!(lag(&upstream, Some(live()), at(100_000)), None);
        upstream.object.spec.targets = Some(vec!["edited".into()]);
        assert_eq!(lag(&upstream, Some(live()), at(0)), Some(Lag::Suspended));
    }
}
