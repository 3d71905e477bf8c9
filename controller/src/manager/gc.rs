//! Garbage collection of what no reconcile removes: unreferenced blobs, and the pods, namespaces and records of
//! objects whose finalizer was removed by hand. Data that was just restored from a backup is skipped, because the
//! rest of the backup may still follow.

use std::collections::HashSet;
use std::time::Duration;

use belay_api::Terraform;
use belay_api::names::{RUN_LABEL, TERRAFORM_UID_LABEL};
use belay_core::model::{History, Location, NamespacedName, RETENTION, Record, Result, blob_groups};
use belay_core::object::orphan::{self, OrphanAction};
use belay_store::api::{NOT_FOUND, ignore_status};
use belay_store::blobs::OTHER_WRITER_GRACE;
use belay_store::documents::Versioned;
use belay_store::owners;
use jiff::SignedDuration;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::{Namespace, Pod, Secret};
use kube::ResourceExt;
use kube::api::{Api, DeleteParams, ListParams, ObjectMeta};
use tokio::time::{Instant, sleep, timeout};
use tracing::{info, warn};

use super::watches::{has_a_run, owner_of};
use crate::context::Context;
use crate::shard;
use crate::terraform::{detached, remove_pod_finalizer};

const POD_GC_PERIOD: Duration = Duration::from_secs(20);
const STORE_GC_PERIOD: Duration = Duration::from_secs(300);
/// With many objects, the time between periodic collections is this multiple of their duration.
const PERIOD_TO_DURATION_RATIO: u32 = 200;
/// If a shard's Lease is not renewed for this long, the default shard collects that shard's blobs.
const SHARD_EXPIRY: SignedDuration = SignedDuration::from_hours(1);
const MIN_PAUSE: Duration = Duration::from_secs(1);
const MAX_STORE_GC_PERIOD: Duration = Duration::from_hours(1);

pub async fn run_forever(context: &Context) {
    tokio::join!(collect_pods_forever(context), collect_store_forever(context));
}

async fn collect_pods_forever(context: &Context) {
    loop {
        sleep(POD_GC_PERIOD).await;
        context.objects.evict(|key| context.terraforms.uid_of(key).is_some());
        // A write of the status triggers no reconcile, and an old leader's can be out of date.
        context.wake_all(context.objects.take_outdated(|key| context.terraforms.version_of(key)));
        log_failure(collect_pods(context).await);
    }
}

async fn collect_store_forever(context: &Context) {
    loop {
        let _ = timeout(STORE_GC_PERIOD, context.resync_queue.emptied()).await;
        let began = Instant::now();
        log_failure(collect_rescue_namespaces(context).await);
        let has_skipped_blobs = collect_store(context).await.unwrap_or_else(|error| {
            log_failure(Err(error));
            false
        });
        // However many objects are deleted, the collection takes only a small share of the time.
        let pause = (began.elapsed() * 5).max(MIN_PAUSE);
        let min_period = if has_skipped_blobs { OTHER_WRITER_GRACE / 4 } else { STORE_GC_PERIOD };
        let period = (began.elapsed() * PERIOD_TO_DURATION_RATIO).clamp(min_period, MAX_STORE_GC_PERIOD);
        let _ = timeout(period, context.gc_trigger.notified()).await;
        let triggered_at = Instant::now();
        sleep(pause).await;
        // Blobs that were written during a reconcile which is still active would be skipped until the next collection.
        while context.blobs.settled_until() < triggered_at && triggered_at.elapsed() < STORE_GC_PERIOD {
            sleep(MIN_PAUSE).await;
        }
    }
}

/// A tenant can make the collection of one item fail. That must not stop the collection of the others.
fn log_failure(result: Result<()>) {
    if let Err(error) = result {
        warn!(error = format!("{error:#}"), "garbage collection failed for an item, and will be retried");
    }
}

