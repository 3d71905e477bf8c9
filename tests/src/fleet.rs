//! Creates thousands of Ready objects without running each, by copying one object and all that is stored for it.
//!
//! This module depends on the stored formats. If it writes one wrongly, the copies start runs, which fails the test.

use std::collections::BTreeMap;
use std::io::{Read, Write};
use std::ops::Range;

use base64::prelude::{BASE64_STANDARD, Engine as _};
use futures::StreamExt;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::api::{self, Api, merged, text};
use crate::{Engine, TestNamespace, faults, until, usage};

/// The original's name. It has the same length as each copy's, so that it can be replaced in encoded messages.
const SEED: &str = "seed-xxxxx";
const CONCURRENCY: usize = 16;
/// The ConfigMap that all the objects take their variables from.
pub const SHARED_INPUT: &str = "shared";
pub const MODULE: &str =
    "variable \"text\" {}\nresource \"null_resource\" \"it\" {\n  triggers = { text = var.text }\n}\n";

pub struct Fleet<'a> {
    ns: &'a TestNamespace,
    object: Value,
    state: Value,
    record: String,
    history: String,
    bundle: Vec<u8>,
}

pub fn name(number: usize) -> String {
    format!("copy-{number:05}")
}

impl<'a> Fleet<'a> {
    /// Runs the original. The copies have `more` in their spec, which must not be an input.
    pub async fn seed(ns: &'a TestNamespace, more: Value) -> Self {
        ns.api.create(api::CONFIG_MAP, SHARED_INPUT, json!({"data": {"text": "first"}})).await;
        let spec = json!({"interval": "24h", "varsFrom": [{"kind": "ConfigMap", "name": SHARED_INPUT}]});
        ns.create(SEED, Engine::Tofu, MODULE, spec).await;
        ns.ready(SEED).await;
        let own = ns.controller();
        let object = ns.api.get(api::TERRAFORM, SEED).await.unwrap();
        let document = async |name: String| own.secret_text(&name, "document").await;
        let record = document(format!("belay-record-{}", text(&object["metadata"]["uid"]))).await;
        let blob = &serde_json::from_str::<Value>(&record).unwrap()["kept"]["bundle"];
        let packed = BASE64_STANDARD.decode(text(&blob["inline"])).unwrap();
        let mut bundle = Vec::new();
        flate2::read::GzDecoder::new(packed.as_slice()).read_to_end(&mut bundle).unwrap();
        Self {
            object: merged(object, json!({ "spec": more })),
            state: ns.api.get(api::SECRET, &format!("tfstate-default-{SEED}")).await.unwrap(),
            history: document(format!("belay-state-{:.32}", sum(identity(ns, SEED)))).await,
            ns,
            record,
            bundle,
        }
    }

    /// Adds copies. The controller must be stopped, or it would see incomplete ones.
    pub async fn grow(&self, numbers: Range<usize>) {
        futures::stream::iter(numbers)
            .for_each_concurrent(CONCURRENCY, |number| self.copy(name(number)))
            .await;
    }

    /// Gives each copy a history of `length` runs, without their status and their logs.
    pub async fn add_runs(&self, numbers: Range<usize>, length: usize) {
        let tenant = &self.ns.api;
        let seed_run = text(&self.object["status"]["lastRun"]);
        let original = tenant.get(api::RUN, &seed_run).await.unwrap().to_string();
        let add = async |name: String| {
            let uid = text(&tenant.get(api::TERRAFORM, &name).await.unwrap()["metadata"]["uid"]);
            let run = original.replace(SEED, &name).replace(&text(&self.object["metadata"]["uid"]), &uid);
            let last = seed_run.replace(SEED, &name);
            for run_name in (1..length).map(|number| format!("{name}-{number}")).chain([last.clone()]) {
                tenant.create(api::RUN, &run_name, fresh(&run.replace(&last, &run_name))).await;
            }
        };
        futures::stream::iter(numbers).for_each_concurrent(CONCURRENCY, |number| add(name(number))).await;
    }

    /// The resource version of each object, by name.
    pub async fn versions(&self) -> BTreeMap<String, String> {
        let all = self.ns.api.of(api::TERRAFORM).list_metadata(&Default::default()).await.unwrap();
        all.into_iter().map(|it| (it.metadata.name.unwrap(), it.metadata.resource_version.unwrap())).collect()
    }

