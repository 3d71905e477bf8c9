//! What users do with kubectl and the CLI, and what they see.

use std::sync::Arc;

use belay_api::names::{ACKNOWLEDGE_ANNOTATION, REQUESTED_AT_ANNOTATION, TERRAFORM_UID_LABEL};
use belay_api::request::{Payload, REQUEST_ANNOTATION_PREFIX, REQUEST_FORMAT, REQUEST_LABEL};
use belay_fake_api::{Key, Object, is_deleting};
use k8s_openapi::ByteString;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::controller::SYSTEM_NAMESPACE;
use crate::module::{Inputs, State};
use crate::objects::*;
use crate::oracle::store::state_of;
use crate::outsiders::is_idle;
use crate::world::World;

/// The ConfigMap whose `size` is a variable of most objects.
pub const SETTINGS: &str = "settings";
/// The Secret that pods read.
pub const CREDENTIALS: &str = "credentials";

/// The spec of an object with inline code and managed state, which applies every plan and destroys on deletion.
pub fn spec(name: &str) -> Value {
    json!({
        "interval": "1h",
        "retryInterval": "5s",
        "maxRetryInterval": "20s",
        "approvePlan": "auto",
        "module": {"files": {"main.tf": format!("{name}_a = 1")}},
        "writeOutputsToSecret": {"name": format!("{name}-outputs")},
        "destroyResourcesOnDeletion": true,
        "runnerTerminationGracePeriodSeconds": 20,
        "timeouts": {"start": "90s"},
    })
}

/// Text that makes a module too large to be stored inside a record.
pub fn padding() -> String {
    let mut random = fastrand::Rng::with_seed(0);
    (0..12_000).map(|_| random.alphanumeric()).collect()
}

pub fn own_backend(key: &str) -> Value {
    json!({"customConfiguration": format!("backend \"{key}\" {{}}")})
}

pub fn size_variable() -> Value {
    json!({"kind": "ConfigMap", "name": SETTINGS, "varsKeys": ["size:size"]})
}

pub fn upstream_variable(dependency: &str) -> Value {
    json!({"kind": "Secret", "name": format!("{dependency}-outputs"), "varsKeys": ["out:upstream"]})
}

pub fn pod_with_credentials() -> Value {
    json!({"spec": {"envFrom": [{"secretRef": {"name": CREDENTIALS}}]}})
}

impl World {
    /// Creates the tenant's namespace and its shared inputs, where they are missing.
    pub fn create_namespace(&self) {
        let _ = self.api.create(&Key::namespace(NAMESPACE), json!({"apiVersion": "v1", "kind": "Namespace"}));
        if self.api.get(&key("configmaps", SETTINGS)).is_none() {
            self.set_config(SETTINGS, "size", "small");
        }
        if self.api.get(&key("secrets", CREDENTIALS)).is_none() {
            self.set_secret(CREDENTIALS, "TOKEN", b"first".to_vec());
        }
    }

    /// Whether the tenant's namespace exists, and is not being deleted.
    pub fn has_namespace(&self) -> bool {
        self.api.get(&Key::namespace(NAMESPACE)).is_some_and(|namespace| !is_deleting(&namespace))
    }

    pub fn set_config(&self, name: &str, entry: &str, value: &str) {
        self.trace(format_args!("user sets {entry} of ConfigMap {name} to {value:?}"));
        self.put(
            &key("configmaps", name),
            json!({"apiVersion": "v1", "kind": "ConfigMap", "data": {entry: value}}),
        );
    }

    pub fn set_secret(&self, name: &str, entry: &str, value: Vec<u8>) {
        self.trace(format_args!("user writes Secret {name}"));
        self.put(
            &key("secrets", name),
            json!({"apiVersion": "v1", "kind": "Secret", "data": {entry: ByteString(value)}}),
        );
    }

    /// Creates or patches, unless the namespace refuses that.
    pub fn put(&self, key: &Key, object: Value) {
        if self.api.merge(key, &object).is_err() {
            let _ = self.api.create(key, object);
        }
    }

    pub fn create(&self, name: &str, spec: Value) {
        self.trace(format_args!("user creates {name}: {}", spec.to_string().replace(&padding(), "...")));
        let object =
            json!({"apiVersion": "infra.contrib.fluxcd.io/v1alpha2", "kind": "Terraform", "spec": spec});
        let _ = self.api.create(&key(TERRAFORMS, name), object);
    }

