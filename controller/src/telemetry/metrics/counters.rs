//! What this process has counted since it began. No label names an object.

use std::time::Duration;

use belay_api::Reason;
use belay_core::model::{Run, RunKind, RunResult};
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::Registry;

use super::stopwatch::PHASES;
use super::vitals::found_drift;

const PURPOSES: [RunKind; 6] = [
    RunKind::Apply,
    RunKind::Destroy,
    RunKind::Recover,
    RunKind::Plan,
    RunKind::DriftOnly,
    RunKind::BreakGlass,
];
const OUTCOMES: [&str; 6] = ["succeeded", "failed", "lost", "cancelled", "locked", "withdrawn"];
const PHASE_BUCKETS: [f64; 12] = [1.0, 2.5, 5.0, 10.0, 20.0, 40.0, 90.0, 180.0, 450.0, 900.0, 1800.0, 7200.0];

/// A clone counts into the same totals.
#[derive(Clone)]
pub struct Counters {
    runs: Family<[(&'static str, String); 2], Counter>,
    phases: Family<[(&'static str, &'static str); 1], Histogram>,
    drift: Counter,
    pub notifications_sent: Counter,
    pub notifications_lost: Counter,
}

impl Default for Counters {
    /// Every series starts at zero, or `increase()` would miss its first event.
    fn default() -> Self {
        let counters = Self {
            runs: Family::default(),
            phases: Family::new_with_constructor(|| Histogram::new(PHASE_BUCKETS)),
            drift: Counter::default(),
            notifications_sent: Counter::default(),
            notifications_lost: Counter::default(),
        };
        for kind in PURPOSES {
            OUTCOMES.into_iter().for_each(|outcome| drop(counters.runs(kind, outcome)));
        }
        PHASES.into_iter().for_each(|phase| drop(counters.phases.get_or_create(&[("phase", phase)])));
        counters
    }
}

impl Counters {
    pub(super) fn count_run(&self, run: &Run) {
        let outcome = match run.result() {
            Some(RunResult::Succeeded) => "succeeded",
            Some(RunResult::Failed(problem)) if problem.reason == Reason::GlassBroken => "succeeded",
            Some(RunResult::Failed(problem)) if problem.reason == Reason::RunnerLost => "lost",
            Some(RunResult::Failed(problem)) if problem.reason == Reason::Cancelled => "cancelled",
            Some(RunResult::Failed(_)) => "failed",
            Some(RunResult::Locked(_)) => "locked",
            Some(RunResult::Superseded) | None => "withdrawn",
        };
        self.runs(run.kind, outcome).inc();
        self.drift.inc_by(found_drift(run).into());
    }

    pub(super) fn count_phase(&self, phase: &'static str, time: Duration) {
        self.phases.get_or_create(&[("phase", phase)]).observe(time.as_secs_f64());
    }

    fn runs(&self, kind: RunKind, outcome: &str) -> Counter {
        let kind = format!("{kind:?}").to_lowercase();
        self.runs.get_or_create_owned(&[("purpose", kind), ("outcome", outcome.to_owned())])
    }

    pub(super) fn register(&self, registry: &mut Registry) {
        let Self { runs, phases, drift, notifications_sent, notifications_lost } = self.clone();
        registry.register("belay_runs", "Runs that have ended", runs);
        registry.register("belay_run_phase_duration_seconds", "How long the phases of runs took", phases);
        registry.register("belay_drift_detections", "Drift checks that found changes", drift);
        registry.register(
            "belay_notifications_sent",
            "Events that notification-controller took",
            notifications_sent,
        );
        registry.register("belay_notifications_lost", "Events that were given up", notifications_lost);
    }
}
