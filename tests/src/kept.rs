//! What the controller keeps in its own namespace, read as docs/state.md tells an operator to.

use std::io::Read;

use serde_json::Value;
use sha2::{Digest, Sha256};

use crate::Site;
use crate::api::{self, text};

pub async fn document(site: &Site, name: &str) -> Option<Value> {
    serde_json::from_slice(&site.controller().secret(name).await?["document"]).ok()
}

/// The Secrets of one blob.
pub async fn chunks(site: &Site, blob: &Value) -> Vec<String> {
    site.controller().list_names(api::SECRET, &format!("belay.dev/group={}", text(&blob["group"]))).await
}

/// The latest version of a state of one chunk, in the default workspace.
pub async fn state(site: &Site, suffix: &str) -> Option<Value> {
    let key = hex::encode(Sha256::digest(format!("{}/tfstate-default-{suffix}", site.namespace)));
    let history = document(site, &format!("belay-state-{key:.32}")).await?;
    let chunk = chunks(site, &history["versions"].as_array()?.last()?["blob"]).await.pop()?;
    let mut state = String::new();
    let packed = site.controller().secret(&chunk).await?.remove("chunk")?;
    flate2::read::GzDecoder::new(packed.as_slice()).read_to_string(&mut state).unwrap();
    serde_json::from_str(&state).ok()
}

/// The names of the resources in a state.
pub fn resources(state: &Value) -> Vec<String> {
    state["resources"].as_array().unwrap().iter().map(|resource| text(&resource["name"])).collect()
}
