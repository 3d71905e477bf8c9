//! Collects what no pass will: blobs that nothing names, and the leavings of objects whose finalizer someone removed.

use std::collections::HashSet;
use std::time::Duration;

use anyhow::Result;
use belay_api::Terraform;
use belay_api::names::{POD_FINALIZER, RUN_LABEL, TERRAFORM_UID_LABEL};
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::{Namespace, Pod, Secret};
use kube::ResourceExt;
use kube::api::{Api, DeleteParams, ListParams, ObjectMeta};
use tokio::time::{Instant, sleep, timeout};
use tracing::warn;

use super::watches::owner_of;
use super::{Context, Key};
use crate::problem::{NOT_FOUND, tolerate};
use crate::reconcile::remove_pod_finalizer;
use crate::state::{History, Location};
use crate::store::claim;
use crate::store::document::Stored;
use crate::store::record::Record;

const POD_SWEEP: Duration = Duration::from_secs(20);
const STORE_SWEEP: Duration = Duration::from_secs(300);
const SHORTEST_REST: Duration = Duration::from_secs(1);
/// How long a state's history outlives its Secret and its object, and an unrecovered journal its object.
const RETENTION: SignedDuration = SignedDuration::from_hours(7 * 24);

pub async fn forever(context: &Context) {
    let of_pods = async {
        loop {
            sleep(POD_SWEEP).await;
            log_failure(pods(context).await);
        }
    };
    let of_the_store = async {
        loop {
            let began = Instant::now();
            log_failure(rescue_namespaces(context).await);
            log_failure(store(context).await);
            // However many objects go, sweeping takes a small share of the time.
            let rest = (began.elapsed() * 5).max(SHORTEST_REST);
            let _ = timeout(STORE_SWEEP, context.departure.notified()).await;
            let asked_at = Instant::now();
            sleep(rest).await;
            // What was written during a pass that is still under way would be spared until the next round.
            while context.vault.settled_until() < asked_at && asked_at.elapsed() < STORE_SWEEP {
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
    for pod in pods.iter().filter(|pod| pod.finalizers().iter().any(|name| name == POD_FINALIZER)) {
        log_failure(sweep_pod(context, &pod.metadata).await);
    }
    Ok(())
}

async fn sweep_pod(context: &Context, pod: &ObjectMeta) -> Result<()> {
    match owner_of(pod) {
        Some((key, uid)) if uid_of(context, &key).await?.as_deref() == Some(uid) => {
            context.slots.hold(&key);
            // If the run has ended since the list, the pass gives the slot up again.
            context.waker.wake(&key);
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

async fn uid_of(context: &Context, key: &Key) -> Result<Option<String>> {
    let api =
        Api::<Terraform>::namespaced(context.client.clone(), key.namespace.as_deref().unwrap_or_default());
    Ok(api.get_metadata_opt(&key.name).await?.and_then(|object| object.uid()))
}

async fn store(context: &Context) -> Result<()> {
    let settled_until = context.vault.settled_until();
    // Listed before the documents, so that a blob which is written in between is not even considered.
    let groups = context.vault.groups().await?;
    let objects = Api::<Terraform>::all(context.client.clone()).list_metadata(&ListParams::default()).await?;
    let uids: HashSet<String> = objects.iter().filter_map(ResourceExt::uid).collect();
    for key in context.slots.keys() {
        if matches!(uid_of(context, &key).await, Ok(None)) {
            context.forget(&key);
        }
    }

    let (mut named, mut strays, mut histories) = (HashSet::new(), Vec::new(), Vec::new());
    let mut needed = HashSet::new();
    let keep_blobs = |record: Stored<Record>| {
        named.extend(record.value.blob_groups());
        match uids.contains(&record.value.uid) {
            true => needed.extend(record.value.locations().map(Location::identity)),
            false => strays.push(record),
        }
    };
    context.documents.for_each(keep_blobs).await?;
    let keep_blobs = |history: Stored<History>| {
        named.extend(history.value.versions.iter().map(|kept| kept.blob.group.clone()));
        histories.push(history);
    };
    context.documents.for_each(keep_blobs).await?;

    for record in strays {
        log_failure(drop_record(context, record).await);
    }
    for history in histories {
        let is_needed = needed.contains(&history.value.location.identity());
        log_failure(expire_history(context, history, is_needed).await);
    }
    context.vault.collect(&groups - &named, settled_until).await
}

/// The lock of a run that began to apply stays, as the only sign that the state lacks changes.
async fn drop_record(context: &Context, mut stored: Stored<Record>) -> Result<()> {
    let record = &stored.value;
    if uid_of(context, &Key::new(&record.name).within(&record.namespace)).await?.as_ref() == Some(&record.uid)
    {
        return Ok(());
    }
    claim::release(&context.documents, record).await?;
    let now = Timestamp::now();
    match (record.unrecorded(), record.gone_at) {
        (Some(run), None) => {
            warn!(
                namespace = record.namespace,
                run = run.name,
                "an object went before its apply was recorded; keeping its journal"
            );
            return context.documents.update(&mut stored, |record| record.gone_at = Some(now)).await;
        }
        (Some(_), Some(since)) if now.duration_since(since) < RETENTION => return Ok(()),
        _ => {}
    }
    if let Some(run) = record.current.as_ref().filter(|run| !run.began_to_apply() && record.wreck.is_none())
        && let Some(location) = &run.inputs.location
    {
        context.locks.release(location, &run.lock_id).await?;
    }
    context.documents.delete(&stored).await?;
    // For the blobs that it named.
    context.departure.notify_one();
    Ok(())
}

/// While an object has the state on record, its history may be the only copy, and does not age.
async fn expire_history(context: &Context, mut history: Stored<History>, is_needed: bool) -> Result<()> {
    let (location, now) = (&history.value.location, Timestamp::now());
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
        (false, Some(since)) if now.duration_since(since) > RETENTION => {
            context.documents.delete(&history).await
        }
        (false, Some(_)) => Ok(()),
    }
}
