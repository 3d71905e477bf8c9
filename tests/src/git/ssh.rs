use std::fs;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use tempfile::TempDir;
use tokio::net::TcpListener;

use super::{Repositories, address, host, isolated, output_of};

const PROGRAMS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../.tools/sshd/bin");

pub struct KeyPair {
    pub private: String,
    pub public: String,
    directory: TempDir,
}

impl KeyPair {
    pub fn generate() -> Self {
        let directory = TempDir::new().unwrap();
        let mut keygen = isolated(Path::new(PROGRAMS).join("ssh-keygen"));
        output_of(keygen.args(["-t", "ed25519", "-N", "", "-C", "", "-f", "key"]).current_dir(&directory));
        let read = |name| fs::read_to_string(directory.path().join(name)).unwrap();
        Self { private: read("key"), public: read("key.pub"), directory }
    }

    fn file(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }
}

/// It offers passwords too, so that a client which may prompt would. It passes no GIT_PROTOCOL on, so that git
/// speaks its first protocol here and its second over HTTPS.
pub struct SshServer {
    pub host_key: KeyPair,
    /// The only client key that the server accepts.
    pub client_key: KeyPair,
    port: u16,
    user: String,
    root: PathBuf,
}

impl SshServer {
    pub async fn start(repositories: &Repositories) -> Self {
        let host_key = KeyPair::generate();
        let client_key = KeyPair::generate();
        let config = format!(
            "HostKey {:?}\nAuthorizedKeysFile {:?}\nStrictModes no\nDisableForwarding yes\nPermitUserRC no\n\
             ForceCommand git shell -c \"$SSH_ORIGINAL_COMMAND\"\n",
            host_key.file("key"),
            client_key.file("key.pub"),
        );
        fs::write(host_key.file("sshd_config"), config).unwrap();
        fs::write(host_key.file("passwd"), "git:x:1000:1000::/:/bin/sh\n").unwrap();
        let is_root = nix::unistd::geteuid().is_root();
        let user = if is_root { "git".to_owned() } else { output_of(isolated("id").arg("-un")) };

        let listener = TcpListener::bind((address(), 0)).await.unwrap();
        let port = listener.local_addr().unwrap().port();
        let directory = host_key.file("");
        // One sshd for each connection, as under inetd, leaves no daemon to stop and no port to race for.
        tokio::spawn(async move {
            loop {
                let socket = listener.accept().await.unwrap().0.into_std().unwrap();
                socket.set_nonblocking(false).unwrap();
                let mut sshd = tokio::process::Command::from(unprivileged_sshd(is_root));
                sshd.args(["-i", "-e", "-f"]).arg(directory.join("sshd_config")).current_dir(&directory);
                sshd.stdin(OwnedFd::from(socket.try_clone().unwrap())).stdout(OwnedFd::from(socket));
                sshd.stderr(Stdio::null()).spawn().unwrap();
            }
        });
        Self { host_key, client_key, port, user, root: repositories.path() }
    }

    pub fn url(&self, name: &str) -> String {
        format!("ssh://{}@{}:{}{}", self.user, host(), self.port, self.root.join(name).display())
    }

    /// A known_hosts line that gives `key` as this server's host key.
    pub fn known_host(&self, key: &KeyPair) -> String {
        format!("[{}]:{} {}", address(), self.port, key.public)
    }
}

/// As root, sshd would need an account and a directory on the machine. So root becomes a user that exists only in
/// namespaces of its own.
fn unprivileged_sshd(is_root: bool) -> Command {
    let sshd = Path::new(PROGRAMS).join("sshd");
    if !is_root {
        return isolated(sshd);
    }
    let script =
        "mount --no-mtab --bind passwd /etc/passwd && exec unshare --map-user=1000 --map-group=1000 \"$@\"";
    let mut command = isolated("unshare");
    command.args(["--mount", "sh", "-c", script, "sh"]).arg(sshd);
    command
}
