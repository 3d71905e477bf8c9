//! An S3 backend on a moto server that pods can reach.

use belay_test_support::moto::{self, S3};
pub use belay_test_support::moto::{Locking, SECRET_KEY};
use serde_json::{Value, json};
use tokio::task::spawn_blocking;

use crate::api;

pub struct Moto {
    pub url: String,
    s3: S3,
    _server: moto::Moto,
}

impl Moto {
    pub async fn start() -> Self {
        let server = moto::Moto::start(&crate::host()).await;
        let address = server.address().to_owned();
        let s3 = spawn_blocking(move || S3::create(&address)).await.unwrap();
        Self { url: s3.url(), s3, _server: server }
    }

    /// The backend's settings, as a Secret or `-backend-config` gives them.
    pub fn settings(&self, key: &str, locking: Locking) -> Value {
        self.s3.settings(key, locking).into_iter().collect()
    }

    /// Puts the settings into a Secret, and returns the part of a spec that uses them.
    pub async fn backend_for(&self, ns: &crate::TestNamespace, key: &str, locking: Locking) -> Value {
        ns.api.create(api::SECRET, "s3", json!({"stringData": self.settings(key, locking)})).await;
        json!({
            "backendConfig": {"customConfiguration": "backend \"s3\" {}"},
            "backendConfigsFrom": [{"kind": "Secret", "name": "s3"}],
        })
    }

    pub async fn object(&self, key: &str) -> Option<Value> {
        let content = self.call(key, S3::get).await?;
        Some(serde_json::from_str(&content).unwrap())
    }

    /// Writes the object, or deletes it if `content` is `None`.
    pub async fn put_object(&self, key: &str, content: Option<&Value>) {
        match content.map(Value::to_string) {
            Some(content) => self.call(key, move |s3, key| s3.put(key, &content)).await,
            None => self.call(key, S3::delete).await,
        }
    }

    /// The description of the lock on a state, if the lock is held.
    pub async fn lock(&self, key: &str) -> Option<String> {
        self.call(key, S3::lock_info).await
    }

    /// Makes a request on another thread, because this thread also runs the test's own servers.
    async fn call<T: Send + 'static>(
        &self,
        key: &str,
        request: impl FnOnce(&S3, &str) -> T + Send + 'static,
    ) -> T {
        let s3 = self.s3.clone();
        let key = key.to_owned();
        spawn_blocking(move || request(&s3, &key)).await.unwrap()
    }
}
