//! A fake of Flux's source-controller: it serves artifacts, and builds the status of a source.

use std::collections::HashMap;
use std::sync::Arc;

use axum::http::{StatusCode, Uri};
use flate2::Compression;
use flate2::write::GzEncoder;
use parking_lot::Mutex;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::api::{self, Kind};
use crate::{TestNamespace, condition, until};

pub const fn source(kind: &'static str) -> Kind {
    Kind("source.toolkit.fluxcd.io", "v1", kind)
}

pub fn crd_name(kind: Kind) -> String {
    format!("{}.{}", api::resource(kind).plural, kind.0)
}

pub async fn install_crd(ns: &TestNamespace, kind: Kind) {
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    let spec = json!({
        "group": kind.0,
        "scope": "Namespaced",
        "names": {"kind": kind.2, "plural": api::resource(kind).plural},
        "versions": [{"name": kind.1, "served": true, "storage": true, "subresources": {"status": {}}, "schema": schema}],
    });
    // Another test may have installed it.
    let _ = ns.cluster.try_create(api::CRD, &crd_name(kind), json!({ "spec": spec })).await;
    until("the CRD to be served", async || {
        let crd = ns.cluster.get(api::CRD, &crd_name(kind)).await?;
        (condition(&crd["status"], "Established")["status"] == "True").then_some(())
    })
    .await;
}

/// Builds a tar.gz. Names are not validated, so that a test can include a path that escapes the archive.
pub fn archive(files: &[(&str, &[u8])]) -> Vec<u8> {
    let mut builder = tar::Builder::new(GzEncoder::new(Vec::new(), Compression::none()));
    for (name, content) in files {
        let mut header = tar::Header::new_gnu();
        header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
        header.set_mode(0o644);
        header.set_size(content.len() as u64);
        header.set_cksum();
        builder.append(&header, *content).unwrap();
    }
    builder.into_inner().unwrap().finish().unwrap()
}

/// Serves until the test's runtime ends.
pub struct ArtifactServer {
    base: String,
    archives: Arc<Mutex<HashMap<String, Vec<u8>>>>,
}

impl ArtifactServer {
    pub async fn start() -> Self {
        let listener = tokio::net::TcpListener::bind((crate::host(), 0)).await.unwrap();
        let server =
            Self { base: format!("http://{}", listener.local_addr().unwrap()), archives: Arc::default() };
        let archives = Arc::clone(&server.archives);
        let serve =
            async move |uri: Uri| archives.lock().get(uri.path()).cloned().ok_or(StatusCode::NOT_FOUND);
        tokio::spawn(axum::serve(listener, axum::Router::new().fallback(serve)).into_future());
        server
    }

    /// Returns the status of a source that has this artifact.
    pub fn publish(&self, revision: &str, archive: Vec<u8>) -> Value {
        let digest = hex::encode(Sha256::digest(&archive));
        let path = format!("/{digest}.tar.gz");
        let artifact = json!({
            "url": format!("{}{path}", self.base), "path": path, "revision": revision,
            "digest": format!("sha256:{digest}"), "size": archive.len(),
        });
        self.archives.lock().insert(path, archive);
        json!({ "artifact": artifact })
    }
}
