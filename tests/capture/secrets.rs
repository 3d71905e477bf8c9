//! Collects every version of every Secret that the controller writes in its namespace.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use belay_tests::TestNamespace;
use belay_tests::api;
use belay_tests::watch::Watch;
use k8s_openapi::api::core::v1::Secret;
use parking_lot::Mutex;
use serde_json::{Value, json};

pub struct Secrets(Arc<Mutex<Vec<Secret>>>);

impl Secrets {
    pub async fn watch(ns: &TestNamespace) -> Self {
        let mut watch = Watch::open(&ns.controller(), api::SECRET).await;
        let versions = Arc::new(Mutex::new(Vec::new()));
        let collected = Arc::clone(&versions);
        tokio::spawn(async move {
            loop {
                let mut secret = watch.next().await;
                secret["apiVersion"] = "v1".into();
                secret["kind"] = "Secret".into();
                collected.lock().push(serde_json::from_value(secret).unwrap());
            }
        });
        Self(versions)
    }

    /// Oldest first.
    pub fn versions(&self) -> Vec<Secret> {
        self.0.lock().clone()
    }
}

pub fn label<'a>(secret: &'a Secret, key: &str) -> Option<&'a str> {
    secret.metadata.labels.as_ref()?.get(key).map(String::as_str)
}

pub fn json_in(secret: &Secret, key: &str) -> Option<Value> {
    serde_json::from_slice(&secret.data.as_ref()?.get(key)?.0).ok()
}

/// Writes a manifest without what the API server added. Text goes under `stringData`, where people can read it.
pub fn write(file: &Path, secret: &Secret) {
    let mut text = BTreeMap::new();
    let mut binary = BTreeMap::new();
    for (key, bytes) in secret.data.iter().flatten() {
        match str::from_utf8(&bytes.0) {
            Ok(value) => _ = text.insert(key.clone(), value.to_owned()),
            Err(_) => _ = binary.insert(key.clone(), bytes.clone()),
        }
    }
    let manifest = Secret {
        metadata: kube::api::ObjectMeta {
            name: secret.metadata.name.clone(),
            labels: secret.metadata.labels.clone(),
            annotations: secret.metadata.annotations.clone(),
            ..Default::default()
        },
        data: Some(binary).filter(|data| !data.is_empty()),
        string_data: Some(text).filter(|data| !data.is_empty()),
        ..secret.clone()
    };
    std::fs::create_dir_all(file.parent().unwrap()).unwrap();
    std::fs::write(file, format!("{:#}\n", json!(manifest))).unwrap();
}