    /// `patch` is a merge patch of the spec.
    pub fn edit(&self, name: &str, patch: Value) {
        self.trace(format_args!("user edits {name}: {patch}"));
        let _ = self.api.merge(&key(TERRAFORMS, name), &json!({"spec": patch}));
    }

    pub fn set_code(&self, name: &str, code: &str) {
        match self.object(name).map(|object| code_of(&object)) {
            Some(Err(source)) => self.set_config(&source.object.name, "main.tf", code),
            _ => self.edit(name, json!({"module": {"files": {"main.tf": code}}})),
        }
    }

    pub fn annotate(&self, name: &str, annotation: &str, value: impl Into<Value>) {
        let value = value.into();
        self.trace(format_args!("user annotates {name}: {annotation}={value}"));
        let _ = self
            .api
            .merge(&key(TERRAFORMS, name), &json!({"metadata": {"annotations": {annotation: value}}}));
    }

    pub fn request_run(&self, name: &str) {
        self.annotate(name, REQUESTED_AT_ANNOTATION, self.clock.now().to_string());
    }

    pub fn delete(&self, key: &Key) {
        self.trace(format_args!("user deletes {key}"));
        let _ = self.api.delete(key, None);
    }

    /// Approves the plan that status shows, if there is one.
    pub fn approve(&self, name: &str) {
        let Some(object) = self.object(name) else { return };
        let pending = &object["status"]["plan"]["pending"];
        if pending.is_string()
            && *pending != object["spec"]["approvePlan"]
            && object["spec"]["approvePlan"] != "auto"
        {
            self.edit(name, json!({"approvePlan": pending}));
        }
    }

    /// Makes a request as the CLI does, and returns the answer. That is null if the object goes first.
    pub async fn ask(self: &Arc<Self>, name: &str, ask: Value) -> Value {
        self.ask_as(&self.new_request_id(), name, ask).await
    }

    fn new_request_id(&self) -> String {
        format!("request{:08x}", self.number(0..1 << 32))
    }

    async fn ask_as(&self, id: &str, name: &str, mut ask: Value) -> Value {
        let Some(object) = self.object(name) else { return Value::Null };
        let annotation_name = format!("{REQUEST_ANNOTATION_PREFIX}{id}");
        ask["format"] = json!(REQUEST_FORMAT);
        ask["uid"] = object["metadata"]["uid"].clone();
        self.annotate(name, &annotation_name, ask.to_string());
        let find = || match self.object(name).filter(|object| annotation(object, &annotation_name).is_some())
        {
            Some(object) => {
                items(&object["status"]["answers"]).iter().find(|answer| answer["id"] == id).cloned()
            }
            None => Some(Value::Null),
        };
        let answer = self.wait_for(format!("{name} has answered {id}"), find).await;
        self.trace(format_args!("user reads the answer {answer}"));
        self.annotate(name, &annotation_name, Value::Null);
        answer
    }

    /// `belay state restore`, with the latest version of the history.
    pub async fn restore_state(self: &Arc<Self>, name: &str) -> Value {
        let history = self.ask(name, json!({"ask": "history"})).await;
        let version = &history["finding"]["versions"][0]["id"];
        if version.is_null() {
            return history;
        }
        if history["finding"]["versions"][0]["current"] == true {
            let place = text(&history["finding"]["secret"]);
            let state = self.state_at(place);
            self.oracle().note_requested_write(place, &state);
        }
        let basis = &history["finding"]["basis"];
        self.ask(
            name,
            json!({"ask": "write", "source": {"version": version}, "basis": basis, "force": false}),
        )
        .await
    }

