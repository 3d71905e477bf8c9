//! Turns changes in the cluster into passes. Of all but Terraform objects only metadata is watched, and none is kept.

use std::collections::HashSet;
use std::fmt::Debug;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use belay_api::names::{POD_FINALIZER, RESCUE_ANNOTATION, TERRAFORM_UID_LABEL};
use belay_api::{DataKind, Terraform};
use belay_core::model::naming::{RESCUE_PREFIX, is_object_name};
use belay_core::model::{BACKEND_SELECTOR, NamespacedName};
use futures::future::join_all;
use futures::{Stream, StreamExt, TryStreamExt};
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::{ConfigMap, Pod, Secret, ServiceAccount};
use k8s_openapi::api::networking::v1::NetworkPolicy;
use kube::Resource;
use kube::api::{Api, DynamicObject, ObjectMeta, PartialObjectMeta, WatchParams};
use kube::runtime::WatchStreamExt;
use kube::runtime::reflector::store::Writer;
use kube::runtime::watcher::{self, Config, Event, watcher};
use serde::de::DeserializeOwned;
use tracing::warn;

use super::metadata_watch::{AFTER_WATCH_ERROR, News, follow};
use crate::cache::terraforms::TerraformSummary;
use crate::cache::watch_index::{Kind, WatchKey};
use crate::context::Context;
use crate::scheduling::resync_queue::Likelihood;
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
            // Asked before the store has it.
            let mut is_news = false;
            match &event {
                Event::Init => listed.clear(),
                Event::InitApply(summary) if context.terraforms.lacks(summary) => {
                    listed.push((summary.name(), summary.is_settled || summary.is_other_shard))
                }
                Event::Apply(summary) => is_news = context.terraforms.lacks(summary),
                _ => {}
            }
            writer.apply_watcher_event(&event);
            match event {
                Event::Apply(summary) => {
                    context.wake_all(
                        context.watch_index.referrers_of(&watched(Kind::Terraform, summary.meta())),
                    );
                    return is_news.then_some(summary);
                }
                Event::Delete(summary) => {
                    context.forget(&summary.name());
                    context.wake_all(
                        context.watch_index.referrers_of(&watched(Kind::Terraform, summary.meta())),
                    );
                }
                Event::InitDone => {
                    for (key, is_settled) in std::mem::take(&mut listed) {
                        context
                            .resync_queue
                            .add([key], if is_settled { Likelihood::Nothing } else { Likelihood::Work });
                    }
                    after_a_gap(&context, Kind::Terraform);
                    context.has_listed.store(true, Ordering::Relaxed);
                }
                Event::Init | Event::InitApply(_) => {}
            }
            None
        })
        .filter_map(|summary| std::future::ready(summary.transpose()))
}

/// Anything may have changed, or gone, while a watch was down.
fn after_a_gap(context: &Context, kind: Kind) {
    context.resync_queue.add(context.watch_index.referrers_of_any(kind), Likelihood::Nothing);
}

fn watched(kind: Kind, meta: &ObjectMeta) -> WatchKey {
    WatchKey::new(
        kind,
        meta.namespace.as_deref().unwrap_or_default(),
        meta.name.as_deref().unwrap_or_default(),
    )
}

