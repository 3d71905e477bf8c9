mod approval;
mod between;
mod care;
mod commits;
mod continuity;
mod deletion;
mod dependencies;
mod destroy;
mod during;
mod handover;
mod lease_model;
mod ownership;
mod progress;
mod requests;
mod stored_format;
mod warm;

use belay_api::Reason;

use super::between_runs::Facts;
use super::{Intent, Step, Wishes, transition};
use crate::problem::Problem;
use crate::store::record::{Record, Run, Verdict};
use crate::testing::{at, live};

fn failed(reason: Reason) -> Verdict {
    Verdict::Failed(Problem::new(reason, "why"))
}

fn after(runs: impl IntoIterator<Item = Run>) -> Record {
    let mut record = Record::default();
    for run in runs {
        record.current = Some(run);
        transition::retire(&mut record);
    }
    record
}

fn facts<'a>(wishes: &'a Wishes, record: &'a Record) -> Facts<'a> {
    let (surroundings, neighbours) = Default::default();
    Facts {
        wishes,
        record,
        live: Ok(live()),
        surroundings,
        neighbours,
        state_is_empty: false,
        state_users: Vec::new(),
        outputs_are_gone: false,
        may_break_glass: false,
        now: at(0),
    }
}

fn intent(step: Step) -> Intent {
    let Step::Begin(intent) = step else { panic!("{step:?} begins nothing") };
    intent
}
