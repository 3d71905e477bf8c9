//! Registers the gauges. They are created again for each scrape, so no series outlives its object.

use std::sync::atomic::AtomicU64;

use belay_core::model::NamespacedName;
use jiff::Timestamp;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;

use super::Load;
use super::object_gauges::ObjectGauges;
use super::phase_timer::between;

type Labels = Vec<(&'static str, String)>;
/// The labels to add to the object's name and namespace, and the value.
type Sample = (Labels, f64);
type Reading = fn(&ObjectGauges, Timestamp) -> Option<Sample>;

const OBJECT_GAUGES: [(&str, &str, Reading); 8] = [
    ("belay_object_status", "Always 1, with the object's state in its labels", |it, _| {
        let labels = [
            ("ready", it.ready_status.clone()),
            ("reason", it.ready_reason.clone()),
            ("stalled", it.is_stalled.to_string()),
            ("suspended", it.is_suspended.to_string()),
        ];
        Some((labels.into(), 1.0))
    }),
    ("belay_object_drifted", "Whether the latest run found drift that is not corrected", |it, _| {
        unlabelled(it.has_drift)
    }),
    ("belay_object_needs_recovery", "Whether a crashed run is yet to be recovered", |it, _| {
        unlabelled(it.needs_recovery)
    }),
    ("belay_object_uncertain_changes", "Entries in status.uncertain", |it, _| {
        unlabelled(it.uncertain_changes as f64)
    }),
    ("belay_object_plan_warnings", "Entries in status.plan.warnings, if there are any", |it, _| {
        unlabelled(it.plan_warnings as f64).filter(|_| it.plan_warnings > 0)
    }),
    ("belay_object_approval_wait_seconds", "The age of a plan that awaits approval", |it, now| {
        unlabelled(between(it.awaits_approval_since?, now).as_secs_f64())
    }),
    ("belay_object_lock_age_seconds", "The age of the lock that the object holds or waits for", |it, now| {
        let (holder, since) = it.lock?;
        Some((vec![("holder", holder.to_owned())], between(since, now).as_secs_f64()))
    }),
    ("belay_object_last_success_timestamp_seconds", "When a run last succeeded", |it, _| {
        unlabelled(it.succeeded_at?.as_second() as f64)
    }),
];

fn unlabelled(value: impl Into<f64>) -> Option<Sample> {
    Some((Labels::new(), value.into()))
}

pub fn register_objects(registry: &mut Registry, objects: &[(NamespacedName, ObjectGauges)], now: Timestamp) {
    for (name, help, read) in OBJECT_GAUGES {
        let family = Family::<Labels, Gauge<f64, AtomicU64>>::default();
        for (key, gauges) in objects {
            let Some((extra_labels, value)) = read(gauges, now) else { continue };
            // Prometheus would rename `namespace` to this under some scrape settings and not under others.
            let mut labels = vec![("exported_namespace", key.namespace.clone())];
            labels.extend([("name", key.name.clone())].into_iter().chain(extra_labels));
            family.get_or_create(&labels).set(value);
        }
        registry.register(name, help, family);
    }
}

pub fn register_load(registry: &mut Registry, load: Load) {
    register_one(registry, "belay_active_runs", "Active runs", load.active);
    register_one(registry, "belay_queued_runs", "Runs that are due and wait for a free slot", load.queued);
    register_one(
        registry,
        "belay_objects_to_review",
        "Objects that wait to be reconciled",
        load.pending_resyncs,
    );
    register_one(registry, "belay_max_active_runs", "The maximum number of concurrent runs", load.limit);
}

pub fn register_one(registry: &mut Registry, name: &str, help: &str, value: usize) {
    let gauge = Gauge::<i64>::default();
    gauge.set(value.try_into().unwrap_or(i64::MAX));
    registry.register(name, help, gauge);
}
