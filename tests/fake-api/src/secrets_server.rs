//! An API server on loopback that holds Secrets in memory, and fails the creates that a test tells it to.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use axum::extract::{DefaultBodyLimit, Path, State};
use axum::http::{StatusCode, Uri};
use axum::routing::get;
use axum::{Router, serve};
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::Secret;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::{Api, Client, ResourceExt};
use serde_json::json;
use tokio::net::TcpListener;

#[derive(Default)]
pub struct Shared<T>(parking_lot::Mutex<T>);

impl<T> Shared<T> {
    pub fn with<R>(&self, use_it: impl FnOnce(&mut T) -> R) -> R {
        use_it(&mut self.0.lock())
    }
}

type Response = (StatusCode, String);

#[derive(Default)]
pub struct Contents {
    pub secrets: BTreeMap<String, Secret>,
    /// The code and reason for each of the next creates, which then store nothing.
    pub failures: VecDeque<(u16, &'static str)>,
}

pub struct ApiServer {
    pub secrets: Api<Secret>,
    pub contents: Arc<Shared<Contents>>,
}

impl ApiServer {
    pub async fn start() -> Self {
        let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
        let contents = Arc::new(Shared::default());
        let routes = Router::new()
            .route("/api/v1/namespaces/belay/secrets", get(list).post(create))
            .route("/api/v1/namespaces/belay/secrets/{name}", get(read).patch(read).delete(delete))
            .layer(DefaultBodyLimit::disable())
            .with_state(Arc::clone(&contents));
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        tokio::spawn(async move { serve(listener, routes).await });
        let client = Client::try_from(kube::Config::new(url.parse().unwrap())).unwrap();
        Self { secrets: Api::namespaced(client, "belay"), contents }
    }

    pub fn fail_creates(&self, times: usize, code: u16, reason: &'static str) {
        self.contents.with(|contents| contents.failures.extend(vec![(code, reason); times]));
    }

    /// Moves every time in the Secrets' metadata into the past.
    pub fn let_time_pass(&self, time: SignedDuration) {
        self.change_each(|secret| {
            secret.metadata.creation_timestamp.as_mut().unwrap().0 -= time;
            for value in secret.annotations_mut().values_mut() {
                if let Ok(at) = value.parse::<Timestamp>() {
                    *value = (at - time).to_string();
                }
            }
        });
    }

    /// Creates every Secret anew, from a backup of this age.
    pub fn restore_from_backup(&self, age: SignedDuration) {
        self.let_time_pass(age);
        self.change_each(|secret| secret.metadata.creation_timestamp = Some(Time(Timestamp::now())));
    }

    pub fn change_each(&self, change: impl FnMut(&mut Secret)) {
        self.contents.with(|contents| contents.secrets.values_mut().for_each(change));
    }

    pub fn names(&self) -> Vec<String> {
        self.contents.with(|contents| contents.secrets.keys().cloned().collect())
    }
}

fn failure(code: u16, reason: &str) -> Response {
    let status = json!({"status": "Failure", "code": code, "reason": reason, "message": reason});
    (StatusCode::from_u16(code).unwrap(), status.to_string())
}

fn found(secret: Option<Secret>) -> Response {
    match secret {
        Some(secret) => (StatusCode::OK, json!(secret).to_string()),
        None => failure(404, "NotFound"),
    }
}

async fn create(State(contents): State<Arc<Shared<Contents>>>, body: String) -> Response {
    let mut secret: Secret = serde_json::from_str(&body).unwrap();
    secret.metadata.creation_timestamp = Some(Time(Timestamp::now()));
    secret.metadata.resource_version = Some("1".to_owned());
    contents.with(|contents| {
        if let Some((code, reason)) = contents.failures.pop_front() {
            return failure(code, reason);
        }
        if contents.secrets.contains_key(&secret.name_any()) {
            return failure(409, "AlreadyExists");
        }
        contents.secrets.insert(secret.name_any(), secret.clone());
        found(Some(secret))
    })
}

async fn read(State(contents): State<Arc<Shared<Contents>>>, Path(name): Path<String>) -> Response {
    found(contents.with(|contents| contents.secrets.get(&name).cloned()))
}

async fn delete(State(contents): State<Arc<Shared<Contents>>>, Path(name): Path<String>) -> Response {
    found(contents.with(|contents| contents.secrets.remove(&name)))
}

/// Understands selectors of the form `key=value,key=value`.
async fn list(State(contents): State<Arc<Shared<Contents>>>, uri: Uri) -> Response {
    let url = reqwest::Url::parse(&format!("http://localhost{uri}")).unwrap();
    let query: BTreeMap<_, _> = url.query_pairs().collect();
    let wanted: Vec<_> = query["labelSelector"].split(',').filter_map(|pair| pair.split_once('=')).collect();
    let matches = |secret: &&Secret| {
        wanted.iter().all(|(key, value)| secret.labels().get(*key).is_some_and(|label| label == value))
    };
    let items: Vec<_> =
        contents.with(|contents| contents.secrets.values().filter(matches).cloned().collect());
    (StatusCode::OK, json!({"metadata": {}, "items": items}).to_string())
}
