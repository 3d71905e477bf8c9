//! The server that a kubeconfig leads to. One path leads to another cluster after `kubectl config use-context`.

use std::fs;
use std::path::PathBuf;

use serde::Deserialize;
use sha2::{Digest, Sha256};

use super::address::Address;

const MAX_BYTES: u64 = 16 << 20;

#[derive(Deserialize)]
struct Kubeconfig {
    #[serde(rename = "current-context")]
    current_context: Option<String>,
    contexts: Option<Vec<Entry>>,
    clusters: Option<Vec<Entry>>,
}

#[derive(Deserialize)]
struct Entry {
    name: Option<String>,
    #[serde(alias = "context")]
    cluster: Option<Details>,
}

/// A context has a cluster, and a cluster has a server.
#[derive(Deserialize)]
struct Details {
    cluster: Option<String>,
    server: Option<String>,
}

/// Leaves out what is missing, as the engine does, and a pipe, whose content the engine would then miss.
pub fn read(files: impl Iterator<Item = PathBuf>) -> Vec<Vec<u8>> {
    let is_fit = |file: &PathBuf| fs::metadata(file).is_ok_and(|it| it.is_file() && it.len() <= MAX_BYTES);
    files.filter(is_fit).filter_map(|file| fs::read(file).ok()).collect()
}

/// `context` and `cluster` override the files' choice. Empty if the files name no server.
pub fn server(files: &[Vec<u8>], context: Option<&str>, cluster: Option<&str>) -> String {
    let parsed = files.iter().map(|text| serde_saphyr::from_slice::<Option<Kubeconfig>>(text));
    let Ok(parsed) = parsed.collect::<Result<Vec<_>, _>>() else {
        // The engine may read what we cannot, so any change to the files must count as another cluster.
        return format!("unknown-{}", hex::encode(Sha256::digest(files.concat())));
    };
    let parsed: Vec<Kubeconfig> = parsed.into_iter().flatten().collect();
    Address::split(choose(&parsed, context, cluster).unwrap_or_default()).place()
}

/// The first file that has a setting or a name wins.
fn choose<'a>(files: &'a [Kubeconfig], context: Option<&str>, cluster: Option<&str>) -> Option<&'a str> {
    let current =
        files.iter().filter_map(|file| file.current_context.as_deref()).find(|name| !name.is_empty());
    let contexts = files.iter().flat_map(|file| file.contexts.iter().flatten());
    let clusters = files.iter().flat_map(|file| file.clusters.iter().flatten());
    let cluster = cluster.or_else(|| named(contexts, context.or(current)?)?.cluster.as_deref())?;
    named(clusters, cluster)?.server.as_deref()
}

fn named<'a>(mut entries: impl Iterator<Item = &'a Entry>, name: &str) -> Option<&'a Details> {
    entries.find(|entry| entry.name.as_deref() == Some(name))?.cluster.as_ref()
}
