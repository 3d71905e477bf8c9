mod active;
mod approval;
mod break_glass;
mod commits;
mod continuity;
mod deletion;
mod dependencies;
mod destroy;
mod handover;
mod health;
mod idle;
mod lease_model;
mod migration;
mod ownership;
mod requests;
mod upgrade;
mod warm;

use belay_api::{Reason, Terraform};
use kube::ResourceExt;

use crate::model::{ConditionError, Record, Run, RunRequest, RunResult, Step, Wait};
use crate::object::idle::IdleObservation;
use crate::object::transition;
use crate::spec::DesiredSpec;
use crate::testing::{at, live};

fn failed(reason: Reason) -> RunResult {
    RunResult::Failed(ConditionError::new(reason, "why"))
}

fn annotated(mut object: Terraform, name: &str, value: &str) -> Terraform {
    object.annotations_mut().insert(name.to_owned(), value.to_owned());
    object
}

fn deleted(mut object: Terraform) -> Terraform {
    object.metadata.deletion_timestamp = Some(crate::status::time(at(0)));
    object
}

fn blocked(step: Step) -> Option<Reason> {
    if let Step::Wait(Wait::Blocked(error)) = step { Some(error.reason) } else { None }
}

/// The record after these runs have completed, in order.
fn after(runs: impl IntoIterator<Item = Run>) -> Record {
    let mut record = Record::default();
    for run in runs {
        record.current = Some(run);
        transition::complete_run(&mut record);
    }
    record
}

fn observation<'a>(desired: &'a DesiredSpec, record: &'a Record) -> IdleObservation<'a> {
    IdleObservation {
        desired,
        record,
        live: Ok(live()),
        pod_references: Default::default(),
        graph: Default::default(),
        state_is_empty: false,
        unused_state: None,
        state_users: Vec::new(),
        may_break_glass: false,
        now: at(0),
    }
}

fn run_request(step: Step) -> RunRequest {
    let Step::Begin(run_request) = step else { panic!("{step:?} begins nothing") };
    run_request
}
