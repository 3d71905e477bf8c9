//! Turns changes in the cluster into reconciles, and keeps the caches current. For Secrets, ConfigMaps and sources,
//! only the metadata is watched, and nothing is cached.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use belay_api::names::{POD_FINALIZER, RESCUE_ANNOTATION, TERRAFORM_UID_LABEL};
use belay_api::{DataKind, Terraform};
use belay_core::model::naming::{RESCUE_PREFIX, is_object_name};
use belay_core::model::{BACKEND_SELECTOR, NamespacedName};
use futures::future::join_all;
use futures::{Stream, StreamExt, TryStreamExt};
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::{ConfigMap, Namespace, Pod, Secret, ServiceAccount};
use k8s_openapi::api::networking::v1::NetworkPolicy;
use kube::api::{Api, DynamicObject, ObjectMeta, PartialObjectMeta, WatchParams};
use kube::runtime::WatchStreamExt;
use kube::runtime::reflector::store::Writer;
use kube::runtime::watcher::{self, Config, Event, watcher};
use kube::{Resource, ResourceExt};
use tracing::warn;

use super::metadata_watch::{WATCH_RETRY_DELAY, WatchEvent, watch_without_list};
use super::reflector::{Change, name_of, reflect};
use crate::cache::terraforms::TerraformSummary;
use crate::cache::watch_cache::CachedPod;
use crate::cache::watch_index::{Kind, WatchKey};
use crate::context::Context;
use crate::scheduling::resync_queue::ResyncPriority;
use crate::source::fetch::{SOURCE_KINDS, source_resource};

pub fn objects(
    context: Arc<Context>,
    mut writer: Writer<TerraformSummary>,
) -> impl Stream<Item = Result<TerraformSummary, watcher::Error>> + Send {
    let shard = context.options.watch_label_selector.clone();
    let mut listed = Vec::new();
    pausing_on_errors(watcher(Api::<TerraformSummary>::all(context.client.clone()), Config::default()))
        .modify(move |summary| summary.shrink(&shard))
        .map_ok(move |event| {
            // The comparison with the cached summary must come before the event is applied.
            let mut needs_reconcile = false;
            match &event {
                Event::Init => listed.clear(),
                Event::InitApply(summary) if context.terraforms.has_changed(summary) => {
                    listed.push((summary.name(), summary.is_settled || summary.is_other_shard))
                }
                Event::Apply(summary) => needs_reconcile = context.terraforms.has_changed(summary),
                _ => {}
            }
            writer.apply_watcher_event(&event);
            match event {
                Event::Apply(summary) => {
                    wake_referrers(&context, Kind::Terraform, summary.meta(), None);
                    return needs_reconcile.then_some(summary);
                }
                Event::Delete(summary) => {
                    context.forget(&summary.name());
                    wake_referrers(&context, Kind::Terraform, summary.meta(), None);
                }
                Event::InitDone => {
                    for (key, is_settled) in std::mem::take(&mut listed) {
                        context
                            .resync_queue
                            .add([key], if is_settled { ResyncPriority::Low } else { ResyncPriority::High });
                    }
                    resync(&context, Kind::Terraform);
                    context.has_listed.store(true, Ordering::Relaxed);
                }
                Event::Init | Event::InitApply(_) => {}
            }
            None
        })
        .filter_map(|summary| std::future::ready(summary.transpose()))
}

/// Queues the referrers of a kind, because events may have been missed while its watch was down.
fn resync(context: &Context, kind: Kind) {
    context.resync_queue.add(context.watch_index.note_resync(kind), ResyncPriority::Low);
}

/// `resource_version` is `None` for a deletion.
fn wake_referrers(context: &Context, kind: Kind, metadata: &ObjectMeta, resource_version: Option<&str>) {
    let NamespacedName { namespace, name } = name_of(metadata);
    let name = if kind == Kind::NetworkPolicies { "" } else { &name };
    context
        .wake_all(context.watch_index.note_change(&WatchKey::new(kind, &namespace, name), resource_version));
}

/// Triggers a reconcile of an object when its pod, its source, or anything else that it reads has changed.
pub async fn references(context: &Context) {
    tokio::join!(uncached_kinds(context), cached_kinds(context), runner_pods(context));
}

async fn uncached_kinds(context: &Context) {
    let client = || context.client.clone();
    let params = || WatchParams::default().fields(&outside_own_namespace(context));
    let on_event = |kind: Kind| {
        move |event: WatchEvent<'_>| match event {
            WatchEvent::Changed(metadata) => {
                wake_referrers(context, kind, metadata, metadata.resource_version.as_deref())
            }
            WatchEvent::Deleted(metadata) => wake_referrers(context, kind, metadata, None),
            WatchEvent::Resync => resync(context, kind),
            // The cached replies are dropped, and nobody is woken.
            WatchEvent::Failed => drop(context.watch_index.note_resync(kind)),
        }
    };
    let sources = SOURCE_KINDS.map(|kind| {
        let api = Api::<PartialObjectMeta<DynamicObject>>::all_with(client(), &source_resource(kind));
        watch_without_list(api, params(), on_event(Kind::Source(kind)))
    });
    let secrets = Api::<PartialObjectMeta<Secret>>::all(client());
    let config_maps = Api::<PartialObjectMeta<ConfigMap>>::all(client());
    tokio::join!(
        watch_without_list(secrets, params(), on_event(Kind::Data(DataKind::Secret))),
        watch_without_list(config_maps, params(), on_event(Kind::Data(DataKind::ConfigMap))),
        join_all(sources),
    );
}

