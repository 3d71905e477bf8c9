//! What the runner's binary does when the engine starts it in a provider's place.
//!
//! The engine gives a provider no arguments, and an image may have no shell for a script. So the shim is a link to the
//! runner, which recognizes this role by the path that it is called by. The shim starts the provider, and the tap does
//! not, so that the provider is in the engine's process group and is frozen and killed with it.
//!
//! The shim connects to the tap and sends one line: the provider's source address, a checksum of its environment, and its
//! file name. The tap then sends two lines, in either order:
//!
//! - its own handshake, which the shim prints for the engine;
//! - [`START`], on which the shim starts the provider and sends the provider's handshake back.
//!
//! `START` comes first during an apply, and if the tap does not know the provider's protocol yet. Otherwise it comes
//! with the first call that needs the provider, or never.

use std::ffi::OsString;
use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{ChildStdout, Command, ExitCode, Stdio};

use anyhow::{Context, Result, ensure};
use nix::sys::signal::{SigSet, Signal};

use super::install;
use crate::schema_cache;

pub const SOCKET_VARIABLE: &str = "BELAY_TAP_SOCKET";
pub(super) const START: &str = "start\n";

/// The provider that this process stands in for, if it is a shim.
pub fn provider() -> Option<PathBuf> {
    install::real_provider(Path::new(&std::env::args_os().next()?))
}

pub fn run(provider: &Path) -> Result<ExitCode> {
    let mut command = Command::new(provider);
    command.args(std::env::args_os().skip(1));
    let cannot_start = || format!("cannot start {}", provider.display());
    // The engine was not started by a run, so the provider replaces the shim.
    let Some(socket) = std::env::var_os(SOCKET_VARIABLE) else {
        return Err(command.exec()).with_context(cannot_start);
    };
    // Providers survive an interrupt of the process group, so the shim must too.
    SigSet::from(Signal::SIGINT).thread_block()?;
    kill_with_shim(&mut command);
    let mut tap = BufReader::new(UnixStream::connect(socket).context("cannot reach Belay's tap")?);
    let name = provider.file_name().unwrap_or_default().to_string_lossy();
    let source = install::source_of(provider);
    let process = schema_cache::checksum_of_process(&source, provider);
    command.envs(logs_to_turn_off(&source, std::env::vars_os()).into_iter().map(|name| (name, "off")));
    writeln!(tap.get_mut(), "{} {process} {}", source.escape_debug(), name.escape_debug())?;

    let first_line = read_handshake(&mut tap)?;
    let is_deferred = first_line != START;
    if is_deferred {
        print(&first_line)?;
        if read_line(&mut tap)? != START {
            // The engine has shut the provider down without using it, or the runner is gone.
            return Ok(ExitCode::SUCCESS);
        }
    }

    let mut child = command.stdout(Stdio::piped()).spawn().with_context(cannot_start)?;
    let mut output = BufReader::new(child.stdout.take().context("the provider has no output")?);
    pass_handshake_on(&mut output, &mut tap, is_deferred).with_context(cannot_start)?;
    std::thread::spawn(move || io::copy(&mut output, &mut io::stdout()));
    // The tap's connection lasts as long as `tap` is open.
    let code = child.wait()?.code().and_then(|code| u8::try_from(code).ok());
    Ok(code.map_or(ExitCode::FAILURE, ExitCode::from))
}

/// A provider writes a trace of every call, which the engine parses and then drops unless the user has asked for a log.
/// That is a quarter of the CPU time of a large plan. Returns the variables that control it.
fn logs_to_turn_off(source: &str, mut variables: impl Iterator<Item = (OsString, OsString)>) -> Vec<String> {
    if variables.any(|(name, value)| name.as_encoded_bytes().starts_with(b"TF_LOG") && !value.is_empty()) {
        return Vec::new();
    }
    let name = source.rsplit('/').next().unwrap_or_default().replace('-', "_").to_uppercase();
    vec!["TF_LOG_SDK".to_owned(), format!("TF_LOG_PROVIDER_{name}")]
}

/// If `is_deferred`, the engine has the tap's handshake already.
fn pass_handshake_on(
    provider: &mut BufReader<ChildStdout>,
    tap: &mut BufReader<UnixStream>,
    is_deferred: bool,
) -> Result<()> {
    let line = read_line(provider)?;
    let is_handshake = line.contains('|');
    // Any other line says why the provider failed to start. The engine shows it if it still waits for a handshake,
    // and otherwise the tap logs it.
    if !is_handshake && !is_deferred {
        return print(&line);
    }
    writeln!(tap.get_mut(), "{}", line.trim_end())?;
    ensure!(is_handshake, "it printed no handshake");
    if is_deferred {
        return Ok(());
    }
    print(&read_handshake(tap)?)
}

/// The tap closes the connection if it cannot serve this provider.
fn read_handshake(tap: &mut impl BufRead) -> Result<String> {
    let line = read_line(tap)?;
    ensure!(!line.is_empty(), "Belay's tap cannot connect to this provider");
    Ok(line)
}

fn read_line(reader: &mut impl BufRead) -> io::Result<String> {
    let mut line = String::new();
    reader.read_line(&mut line)?;
    Ok(line)
}

fn print(line: &str) -> Result<()> {
    Ok(io::stdout().write_all(line.as_bytes())?)
}

/// The engine kills a provider that is slow to exit, and the pid that it knows is the shim's.
#[allow(unsafe_code, reason = "std has no way to call prctl between fork and exec")]
fn kill_with_shim(command: &mut Command) {
    // SAFETY: prctl and sigprocmask are async-signal-safe.
    unsafe {
        command.pre_exec(|| {
            SigSet::from(Signal::SIGINT).thread_unblock()?;
            Ok(nix::sys::prctl::set_pdeathsig(Signal::SIGKILL)?)
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_providers_log_is_off_unless_the_user_has_set_any_log_level() {
        let with = |name: &str, value: &str| {
            logs_to_turn_off("example.com/a/google-beta", [(name.into(), value.into())].into_iter())
        };
        assert_eq!(with("TF_LOG", ""), ["TF_LOG_SDK", "TF_LOG_PROVIDER_GOOGLE_BETA"]);
        assert!(with("TF_LOG", "debug").is_empty() && with("TF_LOG_PROVIDER", "trace").is_empty());
    }
}
