//! Prometheus metrics. docs/monitoring.md lists them.
//!
//! Counters belong to the process. Only the leader reports series that name an object, so that no two replicas report
//! the same object.

mod counters;
mod gauges;
mod object_gauges;
mod phase_timer;

use std::collections::BTreeMap;
use std::fmt;

use belay_core::model::{NamespacedName, Run};
use jiff::Timestamp;
use parking_lot::Mutex;
use prometheus_client::encoding::text::encode;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets_range};
use prometheus_client::registry::Registry;

pub use self::counters::Counters;
pub use self::object_gauges::ObjectGauges;
use self::phase_timer::{PhaseTimer, between};

pub const CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

#[derive(Clone, Copy)]
pub struct Load {
    pub active: usize,
    pub queued: usize,
    pub limit: usize,
    /// The number of objects in the resync queue.
    pub pending_resyncs: usize,
}

/// The metrics that last only while this process leads.
pub struct Metrics {
    counters: Counters,
    objects: Mutex<BTreeMap<NamespacedName, ObjectMetrics>>,
    /// Flux's own metric, with its labels and buckets, so that existing dashboards work.
    durations: Family<[(&'static str, String); 3], Histogram>,
}

#[derive(Default)]
struct ObjectMetrics {
    gauges: Option<ObjectGauges>,
    phase_timer: PhaseTimer,
}

impl Metrics {
    pub fn new(counters: Counters) -> Self {
        let histogram: fn() -> Histogram = || Histogram::new(exponential_buckets_range(0.01, 1800.0, 10));
        Self { counters, objects: Mutex::default(), durations: Family::new_with_constructor(histogram) }
    }

    pub fn set_gauges(&self, key: &NamespacedName, gauges: ObjectGauges) {
        self.track(key, |object| object.gauges = Some(gauges));
    }

    /// Call this whenever the run's stage may have changed.
    pub fn note_stage(&self, key: &NamespacedName, current: Option<&Run>) {
        let ended = current.and_then(|run| self.track(key, |it| it.phase_timer.note(run, Timestamp::now())));
        if let Some((phase, time)) = ended {
            self.counters.count_phase(phase, time);
        }
    }

    /// Call this once for each run, after the run has been removed from the record.
    pub fn count_run(&self, key: &NamespacedName, run: &Run) {
        self.counters.count_run(run);
        if let Some(outcome) = run.outcome() {
            let seconds = between(run.created_at, outcome.at).as_secs_f64();
            self.track(key, |_| self.durations.get_or_create(&flux_labels(key)).observe(seconds));
        }
    }

    pub fn forget(&self, key: &NamespacedName) {
        let mut objects = self.objects.lock();
        objects.remove(key);
        self.durations.remove(&flux_labels(key));
    }

    /// Removes the series of deleted objects. A reconcile that was in progress can write them after [`Self::forget`].
    pub fn retain(&self, exists: impl Fn(&NamespacedName) -> bool) {
        let gone: Vec<_> = self.objects.lock().keys().filter(|key| !exists(key)).cloned().collect();
        gone.iter().for_each(|key| self.forget(key));
    }

    fn track<R>(&self, key: &NamespacedName, change: impl FnOnce(&mut ObjectMetrics) -> R) -> R {
        change(self.objects.lock().entry(key.clone()).or_default())
    }
}

fn flux_labels(key: &NamespacedName) -> [(&'static str, String); 3] {
    let namespace = key.namespace.clone();
    [("kind", "Terraform".to_owned()), ("name", key.name.clone()), ("namespace", namespace)]
}

/// `leader` is absent on a standby replica.
pub fn render(
    counters: &Counters,
    shard: Option<String>,
    leader: Option<(&Metrics, Load)>,
    now: Timestamp,
) -> Result<String, fmt::Error> {
    let mut registry = Registry::default();
    counters.register(&mut registry);
    let shard_registry =
        registry.sub_registry_with_labels(shard.map(|name| ("shard".into(), name.into())).into_iter());
    gauges::register_one(
        shard_registry,
        "belay_leader",
        "Whether this replica is the active leader",
        leader.is_some().into(),
    );
    if let Some((metrics, load)) = leader {
        let objects: Vec<_> = metrics
            .objects
            .lock()
            .iter()
            .filter_map(|(key, it)| Some((key.clone(), it.gauges.clone()?)))
            .collect();
        gauges::register_load(&mut registry, load);
        gauges::register_objects(&mut registry, &objects, now);
        registry.register("gotk_reconcile_duration_seconds", "How long runs took", metrics.durations.clone());
    }
    let mut text = String::new();
    encode(&mut text, &registry).map(|()| text)
}

#[cfg(test)]
mod tests;
