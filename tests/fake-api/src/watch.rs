//! Watches, served from the log of changes.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use futures::stream::{self, BoxStream, StreamExt};
use serde_json::{Value, json};
use tokio::time::{Instant, timeout_at};

use crate::selector::selects;
use crate::{Change, FakeApi, Object, Request, Status};

const DEFAULT_TIMEOUT_SECONDS: u64 = 1800;

struct Watch {
    api: FakeApi,
    request: Request,
    revision: usize,
    ready: VecDeque<Value>,
    deadline: Instant,
    has_ended: bool,
}

pub fn events(api: FakeApi, request: &Request) -> BoxStream<'static, Value> {
    let seconds = request.parameter("timeoutSeconds").parse().unwrap_or(DEFAULT_TIMEOUT_SECONDS);
    let mut watch = Watch {
        api: api.clone(),
        request: request.clone(),
        revision: request.parameter("resourceVersion").parse().unwrap_or_default(),
        ready: VecDeque::new(),
        deadline: Instant::now() + Duration::from_secs(seconds),
        has_ended: false,
    };
    let store = api.store.lock();
    if watch.revision == 0 {
        watch.revision = store.changes.len();
        watch
            .ready
            .extend(store.selected(request).map(|(_, object)| event("ADDED", request.project(object))));
    } else if watch.revision < store.compacted {
        let status = Status::new(410, "Expired", format!("too old resource version: {}", watch.revision));
        watch.ready.push_back(event("ERROR", Arc::new(status.to_json())));
        watch.has_ended = true;
    }
    stream::unfold(watch, |mut watch| async move { Some((watch.next().await?, watch)) }).boxed()
}

impl Watch {
    async fn next(&mut self) -> Option<Value> {
        while self.ready.is_empty() && !self.has_ended {
            self.has_ended = timeout_at(self.deadline, self.api.changed_since(self.revision)).await.is_err();
            for change in self.api.changes_since(self.revision) {
                self.revision = change.revision;
                self.ready.extend(self.event_for(&change));
            }
            if self.has_ended && self.request.parameter("allowWatchBookmarks") == "true" {
                let metadata = json!({"resourceVersion": self.revision.to_string()});
                let bookmark = json!({"apiVersion": "v1", "kind": "Bookmark", "metadata": metadata});
                self.ready.push_back(event("BOOKMARK", Arc::new(bookmark)));
            }
        }
        self.ready.pop_front()
    }

    /// An object that starts or stops matching the selectors counts as added or deleted.
    fn event_for(&self, change: &Change) -> Option<Value> {
        let is_selected = |object: &&Object| selects(&self.request, &change.key, object);
        let (kind, object) =
            match (change.old.as_ref().filter(is_selected), change.new.as_ref().filter(is_selected)) {
                (None, None) => return None,
                (None, Some(new)) => ("ADDED", new),
                (Some(_), Some(new)) => ("MODIFIED", new),
                (Some(old), None) => ("DELETED", old),
            };
        let mut event = event(kind, self.request.project(object));
        event["object"]["metadata"]["resourceVersion"] = json!(change.revision.to_string());
        Some(event)
    }
}

fn event(kind: &str, object: Object) -> Value {
    let mut event = json!({"type": kind});
    event["object"] = Arc::unwrap_or_clone(object);
    event
}
