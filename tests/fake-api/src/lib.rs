//! A Kubernetes API server in memory. It is a tower service behind [`kube::Client`], so it needs no socket and works on
//! a paused clock.
//!
//! It serves any kind by its URL and stores objects as JSON, with no schema. It keeps every change, so that a watch can
//! resume from any resource version and a test can ask what an object looked like earlier.

mod client;
mod control_plane;
mod patch;
mod request;
mod restore;
mod secrets;
mod selector;
mod status;
mod store;
#[cfg(test)]
mod tests;
mod watch;

use std::sync::Arc;

use futures::stream::BoxStream;
use jiff::Timestamp;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::Notify;

pub use self::request::{Key, Request, Verb};
pub use self::secrets::FakeSecrets;
pub use self::status::Status;
use self::store::Store;
pub use self::store::{Change, Object, is_deleting};

pub enum Response {
    Object(Object),
    Failure(Status),
    /// The events of a watch.
    Events(BoxStream<'static, Value>),
}

#[derive(Clone)]
pub struct FakeApi {
    store: Arc<Mutex<Store>>,
    requests: Arc<Mutex<Vec<Request>>>,
    changed: Arc<Notify>,
    clock: Arc<dyn Fn() -> Timestamp + Send + Sync>,
}

impl FakeApi {
    pub fn new(clock: impl Fn() -> Timestamp + Send + Sync + 'static) -> Self {
        Self {
            store: Arc::default(),
            requests: Arc::default(),
            changed: Arc::default(),
            clock: Arc::new(clock),
        }
    }

    /// Carries out a client's request, and logs it.
    pub fn handle(&self, request: &Request) -> Response {
        self.requests.lock().push(Request { body: Value::Null, ..request.clone() });
        let Request { key, body, .. } = request;
        let result = match request.verb {
            Verb::Watch => return Response::Events(watch::events(self.clone(), request)),
            Verb::List => return Response::Object(Arc::new(self.store.lock().page(request))),
            Verb::Get => self.get(key).ok_or_else(|| Status::not_found(key)),
            // Nobody has any rights.
            Verb::Create if key.resource == "subjectaccessreviews" => {
                Ok(Arc::new(patch::merged(body, &json!({"status": {"allowed": false}}))))
            }
            Verb::Create => self.create(key, body.clone()),
            Verb::Replace => self.write(|store| store.update(key, body.clone(), request.is_status)),
            Verb::Patch => self.write(|store| store.patch(request)),
            Verb::Delete => self.write(|store| store.delete(key, body)),
            Verb::DeleteCollection => self.write(|store| store.delete_collection(request)),
        };
        match result {
            Ok(object) => Response::Object(request.project(&object)),
            Err(status) => Response::Failure(status),
        }
    }

    /// The requests that clients have made since the last call, without their bodies.
    pub fn take_requests(&self) -> Vec<Request> {
        std::mem::take(&mut self.requests.lock())
    }

    pub fn now(&self) -> Timestamp {
        (self.clock)()
    }

    pub fn get(&self, key: &Key) -> Option<Object> {
        self.store.lock().objects.get(key).cloned()
    }

    /// The objects of one resource, such as `pods`, in all namespaces.
    pub fn list(&self, resource: &str) -> Vec<(Key, Object)> {
        let store = self.store.lock();
        store.of_resource(resource).map(|(key, object)| (key.clone(), Arc::clone(object))).collect()
    }

    pub fn create(&self, key: &Key, object: Value) -> Result<Object, Status> {
        self.write(|store| store.create(key, object))
    }

    /// Applies a merge patch. Unlike a client's, it can change the spec and the status at once.
    pub fn merge(&self, key: &Key, patch: &Value) -> Result<Object, Status> {
        self.write(|store| {
            let old = store.existing(key)?;
            Ok(store.commit(key, &old, patch::merged(&old, patch)))
        })
    }

    pub fn delete(&self, key: &Key, grace_seconds: Option<i64>) -> Result<Object, Status> {
        self.write(|store| store.delete(key, &json!({"gracePeriodSeconds": grace_seconds})))
    }

    pub fn delete_in_foreground(&self, key: &Key) -> Result<Object, Status> {
        self.write(|store| store.delete(key, &json!({"propagationPolicy": "Foreground"})))
    }

    /// The number of changes so far, which is also the latest resource version.
    pub fn revision(&self) -> usize {
        self.store.lock().changes.len()
    }

    pub fn changes_since(&self, revision: usize) -> Vec<Arc<Change>> {
        self.store.lock().changes.get(revision..).unwrap_or_default().to_vec()
    }

    /// Resolves once there is a change after `revision`.
    pub async fn changed_since(&self, revision: usize) {
        loop {
            let changed = self.changed.notified();
            if self.revision() > revision {
                return;
            }
            changed.await;
        }
    }

    /// Makes every watch that starts from an earlier resource version fail as expired.
    pub fn compact(&self) {
        let mut store = self.store.lock();
        store.compacted = store.changes.len();
    }

    fn write<T>(&self, write: impl FnOnce(&mut Store) -> T) -> T {
        let mut store = self.store.lock();
        store.now = self.now();
        let result = write(&mut store);
        self.changed.notify_waiters();
        result
    }
}
