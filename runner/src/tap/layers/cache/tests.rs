use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use belay_proto::SchemaCache;
use http_body_util::Full;
use prost::Message;
use tonic::body::Body;
use tower::service_fn;

use super::*;
use crate::schema::SchemaStore;
use crate::schema_cache::RunCache;

const AWS: &str = "registry.opentofu.org/hashicorp/aws";
const SCHEMA: &str = "/tfplugin5.Provider/GetSchema";
const PREPARE: &str = "/tfplugin5.Provider/PrepareProviderConfig";

fn encoded(number: u32, content: impl AsRef<[u8]>) -> Vec<u8> {
    let mut encoded = Vec::new();
    prost::encoding::bytes::encode(number, &content.as_ref().to_vec(), &mut encoded);
    encoded
}

fn diagnostic(severity: u8, summary: &str) -> Vec<u8> {
    encoded(DIAGNOSTICS, [vec![1 << 3, severity], encoded(2, summary)].concat())
}

fn schemas(names: [&str; 2]) -> Vec<u8> {
    [encoded(2, names[0]), encoded(2, names[1]), encoded(SERVER_CAPABILITIES, [1 << 3, 1, 2 << 3, 1])]
        .concat()
}

fn call(path: &str, message: &[u8]) -> Call {
    let request = http::Request::post(path).body(Body::new(Full::new(wire::frame(message)))).unwrap();
    Call { method: Method::of(path), apply: None, request }
}

struct Run {
    cache: RunCache,
    environment: &'static str,
}

impl Run {
    fn new(known: SchemaCache) -> Self {
        Self { cache: RunCache::new(known), environment: "" }
    }

    /// Returns what the engine gets, and whether the provider was asked.
    async fn ask(&self, path: &str, request: &[u8], reply: &[u8]) -> (Vec<u8>, bool) {
        let (calls, reply) = (Arc::new(AtomicUsize::new(0)), wire::frame(reply));
        let counted = Arc::clone(&calls);
        let provider = service_fn(move |_| {
            counted.fetch_add(1, Ordering::Relaxed);
            std::future::ready(Ok(Answer::local(reply.clone())))
        });
        let answers = self.cache.for_provider(AWS, SchemaStore::default().checksum_of(AWS), self.environment);
        let connection = CacheLayer(answers).layer(CallService::new(provider));
        let answer = connection.oneshot(call(path, request)).await.unwrap();
        (answer.with_message().await.unwrap().0.unwrap().to_vec(), calls.load(Ordering::Relaxed) > 0)
    }
}

#[tokio::test]
async fn a_later_run_in_the_same_environment_does_not_ask_for_the_schema() {
    let (first, sorted) = (Run::new(SchemaCache::default()), schemas(["a", "b"]));
    assert_eq!(first.ask(SCHEMA, &[], &sorted).await, (sorted.clone(), true));
    let mut later = Run::new(first.cache.added().unwrap());
    assert_eq!(later.ask(SCHEMA, &[], &[]).await, (sorted, false));
    assert!(later.cache.added().is_none());

    later.environment = "other";
    assert!(later.ask(SCHEMA, &[], &schemas(["b", "a"])).await.1);
    assert_eq!(later.cache.known().answers.len(), 1);
}

#[tokio::test]
async fn what_may_differ_next_time_is_not_stored() {
    let run = Run::new(SchemaCache::default());
    run.ask(SCHEMA, &[], &encoded(2, "needs this call")).await;
    run.ask(SCHEMA, &[], &encoded(SERVER_CAPABILITIES, [2 << 3, 0])).await;
    run.ask(SCHEMA, &[], &[schemas(["a", "b"]), encoded(SCHEMA_DIAGNOSTICS, "")].concat()).await;
    run.ask("/tfplugin6.Provider/GetResourceIdentitySchemas", &[], &diagnostic(1, "failed")).await;
    run.ask("/tfplugin5.Provider/GetFunctions", &[], &[]).await;
    run.ask(PREPARE, &[], &[diagnostic(2, "old"), diagnostic(1, "wrong")].concat()).await;
    assert!(run.cache.added().is_none());
}

#[tokio::test]
async fn a_validation_is_repeated_with_its_warnings_and_stores_no_credential() {
    let run = Run::new(SchemaCache::default());
    let (config, warning) = (encoded(CONFIG, "hunter2"), diagnostic(2, "hunter2 is deprecated"));
    let reply = [encoded(CONFIG, "hunter2, with defaults"), warning.clone()].concat();
    assert_eq!(run.ask(PREPARE, &config, &reply).await, (reply.clone(), true));
    assert_eq!(run.ask(PREPARE, &config, &[]).await, ([config, warning].concat(), false));
    assert!(run.ask(PREPARE, &encoded(CONFIG, "other"), &[]).await.1);

    let stored = run.cache.known();
    assert!(!String::from_utf8_lossy(&stored.encode_to_vec()).contains("hunter2"));
    assert!(stored.answers.iter().all(|answer| !answer.content.starts_with(&[0x1f, 0x8b, 8])));
}

#[tokio::test]
async fn a_damaged_answer_is_asked_again_and_replaced() {
    let first = Run::new(SchemaCache::default());
    let questions = [(SCHEMA, schemas(["a", "b"])), (PREPARE, diagnostic(2, "old"))];
    for (path, reply) in &questions {
        first.ask(path, &[], reply).await;
    }
    let mut damaged = first.cache.known();
    for answer in &mut damaged.answers {
        let mut content = answer.content.to_vec();
        content[14] ^= 1;
        answer.content = content.into();
    }
    let later = Run::new(damaged);
    for (path, reply) in questions {
        assert_eq!(later.ask(path, &[], &reply).await, (reply.clone(), true));
        assert_eq!(later.ask(path, &[], &[]).await, (reply, false));
    }
}

#[tokio::test]
async fn a_provider_that_is_needed_after_all_gets_the_schema_call_first() {
    const CONFIGURE: &str = "/tfplugin5.Provider/Configure";
    let run = Run::new(SchemaCache::default());
    run.ask(SCHEMA, &[], &schemas(["a", "b"])).await;
    let paths = Arc::new(parking_lot::Mutex::new(Vec::new()));
    let seen = Arc::clone(&paths);
    let provider = service_fn(move |call: Call| {
        seen.lock().push(call.request.uri().path().to_owned());
        std::future::ready(Ok(Answer::empty()))
    });
    let answers = run.cache.for_provider(AWS, SchemaStore::default().checksum_of(AWS), "");
    let connection = CacheLayer(answers).layer(CallService::new(provider));
    for (path, expected) in [(SCHEMA, 0), (CONFIGURE, 2), (CONFIGURE, 3)] {
        connection.clone().oneshot(call(path, &[])).await.unwrap();
        assert_eq!(*paths.lock(), [SCHEMA, CONFIGURE, CONFIGURE][..expected]);
    }
}
