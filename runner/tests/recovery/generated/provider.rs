//! Serves the provider `ledger` from inside the test.
//!
//! The engine starts a script, which connects to the test, prints the handshake that it is sent, and ends when the test
//! closes the connection. So each of the engine's provider instances has a socket and a configuration of its own.

use std::convert::Infallible;
use std::fs;
use std::path::PathBuf;
use std::process::Command;
use std::sync::{Arc, Mutex, MutexGuard};

use hyper_util::rt::{TokioExecutor, TokioIo};
use tempfile::TempDir;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream, UnixListener};
use tokio::sync::Notify;
use tokio_util::task::AbortOnDropHandle;

use super::ledger::Ledger;
use super::protocol::Instance;
use crate::plugin::{message_of, response};

/// A filesystem mirror with each release of the provider.
pub struct Mirror(TempDir);

pub struct Provider {
    ledger: Arc<Mutex<Ledger>>,
    port: u16,
    dir: TempDir,
    _server: AbortOnDropHandle<()>,
}

impl Mirror {
    pub fn new() -> Self {
        let dir = tempfile::tempdir().unwrap();
        let platform = if cfg!(target_arch = "aarch64") { "linux_arm64" } else { "linux_amd64" };
        for release in 1..=3 {
            let script = format!(
                "#!/usr/bin/env bash\nexec 3<>/dev/tcp/127.0.0.1/$LEDGER_PORT\nprintf {release} >&3\n\
                 read -r handshake <&3\necho \"$handshake\"\nread -r _ <&3\nexit 0\n"
            );
            fs::write(dir.path().join("script"), script).unwrap();
            let program =
                format!("example.com/belay/ledger/{release}.0.0/{platform}/terraform-provider-ledger");
            // A file that this process had open for writing can be busy for as long as any other thread is forking.
            let install = Command::new("install").args(["-D", "script", &program]).current_dir(&dir).status();
            assert!(install.unwrap().success());
        }
        let config =
            format!("provider_installation {{\n filesystem_mirror {{ path = {:?} }}\n}}\n", dir.path());
        fs::write(dir.path().join("tfrc"), config).unwrap();
        Self(dir)
    }
}

impl Provider {
    pub async fn start(ledger: Ledger) -> Self {
        let ledger = Arc::new(Mutex::new(ledger));
        let dir = tempfile::tempdir().unwrap();
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let port = listener.local_addr().unwrap().port();
        let (shared, sockets) = (Arc::clone(&ledger), dir.path().to_owned());
        let server = tokio::spawn(async move {
            for number in 0_u32.. {
                let (script, _) = listener.accept().await.unwrap();
                tokio::spawn(serve(script, sockets.join(number.to_string()), Arc::clone(&shared)));
            }
        });
        Self { ledger, port, dir, _server: AbortOnDropHandle::new(server) }
    }

    pub fn ledger(&self) -> MutexGuard<'_, Ledger> {
        self.ledger.lock().unwrap()
    }

    pub fn env(&self, mirror: &Mirror) -> Vec<(&'static str, String)> {
        vec![
            ("TF_CLI_CONFIG_FILE", mirror.0.path().join("tfrc").display().to_string()),
            ("TF_DISABLE_PLUGIN_TLS", "1".to_owned()),
            ("BELAY_CACHED_PROVIDERS", "example.com/belay/ledger".to_owned()),
            ("LEDGER_PORT", self.port.to_string()),
            ("LEDGER_LOG", self.dir.path().join("log").display().to_string()),
            ("LEDGER_FAULTS", if self.ledger().faults.is_empty() { "" } else { "on" }.to_owned()),
        ]
    }

    /// Each provisioner that has run, as its action, its resource's name and its object's id.
    pub fn provisioned(&self) -> Vec<[String; 3]> {
        let log = fs::read_to_string(self.dir.path().join("log")).unwrap_or_default();
        log.lines()
            .filter_map(|line| Vec::from_iter(line.split(' ').map(str::to_owned)).try_into().ok())
            .collect()
    }
}

/// An error means that the script or the engine was killed.
async fn serve(mut script: TcpStream, socket: PathBuf, ledger: Arc<Mutex<Ledger>>) -> std::io::Result<()> {
    let release = script.read_u8().await? - b'0';
    let listener = UnixListener::bind(&socket)?;
    script.write_all(format!("1|6|unix|{}|grpc|\n", socket.display()).as_bytes()).await?;
    let instance = Arc::new(Mutex::new(Instance { release, region: String::new() }));
    let shutdown = Arc::new(Notify::new());
    loop {
        let connection = tokio::select! {
            accepted = listener.accept() => accepted?.0,
            () = shutdown.notified() => return Ok(()),
            _ = script.read_u8() => return Ok(()),
        };
        let shared = (Arc::clone(&instance), Arc::clone(&ledger), Arc::clone(&shutdown));
        let service = hyper::service::service_fn(move |request: http::Request<_>| {
            let (instance, ledger, shutdown) = shared.clone();
            async move {
                let path = request.uri().path().to_owned();
                if path.ends_with("/Shutdown") {
                    shutdown.notify_one();
                }
                let Some(method) = path.strip_prefix("/tfplugin6.Provider/") else {
                    return Ok::<_, Infallible>(tonic::Status::unimplemented("").into_http());
                };
                let message = message_of(request).await;
                Ok(response(instance.lock().unwrap().answer(method, &message, &mut ledger.lock().unwrap())))
            }
        });
        let server = hyper::server::conn::http2::Builder::new(TokioExecutor::new());
        tokio::spawn(server.serve_connection(TokioIo::new(connection), service));
    }
}
