//! Reads the Secrets that the release stored, and builds from them what a controller would send.

use std::collections::BTreeMap;
use std::fs;
use std::io::Read;
use std::path::{Path, PathBuf};

use base64::prelude::{BASE64_STANDARD, Engine as _};
use belay_proto::{Blob, Engine, JournalEntry, LockInfo, LockStatus, RunSpec};
use bytes::Bytes;
use flate2::read::GzDecoder;
use prost::Message;
use serde_json::Value;

use crate::support::job::Job;
use crate::support::state::json;

/// The controller's bundle of a run's inputs.
#[derive(Message)]
struct Inputs {
    #[prost(message, required, tag = "1")]
    spec: RunSpec,
    #[prost(bytes = "bytes", tag = "2")]
    variables: Bytes,
}

pub fn path(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/fixtures/775f34c").join(name)
}

pub fn document(name: &str, engine: Engine) -> Value {
    let engine = if engine == Engine::Tofu { "tofu" } else { "terraform" };
    let secret = json(&fs::read(path(&format!("{name}-{engine}.json"))).unwrap());
    json(secret["stringData"]["document"].as_str().unwrap().as_bytes())
}

/// The content of each blob in a group. All are small enough for one Secret.
fn group(group: &Value) -> Vec<Bytes> {
    let files = fs::read_dir(path("blobs")).unwrap();
    let secrets = files.map(|file| json(&fs::read(file.unwrap().path()).unwrap()));
    secrets
        .filter(|secret| secret["metadata"]["labels"]["belay.dev/group"] == *group)
        .map(|secret| BASE64_STANDARD.decode(secret["data"]["chunk"].as_str().unwrap()).unwrap().into())
        .collect()
}

pub fn blob(reference: &Value) -> Bytes {
    group(&reference["group"]).pop().unwrap()
}

pub fn unpacked(reference: &Value) -> Bytes {
    gunzip(&blob(reference))
}

fn gunzip(packed: &[u8]) -> Bytes {
    let mut plain = Vec::new();
    GzDecoder::new(packed).read_to_end(&mut plain).unwrap();
    plain.into()
}

/// With the stored inputs of a run on managed state.
pub fn job(run: &Value) -> Job {
    let inputs = Inputs::decode(unpacked(&run["inputs"]["bundle"])).unwrap();
    Job { spec: inputs.spec, blobs: Vec::new(), schema_cache: None }
        .with_managed(|managed| managed.lock = Some(LockStatus::held_by_this_run(LockInfo::default())))
        .with_blob(Blob::Source, blob(&run["inputs"]["source"]))
        .with_blob(Blob::Variables, inputs.variables)
}

pub fn journal(run: &Value) -> Vec<u8> {
    let mut entries = BTreeMap::new();
    for batch in group(&run["id"]) {
        let mut batch = gunzip(&batch);
        while !batch.is_empty() {
            let entry = JournalEntry::decode_length_delimited(&mut batch).unwrap();
            entries.insert(entry.number, entry);
        }
    }
    entries.values().flat_map(Message::encode_length_delimited_to_vec).collect()
}
