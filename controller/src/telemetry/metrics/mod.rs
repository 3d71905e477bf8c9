//! Prometheus metrics. docs/monitoring.md lists them.
//!
//! Counters belong to the process. All that names an object belongs to one term as leader, so that no two replicas
//! report the same object. `vitals` and `stopwatch` are pure.

mod counters;
mod gauges;
mod stopwatch;
mod vitals;

use std::collections::HashMap;
use std::fmt;

use belay_core::model::{NamespacedName, Run};
use belay_store::Shared;
use jiff::Timestamp;
use prometheus_client::encoding::text::encode;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets_range};
use prometheus_client::registry::Registry;

use self::stopwatch::{PhaseTimer, between};

pub use self::counters::Counters;
pub use self::vitals::ObjectGauges;

pub const CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

#[derive(Clone, Copy)]
pub struct Load {
    pub active: usize,
    pub queued: usize,
    pub limit: usize,
    /// Objects that are owed a pass.
    pub to_review: usize,
}

/// Of one term as leader.
pub struct Metrics {
    counters: Counters,
    objects: Shared<HashMap<NamespacedName, Tracked>>,
    /// Flux's own metric, with its labels and buckets, for the dashboards that people have.
    durations: Family<[(&'static str, String); 3], Histogram>,
}

#[derive(Default)]
struct Tracked {
    vitals: Option<ObjectGauges>,
    stopwatch: PhaseTimer,
}

impl Metrics {
    pub fn new(counters: Counters) -> Self {
        let histogram: fn() -> Histogram = || Histogram::new(exponential_buckets_range(0.01, 1800.0, 10));
        Self { counters, objects: Shared::default(), durations: Family::new_with_constructor(histogram) }
    }

    pub fn set_gauges(&self, key: &NamespacedName, vitals: ObjectGauges) {
        self.track(key, |tracked| tracked.vitals = Some(vitals));
    }

    /// For whenever the run's stage may have changed.
    pub fn note_stage(&self, key: &NamespacedName, current: Option<&Run>) {
        let ended = current.and_then(|run| self.track(key, |it| it.stopwatch.note(run, Timestamp::now())));
        if let Some((phase, time)) = ended {
            self.counters.count_phase(phase, time);
        }
    }

    /// For once the run is off the record, which happens to each run once.
    pub fn count_run(&self, key: &NamespacedName, run: &Run) {
        self.counters.count_run(run);
        if let Some(outcome) = run.outcome() {
            let seconds = between(run.created_at, outcome.at).as_secs_f64();
            self.track(key, |_| self.durations.get_or_create(&flux_labels(key)).observe(seconds));
        }
    }

    pub fn forget(&self, key: &NamespacedName) {
        self.objects.with(|all| {
            all.remove(key);
            self.durations.remove(&flux_labels(key));
        });
    }

    /// A pass that was under way when its object went has written after [`Self::forget`].
    pub fn keep_only(&self, exists: impl Fn(&NamespacedName) -> bool) {
        let gone: Vec<_> = self.objects.with(|all| all.keys().filter(|key| !exists(key)).cloned().collect());
        gone.iter().for_each(|key| self.forget(key));
    }

    fn track<R>(&self, key: &NamespacedName, change: impl FnOnce(&mut Tracked) -> R) -> R {
        self.objects.with(|all| change(all.entry(key.clone()).or_default()))
    }
}

fn flux_labels(key: &NamespacedName) -> [(&'static str, String); 3] {
    let namespace = key.namespace.clone();
    [("kind", "Terraform".to_owned()), ("name", key.name.clone()), ("namespace", namespace)]
}

/// `term` is absent on a replica that stands by.
pub fn render(
    counters: &Counters,
    shard: Option<String>,
    term: Option<(&Metrics, Load)>,
    now: Timestamp,
) -> Result<String, fmt::Error> {
    let mut registry = Registry::default();
    counters.register(&mut registry);
    let of_the_shard =
        registry.sub_registry_with_labels(shard.map(|name| ("shard".into(), name.into())).into_iter());
    gauges::single(of_the_shard, "belay_leader", "Whether this replica is at work", term.is_some().into());
    if let Some((metrics, load)) = term {
        let objects: Vec<_> = metrics
            .objects
            .with(|all| all.iter().filter_map(|(key, it)| Some((key.clone(), it.vitals.clone()?))).collect());
        gauges::of_load(&mut registry, load);
        gauges::of_objects(&mut registry, &objects, now);
        registry.register("gotk_reconcile_duration_seconds", "How long runs took", metrics.durations.clone());
    }
    let mut text = String::new();
    encode(&mut text, &registry).map(|()| text)
}

#[cfg(test)]
mod tests;