/// Wakes objects when their pod, their source, or something else that they read has changed.
pub async fn references(context: &Context) {
    let client = || context.client.clone();
    let elsewhere = format!("metadata.namespace!={}", context.options.namespace);
    let of_tenants = || WatchParams::default().fields(&elsewhere);
    let wake_readers = |kind: Kind| {
        move |news: News<'_>| match news {
            News::Changed(meta) => context.wake_all(context.watch_index.referrers_of(&watched(kind, meta))),
            News::Gap => after_a_gap(context, kind),
        }
    };
    let wake_owner = |change: Change<'_>| {
        let pod = context.discarded_pods.with(|discarded| pod_with_news(change, discarded));
        pod.and_then(owner_of).iter().for_each(|(key, _)| context.trigger.wake(key));
    };
    let wake_namespace = |change: Change<'_>| {
        let (Change::Listed(policy) | Change::Touched(policy) | Change::Gone(policy)) = change else {
            return;
        };
        let is_there = |key: &NamespacedName| Some(&key.namespace) == policy.namespace.as_ref();
        context.wake_all(context.policies_noted.with(|noted| noted.extract_if(is_there).collect()));
    };
    let sources = SOURCE_KINDS.map(|kind| {
        let api = Api::<PartialObjectMeta<DynamicObject>>::all_with(client(), &source_resource(kind));
        follow(api, of_tenants(), wake_readers(Kind::Source(kind)))
    });
    tokio::join!(
        watch(
            Api::<PartialObjectMeta<Pod>>::all(client()),
            Config::default().labels(TERRAFORM_UID_LABEL),
            wake_owner
        ),
        follow(
            Api::<PartialObjectMeta<Secret>>::all(client()),
            of_tenants(),
            wake_readers(Kind::Data(DataKind::Secret))
        ),
        follow(
            Api::<PartialObjectMeta<ConfigMap>>::all(client()),
            of_tenants(),
            wake_readers(Kind::Data(DataKind::ConfigMap))
        ),
        follow(
            Api::<PartialObjectMeta<Lease>>::all(client()),
            WatchParams::default().labels(BACKEND_SELECTOR),
            wake_readers(Kind::Lease)
        ),
        follow(
            Api::<PartialObjectMeta<ServiceAccount>>::all(client()),
            of_tenants(),
            wake_readers(Kind::ServiceAccount)
        ),
        watch(
            Api::<PartialObjectMeta<NetworkPolicy>>::all(client()),
            Config::default().fields(&elsewhere),
            wake_namespace
        ),
        join_all(sources),
    );
}

fn pod_with_news<'a>(change: Change<'a>, discarded: &mut HashSet<String>) -> Option<&'a ObjectMeta> {
    match change {
        Change::Listed(pod) => has_a_run(pod).then_some(pod),
        Change::Touched(pod) => (!discarded.contains(pod.uid.as_ref()?)).then_some(pod),
        Change::Gone(pod) => (!discarded.remove(pod.uid.as_ref()?)).then_some(pod),
        // Some may have gone unseen.
        Change::ListEnded => {
            discarded.clear();
            None
        }
    }
}

/// The Terraform object that owns something, and its UID.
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

/// Warm runners, and pods that are kept for their log, have none.
pub fn has_a_run(pod: &ObjectMeta) -> bool {
    pod.finalizers.iter().flatten().any(|name| name == POD_FINALIZER)
}

/// A watch begins with a list, and does so again after a long break.
enum Change<'a> {
    Listed(&'a ObjectMeta),
    ListEnded,
    Touched(&'a ObjectMeta),
    Gone(&'a ObjectMeta),
}

async fn watch<K>(api: Api<K>, config: Config, on_change: impl Fn(Change<'_>))
where
    K: Resource + Clone + DeserializeOwned + Debug + Send + 'static,
{
    let mut changes = pin!(pausing_on_errors(watcher(api, config)));
    while let Some(change) = changes.next().await {
        match change {
            Ok(Event::Apply(object)) => on_change(Change::Touched(object.meta())),
            Ok(Event::Delete(object)) => on_change(Change::Gone(object.meta())),
            Ok(Event::InitApply(object)) => on_change(Change::Listed(object.meta())),
            Ok(Event::InitDone) => on_change(Change::ListEnded),
            Ok(Event::Init) | Err(_) => {}
        }
    }
}

/// A watcher tries again as soon as it is polled.
fn pausing_on_errors<T: Send>(
    events: impl Stream<Item = watcher::Result<T>> + Send,
) -> impl Stream<Item = watcher::Result<T>> + Send {
    events.filter_map(|event| async move {
        match &event {
            Ok(_) => return Some(event),
            Err(error) => warn!(%error, "a watch failed and will be resumed"),
        }
        tokio::time::sleep(AFTER_WATCH_ERROR).await;
        None
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_discarded_pod_ends_unnoticed_and_none_is_remembered_for_ever() {
        let pod = |uid: &str| ObjectMeta { uid: Some(uid.to_owned()), ..ObjectMeta::default() };
        let mut discarded = HashSet::from(["done", "missed"].map(str::to_owned));
        for (pod, is_news) in [(pod("done"), false), (pod("evicted"), true)] {
            for change in [Change::Touched(&pod), Change::Gone(&pod)] {
                assert_eq!(pod_with_news(change, &mut discarded).is_some(), is_news);
            }
        }
        assert_eq!(discarded.len(), 1);
        assert_eq!(pod_with_news(Change::ListEnded, &mut discarded), None);
        assert!(discarded.is_empty());
    }
}
