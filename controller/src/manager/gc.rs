//! Collects what no pass will: blobs that nothing names, and the leavings of objects whose finalizer someone removed.
//! What a backup has just brought back is spared, as the rest of it may be yet to come.

use std::collections::HashSet;
use std::time::Duration;

use belay_api::Terraform;
use belay_api::names::{RUN_LABEL, TERRAFORM_UID_LABEL};
use belay_core::model::{History, Location, NamespacedName, RETENTION, Record, Result, blob_groups};
use belay_core::object::orphan::{self, OrphanAction};
use belay_store::api::{NOT_FOUND, tolerate};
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
use crate::terraform::remove_pod_finalizer;

const POD_SWEEP: Duration = Duration::from_secs(20);
const STORE_SWEEP: Duration = Duration::from_secs(300);
/// With many objects, rounds that nobody has asked for are this many times further apart than they are long.
const SPACING: u32 = 200;
/// After this, the default shard collects the blobs of one whose Lease is not renewed.
const SHARD_GONE: SignedDuration = SignedDuration::from_hours(1);
const SHORTEST_REST: Duration = Duration::from_secs(1);
const LONGEST_REST: Duration = Duration::from_hours(1);

pub async fn forever(context: &Context) {
    let of_pods = async {
        loop {
            sleep(POD_SWEEP).await;
            context.objects.evict(|key| context.terraforms.uid_of(key).is_some());
            log_failure(pods(context).await);
        }
    };
    let of_the_store = async {
        loop {
            let _ = timeout(STORE_SWEEP, context.resync_queue.emptied()).await;
            let began = Instant::now();
            log_failure(rescue_namespaces(context).await);
            let has_spared_blobs = store(context).await.unwrap_or_else(|error| {
                log_failure(Err(error));
                false
            });
            // However many objects go, sweeping takes a small share of the time.
            let rest = (began.elapsed() * 5).max(SHORTEST_REST);
            let period = if has_spared_blobs { OTHER_WRITER_GRACE / 4 } else { STORE_SWEEP };
            let _ = timeout(
                (began.elapsed() * SPACING).clamp(period, LONGEST_REST),
                context.gc_trigger.notified(),
            )
            .await;
            let asked_at = Instant::now();
            sleep(rest).await;
            // What was written during a pass that is still under way would be spared until the next round.
            while context.blobs.settled_until() < asked_at && asked_at.elapsed() < STORE_SWEEP {
                sleep(SHORTEST_REST).await;
            }
        }
    };
    tokio::join!(of_pods, of_the_store);
}

/// One item that cannot be dealt with, which a tenant can arrange, must not stop the rest.
fn log_failure(result: Result<()>) {
    if let Err(error) = result {
        warn!(error = format!("{error:#}"), "a sweep left something for the next");
    }
}

/// Counts the pods of runs against the limit, and frees those whose object is gone.
pub async fn pods(context: &Context) -> Result<()> {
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
        log_failure(sweep_pod(context, &pod.metadata).await);
    }
    Ok(())
}

async fn sweep_pod(context: &Context, pod: &ObjectMeta) -> Result<()> {
    match owner_of(pod) {
        Some((key, uid))
            if let Some(object) = find(context, &key).await?.filter(|it| it.uid.as_deref() == Some(uid)) =>
        {
            if context.options.watch_label_selector.has(&object) {
                context.run_limiter.hold(&key);
                // If the run has ended since the list, the pass gives the slot up again.
                context.trigger.wake(&key);
            }
        }
        // Without an owner reference, the object is being deleted with --cascade=orphan and still needs it.
        None if pod.deletion_timestamp.is_none() => {}
        _ => {
            let api = Api::namespaced(context.client.clone(), pod.namespace.as_deref().unwrap_or_default());
            let name = pod.name.as_deref().unwrap_or_default();
            tolerate(NOT_FOUND, remove_pod_finalizer(&api, name).await)?;
            tolerate(NOT_FOUND, api.delete(name, &DeleteParams::default()).await)?;
        }
    }
    Ok(())
}

