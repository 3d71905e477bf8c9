//! Applies the saved plan, and journals what the apply does.

use std::sync::Arc;

use belay_proto::Failure;

use super::tap_setup;
use super::task::RunTask;
use crate::plan::SavedPlan;
use crate::rebuild;
use crate::rebuild::uncertain::{self, UncertainChange};
use crate::tap::Recorder;

/// `plan` is empty if the plan file cannot be parsed.
pub async fn apply(task: &mut RunTask, plan: SavedPlan) -> Result<(), Failure> {
    task.state.outputs = None;
    let plan = Arc::new(plan);
    let is_protected = tap_setup::is_protected(task);
    let recorder = Arc::new(Recorder::new(
        Arc::clone(&plan),
        is_protected,
        task.shared.journal.clone(),
        Arc::clone(&task.environment().supervisor),
        task.log().clone(),
    ));
    if let Some(tap) = &task.engine.tap {
        // Without the plan's changes no call could be paired, so then only the engine's events are journaled.
        tap.begin_apply((!plan.changes.is_empty()).then(|| Arc::clone(&recorder)));
    }
    let outcome = task.engine.apply(&|event| recorder.observe(event)).await;
    if let Some(tap) = &task.engine.tap {
        tap.end_apply();
    }
    let history = recorder.close(outcome.is_err() && rebuild::has_unheld_steps(&plan, is_protected));
    task.result.applied = outcome.is_ok();
    if outcome.is_err() {
        task.result.needs_recovery = (task.engine.flags().exited_uncleanly && !history.is_empty())
            || history.has_unconfirmed_calls()
            || task.workdir.unsaved_state().is_err();
        report_uncertain(task, &uncertain::uncertain_without_recovery(&history, &plan, is_protected), &plan);
    }
    outcome
}

pub fn report_uncertain(task: &mut RunTask, changes: &[UncertainChange], plan: &SavedPlan) {
    for mut change in uncertain::describe(changes, plan) {
        change.address = task.log().redact(&change.address);
        change.detail = task.log().redact(&change.detail);
        task.log().warn(format!("Uncertain: {} of {}. {}", change.action, change.address, change.detail));
        task.result.uncertain.push(change);
    }
}
