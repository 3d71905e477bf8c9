//! A server process that never outlives the test process.

use std::fs::{self, File};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use crate::eventually;

/// The server runs under a shell, which stops the server and deletes its directory when the shell's standard input
/// closes. That happens when this value is dropped or, for a static, when the test process exits.
pub struct Server {
    /// The server's working directory. Its output is in the file `log` there.
    pub dir: PathBuf,
    /// The rest of the log line in which the server said that it was ready.
    pub ready_line: String,
    _shell: Child,
}

impl Server {
    /// Runs `script`, as `user` if one is given, and waits for `ready` to appear in its output.
    /// In the script, `$0` is the server's directory.
    pub async fn start(script: &str, ready: &str, user: Option<u32>) -> Self {
        let dir = tempfile::tempdir().unwrap().keep();
        let log_path = dir.join("log");
        let log = File::create(&log_path).unwrap();
        let mut shell = Command::new("sh");
        shell.arg("-c").arg(format!("({script}) & read -r _; kill $!; wait; rm -r \"$0\"")).arg(&dir);
        shell.current_dir(&dir).process_group(0);
        shell.stdin(Stdio::piped()).stdout(log.try_clone().unwrap()).stderr(log);
        if let Some(user) = user {
            std::os::unix::fs::chown(&dir, Some(user), Some(user)).unwrap();
            shell.uid(user).gid(user);
        }
        let _shell = shell.spawn().unwrap();
        let ready_line = eventually(&format!("{ready:?} in {}", log_path.display()), async || {
            let log = fs::read_to_string(&log_path).unwrap();
            assert!(!["not found", "Permission denied"].iter().any(|words| log.contains(words)), "{log}");
            Some(log.split_once(ready)?.1.split_once('\n')?.0.trim().to_owned())
        })
        .await;
        Self { dir, ready_line, _shell }
    }
}
