//! The objects, their history, and the rules of each write.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use crate::selector::selects;
use crate::{Key, Request, Status, patch};

/// A client cannot change these fields of the metadata.
const SERVER_FIELDS: [&str; 6] = [
    "uid",
    "namespace",
    "generation",
    "creationTimestamp",
    "deletionTimestamp",
    "deletionGracePeriodSeconds",
];

pub const FOREGROUND_FINALIZER: &str = "foregroundDeletion";

pub type Object = Arc<Value>;

pub struct Change {
    pub revision: usize,
    pub key: Key,
    /// Absent for a creation.
    pub old: Option<Object>,
    /// Absent for a removal.
    pub new: Option<Object>,
}

#[derive(Default)]
pub struct Store {
    pub objects: BTreeMap<Key, Object>,
    pub changes: Vec<Arc<Change>>,
    /// No watch can start before this revision.
    pub compacted: usize,
    /// The time of the write under way.
    pub now: Timestamp,
}

impl Store {
    pub fn existing(&self, key: &Key) -> Result<Object, Status> {
        self.objects.get(key).cloned().ok_or_else(|| Status::not_found(key))
    }

    pub fn of_resource(&self, resource: &str) -> impl Iterator<Item = (&Key, &Object)> {
        self.objects.range(Key::new(resource, "", "")..).take_while(move |(key, _)| key.resource == resource)
    }

    pub fn selected(&self, request: &Request) -> impl Iterator<Item = (&Key, &Object)> {
        self.of_resource(&request.key.resource).filter(|(key, object)| selects(request, key, object))
    }

    /// Later pages show the objects as they are then, where a real API server would show the first page's snapshot.
    pub fn page(&self, request: &Request) -> Value {
        let mut revision = self.changes.len().to_string();
        let mut after = Key::default();
        if let [first, namespace, name] = request.parameter("continue").splitn(3, '/').collect::<Vec<_>>()[..]
        {
            first.clone_into(&mut revision);
            after = Key::new(&request.key.resource, namespace, name);
        }
        let limit = request.parameter("limit").parse().ok().filter(|limit| *limit > 0).unwrap_or(usize::MAX);
        let mut rest = self.selected(request).filter(|(key, _)| **key > after);
        let page: Vec<_> = rest.by_ref().take(limit).collect();
        let mut list = json!({"metadata": {"resourceVersion": revision}});
        if let Some(((last, _), _)) = page.last().zip(rest.next()) {
            list["metadata"]["continue"] = format!("{revision}/{}/{}", last.namespace, last.name).into();
        }
        list["items"] =
            page.iter().map(|(_, object)| Arc::unwrap_or_clone(request.project(object))).collect();
        list
    }

    pub fn create(&mut self, key: &Key, mut object: Value) -> Result<Object, Status> {
        if key.name.is_empty() {
            return Err(Status::invalid(key, "metadata.name is required"));
        }
        if !key.namespace.is_empty() && is_deleting(&*self.existing(&Key::namespace(&key.namespace))?) {
            return Err(Status::namespace_terminating(key));
        }
        if self.objects.contains_key(key) {
            return Err(Status::already_exists(key));
        }
        object["status"] = Value::Null;
        if key.resource == "pods" && object["spec"]["serviceAccountName"].is_null() {
            object["spec"]["serviceAccountName"] = json!("default");
        }
        let metadata = &mut object["metadata"];
        metadata["name"] = json!(key.name);
        metadata["namespace"] = json!(Some(&key.namespace).filter(|namespace| !namespace.is_empty()));
        metadata["uid"] = json!(format!("{:08x}-0000-4000-8000-000000000000", self.changes.len() + 1));
        metadata["generation"] = json!(1);
        metadata["creationTimestamp"] = whole_seconds(self.now);
        patch::normalize(&mut object);
        Ok(self.put(key, object))
    }

    /// A write of the status changes nothing else, and any other write leaves the status alone.
    pub fn update(&mut self, key: &Key, mut sent: Value, is_status: bool) -> Result<Object, Status> {
        let old = self.existing(key)?;
        check_preconditions(key, &old, &sent["metadata"])?;
        if is_status {
            let mut new = Value::clone(&old);
            new["status"] = sent["status"].take();
            return Ok(self.commit(key, &old, new));
        }
        sent["status"] = old["status"].clone();
        for field in SERVER_FIELDS {
            sent["metadata"][field] = old["metadata"][field].clone();
        }
        if is_deleting(&old) && finalizers(&sent).iter().any(|name| !finalizers(&old).contains(name)) {
            return Err(Status::invalid(
                key,
                "no new finalizers can be added if the object is being deleted",
            ));
        }
        if old["immutable"] == true && ["data", "binaryData"].iter().any(|field| old[field] != sent[field]) {
            return Err(Status::invalid(key, "data is immutable when `immutable` is set"));
        }
        Ok(self.commit(key, &old, sent))
    }

