//! What the runner does when the engine starts it in a provider's place.
//!
//! The engine gives a provider no arguments, and an image may have no shell for a script. So the shim is a link
//! to the runner, which knows the role by the name that it is called by.

use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode, Stdio};

use anyhow::{Context, Result, ensure};
use nix::sys::signal::{SigSet, Signal};

use super::install;

pub const SOCKET_VARIABLE: &str = "BELAY_TAP_SOCKET";

/// The provider that this process stands in for, if any.
pub fn provider() -> Option<PathBuf> {
    install::real_provider(Path::new(&std::env::args_os().next()?))
}

pub fn run(provider: &Path) -> Result<ExitCode> {
    let mut command = Command::new(provider);
    command.args(std::env::args_os().skip(1));
    let cannot_start = || format!("cannot start {}", provider.display());
    // For a command that is not tapped, the shim gets out of the way.
    let Some(socket) = std::env::var_os(SOCKET_VARIABLE) else {
        return Err(command.exec()).with_context(cannot_start);
    };
    // Providers outlast an interrupt to the process group, so the shim must too.
    SigSet::from(Signal::SIGINT).thread_block()?;
    end_with_us(&mut command);
    let mut runner = UnixStream::connect(socket).context("cannot reach Belay's tap")?;
    writeln!(runner, "{}", provider.file_name().unwrap_or_default().to_string_lossy().escape_debug())?;
    let mut child = command.stdout(Stdio::piped()).spawn().with_context(cannot_start)?;
    let mut output = BufReader::new(child.stdout.take().context("the provider has no output")?);
    let mut handshake = String::new();
    output.read_line(&mut handshake)?;
    // A provider that fails to start explains itself here, and the engine shows it.
    if handshake.contains('|') {
        trade(&runner, &mut handshake)?;
    }
    io::stdout().write_all(handshake.as_bytes())?;
    std::thread::spawn(move || io::copy(&mut output, &mut io::stdout()));
    let code = child.wait()?.code().and_then(|code| u8::try_from(code).ok());
    Ok(code.map_or(ExitCode::FAILURE, ExitCode::from))
}

/// Swaps the provider's handshake for the tap's. The link lasts as long as the connection.
fn trade(mut runner: &UnixStream, handshake: &mut String) -> Result<()> {
    runner.write_all(handshake.as_bytes())?;
    handshake.clear();
    BufReader::new(runner).read_line(handshake)?;
    ensure!(!handshake.is_empty(), "Belay's tap cannot link to this provider");
    Ok(())
}

/// The engine kills a provider that is slow to exit, and the pid that it knows is ours.
#[allow(unsafe_code, reason = "std has no way to call prctl between fork and exec")]
fn end_with_us(command: &mut Command) {
    // SAFETY: prctl and sigprocmask are async-signal-safe.
    unsafe {
        command.pre_exec(|| {
            SigSet::from(Signal::SIGINT).thread_unblock()?;
            Ok(nix::sys::prctl::set_pdeathsig(Signal::SIGKILL)?)
        });
    }
}
