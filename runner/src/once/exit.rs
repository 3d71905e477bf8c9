//! How `once` ends: its exit code and its termination message.

use belay_proto::{Failure, RunResult, RunStatus, UncertainChange, shorten};

use crate::process::Exit;

/// Kubernetes keeps 4096 bytes.
const MAX_MESSAGE_BYTES: usize = 4000;
const PLAN_HAS_CHANGES: u8 = 2;

pub struct Outcome {
    pub status: RunStatus,
    pub result: RunResult,
    pub engine_exit: Option<Exit>,
}

impl Outcome {
    pub fn code(&self, detailed: bool) -> u8 {
        let planned_changes = self.status.plan.is_some_and(|plan| plan.has_changes) && !self.result.applied;
        match (&self.result.failure, self.engine_exit) {
            (None, _) if detailed && planned_changes => PLAN_HAS_CHANGES,
            (None, _) => 0,
            (Some(_), Some(Exit::Signal(signal))) => 128 + signal as u8,
            // Exit code 2 is excluded, because it would mean a successful plan with changes.
            (Some(_), Some(Exit::Code(code @ 3..))) => code.try_into().unwrap_or(1),
            (Some(_), _) => 1,
        }
    }

    pub fn summary(&self) -> String {
        let plan = self.status.plan.unwrap_or_default();
        let add = plan.add;
        let change = plan.change;
        let destroy = plan.destroy;
        let in_state = |words: [&str; 3]| -> String {
            let counts = [plan.imports, plan.moves, plan.forget].into_iter().zip(words);
            counts
                .filter(|(count, _)| *count > 0)
                .map(|(count, words)| format!(", {count} {words}"))
                .collect()
        };
        let scope = match &self.status.plan_report {
            Some(report) if report.is_targeted => " Only the targets were planned.",
            _ => "",
        };
        match &self.result.failure {
            Some(Failure { message, .. }) => message.clone(),
            None if self.result.applied => {
                let more = in_state(["imported", "moved", "forgotten"]);
                format!("Applied: {add} added, {change} changed, {destroy} destroyed{more}.{scope}")
            }
            None if plan.has_changes => {
                let more = in_state(["to import", "to move", "to forget"]);
                format!("Planned: {add} to add, {change} to change, {destroy} to destroy{more}.{scope}")
            }
            None => format!("No changes.{scope}"),
        }
    }
}

/// The uncertain changes come first, because the end of the message may be cut off.
pub fn message(uncertain: &[UncertainChange], summary: &str) -> String {
    let lines =
        uncertain.iter().map(|change| format!("Uncertain: {} of {}\n", change.action, change.address));
    shorten(lines.collect::<String>() + summary, MAX_MESSAGE_BYTES) + "\n"
}