/// Counts the pods of active runs against the concurrency limit, and deletes the pods whose object is gone.
pub async fn collect_pods(context: &Context) -> Result<()> {
    let pods = Api::<Pod>::all(context.client.clone())
        .list_metadata(&ListParams::default().labels(TERRAFORM_UID_LABEL))
        .await?;
    let known: HashSet<NamespacedName> = context.run_limiter.keys().into_iter().collect();
    let is_known = |pod: &ObjectMeta| {
        owner_of(pod).is_some_and(|(key, uid)| {
            known.contains(&key) && context.terraforms.uid_of(&key).as_deref() == Some(uid)
        })
    };
    for pod in pods.iter().filter(|pod| has_a_run(&pod.metadata) && !is_known(&pod.metadata)) {
        log_failure(collect_pod(context, &pod.metadata).await);
    }
    Ok(())
}

async fn collect_pod(context: &Context, pod: &ObjectMeta) -> Result<()> {
    match owner_of(pod) {
        Some((key, uid))
            if let Some(object) = find(context, &key).await?.filter(|it| it.uid.as_deref() == Some(uid)) =>
        {
            if context.options.watch_label_selector.has(&object) {
                context.run_limiter.hold(&key);
                // If the record has no run in this pod, the reconcile removes the pod and releases the slot again.
                context.objects.mark_stale(&key);
                context.trigger.wake(&key);
            }
        }
        // Without an owner reference, the object is being deleted with --cascade=orphan and still needs the pod.
        None if pod.deletion_timestamp.is_none() => {}
        _ => {
            let api = Api::namespaced(context.client.clone(), pod.namespace.as_deref().unwrap_or_default());
            let name = pod.name.as_deref().unwrap_or_default();
            ignore_status(NOT_FOUND, remove_pod_finalizer(&api, name).await)?;
            ignore_status(NOT_FOUND, api.delete(name, &DeleteParams::default()).await)?;
        }
    }
    Ok(())
}

/// Deletes the rescue namespaces whose object was deleted without Belay's finalizer running.
async fn collect_rescue_namespaces(context: &Context) -> Result<()> {
    let api = Api::<Namespace>::all(context.client.clone());
    for namespace in api.list_metadata(&ListParams::default().labels(RUN_LABEL)).await? {
        if let Some((key, uid)) = owner_of(&namespace.metadata)
            && namespace.metadata.deletion_timestamp.is_none()
            && uid_of(context, &key).await?.as_deref() != Some(uid)
        {
            let deleted = api.delete(&namespace.name_any(), &DeleteParams::default()).await;
            log_failure(ignore_status(NOT_FOUND, deleted).map_err(Into::into));
        }
    }
    Ok(())
}

async fn uid_of(context: &Context, key: &NamespacedName) -> Result<Option<String>> {
    Ok(find(context, key).await?.and_then(|object| object.uid))
}

async fn find(context: &Context, key: &NamespacedName) -> Result<Option<ObjectMeta>> {
    let api = Api::<Terraform>::namespaced(context.client.clone(), &key.namespace);
    Ok(api.get_metadata_opt(&key.name).await?.map(|object| object.metadata))
}

