//! Real Git servers: git-http-backend behind TLS, and sshd. Both serve one directory of repositories, until the test's
//! runtime ends.

mod https;
mod ssh;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

pub use self::https::{HttpsServer, TOKEN};
pub use self::ssh::{KeyPair, SshServer};

pub struct Repositories(TempDir);

impl Default for Repositories {
    fn default() -> Self {
        Self(TempDir::new().unwrap())
    }
}

impl Repositories {
    pub fn path(&self) -> PathBuf {
        self.0.path().to_owned()
    }

    /// Commits `files` on top of what is there, making the repository if need be. Returns the commit's id.
    pub fn commit(&self, name: &str, files: &[(&str, &str)]) -> String {
        let directory = self.path().join(name);
        for (file, text) in files {
            fs::create_dir_all(directory.join(file).parent().unwrap()).unwrap();
            fs::write(directory.join(file), text).unwrap();
        }
        self.git(name, &["init", "--initial-branch=main"]);
        self.git(name, &["add", "--ignore-removal", "."]);
        self.git(name, &["commit", "--allow-empty", "--message=Change"]);
        self.git(name, &["rev-parse", "HEAD"])
    }

    /// Commits a submodule at `path`, or moves it to another commit. Returns the new commit's id.
    pub fn commit_submodule(&self, name: &str, path: &str, url: &str, id: &str) -> String {
        for (key, value) in [("path", path), ("url", url)] {
            self.git(name, &["config", "--file=.gitmodules", &format!("submodule.{path}.{key}"), value]);
        }
        self.git(name, &["update-index", "--add", "--cacheinfo", &format!("160000,{id},{path}")]);
        self.commit(name, &[])
    }

    pub fn git(&self, name: &str, arguments: &[&str]) -> String {
        let mut git = isolated("git");
        git.args(["-c", "user.name=Test", "-c", "user.email=test@belay.test"]).args(arguments);
        output_of(git.current_dir(self.path().join(name)))
    }
}

/// Where the servers listen. A test without a cluster uses loopback.
fn address() -> String {
    std::env::var("BELAY_TEST_HOST").unwrap_or_else(|_| "127.0.0.1".to_owned())
}

/// The address as the host of a URL, with brackets for IPv6.
fn host() -> String {
    let host = address();
    if host.contains(':') { format!("[{host}]") } else { host }
}

/// A command that ignores the environment and the Git configuration of the user who runs the tests.
fn isolated(program: impl AsRef<Path>) -> Command {
    let mut command = Command::new(program.as_ref());
    command.env_clear().env("PATH", std::env::var_os("PATH").unwrap()).env("GIT_CONFIG_NOSYSTEM", "1");
    command
}

fn output_of(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap().trim().to_owned()
}
