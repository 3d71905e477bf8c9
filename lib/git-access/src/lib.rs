//! Lets git, and the ssh that it starts, reach one host with credentials, as any uid and without a prompt.
//!
//! Credentials are files in a private directory. The environment only points there, so they are in no process's
//! arguments or variables. They are deleted when the [`Access`] is dropped.

mod https;
mod ssh;

use std::ffi::OsString;
use std::fs::{OpenOptions, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::Path;

use belay_proto::GitCredentials;
use belay_proto::git_credentials::Transport;
use tempfile::TempDir;

const PRIVATE_FILE: u32 = 0o600;
const PRIVATE_PROGRAM_OR_FOLDER: u32 = 0o700;

/// Whether the user's and the system's settings for git and ssh apply.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum OtherSettings {
    /// They apply unless the credentials override them.
    Kept,
    Ignored,
}

pub struct Access {
    environment: Vec<(&'static str, OsString)>,
    folder: Folder,
}

impl Access {
    /// `parent` must be an absolute path, on a volume that lets programs run.
    pub fn new(
        parent: &Path,
        credentials: Option<&GitCredentials>,
        others: OtherSettings,
    ) -> io::Result<Self> {
        let folder = Folder::new(parent)?;
        let mut environment = Vec::new();
        let mut ssh_config = None;
        if let Some(GitCredentials { host, transport: Some(transport) }) = credentials {
            match transport {
                Transport::Https(https) => environment.push(https::configure(&folder, host, https, others)?),
                Transport::Ssh(ssh) => ssh_config = Some(ssh::configure(&folder, host, ssh, others)?),
            }
        }
        environment.extend(ssh::wrap(&folder, ssh_config.as_deref(), others)?);
        if others == OtherSettings::Ignored {
            let settings = [("GIT_CONFIG_NOSYSTEM", "1"), ("GIT_CONFIG_GLOBAL", "/dev/null")];
            environment.extend(settings.map(|(name, value)| (name, value.into())));
        }
        environment.push(("GIT_TERMINAL_PROMPT", "0".into()));
        Ok(Self { environment, folder })
    }

    pub fn folder(&self) -> &Path {
        self.folder.0.path()
    }

    /// The environment for git, or for a program that starts git.
    pub fn environment(&self) -> impl Iterator<Item = (&'static str, &OsString)> {
        self.environment.iter().map(|(name, value)| (*name, value))
    }
}

struct Folder(TempDir);

impl Folder {
    fn new(parent: &Path) -> io::Result<Self> {
        let private = Permissions::from_mode(PRIVATE_PROGRAM_OR_FOLDER);
        tempfile::Builder::new().prefix("git-access-").permissions(private).tempdir_in(parent).map(Self)
    }

    /// Returns the file's path.
    fn write(&self, name: &str, mode: u32, content: impl AsRef<[u8]>) -> io::Result<String> {
        let path = self.0.path().join(name);
        OpenOptions::new()
            .write(true)
            .create_new(true)
            .mode(mode)
            .open(&path)?
            .write_all(content.as_ref())?;
        Ok(path.to_string_lossy().into_owned())
    }
}

fn shell_word(text: &str) -> String {
    format!("'{}'", text.replace('\'', r"'\''"))
}

/// Quotes a value for the configuration files of both git and ssh.
fn config_string(text: &str) -> String {
    format!("\"{}\"", text.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n"))
}

#[cfg(test)]
mod tests;
