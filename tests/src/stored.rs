//! Reads the documents and blobs that the controller stores in its own namespace, as an operator would.

use std::io::Read;

use serde_json::Value;
use sha2::{Digest, Sha256};

use crate::TestNamespace;
use crate::api::{self, text};

pub async fn document(ns: &TestNamespace, name: &str) -> Option<Value> {
    serde_json::from_slice(&ns.controller().secret(name).await?["document"]).ok()
}

/// The names of the Secrets that hold one blob.
pub async fn chunks(ns: &TestNamespace, blob: &Value) -> Vec<String> {
    ns.controller().list_names(api::SECRET, &format!("belay.dev/group={}", text(&blob["group"]))).await
}

/// The controller's latest backup of a state in the default workspace. The state must fit in one chunk.
pub async fn state(ns: &TestNamespace, suffix: &str) -> Option<Value> {
    let key = hex::encode(Sha256::digest(format!("{}/tfstate-default-{suffix}", ns.name)));
    let history = document(ns, &format!("belay-state-{key:.32}")).await?;
    let chunk = chunks(ns, &history["versions"].as_array()?.last()?["blob"]).await.pop()?;
    let mut state = String::new();
    let packed = ns.controller().secret(&chunk).await?.remove("chunk")?;
    flate2::read::GzDecoder::new(packed.as_slice()).read_to_string(&mut state).unwrap();
    serde_json::from_str(&state).ok()
}

/// The names of the resources in a state.
pub fn resources(state: &Value) -> Vec<String> {
    state["resources"].as_array().unwrap().iter().map(|resource| text(&resource["name"])).collect()
}