    async fn copy(&self, name: String) {
        let tenant = &self.ns.api;
        let own = self.ns.controller();
        let renamed = |original: &Value| fresh(&original.to_string().replace(SEED, &name));
        let mut object = tenant.create_and_get(api::TERRAFORM, &name, renamed(&self.object)).await;
        object["status"] = renamed(&self.object)["status"].take();
        let uid = text(&object["metadata"]["uid"]);
        tenant.replace_status(api::TERRAFORM, object).await;
        let state_name = format!("tfstate-default-{name}");
        let state = tenant.create_and_get(api::SECRET, &state_name, renamed(&self.state)).await;

        let mut bundle = self.bundle.clone();
        let at = bundle.windows(SEED.len()).position(|part| part == SEED.as_bytes()).unwrap();
        bundle[at..at + SEED.len()].copy_from_slice(name.as_bytes());
        let mut packed = flate2::write::GzEncoder::new(Vec::new(), Default::default());
        packed.write_all(&bundle).unwrap();
        let packed = packed.finish().unwrap();

        let original: Value = serde_json::from_str(&self.record).unwrap();
        let inputs = &original["kept"];
        let identity = identity(self.ns, &name);
        let parts = [sum(&bundle), text(&inputs["codeDigest"]), text(&inputs["revision"]), identity.clone()];
        let key = format!("{:.32}", sum(&identity));
        let changes = [
            (json!(SEED), name.clone()),
            (original["uid"].clone(), uid.clone()),
            (original["claim"].clone(), key.clone()),
            (inputs["fingerprint"].clone(), sum(parts.join("\n"))),
            (inputs["bundle"]["sha256"].clone(), sum(&packed)),
            (inputs["bundle"]["inline"].clone(), BASE64_STANDARD.encode(&packed)),
        ];
        let adapted = |stored: &str| {
            changes.iter().fold(stored.to_owned(), |stored, (old, new)| stored.replace(&text(old), new))
        };
        let mut record: Value = serde_json::from_str(&adapted(&self.record)).unwrap();
        record["stateSeen"] = state["metadata"]["resourceVersion"].clone();
        // Or the controller would take the outputs from the state again, and write the record.
        record["outputs"]["stateSeen"] = record["stateSeen"].clone();
        store(&own, "record", &uid, "4", record.to_string()).await;
        store(&own, "state", &key, "1", adapted(&self.history)).await;
        let owner = json!({"namespace": self.ns.name, "name": name, "uid": uid});
        store(&own, "owner", &key, "1", owner.to_string()).await;
    }
}

/// Secrets of 2 KiB that no object refers to.
pub async fn add_unrelated_secrets(ns: &TestNamespace, count: usize) {
    let create = async |number: usize| {
        let secret = json!({"stringData": {"key": sum(number.to_string()).repeat(32)}});
        ns.api.create(api::SECRET, &format!("unrelated-{number}"), secret).await;
    };
    futures::stream::iter(0..count).for_each_concurrent(CONCURRENCY, create).await;
}

/// Waits until the leader has reconciled every object, and returns its pod.
pub async fn caught_up(ns: &TestNamespace) -> Value {
    loop {
        let leader = faults::leader(ns).await;
        let left =
            until("the leader's metrics", async || usage::metric(&leader, "belay_objects_to_review").await);
        if left.await == 0.0 {
            return leader;
        }
        // Scrapes are spaced out, because each is expensive with this many objects.
        tokio::time::sleep(std::time::Duration::from_secs(2)).await;
    }
}

async fn store(own: &Api, kind: &str, key: &str, format: &str, document: String) {
    let secret = json!({
        "metadata": {"labels": {"belay.dev/kind": kind}},
        "stringData": {"format": format, "document": document},
    });
    own.create(api::SECRET, &format!("belay-{kind}-{key}"), secret).await;
}

/// Parses an object, and removes the metadata that the API server assigned to it.
fn fresh(original: &str) -> Value {
    let given =
        json!({"uid": null, "resourceVersion": null, "managedFields": null, "creationTimestamp": null});
    merged(serde_json::from_str(original).unwrap(), json!({ "metadata": given }))
}

fn identity(ns: &TestNamespace, name: &str) -> String {
    format!("{}/tfstate-default-{name}", ns.name)
}

fn sum(bytes: impl AsRef<[u8]>) -> String {
    hex::encode(Sha256::digest(bytes))
}
