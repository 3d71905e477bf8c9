//! One provider instance, as the engine sees it. The engine starts a shim for each provider configuration, so two
//! aliases have two connections. The `shim` module describes the lines that the shim and the tap exchange.

use std::convert::Infallible;
use std::fmt;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use hyper::client::conn::http2::{self as client, SendRequest};
use hyper::server::conn::http2 as server;
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::net::{TcpStream, UnixListener, UnixStream};
use tokio::time::timeout;
use tonic::body::Body;

use super::call::{self, CallService};
use super::layers::{self, Demand, ProviderProcess};
use super::tls::PinnedCertificate;
use super::{Shared, shim};
use crate::providers::Checksum;
use crate::schema::Protocol;

/// The engine allows a provider the same time to print its handshake.
const START_TIMEOUT: Duration = Duration::from_secs(60);

type Shim = BufReader<UnixStream>;

/// What a connection knows of its provider.
#[derive(Clone)]
pub struct Provider {
    /// The file name of its executable.
    pub name: Arc<str>,
    pub checksum: Checksum,
    pub protocol: Protocol,
}

/// The part of go-plugin's handshake that is the same at every start of a provider.
#[derive(Clone, PartialEq)]
pub struct Handshake {
    core_version: String,
    protocol: Protocol,
}

impl Handshake {
    /// Reads the start of a handshake line.
    fn parse(line: &str) -> Option<Self> {
        let mut fields = line.split('|');
        let core_version = fields.next()?.to_owned();
        let protocol = match fields.next()? {
            "5" => Protocol::V5,
            "6" => Protocol::V6,
            _ => return None,
        };
        Some(Self { core_version, protocol })
    }
}

impl fmt::Display for Handshake {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}|{}", self.core_version, self.protocol as u8)
    }
}

/// Returns when the shim has exited, or is to exit.
pub async fn serve(shim: UnixStream, socket: &Path, shared: &Arc<Shared>) -> Result<()> {
    let mut shim = BufReader::new(shim);
    let Some(introduction) = read_line(&mut shim).await? else { return Ok(()) };
    let words: Vec<_> = introduction.splitn(3, ' ').collect();
    let [source, process_checksum, name] = *words.as_slice() else {
        bail!("a shim did not name its provider")
    };
    let checksum = shared.schemas.checksum_of(source);
    let answers =
        shared.cache.as_ref().and_then(|cache| cache.for_provider(source, checksum, process_checksum));
    let cached_handshake = answers.as_ref().map(|answers| answers.entry("handshake", &[]));
    let process = ProviderProcess::default();
    let _ended = scopeguard::guard(process.clone(), |process| process.set_ended());

    let apply = shared.apply.lock().clone();
    let known = shared.handshakes.lock().get(&checksum).cloned();
    let known =
        known.or_else(|| Handshake::parse(&String::from_utf8(cached_handshake.as_ref()?.get()?).ok()?));
    let handshake = match known {
        // Once the engine has a handshake, a failed start looks like a provider that died, and an apply would then
        // need a recovery.
        Some(handshake) if apply.is_none() => handshake,
        _ => {
            // If the provider does not start, the shim passes its output on and the engine reports it.
            let Some((handshake, sender)) = start(&mut shim, name, shared).await? else { return Ok(()) };
            shared.handshakes.lock().insert(checksum, handshake.clone());
            if let Some(entry) = cached_handshake.filter(|entry| entry.get().is_none()) {
                entry.put(handshake.to_string().as_bytes());
            }
            process.set_running(sender);
            handshake
        }
    };

    let listener = UnixListener::bind(socket).context("cannot listen")?;
    let line = format!("{handshake}|unix|{}|grpc|\n", socket.display());
    shim.write_all(line.as_bytes()).await?;
    let provider = Provider { name: name.into(), checksum, protocol: handshake.protocol };
    tokio::select! {
        ended = follow_shim(&mut shim, &process, &handshake, name, shared) => ended,
        failed = serve_engine(listener, layers::stack(shared, provider, process.clone(), apply, answers)) => failed,
    }
}

/// Starts the provider if a call needs it, and then waits for the shim to exit.
async fn follow_shim(
    shim: &mut Shim,
    process: &ProviderProcess,
    expected: &Handshake,
    name: &str,
    shared: &Shared,
) -> Result<()> {
    // The shim sends nothing unasked, so `fill_buf` returns only when the shim has exited.
    let demand = tokio::select! {
        _ = shim.fill_buf() => return Ok(()),
        demand = process.demand() => demand,
    };
    match demand {
        Demand::Exit => return Ok(()),
        Demand::Start => {
            let started = timeout(START_TIMEOUT, start(shim, name, shared)).await;
            let started = started.with_context(|| format!("{name} did not start in time"))?;
            let (handshake, sender) = started?.with_context(|| format!("{name} did not start"))?;
            ensure!(handshake == *expected, "{name} has changed its protocol");
            process.set_running(sender);
        }
        Demand::None => {}
    }
    let _ = shim.fill_buf().await;
    Ok(())
}

async fn serve_engine(listener: UnixListener, stack: CallService) -> Result<()> {
    let service = hyper::service::service_fn(move |request| {
        let response = call::respond(stack.clone(), request);
        async { Ok::<_, Infallible>(response.await) }
    });
    let mut server = server::Builder::new(TokioExecutor::new());
    server.max_concurrent_streams(None);
    loop {
        let (engine, _) = listener.accept().await?;
        // It outlives the provider, so that the engine still gets the replies that wait in the tap.
        tokio::spawn(server.serve_connection(TokioIo::new(engine), service.clone()));
    }
}

/// Has the shim start the provider, and connects to it. Returns `None` if the provider printed no handshake.
async fn start(
    shim: &mut Shim,
    name: &str,
    shared: &Shared,
) -> Result<Option<(Handshake, SendRequest<Body>)>> {
    let began = Instant::now();
    shim.write_all(shim::START.as_bytes()).await?;
    let Some(line) = read_line(shim).await? else { return Ok(None) };
    ensure!(line.contains('|'), "{name} did not start, and printed {line:?}");
    if let Some(profile) = &shared.profile {
        profile.add(name, "launch", began.elapsed());
    }
    let fields: Vec<_> = line.split('|').collect();
    let (Some(handshake), &[_, _, network @ ("unix" | "tcp"), address, "grpc", ..]) =
        (Handshake::parse(&line), fields.as_slice())
    else {
        bail!("it does not offer protocol 5 or 6 over gRPC");
    };
    let certificate = PinnedCertificate::parse(fields.get(5).unwrap_or(&""))
        .with_context(|| format!("the certificate in the handshake of {name} is unreadable"))?;
    let sender = if network == "unix" {
        connect(UnixStream::connect(address).await?, certificate).await?
    } else {
        connect(TcpStream::connect(address).await?, certificate).await?
    };
    Ok(Some((handshake, sender)))
}

async fn connect(
    stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
    certificate: Option<PinnedCertificate>,
) -> Result<SendRequest<Body>> {
    match certificate {
        Some(certificate) => open_http2(certificate.connect(stream).await?).await,
        None => open_http2(stream).await,
    }
}

async fn open_http2(
    stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
) -> Result<SendRequest<Body>> {
    let (sender, connection) = client::handshake(TokioExecutor::new(), TokioIo::new(stream)).await?;
    tokio::spawn(connection);
    Ok(sender)
}

/// Returns `None` if the shim has closed the connection.
async fn read_line(shim: &mut Shim) -> Result<Option<String>> {
    let mut line = String::new();
    let length = shim.read_line(&mut line).await?;
    Ok((length > 0).then(|| line.trim_end().to_owned()))
}
