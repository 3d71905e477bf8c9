//! Times the phases of one object's runs, by the stages that its record goes through.

use std::time::Duration;

use belay_core::model::{Run, RunKind, Stage};
use jiff::Timestamp;

pub const PHASES: [&str; 4] = ["start", "plan", "apply", "recover"];

#[derive(Default)]
pub struct PhaseTimer {
    run_id: String,
    phase: Option<&'static str>,
    /// Absent if the phase began under another leader, in which case it is not counted.
    since: Option<Timestamp>,
}

impl PhaseTimer {
    /// Returns the phase that has just ended, and how long it took.
    pub fn note(&mut self, run: &Run, now: Timestamp) -> Option<(&'static str, Duration)> {
        let phase = phase_of(run);
        if self.run_id != run.id {
            let since = (run.stage == Stage::Launching).then_some(run.created_at);
            *self = Self { run_id: run.id.clone(), phase, since };
        }
        if self.phase == phase {
            return None;
        }
        let ended = std::mem::replace(&mut self.phase, phase);
        let since = self.since.replace(now);
        Some((ended?, between(since?, now)))
    }
}

fn phase_of(run: &Run) -> Option<&'static str> {
    match run.stage {
        Stage::Launching => Some("start"),
        Stage::Started if run.kind == RunKind::Recover => Some("recover"),
        Stage::Started => Some("plan"),
        Stage::Applying => Some("apply"),
        Stage::Ended(_) => None,
    }
}

/// Returns zero if clock skew between two machines has put the times in the wrong order.
pub fn between(earlier: Timestamp, later: Timestamp) -> Duration {
    later.duration_since(earlier).try_into().unwrap_or_default()
}