/// Returns true if it skipped blobs that another writer may be about to refer to.
async fn collect_store(context: &Context) -> Result<bool> {
    let settled_until = context.blobs.settled_until();
    // Blobs are listed before documents, so that a blob which is written in between is not considered.
    let groups = context.blobs.list_groups().await?;
    // The cache may be stale, so the API server must confirm that an object is gone.
    for key in context.run_limiter.keys().into_iter().filter(|key| context.terraforms.uid_of(key).is_none()) {
        if matches!(uid_of(context, &key).await, Ok(None)) {
            context.forget(&key);
        }
    }

    let mut referenced = HashSet::new();
    let mut needed_states = HashSet::new();
    let mut orphans = Vec::new();
    let visit_record = |record: Versioned<Record>| {
        referenced.extend(record.value.blob_groups());
        let Record { namespace, name, uid, .. } = &record.value;
        if context.terraforms.uid_of(&NamespacedName::new(namespace, name)).as_ref() == Some(uid) {
            needed_states.extend(record.value.locations().map(Location::identity));
        } else {
            orphans.push(record);
        }
    };
    context.documents.for_each(visit_record).await?;

    let mut histories = Vec::new();
    let visit_history = |history: Versioned<History>| {
        referenced.extend(blob_groups(&history.value));
        let is_needed = needed_states.contains(&history.value.location.identity());
        if !is_needed || history.value.missing_since.is_some() {
            histories.push((history, is_needed));
        }
    };
    context.documents.for_each(visit_history).await?;

    for record in orphans {
        log_failure(collect_record(context, record).await);
    }
    for (history, is_needed) in histories {
        log_failure(expire_history(context, history, is_needed).await);
    }
    let own_shard = context.options.watch_label_selector.id();
    let mut has_skipped_blobs = false;
    for (name, group) in groups.into_iter().filter(|(name, _)| !referenced.contains(name)) {
        let shard = belay_store::blobs::shard_of(&name);
        if shard == own_shard || (own_shard.is_none() && has_shard_expired(context, shard).await?) {
            has_skipped_blobs |= group.is_used_by_other_writer;
            context.blobs.collect(&name, group, settled_until).await?;
        }
    }
    context.blobs.forget_settled_writes(settled_until).await;
    info!(blobs = referenced.len(), "collected the store's garbage");
    Ok(has_skipped_blobs)
}

async fn has_shard_expired(context: &Context, shard: Option<&str>) -> Result<bool> {
    let leases = Api::<Lease>::namespaced(context.client.clone(), &context.options.namespace);
    let renewed = leases.get_opt(&shard::lease_name(shard)).await?.and_then(|lease| lease.spec?.renew_time);
    Ok(renewed.is_none_or(|at| context.environment.clock.now().duration_since(at.0) > SHARD_EXPIRY))
}

async fn collect_record(context: &Context, mut stored: Versioned<Record>) -> Result<()> {
    let record = &stored.value;
    if uid_of(context, &NamespacedName::new(&record.namespace, &record.name)).await?.as_ref()
        == Some(&record.uid)
    {
        return Ok(());
    }
    let now = context.environment.clock.now();
    if stored.age.is_newly_restored(now) {
        // The object may not be restored yet, so only the lock of its run is released.
        return release_idle_lock(context, record).await;
    }
    match orphan::decide(record, record.gone_at.map(|since| stored.age.time_since(since, now)), now) {
        OrphanAction::MarkGone(next) => {
            warn!(
                namespace = record.namespace,
                name = record.name,
                "an object was deleted before its apply was recorded; keeping its journal"
            );
            return context.documents.save_record(&mut stored, next).await;
        }
        OrphanAction::Keep => return Ok(()),
        OrphanAction::Delete => {}
    }
    // Until now, the next object on the state could find the record through the owner's document.
    owners::release_all(&context.documents, record).await?;
    detached::delete_all(&context.client, &record.namespace, &record.uid).await?;
    release_idle_lock(context, record).await?;
    context.documents.delete(&stored).await?;
    // The record's blobs can now be collected.
    context.gc_trigger.notify_one();
    Ok(())
}

async fn release_idle_lock(context: &Context, record: &Record) -> Result<()> {
    match orphan::idle_lock(record) {
        Some((location, id)) => context.locks.release(location, id).await,
        None => Ok(()),
    }
}

/// A history does not expire while a record refers to the state, because it may be the only copy.
async fn expire_history(context: &Context, mut history: Versioned<History>, is_needed: bool) -> Result<()> {
    let location = &history.value.location;
    let now = context.environment.clock.now();
    let secrets = Api::<Secret>::namespaced(context.client.clone(), &location.namespace);
    if is_needed || secrets.get_metadata_opt(&location.secret_name()).await?.is_some() {
        if history.value.missing_since.is_some() {
            context.documents.update(&mut history, |history| history.missing_since = None).await?;
        }
        return Ok(());
    }
    match history.value.missing_since {
        None => context.documents.update(&mut history, |history| history.missing_since = Some(now)).await,
        Some(since) if history.age.time_since(since, now) > RETENTION => {
            context.documents.delete(&history).await
        }
        Some(_) => Ok(()),
    }
}
