//! OpenTofu or Terraform run outside Belay, as on a user's machine, with the `kubernetes` backend.

use std::process::{Output, Stdio};

use tempfile::TempDir;
use tokio::process::{Child, Command};

use crate::{Engine, TestNamespace};

pub struct LocalEngine {
    engine: Engine,
    dir: TempDir,
}

impl LocalEngine {
    pub fn new(ns: &TestNamespace, engine: Engine, suffix: &str, code: &str) -> Self {
        let dir = TempDir::new().unwrap();
        let kubeconfig = std::env::var("KUBECONFIG").unwrap();
        let settings =
            serde_json::json!({"secret_suffix": suffix, "namespace": ns.name, "config_path": kubeconfig});
        let backend = serde_json::json!({"terraform": {"backend": {"kubernetes": settings}}});
        std::fs::write(dir.path().join("backend.tf.json"), backend.to_string()).unwrap();
        std::fs::write(dir.path().join("main.tf"), code).unwrap();
        Self { engine, dir }
    }

    pub fn file(&self, name: &str) -> String {
        std::fs::read_to_string(self.dir.path().join(name)).unwrap()
    }

    pub async fn attempt(&self, arguments: &[&str]) -> Output {
        self.spawn(arguments).wait_with_output().await.unwrap()
    }

    /// Asserts that the command succeeds, and returns its standard output.
    pub async fn run(&self, arguments: &[&str]) -> String {
        let output = self.attempt(arguments).await;
        assert!(output.status.success(), "{arguments:?}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }

    pub fn spawn(&self, arguments: &[&str]) -> Child {
        let mut command = Command::new(self.engine.name());
        command
            .args(arguments)
            .current_dir(self.dir.path())
            .env("TF_CLI_ARGS", "-no-color")
            .kill_on_drop(true);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
    }
}
