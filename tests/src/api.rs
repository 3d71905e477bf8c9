//! The Kubernetes API as plain JSON, which is how users see it.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{Pod, Secret};
use kube::api::{
    ApiResource, DeleteParams, DynamicObject, GroupVersionKind, ListParams, LogParams, Patch, PatchParams,
    PostParams,
};
use kube::{Client, Config};
use serde_json::{Value, json};

#[derive(Clone, Copy)]
pub struct Kind(pub &'static str, pub &'static str, pub &'static str);

pub const CONFIG_MAP: Kind = Kind("", "v1", "ConfigMap");
pub const CRD: Kind = Kind("apiextensions.k8s.io", "v1", "CustomResourceDefinition");
pub const PVC: Kind = Kind("", "v1", "PersistentVolumeClaim");
pub const DEPLOYMENT: Kind = Kind("apps", "v1", "Deployment");
pub const EVENT: Kind = Kind("events.k8s.io", "v1", "Event");
pub const LEASE: Kind = Kind("coordination.k8s.io", "v1", "Lease");
pub const NAMESPACE: Kind = Kind("", "v1", "Namespace");
pub const NETWORK_POLICY: Kind = Kind("networking.k8s.io", "v1", "NetworkPolicy");
pub const NODE: Kind = Kind("", "v1", "Node");
pub const POD: Kind = Kind("", "v1", "Pod");
pub const RUN: Kind = Kind("belay.dev", "v1alpha1", "TerraformRun");
pub const SECRET: Kind = Kind("", "v1", "Secret");
pub const SERVICE_ACCOUNT: Kind = Kind("", "v1", "ServiceAccount");
pub const TERRAFORM: Kind = Kind("infra.contrib.fluxcd.io", "v1alpha2", "Terraform");
pub const VOLUME: Kind = Kind("", "v1", "PersistentVolume");

/// A client for one namespace, or for cluster-scoped resources.
#[derive(Clone)]
pub struct Api {
    client: Client,
    namespace: Option<String>,
}

impl Api {
    pub async fn cluster() -> Self {
        // Fails outside the harness, before the user's own kubeconfig could be read.
        crate::host();
        let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
        Self { client: Client::try_from(Config::infer().await.unwrap()).unwrap(), namespace: None }
    }

    pub fn within(&self, namespace: &str) -> Self {
        Self { client: self.client.clone(), namespace: Some(namespace.to_owned()) }
    }

    pub async fn is_up(&self) -> bool {
        self.of(NAMESPACE).list(&ListParams::default().limit(1)).await.is_ok()
    }

    pub async fn get(&self, kind: Kind, name: &str) -> Option<Value> {
        self.of(kind).get_opt(name).await.unwrap().map(|object| json!(object))
    }

    pub async fn list(&self, kind: Kind, selector: &str) -> Vec<Value> {
        self.of(kind)
            .list(&ListParams::default().labels(selector))
            .await
            .unwrap()
            .iter()
            .map(|object| json!(object))
            .collect()
    }

    pub async fn list_names(&self, kind: Kind, selector: &str) -> Vec<String> {
        let all = self.of(kind).list_metadata(&ListParams::default().labels(selector)).await.unwrap();
        all.into_iter().filter_map(|object| object.metadata.name).collect()
    }

    /// The error is the API server's message.
    pub async fn try_create(&self, kind: Kind, name: &str, body: Value) -> Result<(), String> {
        self.post(kind, name, body).await.map(drop).map_err(|error| error.to_string())
    }

    pub async fn create_and_get(&self, kind: Kind, name: &str, body: Value) -> Value {
        json!(self.post(kind, name, body).await.unwrap())
    }

    pub async fn replace_status(&self, kind: Kind, object: Value) {
        let name = name_of(&object);
        let object = serde_json::from_value(object).unwrap();
        self.of(kind).replace_status(&name, &PostParams::default(), &object).await.unwrap();
    }

    async fn post(&self, kind: Kind, name: &str, mut body: Value) -> kube::Result<DynamicObject> {
        body["metadata"]["name"] = name.into();
        body["apiVersion"] = resource(kind).api_version.into();
        body["kind"] = kind.2.into();
        self.of(kind).create(&PostParams::default(), &serde_json::from_value(body).unwrap()).await
    }

    pub async fn create(&self, kind: Kind, name: &str, body: Value) {
        self.try_create(kind, name, body).await.unwrap();
    }

    pub async fn patch(&self, kind: Kind, name: &str, patch: Value) {
        self.of(kind).patch(name, &PatchParams::default(), &Patch::Merge(patch)).await.unwrap();
    }

    pub async fn patch_status(&self, kind: Kind, name: &str, status: Value) {
        self.of(kind)
            .patch_status(name, &PatchParams::default(), &Patch::Merge(json!({ "status": status })))
            .await
            .unwrap();
    }

    pub async fn delete(&self, kind: Kind, name: &str) {
        self.delete_with(kind, name, DeleteParams::default()).await;
    }

    pub async fn delete_with(&self, kind: Kind, name: &str, params: DeleteParams) {
        self.try_delete(kind, name, params).await.unwrap();
    }

    pub async fn try_delete(&self, kind: Kind, name: &str, params: DeleteParams) -> kube::Result<()> {
        self.of(kind).delete(name, &params).await.map(drop)
    }

    pub async fn gone(&self, kind: Kind, name: &str) {
        crate::until(&format!("{} {name} to be deleted", kind.2), async || {
            self.get(kind, name).await.is_none().then_some(())
        })
        .await;
    }

    pub async fn secret(&self, name: &str) -> Option<BTreeMap<String, Vec<u8>>> {
        let secret: Secret = serde_json::from_value(self.get(SECRET, name).await?).unwrap();
        Some(secret.data.into_iter().flatten().map(|(key, value)| (key, value.0)).collect())
    }

    pub async fn secret_text(&self, name: &str, key: &str) -> String {
        String::from_utf8(self.secret(name).await.unwrap().remove(key).unwrap()).unwrap()
    }

    /// The pod's log, or an empty string if it cannot be read.
    pub async fn log(&self, pod: &str) -> String {
        self.pods().logs(pod, &LogParams::default()).await.unwrap_or_default()
    }

    pub async fn evict(&self, pod: &str) {
        self.pods().evict(pod, &Default::default()).await.unwrap();
    }

    fn pods(&self) -> kube::Api<Pod> {
        kube::Api::namespaced(self.client.clone(), self.namespace.as_ref().unwrap())
    }

    pub(crate) fn of(&self, kind: Kind) -> kube::Api<DynamicObject> {
        match &self.namespace {
            Some(namespace) => kube::Api::namespaced_with(self.client.clone(), namespace, &resource(kind)),
            None => kube::Api::all_with(self.client.clone(), &resource(kind)),
        }
    }
}

pub fn resource(Kind(group, version, kind): Kind) -> ApiResource {
    ApiResource::from_gvk(&GroupVersionKind::gvk(group, version, kind))
}

pub fn name_of(object: &Value) -> String {
    text(&object["metadata"]["name"])
}

pub fn text(value: &Value) -> String {
    value.as_str().unwrap_or_default().to_owned()
}

/// Applies `patch` to `base` as a JSON merge patch.
pub fn merged(mut base: Value, patch: Value) -> Value {
    let (Some(fields), Value::Object(changes)) = (base.as_object_mut(), patch.clone()) else { return patch };
    for (key, change) in changes {
        let old = fields.remove(&key).unwrap_or_default();
        if !change.is_null() {
            fields.insert(key, merged(old, change));
        }
    }
    base
}