/// Deletes those whose object went without us.
async fn rescue_namespaces(context: &Context) -> Result<()> {
    let api = Api::<Namespace>::all(context.client.clone());
    for namespace in api.list_metadata(&ListParams::default().labels(RUN_LABEL)).await? {
        if let Some((key, uid)) = owner_of(&namespace.metadata)
            && namespace.metadata.deletion_timestamp.is_none()
            && uid_of(context, &key).await?.as_deref() != Some(uid)
        {
            let deleted = api.delete(&namespace.name_any(), &DeleteParams::default()).await;
            log_failure(tolerate(NOT_FOUND, deleted).map_err(Into::into));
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

/// Returns whether it spared blobs that another writer may be about to name.
async fn store(context: &Context) -> Result<bool> {
    let settled_until = context.blobs.settled_until();
    // Listed before the documents, so that a blob which is written in between is not even considered.
    let groups = context.blobs.list_groups().await?;
    // What the watch lacks is only suspected to be gone, and is looked for before anything is done about it.
    for key in context.run_limiter.keys().into_iter().filter(|key| context.terraforms.uid_of(key).is_none()) {
        if matches!(uid_of(context, &key).await, Ok(None)) {
            context.forget(&key);
        }
    }

    let (mut named, mut strays, mut histories) = (HashSet::new(), Vec::new(), Vec::new());
    let mut needed = HashSet::new();
    let keep_blobs = |record: Versioned<Record>| {
        named.extend(record.value.blob_groups());
        let Record { namespace, name, uid, .. } = &record.value;
        match context.terraforms.uid_of(&NamespacedName::new(namespace, name)).as_ref() == Some(uid) {
            true => needed.extend(record.value.locations().map(Location::identity)),
            false => strays.push(record),
        }
    };
    context.documents.for_each(keep_blobs).await?;
    let keep_blobs = |history: Versioned<History>| {
        named.extend(blob_groups(&history.value));
        let is_needed = needed.contains(&history.value.location.identity());
        histories
            .extend((!is_needed || history.value.missing_since.is_some()).then_some((history, is_needed)));
    };
    context.documents.for_each(keep_blobs).await?;

    for record in strays {
        log_failure(drop_record(context, record).await);
    }
    for (history, is_needed) in histories {
        log_failure(expire_history(context, history, is_needed).await);
    }
    let own_shard = context.options.watch_label_selector.id();
    let mut has_spared_blobs = false;
    for (name, group) in groups.into_iter().filter(|(name, _)| !named.contains(name)) {
        let shard = belay_store::blobs::shard_of(&name);
        if shard == own_shard || (own_shard.is_none() && is_gone(context, shard).await?) {
            has_spared_blobs |= group.is_used_by_other_writer;
            context.blobs.collect(&name, group, settled_until).await?;
        }
    }
    context.blobs.forget_settled_writes(settled_until).await;
    info!(blobs = named.len(), "swept the store");
    Ok(has_spared_blobs)
}

async fn is_gone(context: &Context, shard: Option<&str>) -> Result<bool> {
    let leases = Api::<Lease>::namespaced(context.client.clone(), &context.options.namespace);
    let renewed = leases.get_opt(&shard::lease_name(shard)).await?.and_then(|lease| lease.spec?.renew_time);
    Ok(renewed.is_none_or(|at| context.environment.clock.now().duration_since(at.0) > SHARD_GONE))
}

async fn drop_record(context: &Context, mut stored: Versioned<Record>) -> Result<()> {
    let record = &stored.value;
    if uid_of(context, &NamespacedName::new(&record.namespace, &record.name)).await?.as_ref()
        == Some(&record.uid)
    {
        return Ok(());
    }
    let now = context.environment.clock.now();
    if stored.age.is_newly_restored(now) {
        // The rest of its backup may be yet to come, so only the lock of its run goes.
        return release_idle_lock(context, record).await;
    }
    owners::release_all(&context.documents, record).await?;
    match orphan::decide(record, record.gone_at.map(|since| stored.age.time_since(since, now)), now) {
        OrphanAction::MarkGone(next) => {
            warn!(
                namespace = record.namespace,
                name = record.name,
                "an object went before its apply was recorded; keeping its journal"
            );
            return context.documents.save_record(&mut stored, next).await;
        }
        OrphanAction::Keep => return Ok(()),
        OrphanAction::Delete => {}
    }
    release_idle_lock(context, record).await?;
    context.documents.delete(&stored).await?;
    // For the blobs that it named.
    context.gc_trigger.notify_one();
    Ok(())
}

async fn release_idle_lock(context: &Context, record: &Record) -> Result<()> {
    match orphan::idle_lock(record) {
        Some((location, id)) => context.locks.release(location, id).await,
        None => Ok(()),
    }
}

/// While an object has the state on record, its history may be the only copy, and does not age.
async fn expire_history(context: &Context, mut history: Versioned<History>, is_needed: bool) -> Result<()> {
    let (location, now) = (&history.value.location, context.environment.clock.now());
    let secrets = Api::<Secret>::namespaced(context.client.clone(), &location.namespace);
    let is_alive = is_needed || secrets.get_metadata_opt(&location.secret_name()).await?.is_some();
    match (is_alive, history.value.missing_since) {
        (true, None) => Ok(()),
        (true, Some(_)) => {
            context.documents.update(&mut history, |history| history.missing_since = None).await
        }
        (false, None) => {
            context.documents.update(&mut history, |history| history.missing_since = Some(now)).await
        }
        (false, Some(since)) if history.age.time_since(since, now) > RETENTION => {
            context.documents.delete(&history).await
        }
        (false, Some(_)) => Ok(()),
    }
}
