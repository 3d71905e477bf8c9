mod active;
mod approval;
mod care;
mod commits;
mod continuity;
mod deletion;
mod dependencies;
mod destroy;
mod handover;
mod idle;
mod lease_model;
mod ownership;
mod requests;
mod warm;

use belay_api::Reason;

use crate::model::{ConditionError, Record, Run, RunRequest, RunResult, Step};
use crate::object::idle::IdleObservation;
use crate::object::transition;
use crate::spec::DesiredSpec;
use crate::testing::{at, live};

fn failed(reason: Reason) -> RunResult {
    RunResult::Failed(ConditionError::new(reason, "why"))
}

fn after(runs: impl IntoIterator<Item = Run>) -> Record {
    let mut record = Record::default();
    for run in runs {
        record.current = Some(run);
        transition::complete_run(&mut record);
    }
    record
}

fn observation<'a>(desired: &'a DesiredSpec, record: &'a Record) -> IdleObservation<'a> {
    let (pod_references, graph) = Default::default();
    IdleObservation {
        desired,
        record,
        live: Ok(live()),
        pod_references,
        graph,
        state_is_empty: false,
        state_users: Vec::new(),
        outputs_are_gone: false,
        may_break_glass: false,
        now: at(0),
    }
}

fn run_request(step: Step) -> RunRequest {
    let Step::Begin(run_request) = step else { panic!("{step:?} begins nothing") };
    run_request
}
