//! The built `belay`, run as a user would.

use std::process::Stdio;

use serde_json::Value;
use tempfile::NamedTempFile;
use tokio::process::{Child, Command};

use crate::{POLLER, TestNamespace, until};

pub struct Belay {
    flags: Vec<String>,
}

/// A command that runs in the background. Its standard output and standard error go to one file.
pub struct Running {
    child: Child,
    output: NamedTempFile,
}

impl Belay {
    pub fn as_admin(ns: &TestNamespace) -> Self {
        Self { flags: vec![format!("--namespace={}", ns.name)] }
    }

    /// Acts as a user who has the example Role in this namespace, and no other permission.
    pub async fn as_tenant(ns: &TestNamespace) -> Self {
        let role = concat!(env!("CARGO_MANIFEST_DIR"), "/../deploy/examples/operator-role.yaml");
        let user = format!("operator-of-{}", ns.name);
        let kubectl = async |arguments: &[&str]| {
            let output =
                Command::new("kubectl").args(["--namespace", &ns.name]).args(arguments).output().await;
            output.unwrap().status.success()
        };
        assert!(kubectl(&["apply", "--filename", role]).await);
        assert!(
            kubectl(&["create", "rolebinding", "operator", "--role=belay-operator", "--user", &user]).await
        );
        let is_allowed =
            async || kubectl(&["auth", "can-i", "get", "terraforms", "--as", &user]).await.then_some(());
        until("the binding to take effect", is_allowed).await;
        Self { flags: vec![format!("--namespace={}", ns.name), format!("--as={user}")] }
    }

    /// Returns the standard output of a command that must succeed. `line` is split at spaces.
    pub async fn ok(&self, line: &str) -> String {
        self.finish(0, line).await.0
    }

    pub async fn json(&self, line: &str) -> Value {
        serde_json::from_str(&self.ok(line).await).unwrap()
    }

    /// Asserts the exit code, and returns everything that the command printed.
    pub async fn exits(&self, code: i32, line: &str) -> String {
        let (stdout, stderr) = self.finish(code, line).await;
        stdout + &stderr
    }

    /// Returns the exit code and the standard output, and asserts nothing.
    pub async fn attempt(&self, line: &str) -> (Option<i32>, String) {
        let output = self.output(line).await;
        (output.status.code(), String::from_utf8(output.stdout).unwrap())
    }

    pub fn spawn(&self, line: &str) -> Running {
        let output = NamedTempFile::new().unwrap();
        let file = std::fs::File::options().append(true).open(output.path()).unwrap();
        let child = self.command(line).stdout(file.try_clone().unwrap()).stderr(file).spawn().unwrap();
        Running { child, output }
    }

    pub fn command(&self, line: &str) -> Command {
        let binary = std::env::current_exe().unwrap().parent().unwrap().with_file_name("belay");
        let mut command = Command::new(binary);
        command.args(&self.flags).args(line.split(' ')).stdin(Stdio::null()).kill_on_drop(true);
        command
    }

    async fn output(&self, line: &str) -> std::process::Output {
        let output = tokio::time::timeout(POLLER.timeout, self.command(line).output()).await;
        output.unwrap_or_else(|_| panic!("belay {line} hangs")).unwrap()
    }

    async fn finish(&self, code: i32, line: &str) -> (String, String) {
        let output = self.output(line).await;
        let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        println!("$ belay {line}\n{stdout:.3000}{stderr}");
        assert_eq!(output.status.code(), Some(code), "belay {line}");
        assert!(!stdout.contains('\x1b') && !stderr.contains('\x1b'), "belay {line} printed an escape");
        (stdout, stderr)
    }
}

impl Running {
    pub fn text(&self) -> String {
        String::from_utf8_lossy(&std::fs::read(self.output.path()).unwrap()).into_owned()
    }

    pub async fn prints(&self, words: &str) -> String {
        until(&format!("belay to print {words:?}"), async || {
            Some(self.text()).filter(|text| text.contains(words))
        })
        .await
    }

    /// Asserts the exit code, and returns everything that the command printed.
    pub async fn exits(mut self, code: i32) -> String {
        let status = until("belay to exit", async || self.child.try_wait().unwrap()).await;
        assert_eq!(status.code(), Some(code));
        self.text()
    }

    pub fn interrupt(&self) {
        let pid = nix::unistd::Pid::from_raw(self.child.id().unwrap().cast_signed());
        nix::sys::signal::kill(pid, nix::sys::signal::Signal::SIGINT).unwrap();
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        println!("{}", self.text());
    }
}

/// Asserts that `text` has each of `parts`, in this order.
#[track_caller]
pub fn has(text: &str, parts: &[&str]) {
    parts.iter().fold(text, |rest, part| {
        rest.split_once(part).unwrap_or_else(|| panic!("{part:?} is missing or out of order in:\n{text}")).1
    });
}
