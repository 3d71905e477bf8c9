//! A user's directory. Its state is on an http backend, because Terraform writes a local one after every resource,
//! and a kill would then lose nothing.

use std::fs::{self, File};
use std::path::PathBuf;
use std::process::{Child, Command};
use std::time::Duration;

use belay_proto::Engine;
use belay_test_support::Poller;
use nix::unistd::Pid;
use serde_json::Value;
use tempfile::TempDir;

use crate::support::http_backend::HttpBackend;

/// Each start of this provider takes seconds of CPU, and a run has many.
const POLLER: Poller = Poller { timeout: Duration::from_secs(900), ..Poller::LOCAL };

pub struct Folder {
    dir: TempDir,
    engine: &'static str,
    backend: HttpBackend,
}

/// Killed when dropped.
pub struct Started(Child);

impl Folder {
    pub fn new(engine: Engine, module: &str) -> Self {
        let engine = if engine == Engine::Tofu { "tofu" } else { "terraform" };
        let folder = Self { dir: tempfile::tempdir().unwrap(), engine, backend: HttpBackend::start() };
        let settings = folder.backend.config().settings.into_iter();
        let settings: String = settings.map(|it| format!("{} = {:?}\n", it.key, it.value)).collect();
        let backend = format!("terraform {{\n backend \"http\" {{\n{settings}}}\n}}\n");
        fs::create_dir(folder.path("module")).unwrap();
        fs::write(folder.path("module/main.tf"), backend + module).unwrap();
        folder
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    pub fn log(&self) -> String {
        fs::read_to_string(self.path("log")).unwrap()
    }

    pub fn apply(&self) -> Started {
        let log = File::create(self.path("log")).unwrap();
        let inherited = ["PATH", "TF_CLI_CONFIG_FILE"].map(|name| (name, std::env::var(name).unwrap()));
        let mut command = Command::new(env!("CARGO_BIN_EXE_belay-runner"));
        command.args(["once", "--dir=module", "--journal-dir=journal", "--termination-log=message"]);
        command.args(["--engine", self.engine, "apply"]);
        command.current_dir(self.dir.path()).stdout(log.try_clone().unwrap()).stderr(log);
        command.env_clear().envs(inherited).envs(["HOME", "TMPDIR"].map(|name| (name, self.dir.path())));
        command
            .env("CHECKPOINT_DISABLE", "1")
            .env("AWS_EC2_METADATA_DISABLED", "true")
            .envs([crate::CACHED_PROVIDERS]);
        Started(command.spawn().unwrap())
    }

    pub async fn while_running(&self, run: &mut Started, what: &str, holds: impl Fn() -> bool) {
        POLLER
            .poll(what, async || {
                assert_eq!(run.0.try_wait().unwrap(), None, "ended before {what}: {}", self.log());
                holds().then_some(())
            })
            .await;
    }

    /// The type of each object in the stored state, sorted, with its status if it has one.
    pub fn objects(&self) -> Vec<String> {
        let state: Value = serde_json::from_slice(&self.backend.store().state).unwrap_or_default();
        let mut objects = Vec::new();
        for resource in state["resources"].as_array().into_iter().flatten() {
            for instance in resource["instances"].as_array().unwrap() {
                let status = instance["status"].as_str().map(|it| format!(" {it}")).unwrap_or_default();
                objects.push(format!("{}{status}", resource["type"].as_str().unwrap()));
            }
        }
        objects.sort();
        objects
    }
}

impl Started {
    pub fn pid(&self) -> Pid {
        Pid::from_raw(self.0.id().cast_signed())
    }

    pub async fn code(&mut self) -> i32 {
        POLLER.poll("the exit", async || self.0.try_wait().unwrap()).await.code().unwrap()
    }
}

impl Drop for Started {
    fn drop(&mut self) {
        let _ = self.0.kill();
        self.0.wait().unwrap();
    }
}