    /// `belay state push`, with the stored state under its next serial.
    pub async fn push_state(self: &Arc<Self>, name: &str) -> Value {
        let history = self.ask(name, json!({"ask": "history"})).await;
        let Some(object) = self.object(name).filter(|_| history["done"] == true) else { return history };
        let mut state = self.state_at(text(&history["finding"]["secret"]));
        state.serial += 1;
        self.oracle().note_requested_write(text(&history["finding"]["secret"]), &state);
        let id = self.new_request_id();
        let part = key("secrets", &Payload::request_part(&id, 0));
        self.set_secret(&part.name, Payload::KEY, state.zip());
        let labels = json!({REQUEST_LABEL: id, TERRAFORM_UID_LABEL: object["metadata"]["uid"]});
        self.put(&part, json!({"metadata": {"labels": labels}}));
        let source = json!({"pushed": {"parts": 1, "sha256": hex::encode(Sha256::digest(state.zip()))}});
        let basis = &history["finding"]["basis"];
        self.ask_as(&id, name, json!({"ask": "write", "source": source, "basis": basis, "force": false}))
            .await
    }

    /// A cluster administrator creates the ConfigMap that `message` names, if it names one.
    pub fn consent(&self, message: &str) {
        if let Some((_, rest)) = message.split_once("kubectl create configmap ") {
            let key = Key::new("configmaps", SYSTEM_NAMESPACE, rest.split(' ').next().unwrap());
            self.put(&key, json!({"apiVersion": "v1", "kind": "ConfigMap"}));
        }
    }

    /// Acknowledges the uncertain changes that status shows.
    pub fn acknowledge(&self, object: &Value) {
        let runs: Vec<&str> =
            items(&object["status"]["uncertain"]).iter().map(|change| text(&change["run"])).collect();
        if !runs.is_empty() && annotation(object, ACKNOWLEDGE_ANNOTATION) != Some(&runs.join(",")) {
            self.annotate(name_of(object), ACKNOWLEDGE_ANNOTATION, runs.join(","));
        }
    }

    pub fn object(&self, name: &str) -> Option<Object> {
        self.api.get(&key(TERRAFORMS, name))
    }

    pub fn objects(&self) -> Vec<Object> {
        self.api.list(TERRAFORMS).into_iter().map(|(_, object)| object).collect()
    }

    pub fn state_at(&self, place: &str) -> State {
        if is_managed(place) {
            return self
                .api
                .get(&key("secrets", place))
                .map(|secret| state_of(self, &secret))
                .unwrap_or_default();
        }
        self.cloud.lock().backend(place).state.clone()
    }

    /// What the spec and its references say now. Absent if one of those is missing.
    pub fn inputs_of(&self, object: &Value) -> Option<Inputs> {
        let read = |source: &Source| source.read(&*self.api.get(&source.object)?);
        let variables =
            variable_sources(object).into_iter().map(|(name, source)| Some((name, read(&source)?)));
        Some(Inputs {
            code: code_of(object).map_or_else(|source| read(&source), Some)?,
            variables: variables.collect::<Option<_>>()?,
        })
    }

    /// Whether the cloud, the state and the outputs Secret all have what the object asks for.
    pub fn has_converged(&self, object: &Value) -> bool {
        let Some(Ok(wanted)) = self.inputs_of(object).map(|inputs| inputs.evaluate()) else { return false };
        let state = self.state_at(&place_of(object));
        let cloud = self.cloud.lock();
        let real = state.resources.iter().map(|(address, instance)| (address, cloud.value_of(instance.id)));
        let outputs = object["spec"]["writeOutputsToSecret"]["name"]
            .as_str()
            .map(|name| self.api.get(&key("secrets", name)));
        let is_written =
            |secret: Object| secret_value(&secret, "out").as_deref() == state.output().map(str::as_bytes);
        real.eq(wanted.iter().map(|(address, value)| (address, Some(value.as_str()))))
            && outputs.is_none_or(|secret| secret.is_some_and(is_written))
    }

    pub async fn until_applied(&self, name: &str) {
        let is_applied = |object: Object| ready(&object)["status"] == "True" && self.has_converged(&object);
        self.until(format!("{name} is applied"), || {
            self.object(name).is_some_and(is_applied) && is_idle(self)
        })
        .await;
    }

    /// Returns the message.
    pub async fn until_reason(&self, name: &str, reason: &str) -> String {
        let find = || {
            let object = self.object(name).filter(|object| ready(object)["reason"] == reason)?;
            Some(text(&ready(&object)["message"]).to_owned())
        };
        self.wait_for(format!("{name} has the reason {reason}"), find).await
    }

    pub async fn until_gone(&self, name: &str) {
        self.until(format!("{name} has gone"), || self.object(name).is_none()).await;
    }
}
