//! The server's side of a remote run: a real engine on what was uploaded, with the state in a file.

use std::fs;
use std::process::Command;

use flate2::read::GzDecoder;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::state::json;

/// The engines skip this many lines of an apply's log.
const PREAMBLE: &str = "A worker\non loopback\nInitializing plugins and modules...\n";

pub struct Worker {
    dir: TempDir,
    program: &'static str,
    is_structured: bool,
}

impl Worker {
    pub fn new(program: &'static str, is_structured: bool, upload: &[u8], state: &[u8]) -> Self {
        let worker = Self { dir: tempfile::tempdir().unwrap(), program, is_structured };
        let path = |name| worker.dir.path().join(name);
        for entry in tar::Archive::new(GzDecoder::new(upload)).entries().unwrap() {
            let mut entry = entry.unwrap();
            // On another machine an absolute link would be broken.
            if !entry.link_name().unwrap().is_some_and(|target| target.is_absolute()) {
                entry.unpack_in(worker.dir.path()).unwrap();
            }
        }
        fs::write(path("zzzzz_override.tf"), "terraform {\n  backend \"local\" {}\n}\n").unwrap();
        fs::write(path("terraform.tfstate"), state).unwrap();
        let (code, log) = worker.run(&["init"]);
        assert_eq!(code, 0, "{log}");
        worker
    }

    /// Returns the exit code and the log, as `apply` does.
    pub fn plan(&self, options: &[String]) -> (i32, String) {
        let options: Vec<_> = options.iter().map(String::as_str).collect();
        self.logged(&[&["plan", "-detailed-exitcode", "-out=saved"], options.as_slice()].concat())
    }

    pub fn apply(&self) -> (i32, String) {
        self.logged(&["apply", "saved"])
    }

    pub fn state(&self) -> Vec<u8> {
        fs::read(self.dir.path().join("terraform.tfstate")).unwrap()
    }

    /// In the form that the engines render.
    pub fn redacted_plan(&self) -> Value {
        let [mut plan, schemas] = [["show", "-json", "saved"], ["providers", "schema", "-json"]]
            .map(|arguments| json(self.run(&arguments).1.as_bytes()));
        plan["plan_format_version"] = plan["format_version"].clone();
        plan["provider_format_version"] = schemas["format_version"].clone();
        plan["provider_schemas"] = schemas.get("provider_schemas").cloned().unwrap_or(json!({}));
        plan
    }

    fn logged(&self, arguments: &[&str]) -> (i32, String) {
        let form: &[&str] = if self.is_structured { &["-json"] } else { &[] };
        let (code, log) = self.run(&[&arguments[..1], form, &arguments[1..]].concat());
        (code, format!("{PREAMBLE}{log}"))
    }

    fn run(&self, arguments: &[&str]) -> (i32, String) {
        let output = Command::new(self.program)
            .args(arguments)
            .current_dir(self.dir.path())
            .env_clear()
            .envs(["PATH", "TF_CLI_CONFIG_FILE"].map(|name| (name, std::env::var(name).unwrap())))
            .envs([("CHECKPOINT_DISABLE", "1"), ("TF_INPUT", "0"), ("TF_IN_AUTOMATION", "1")])
            .env("HOME", self.dir.path())
            .output()
            .unwrap();
        (output.status.code().unwrap(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
    }
}
