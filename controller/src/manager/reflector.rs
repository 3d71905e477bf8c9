//! Mirrors the objects of one kind into a [`WatchCache`].

use std::fmt::Debug;
use std::pin::pin;

use belay_core::model::NamespacedName;
use futures::StreamExt;
use kube::Resource;
use kube::api::{Api, ObjectMeta};
use kube::runtime::watcher::{Config, Event, watcher};
use serde::de::DeserializeOwned;
use tracing::warn;

use super::metadata_watch::WATCH_RETRY_DELAY;
use crate::cache::watch_cache::WatchCache;
use crate::context::Context;

/// A watch begins with a list, and lists again after an error.
pub enum Change<'a> {
    Listed(&'a ObjectMeta),
    ListEnded,
    Applied(&'a ObjectMeta),
    Deleted(&'a ObjectMeta),
}

/// Keeps `cache` current, and calls `on_change` after each change. After an error it lists again, and the cache is
/// not synced until that list ends.
pub async fn reflect<K, V: Clone>(
    context: &Context,
    config: Config,
    cache: &WatchCache<V>,
    summarize: impl Fn(K) -> V,
    on_change: impl Fn(Change<'_>),
) where
    K: Resource<DynamicType = ()> + Clone + DeserializeOwned + Debug + Send + 'static,
{
    let insert = |object: K| {
        let metadata = object.meta().clone();
        cache.insert(name_of(&metadata), summarize(object));
        metadata
    };
    loop {
        let mut events = pin!(watcher(Api::<K>::all(context.client.clone()), config.clone()));
        while let Some(event) = events.next().await {
            match event {
                Ok(Event::Init) => cache.clear(),
                Ok(Event::InitApply(object)) => on_change(Change::Listed(&insert(object))),
                Ok(Event::InitDone) => {
                    cache.mark_synced();
                    on_change(Change::ListEnded);
                }
                Ok(Event::Apply(object)) => on_change(Change::Applied(&insert(object))),
                Ok(Event::Delete(object)) => {
                    cache.remove(&name_of(object.meta()));
                    on_change(Change::Deleted(object.meta()));
                }
                Err(error) => {
                    warn!(%error, "a watch failed and will be resumed");
                    break;
                }
            }
        }
        cache.clear();
        tokio::time::sleep(WATCH_RETRY_DELAY).await;
    }
}

pub fn name_of(metadata: &ObjectMeta) -> NamespacedName {
    NamespacedName::new(
        metadata.namespace.as_deref().unwrap_or_default(),
        metadata.name.as_deref().unwrap_or_default(),
    )
}
