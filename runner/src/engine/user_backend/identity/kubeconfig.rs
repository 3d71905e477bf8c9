//! Finds the server that a kubeconfig selects. The same file selects another cluster after `kubectl config
//! use-context`.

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

/// Skips missing files, as the engine does, and named pipes, whose content only one reader gets.
pub fn read(files: impl Iterator<Item = PathBuf>) -> Vec<Vec<u8>> {
    let is_fit = |file: &PathBuf| fs::metadata(file).is_ok_and(|it| it.is_file() && it.len() <= MAX_BYTES);
    files.filter(is_fit).filter_map(|file| fs::read(file).ok()).collect()
}

/// `context` and `cluster` override the files' choice. Empty if the files name no server.
pub fn server(files: &[Vec<u8>], context: Option<&str>, cluster: Option<&str>) -> String {
    let parsed = files.iter().map(|text| serde_saphyr::from_slice::<Option<Kubeconfig>>(text));
    let Ok(parsed) = parsed.collect::<Result<Vec<_>, _>>() else {
        // The engine may be able to parse these files, so any change to them must count as a different cluster.
        return format!("unknown-{}", hex::encode(Sha256::digest(files.concat())));
    };
    let parsed: Vec<Kubeconfig> = parsed.into_iter().flatten().collect();
    Address::split(choose(&parsed, context, cluster).unwrap_or_default()).host_and_path()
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
