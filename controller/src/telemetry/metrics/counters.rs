//! The counters of this process. No label names an object.

use std::time::Duration;

use belay_api::{Changes, Reason};
use belay_core::model::{Run, RunKind, RunResult};
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::Registry;

use super::object_gauges::found_drift;
use super::phase_timer::PHASES;

const RUN_KINDS: [RunKind; 6] = [
    RunKind::Apply,
    RunKind::Destroy,
    RunKind::Recover,
    RunKind::Plan,
    RunKind::DriftOnly,
    RunKind::BreakGlass,
];
const OUTCOMES: [&str; 6] = ["succeeded", "failed", "lost", "cancelled", "locked", "withdrawn"];
const PHASE_BUCKETS: [f64; 12] = [1.0, 2.5, 5.0, 10.0, 20.0, 40.0, 90.0, 180.0, 450.0, 900.0, 1800.0, 7200.0];

/// Users' dashboards and alerts select these values, so they must not change.
fn purpose_label(kind: RunKind) -> &'static str {
    match kind {
        RunKind::Apply => "apply",
        RunKind::Destroy => "destroy",
        RunKind::Recover => "recover",
        RunKind::Plan => "plan",
        RunKind::DriftOnly => "report",
        RunKind::BreakGlass => "hold",
    }
}

/// Clones share the same counters.
#[derive(Clone)]
pub struct Counters {
    runs: Family<[(&'static str, &'static str); 2], Counter>,
    phases: Family<[(&'static str, &'static str); 1], Histogram>,
    drift: Counter,
    applied_changes: Family<[(&'static str, &'static str); 1], Counter>,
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
            applied_changes: Family::default(),
            notifications_sent: Counter::default(),
            notifications_lost: Counter::default(),
        };
        for kind in RUN_KINDS {
            OUTCOMES.into_iter().for_each(|outcome| drop(counters.runs(kind, outcome)));
        }
        PHASES.into_iter().for_each(|phase| drop(counters.phases.get_or_create(&[("phase", phase)])));
        counters.count_changes(Changes::default());
        counters
    }
}

impl Counters {
    pub(super) fn count_run(&self, run: &Run) {
        let outcome = match run.result() {
            Some(RunResult::Succeeded) => "succeeded",
            Some(RunResult::Failed(error)) if error.reason == Reason::GlassBroken => "succeeded",
            Some(RunResult::Failed(error)) if error.reason == Reason::RunnerLost => "lost",
            Some(RunResult::Failed(error)) if error.reason == Reason::Cancelled => "cancelled",
            Some(RunResult::Failed(_)) => "failed",
            Some(RunResult::Locked(_)) => "locked",
            Some(RunResult::Superseded) | None => "withdrawn",
        };
        self.runs(run.kind, outcome).inc();
        self.drift.inc_by(found_drift(run).into());
        if let Some(changes) = run.changes.filter(|_| run.outcome().is_some_and(|outcome| outcome.applied)) {
            self.count_changes(changes);
        }
    }

    fn count_changes(&self, Changes { add, change, destroy, import, r#move, forget, .. }: Changes) {
        let actions = ["add", "change", "destroy", "import", "move", "forget"];
        for (action, count) in actions.into_iter().zip([add, change, destroy, import, r#move, forget]) {
            self.applied_changes.get_or_create(&[("action", action)]).inc_by(count.unsigned_abs());
        }
    }

    pub(super) fn count_phase(&self, phase: &'static str, time: Duration) {
        self.phases.get_or_create(&[("phase", phase)]).observe(time.as_secs_f64());
    }

    fn runs(&self, kind: RunKind, outcome: &'static str) -> Counter {
        self.runs.get_or_create_owned(&[("purpose", purpose_label(kind)), ("outcome", outcome)])
    }

    pub(super) fn register(&self, registry: &mut Registry) {
        let Self { runs, phases, drift, applied_changes, notifications_sent, notifications_lost } =
            self.clone();
        registry.register("belay_runs", "Runs that have ended", runs);
        registry.register("belay_run_phase_duration_seconds", "How long the phases of runs took", phases);
        registry.register("belay_drift_detections", "Drift checks that found changes", drift);
        registry.register(
            "belay_applied_changes",
            "Changes in the applies that ran to their end",
            applied_changes,
        );
        registry.register(
            "belay_notifications_sent",
            "Events that notification-controller accepted",
            notifications_sent,
        );
        registry.register(
            "belay_notifications_lost",
            "Events that could not be delivered",
            notifications_lost,
        );
    }
}
