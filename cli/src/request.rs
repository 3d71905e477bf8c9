//! The client side of [`belay_api::request`].

use std::io::{Read, Write};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use belay_api::names::TERRAFORM_UID_LABEL;
use belay_api::request::{
    Payload, REQUEST_ANNOTATION_PREFIX, REQUEST_FORMAT, REQUEST_LABEL, Request, RequestKind, Response,
};
use flate2::Compression;
use flate2::read::MultiGzDecoder;
use flate2::write::GzEncoder;
use k8s_openapi::ByteString;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tokio::time::{Instant, timeout};

use crate::cluster::{CONFIG_MAP, Cleanup, Cluster, Kind, SECRET};
use crate::exit::Exit;
use crate::object::Object;
use crate::output::{Style, err};

/// The size limit of a state. It also limits how far a payload may decompress.
pub const MAX_BYTES: u64 = 256 << 20;
/// Long, because the controller may have to wait for a run to end or for a pod to start.
const RESPONSE_TIMEOUT: Duration = Duration::from_mins(15);
const SLOW_NOTICE_AFTER: Duration = Duration::from_secs(5);

/// One request to the controller. When the command ends, the request is withdrawn and its response is removed.
pub struct PendingRequest<'a> {
    cluster: &'a Cluster,
    object: &'a Object,
    id: String,
}

impl<'a> PendingRequest<'a> {
    pub fn new(cluster: &'a Cluster, object: &'a Object) -> Self {
        Self { cluster, object, id: format!("{:.20}", uuid::Uuid::new_v4().simple().to_string()) }
    }

    /// Submits the request and waits for the response. A refusal by the controller is an error.
    pub async fn send(&self, kind: RequestKind) -> Result<Response> {
        self.submit(kind).await?;
        self.response().await
    }

    /// Like [`Self::send`], and parses the result in the response.
    pub async fn query<T: DeserializeOwned>(&self, kind: RequestKind) -> Result<T> {
        parse_result(&self.send(kind).await?)
    }

    pub async fn submit(&self, kind: RequestKind) -> Result<()> {
        let key = format!("{REQUEST_ANNOTATION_PREFIX}{}", self.id);
        let request = Request { format: REQUEST_FORMAT, uid: self.object.uid.clone(), kind };
        // The cleanup is registered first, because an interrupted patch may still take effect.
        self.cluster.annotate_on_exit(self.object, json!({ &key: null }));
        self.cluster.annotate(self.object, &key, &serde_json::to_string(&request)?).await.map(drop)
    }

    pub async fn response(&self) -> Result<Response> {
        let mut began = Some(Instant::now());
        let responded = self.cluster.until(self.object, |object| {
            let response = object.status.answers.iter().find(|response| response.id == self.id).cloned();
            if response.is_none() && began.take_if(|began| began.elapsed() > SLOW_NOTICE_AFTER).is_some() {
                err!(
                    Style::Faint
                        .on("Waiting for the controller, which may need a runner or the end of a run ...")
                );
            }
            Ok(response)
        });
        let late = "the controller has not answered, so the request is withdrawn. `belay doctor` checks that it runs.";
        let response =
            timeout(RESPONSE_TIMEOUT, responded).await.map_err(|_| Exit::TimedOut.because(late))??;
        if response.done { Ok(response) } else { bail!(response.message) }
    }

    /// Downloads the payload of a response. `kind` says whether it is stored in Secrets or in ConfigMaps.
    pub async fn download(&self, kind: Kind, response: &Response) -> Result<Vec<u8>> {
        let damaged = "the answer was changed or removed before it was read. Try again";
        let payload = response.payload.as_ref().context(damaged)?;
        let mut packed = Vec::new();
        for index in 0..payload.parts.min(Payload::MAX_PARTS) {
            let part = self
                .cluster
                .get(kind, Some(&self.object.namespace), &Payload::response_part(&self.id, index))
                .await?;
            packed.extend(part.and_then(|part| entry(kind, &part, Payload::KEY)).context(damaged)?);
        }
        ensure!(hex::encode(Sha256::digest(&packed)) == payload.sha256, damaged);
        unpack(&packed)
    }

    /// Uploads a payload in Secrets. The object owns them, so they are deleted with it even if the cleanup fails.
    pub async fn upload(&self, content: &[u8]) -> Result<Payload> {
        let Object { namespace, name, uid, .. } = self.object;
        let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
        encoder.write_all(content)?;
        let packed = encoder.finish()?;
        let mut parts = 0;
        let owner = json!({"apiVersion": self.object.text("/apiVersion"), "kind": "Terraform", "name": name, "uid": uid});
        for part in packed.chunks(Payload::PART_BYTES) {
            let name = Payload::request_part(&self.id, parts);
            let labels = json!({REQUEST_LABEL: self.id, TERRAFORM_UID_LABEL: uid});
            let metadata = json!({"name": name, "labels": labels, "ownerReferences": [owner]});
            let secret = json!({"metadata": metadata, "data": {Payload::KEY: ByteString(part.to_vec())}});
            self.cluster.add_cleanup(Cleanup::Secret { namespace: namespace.clone(), name });
            self.cluster.create(SECRET, namespace, &secret).await?;
            parts += 1;
        }
        Ok(Payload { parts, sha256: hex::encode(Sha256::digest(&packed)) })
    }
}

pub fn parse_result<T: DeserializeOwned>(response: &Response) -> Result<T> {
    T::deserialize(&response.result.0)
        .context("the answer cannot be read. Use a CLI of the same version as the controller")
}

/// The decoded value of `key` in a Secret's `data` or a ConfigMap's `binaryData`.
pub fn entry(kind: Kind, object: &Value, key: &str) -> Option<Vec<u8>> {
    let data = object.get(if kind == CONFIG_MAP { "binaryData" } else { "data" })?;
    Some(ByteString::deserialize(data.get(key)?).ok()?.0)
}

pub fn unpack(packed: &[u8]) -> Result<Vec<u8>> {
    read_bounded(MultiGzDecoder::new(packed)).context("cannot decompress the data from the cluster")
}

pub fn read_bounded(source: impl Read) -> Result<Vec<u8>> {
    let mut content = Vec::new();
    source.take(MAX_BYTES + 1).read_to_end(&mut content)?;
    ensure!(content.len() as u64 <= MAX_BYTES, "it is larger than the limit of {} MiB", MAX_BYTES >> 20);
    Ok(content)
}
