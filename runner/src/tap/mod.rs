//! The tap on the gRPC link between the engine and its providers.
//!
//! ```text
//! engine ──starts──► shim ──starts──► provider
//!    └──gRPC──► proxy, in the runner ──gRPC──┘
//! ```
//!
//! `install` puts the shim in each provider's place. The shim trades the provider's address for that of a new
//! `proxy`, which asks the `recorder` before a change or its result goes on. As the link runs through the
//! runner, a dead runner leaves no way for a call to reach a provider unrecorded.

pub mod install;
mod pairing;
mod profile;
mod proxy;
mod recorder;
pub mod shim;
mod wire;

use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::Command;
use std::sync::Arc;
use std::time::Instant;

use anyhow::{Context, Result, bail};
use hyper::client::conn::http2::{self as client, SendRequest};
use hyper::server::conn::http2 as server;
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::service::TowerToHyperService;
use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::net::{TcpStream, UnixListener, UnixStream};
use tokio::task::JoinSet;
use tonic::body::Body;

pub use self::profile::Profile;
use self::proxy::Proxy;
pub use self::recorder::Recorder;
use crate::log::Log;

const CONTROL_SOCKET: &str = "control";

#[derive(Clone)]
pub enum Role {
    Record(Arc<Recorder>),
    /// Only times the calls.
    Profile(Profile),
}

/// Serves shims until it is dropped.
pub struct Tap {
    sockets: TempDir,
    _task: JoinSet<()>,
}

impl Tap {
    pub fn open(role: Role, log: Log) -> io::Result<Self> {
        // The link has no TLS, so only we may enter. The work folder's path could be too long for a socket.
        let private = std::fs::Permissions::from_mode(0o700);
        let sockets = tempfile::Builder::new().prefix("belay-tap").permissions(private).tempdir()?;
        let control = UnixListener::bind(sockets.path().join(CONTROL_SOCKET))?;
        let mut task = JoinSet::new();
        task.spawn(serve_shims(control, sockets.path().to_owned(), role, log));
        Ok(Self { sockets, _task: task })
    }

    /// Makes the providers of `command` come to this tap.
    pub fn attach(&self, command: &mut Command) {
        command.env(shim::SOCKET_VARIABLE, self.sockets.path().join(CONTROL_SOCKET));
        command.env("TF_DISABLE_PLUGIN_TLS", "1");
    }
}

async fn serve_shims(control: UnixListener, dir: PathBuf, role: Role, log: Log) {
    let mut links = JoinSet::new();
    for number in 0_u64.. {
        let shim = match control.accept().await {
            Ok((shim, _)) => shim,
            // With the socket closed, shims fail and the engine says so.
            Err(error) => return log.warn(format!("The tap takes no more providers: {error}")),
        };
        let (socket, role, log) = (dir.join(number.to_string()), role.clone(), log.clone());
        links.spawn(async move {
            if let Err(error) = link(shim, socket, role).await {
                log.warn(format!("The tap cannot reach a provider: {error:#}"));
            }
        });
    }
}

/// A shim says whom it is about to start, and then hands on the handshake, which is
/// `core version|protocol version|network|address|grpc|...`.
async fn link(shim: UnixStream, socket: PathBuf, role: Role) -> Result<()> {
    let (mut shim, began) = (BufReader::new(shim), Instant::now());
    let (mut name, mut handshake) = (String::new(), String::new());
    shim.read_line(&mut name).await?;
    // The provider did not start, and the engine says why.
    if shim.read_line(&mut handshake).await? == 0 {
        return Ok(());
    }
    let name: Arc<str> = name.trim_end().into();
    if let Role::Profile(profile) = &role {
        profile.note(&name, "launch", began.elapsed());
    }
    let fields: Vec<_> = handshake.trim_end().split('|').collect();
    let (core, protocol, provider) = match *fields.as_slice() {
        [core, protocol @ ("5" | "6"), "unix", path, "grpc", ..] => {
            (core, protocol, connect(UnixStream::connect(path).await?).await?)
        }
        [core, protocol @ ("5" | "6"), "tcp", address, "grpc", ..] => {
            (core, protocol, connect(TcpStream::connect(address).await?).await?)
        }
        _ => bail!("it does not offer protocol 5 or 6 over gRPC"),
    };
    let listener = UnixListener::bind(&socket).context("cannot listen")?;
    shim.write_all(format!("{core}|{protocol}|unix|{}|grpc|\n", socket.display()).as_bytes()).await?;
    let service = TowerToHyperService::new(Proxy { provider, name, role });
    let mut server = server::Builder::new(TokioExecutor::new());
    server.max_concurrent_streams(None);
    loop {
        tokio::select! {
            // The shim says nothing more, and hangs up when the provider has ended.
            _ = shim.fill_buf() => return Ok(()),
            engine = listener.accept() => {
                tokio::spawn(server.serve_connection(TokioIo::new(engine?.0), service.clone()));
            }
        }
    }
}

async fn connect(stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static) -> Result<SendRequest<Body>> {
    let (provider, connection) = client::handshake(TokioExecutor::new(), TokioIo::new(stream)).await?;
    tokio::spawn(connection);
    Ok(provider)
}