async fn cached_kinds(context: &Context) {
    let caches = &context.watched;
    let tenant_namespaces = || Config::default().fields(&outside_own_namespace(context));
    let on_change = |kind: Kind| {
        move |change: Change<'_>| match change {
            Change::Applied(metadata) | Change::Deleted(metadata) => {
                wake_referrers(context, kind, metadata, None)
            }
            Change::ListEnded => resync(context, kind),
            Change::Listed(_) => {}
        }
    };
    let namespace = |it: PartialObjectMeta<Namespace>| without_managed_fields(it.metadata);
    let account = |it: PartialObjectMeta<ServiceAccount>| ObjectMeta {
        labels: it.metadata.labels,
        annotations: it.metadata.annotations,
        ..ObjectMeta::default()
    };
    let policy = |it: NetworkPolicy| it.spec;
    let lease = |it: Lease| Lease { metadata: without_managed_fields(it.metadata), ..it };
    tokio::join!(
        reflect(context, Config::default(), &caches.namespaces, namespace, on_change(Kind::Namespace)),
        reflect(
            context,
            tenant_namespaces(),
            &caches.service_accounts,
            account,
            on_change(Kind::ServiceAccount)
        ),
        reflect(
            context,
            tenant_namespaces(),
            &caches.network_policies,
            policy,
            on_change(Kind::NetworkPolicies)
        ),
        reflect(
            context,
            Config::default().labels(BACKEND_SELECTOR),
            &caches.leases,
            lease,
            on_change(Kind::Lease)
        ),
    );
}

async fn runner_pods(context: &Context) {
    let summarize = |pod: Pod| CachedPod {
        owner_uid: pod.labels().get(TERRAFORM_UID_LABEL).cloned().unwrap_or_default(),
        is_deleted: pod.metadata.deletion_timestamp.is_some(),
        running: has_a_run(&pod.metadata)
            .then(|| Arc::new(Pod { metadata: without_managed_fields(pod.metadata), ..pod })),
    };
    let wake_owner = |change: Change<'_>| {
        let is_deleted = matches!(change, Change::Deleted(_));
        let pod = changed_pod(change, &mut context.discarded_pods.lock());
        let Some((key, _)) = pod.and_then(owner_of) else { return };
        if is_deleted {
            context.objects.mark_stale(&key);
        }
        context.trigger.wake(&key);
    };
    reflect(
        context,
        Config::default().labels(TERRAFORM_UID_LABEL),
        &context.watched.pods,
        summarize,
        wake_owner,
    )
    .await;
}

fn outside_own_namespace(context: &Context) -> String {
    format!("metadata.namespace!={}", context.options.namespace)
}

fn without_managed_fields(metadata: ObjectMeta) -> ObjectMeta {
    ObjectMeta { managed_fields: None, ..metadata }
}

fn changed_pod<'a>(change: Change<'a>, discarded: &mut HashSet<String>) -> Option<&'a ObjectMeta> {
    match change {
        Change::Listed(pod) => has_a_run(pod).then_some(pod),
        Change::Applied(pod) => (!discarded.contains(pod.uid.as_ref()?)).then_some(pod),
        Change::Deleted(pod) => (!discarded.remove(pod.uid.as_ref()?)).then_some(pod),
        // Deletions may have been missed.
        Change::ListEnded => {
            discarded.clear();
            None
        }
    }
}

/// The Terraform object that owns a pod or a rescue namespace, and that object's UID.
pub fn owner_of(meta: &ObjectMeta) -> Option<(NamespacedName, &str)> {
    if meta.namespace.as_ref().or(meta.name.as_ref())?.starts_with(RESCUE_PREFIX)
        && let Some((namespace, name)) =
            meta.annotations.as_ref().and_then(|all| all.get(RESCUE_ANNOTATION)?.split_once('/'))
    {
        let uid = meta.labels.as_ref()?.get(TERRAFORM_UID_LABEL)?;
        return (is_object_name(namespace) && is_object_name(name))
            .then(|| (NamespacedName::new(namespace, name), uid.as_str()));
    }
    let owner = meta
        .owner_references
        .iter()
        .flatten()
        .find(|owner| owner.kind == Terraform::kind(&()) && is_object_name(&owner.name))?;
    Some((NamespacedName::new(meta.namespace.as_deref()?, &owner.name), &owner.uid))
}

/// False for warm runners, and for pods that are kept only for their log.
pub fn has_a_run(pod: &ObjectMeta) -> bool {
    pod.finalizers.iter().flatten().any(|name| name == POD_FINALIZER)
}

/// Pauses after each error, because a watcher otherwise retries as soon as it is polled.
fn pausing_on_errors<T: Send>(
    events: impl Stream<Item = watcher::Result<T>> + Send,
) -> impl Stream<Item = watcher::Result<T>> + Send {
    events.filter_map(|event| async move {
        match &event {
            Ok(_) => return Some(event),
            Err(error) => warn!(%error, "a watch failed and will be resumed"),
        }
        tokio::time::sleep(WATCH_RETRY_DELAY).await;
        None
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn events_of_a_discarded_pod_are_ignored_until_it_is_deleted_or_the_watch_relists() {
        let pod = |uid: &str| ObjectMeta { uid: Some(uid.to_owned()), ..ObjectMeta::default() };
        let mut discarded = HashSet::from(["done", "missed"].map(str::to_owned));
        for (pod, needs_reconcile) in [(pod("done"), false), (pod("evicted"), true)] {
            for change in [Change::Applied(&pod), Change::Deleted(&pod)] {
                assert_eq!(changed_pod(change, &mut discarded).is_some(), needs_reconcile);
            }
        }
        assert_eq!(discarded.len(), 1);
        assert_eq!(changed_pod(Change::ListEnded, &mut discarded), None);
        assert!(discarded.is_empty());
    }
}