    pub fn patch(&mut self, request: &Request) -> Result<Object, Status> {
        let old = self.existing(&request.key)?;
        let new = match request.content_type.as_str() {
            "application/merge-patch+json" => patch::merged(&old, &request.body),
            "application/strategic-merge-patch+json" => patch::strategically_merged(&old, &request.body),
            other => {
                return Err(Status::new(415, "UnsupportedMediaType", format!("the fake API lacks {other}")));
            }
        };
        self.update(&request.key, new, request.is_status)
    }

    pub fn delete(&mut self, key: &Key, options: &Value) -> Result<Object, Status> {
        let old = self.existing(key)?;
        check_preconditions(key, &old, &options["preconditions"])?;
        let grace = grace_seconds(key, &old, options);
        let earlier_grace = old["metadata"]["deletionGracePeriodSeconds"].as_i64();
        if earlier_grace.is_some_and(|earlier| earlier <= grace) {
            return Ok(old);
        }
        let mut new = Value::clone(&old);
        let metadata = &mut new["metadata"];
        metadata["deletionTimestamp"] = whole_seconds(self.now + SignedDuration::from_secs(grace));
        metadata["deletionGracePeriodSeconds"] = json!(grace);
        if earlier_grace.is_none() {
            metadata["generation"] = next_generation(&old);
        }
        if options["propagationPolicy"] == "Foreground" {
            metadata["finalizers"] =
                finalizers(&old).iter().cloned().chain([json!(FOREGROUND_FINALIZER)]).collect();
        }
        Ok(self.commit(key, &old, new))
    }

    pub fn delete_collection(&mut self, request: &Request) -> Result<Object, Status> {
        let list = self.page(request);
        for key in self.selected(request).map(|(key, _)| key.clone()).collect::<Vec<_>>() {
            self.delete(&key, &request.body)?;
        }
        Ok(Arc::new(list))
    }

    /// Stores `new` in place of `old`, or removes the object if nothing holds up its deletion any more. A write that
    /// changes nothing keeps the resource version.
    pub fn commit(&mut self, key: &Key, old: &Object, mut new: Value) -> Object {
        new["metadata"]["resourceVersion"] = old["metadata"]["resourceVersion"].clone();
        patch::normalize(&mut new);
        if new == **old {
            return Arc::clone(old);
        }
        if new["spec"] != old["spec"] {
            new["metadata"]["generation"] = next_generation(old);
        }
        let is_due = new["metadata"]["deletionGracePeriodSeconds"] == 0 && finalizers(&new).is_empty();
        // The control plane removes a namespace, once that is empty.
        if is_due && key.resource != "namespaces" {
            self.remove(key);
            return Arc::new(new);
        }
        self.put(key, new)
    }

    pub fn remove(&mut self, key: &Key) {
        let old = self.objects.remove(key);
        self.log(key, old, None);
    }

    pub fn put(&mut self, key: &Key, mut object: Value) -> Object {
        object["metadata"]["resourceVersion"] = json!((self.changes.len() + 1).to_string());
        let object = Arc::new(object);
        let old = self.objects.insert(key.clone(), Arc::clone(&object));
        self.log(key, old, Some(Arc::clone(&object)));
        object
    }

    fn log(&mut self, key: &Key, old: Option<Object>, new: Option<Object>) {
        self.changes.push(Arc::new(Change { revision: self.changes.len() + 1, key: key.clone(), old, new }));
    }
}

pub fn is_deleting(object: &Value) -> bool {
    !object["metadata"]["deletionTimestamp"].is_null()
}

pub fn finalizers(object: &Value) -> &[Value] {
    object["metadata"]["finalizers"].as_array().map_or(&[], Vec::as_slice)
}

fn check_preconditions(key: &Key, stored: &Value, expected: &Value) -> Result<(), Status> {
    let differs = |field: &&str| !expected[field].is_null() && expected[field] != stored["metadata"][field];
    if ["resourceVersion", "uid"].iter().any(differs) { Err(Status::conflict(key)) } else { Ok(()) }
}

/// Only a pod that is on a node and has not ended gets a grace period.
fn grace_seconds(key: &Key, object: &Value, options: &Value) -> i64 {
    let has_ended = matches!(object["status"]["phase"].as_str(), Some("Succeeded" | "Failed"));
    if key.resource != "pods" || object["spec"]["nodeName"].is_null() || has_ended {
        return 0;
    }
    let default = object["spec"]["terminationGracePeriodSeconds"].as_i64().unwrap_or(30);
    options["gracePeriodSeconds"].as_i64().unwrap_or(default)
}

fn next_generation(object: &Value) -> Value {
    json!(object["metadata"]["generation"].as_i64().unwrap_or_default() + 1)
}

fn whole_seconds(time: Timestamp) -> Value {
    json!(format!("{time:.0}"))
}
