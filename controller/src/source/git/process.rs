//! Runs one command within resource limits, and leaves no process behind, even when the future is dropped.

use std::ffi::OsStr;
use std::io;
use std::process::Stdio;

use belay_proto::limits::MIB;
use belay_store::memory::MemoryReservation;
use bytes::Bytes;
use nix::errno::Errno;
use nix::sys::signal::{Signal, killpg};
use nix::sys::wait::waitpid;
use nix::unistd::Pid;
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::process::Command;

pub const MAX_PACK_MIB: usize = 256;
/// The limit for each process, whose memory also counts against the controller's own limit.
pub const MAX_MEMORY_MIB: usize = 256;
const MAX_STDERR_BYTES: u64 = 64 << 10;

#[derive(Debug, thiserror::Error)]
pub enum CommandError {
    /// Holds what the command printed on stderr.
    #[error("the command failed")]
    Exit(String),
    #[error("git's output is larger than the limit of {} MiB", .0 / MIB)]
    TooLarge(usize),
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// Returns a command with an empty environment, and with rlimits on its file size and its memory.
pub fn limited(program: impl AsRef<OsStr>) -> Command {
    let blocks = MAX_PACK_MIB * MIB / 512;
    let kibibytes = MAX_MEMORY_MIB * MIB / 1024;
    // With SIGXFSZ ignored, the write fails and git reports the cause.
    let script = format!("trap '' XFSZ; ulimit -f {blocks}; ulimit -d {kibibytes}; exec \"$@\"");
    let mut command = Command::new("/bin/sh");
    command.args(["-c", &script, "sh"]).arg(program).env_clear();
    command
}

/// Returns what the command printed on stdout.
pub async fn run(mut command: Command, max_bytes: usize) -> Result<Bytes, CommandError> {
    command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()).process_group(0);
    let mut child = command.spawn()?;
    let (Some(id), Some(stdout), Some(stderr)) = (child.id(), child.stdout.take(), child.stderr.take())
    else {
        return Err(io::Error::other("the command has no pipes").into());
    };
    let _group = ProcessGroup(Pid::from_raw(id.cast_signed()));
    let (stdout, stderr) = tokio::try_join!(read_all(stdout, max_bytes), read_beginning(stderr))?;
    if child.wait().await?.success() { Ok(stdout) } else { Err(CommandError::Exit(stderr)) }
}

async fn read_all(mut pipe: impl AsyncRead + Unpin, max_bytes: usize) -> Result<Bytes, CommandError> {
    let mut content = Vec::new();
    let mut reservation = MemoryReservation::default();
    loop {
        match (&mut pipe).take(MIB as u64).read_to_end(&mut content).await? {
            0 => return Ok(reservation.attach(content)),
            _ if content.len() > max_bytes => return Err(CommandError::TooLarge(max_bytes)),
            read => reservation.add(read)?,
        }
    }
}

async fn read_beginning(mut pipe: impl AsyncRead + Unpin) -> Result<String, CommandError> {
    let mut beginning = Vec::new();
    (&mut pipe).take(MAX_STDERR_BYTES).read_to_end(&mut beginning).await?;
    tokio::io::copy(&mut pipe, &mut tokio::io::sink()).await?;
    Ok(String::from_utf8_lossy(&beginning).into_owned())
}

/// Kills the process group when dropped.
struct ProcessGroup(Pid);

impl Drop for ProcessGroup {
    fn drop(&mut self) {
        if killpg(self.0, Signal::SIGKILL).is_ok() {
            // As PID 1 of its container, the controller inherits git's orphans, which would remain as zombies.
            let members = Pid::from_raw(-self.0.as_raw());
            let reap = move || while matches!(waitpid(members, None), Ok(_) | Err(Errno::EINTR)) {};
            let _ = std::thread::Builder::new().spawn(reap);
        }
    }
}

#[cfg(test)]
mod tests {
    use nix::sys::signal::kill;

    use super::*;

    fn script(text: &str) -> Command {
        let mut command = limited("/bin/sh");
        command.args(["-c", text]).env("PATH", "/usr/bin:/bin");
        command
    }

    async fn until<T>(probe: impl Fn() -> Option<T>) -> T {
        let mut ticks = tokio::time::interval(std::time::Duration::from_millis(10));
        for _ in 0..6000 {
            if let Some(value) = probe() {
                return value;
            }
            ticks.tick().await;
        }
        panic!("gave up waiting");
    }

    #[tokio::test]
    async fn a_dropped_command_leaves_neither_a_child_nor_a_zombie() {
        nix::sys::prctl::set_child_subreaper(true).unwrap();
        let file = tempfile::NamedTempFile::new().unwrap();
        let command = script(&format!("sleep 600 & echo $! > {}; wait", file.path().display()));
        let child = tokio::select! {
            _ = run(command, MIB) => panic!("the command ended"),
            id = until(|| std::fs::read_to_string(file.path()).ok()?.trim().parse().ok()) => Pid::from_raw(id),
        };
        // A zombie still takes signals.
        until(|| kill(child, None).err()).await;
    }

    #[tokio::test]
    async fn too_much_stdout_is_an_error() {
        assert!(matches!(run(script("yes"), MIB).await, Err(CommandError::TooLarge(MIB))));
    }

    #[tokio::test]
    async fn stderr_is_truncated() {
        let noisy = run(script("yes | head -c 1000000 >&2; exit 1"), MIB).await;
        assert!(matches!(noisy, Err(CommandError::Exit(stderr)) if stderr.len() as u64 == MAX_STDERR_BYTES));
    }

    #[tokio::test]
    async fn a_file_cannot_grow_past_its_limit() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let grow = |bytes: usize| run(script(&format!("truncate -s {bytes} {}", file.path().display())), MIB);
        assert!(grow(MAX_PACK_MIB * MIB).await.is_ok());
        assert!(matches!(grow(MAX_PACK_MIB * MIB + 1).await, Err(CommandError::Exit(_))));
    }
}
