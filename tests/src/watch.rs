//! Waiting by a watch, which sees a change at once and, unlike polling, puts no load on the API server.

use std::collections::HashSet;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::BoxStream;
use kube::api::DynamicObject;
use kube::runtime::watcher::{self, Event};
use serde_json::{Value, json};

use crate::api::{Api, Kind, name_of};

/// The longest wait for the next change.
const CHANGE_TIMEOUT: Duration = Duration::from_secs(1800);

pub struct Watch(BoxStream<'static, watcher::Result<Event<DynamicObject>>>);

impl Watch {
    /// Sees every change from now on, and none before.
    pub async fn open(api: &Api, kind: Kind) -> Self {
        let mut watch = Self(watcher::watcher(api.of(kind), watcher::Config::default()).boxed());
        while !matches!(watch.0.next().await.unwrap().unwrap(), Event::InitDone) {}
        watch
    }

    pub async fn next(&mut self) -> Value {
        loop {
            let event =
                tokio::time::timeout(CHANGE_TIMEOUT, self.0.next()).await.expect("nothing has changed");
            if let Some(Ok(Event::Apply(object) | Event::InitApply(object))) = event {
                return json!(object);
            }
        }
    }

    pub async fn until(&mut self, name: &str, holds: impl Fn(&Value) -> bool) -> Value {
        loop {
            let object = self.next().await;
            if name_of(&object) == name && holds(&object) {
                return object;
            }
        }
    }

    /// Waits until `holds` has been true of `count` different objects.
    pub async fn until_count(&mut self, count: usize, holds: impl Fn(&Value) -> bool) {
        let mut seen = HashSet::new();
        while seen.len() < count {
            seen.extend(Some(self.next().await).filter(&holds).as_ref().map(name_of));
        }
    }
}
