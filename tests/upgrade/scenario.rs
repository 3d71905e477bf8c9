//! What each scenario is given: a namespace, an engine, a backend, and the upgrade to wait for.

use std::cell::Cell;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::rc::Rc;

use belay_tests::api::{merged, text};
use belay_tests::moto::{Locking, Moto};
use belay_tests::{Engine, TestNamespace};
use serde_json::{Value, json};
use tokio::sync::{mpsc, watch};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Backend {
    Managed,
    S3,
}

pub struct Scenario {
    pub ns: TestNamespace,
    pub engine: Engine,
    pub backend: Backend,
    /// The part of a spec that selects the scenario's state.
    state_spec: Value,
    moto: Rc<Moto>,
    preparing: Cell<Option<mpsc::Sender<()>>>,
    upgraded: watch::Receiver<bool>,
}

impl Scenario {
    pub async fn new(
        engine: Engine,
        backend: Backend,
        moto: Rc<Moto>,
        preparing: mpsc::Sender<()>,
        upgraded: watch::Receiver<bool>,
    ) -> Self {
        let ns = TestNamespace::new().await;
        let locking = if engine == Engine::Tofu { Locking::DynamoDb } else { Locking::LockFile };
        let state_spec = match backend {
            Backend::Managed => json!({"backendConfig": {"secretSuffix": "app"}}),
            Backend::S3 => moto.backend_for(&ns, &ns.name, locking).await,
        };
        Self { ns, engine, backend, state_spec, moto, preparing: Cell::new(Some(preparing)), upgraded }
    }

    /// Waits for the upgrade. The release runs until this call, and this checkout's code runs after it.
    pub async fn upgrade(&self) {
        drop(self.preparing.take());
        self.upgraded.clone().wait_for(|is_done| *is_done).await.unwrap();
    }

    /// Makes an object on the scenario's state. It is not retried, so that no failure is hidden by a second try.
    pub async fn create(&self, name: &str, code: &str, more: Value) {
        let spec = merged(self.state_spec.clone(), json!({"retryInterval": "1h"}));
        self.ns.create(name, self.engine, code, overlay(spec, more)).await;
    }

    /// Asks for a run, and asserts that it finds nothing to change.
    pub async fn assert_plans_no_changes(&self, name: &str) {
        let earlier = self.ns.status_when(name, "a status", |_| true).await;
        let status = self.ns.request_run(name).await;
        assert_ne!(status["lastRun"], earlier["lastRun"], "no run answered the request");
        let ready = belay_tests::condition(&status, "Ready");
        let is_unchanged =
            ["TerraformPlannedNoChanges", "NoDrift"].contains(&text(&ready["reason"]).as_str());
        assert!(ready["status"] == "True" && is_unchanged, "{ready}");
    }

    pub async fn state(&self) -> Option<Value> {
        match self.backend {
            Backend::Managed => self.ns.state("app").await,
            Backend::S3 => self.moto.object(&self.ns.name).await,
        }
    }

    pub async fn is_locked(&self) -> bool {
        match self.backend {
            Backend::Managed => self.ns.lock_holder("app").await.is_some(),
            Backend::S3 => self.moto.lock(&self.ns.name).await.is_some(),
        }
    }

    /// Each file with the time of its last write, so that one which was made again differs.
    pub fn files(&self) -> Vec<(PathBuf, i64, i64)> {
        let with_time = |file: PathBuf| {
            let metadata = file.metadata().unwrap();
            (file, metadata.mtime(), metadata.mtime_nsec())
        };
        self.ns.fake_cloud.files().into_iter().map(with_time).collect()
    }
}

/// The fields of both. Unlike `merged`, this keeps a null, which later removes a field from the default spec.
fn overlay(mut base: Value, more: Value) -> Value {
    base.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    base
}

/// The part of a spec that sets the text of `ONE_FILE`.
pub fn with_text(text: &str) -> Value {
    json!({"vars": [{"name": "text", "value": text}]})
}
