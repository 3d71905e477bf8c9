//! The tap: a gRPC proxy between the engine and its providers. A run has one, for all of its commands after `init`.
//!
//! ```text
//! engine ──starts──► shim ──starts, when the tap asks───────────────────────────────► provider
//!    └──gRPC──► tap, in the runner: profile ► declared ► secrets ► journal ► cache ► provider ──┘
//! ```
//!
//! `install` puts the `shim` in each provider's place. Each shim opens a `connection` to the tap, and gives the engine
//! that connection's address. Every `call` then passes through the `layers`. The connection runs through the runner,
//! so no call can reach a provider unrecorded after the runner has died.

mod call;
mod connection;
pub mod install;
mod layers;
mod pairing;
mod recorder;
pub mod shim;
mod tls;
mod wire;

use std::collections::HashMap;
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::Command;
use std::sync::Arc;

use parking_lot::Mutex;
use tempfile::TempDir;
use tokio::net::UnixListener;
use tokio::task::JoinSet;
use tokio_util::task::AbortOnDropHandle;

use self::connection::Handshake;
use self::layers::{Declarations, Profile};
pub use self::recorder::Recorder;
use crate::log::Log;
use crate::providers::Checksum;
use crate::schema::SchemaStore;
use crate::schema_cache::RunCache;

/// Where go-plugin has a provider put its socket, in place of `TMPDIR`.
pub const SOCKET_DIR_VARIABLE: &str = "PLUGIN_UNIX_SOCKET_DIR";
const CONTROL_SOCKET: &str = "tap";

/// Serves shims until it is dropped.
pub struct Tap {
    sockets: TempDir,
    shared: Arc<Shared>,
    _server: AbortOnDropHandle<()>,
}

/// What all connections of a tap share.
struct Shared {
    log: Log,
    schemas: SchemaStore,
    /// Absent if it is turned off.
    cache: Option<RunCache>,
    declarations: Declarations,
    profile: Option<Profile>,
    /// Set during an apply.
    apply: Mutex<Option<Apply>>,
    /// The tap can answer the engine for a provider that has been started once, without starting it again.
    handshakes: Mutex<HashMap<Checksum, Handshake>>,
}

/// An apply that is in progress.
#[derive(Clone)]
struct Apply {
    /// Absent if the calls of this apply are not journaled.
    recorder: Option<Arc<Recorder>>,
}

impl Shared {
    fn new(schemas: SchemaStore, cache: Option<RunCache>, is_profiling: bool, log: Log) -> Self {
        Self {
            log,
            schemas,
            cache,
            declarations: Declarations::default(),
            profile: is_profiling.then(Profile::default),
            apply: Mutex::default(),
            handshakes: Mutex::default(),
        }
    }
}

impl Tap {
    pub fn open(
        schemas: SchemaStore,
        cache: Option<RunCache>,
        is_profiling: bool,
        log: Log,
    ) -> io::Result<Self> {
        let sockets = create_socket_dir()?;
        let control = UnixListener::bind(sockets.path().join(CONTROL_SOCKET))?;
        let shared = Arc::new(Shared::new(schemas, cache, is_profiling, log));
        let server = tokio::spawn(serve_shims(control, sockets.path().to_owned(), Arc::clone(&shared)));
        Ok(Self { sockets, shared, _server: AbortOnDropHandle::new(server) })
    }

    /// Makes the providers of `command` connect through this tap.
    pub fn attach(&self, command: &mut Command) {
        command.env(shim::SOCKET_VARIABLE, self.sockets.path().join(CONTROL_SOCKET));
        command.env("TF_DISABLE_PLUGIN_TLS", "1");
    }

    /// The connections that are opened until [`Self::end_apply`] belong to an apply. `recorder` journals their calls.
    pub fn begin_apply(&self, recorder: Option<Arc<Recorder>>) {
        *self.shared.apply.lock() = Some(Apply { recorder });
    }

    pub fn end_apply(&self) {
        *self.shared.apply.lock() = None;
    }

    /// From now on, the values at these paths in every data source of this type are redacted.
    pub fn redact_in_data_source(&self, type_name: String, paths: Vec<serde_json::Value>) {
        let mut data_paths = self.shared.declarations.data_paths.lock();
        let known = data_paths.entry(type_name).or_default();
        for path in paths {
            if !known.contains(&path) {
                known.push(path);
            }
        }
    }

    /// Logs the time that each provider has taken so far, if profiling is on.
    pub fn log_profile(&self) {
        for line in self.shared.profile.iter().flat_map(Profile::lines) {
            self.shared.log.notice(line);
        }
    }
}

/// Creates a directory where providers put their own sockets. It is private, because the engine connects without TLS.
///
/// A socket's path has at most 107 bytes. `belayXXXX/NUMBER` is no longer than a provider's `plugin` and ten digits.
fn create_socket_dir() -> io::Result<TempDir> {
    let parent = match std::env::var_os(SOCKET_DIR_VARIABLE).map(PathBuf::from) {
        // A relative path would lie among the module's files.
        Some(dir) if dir.is_absolute() => dir,
        _ => std::env::temp_dir(),
    };
    let private = std::fs::Permissions::from_mode(0o700);
    tempfile::Builder::new().prefix("belay").rand_bytes(4).permissions(private).tempdir_in(parent)
}

async fn serve_shims(control: UnixListener, dir: PathBuf, shared: Arc<Shared>) {
    let mut connections = JoinSet::new();
    for number in 0_u64.. {
        let shim = match control.accept().await {
            Ok((shim, _)) => shim,
            // Once the socket is closed, shims fail and the engine reports it.
            Err(error) => return shared.log.warn(format!("The tap accepts no more providers: {error}")),
        };
        let socket = dir.join(number.to_string());
        let shared = Arc::clone(&shared);
        connections.spawn(async move {
            if let Err(error) = connection::serve(shim, &socket, &shared).await {
                shared.log.warn(format!("The tap cannot reach a provider: {error:#}"));
            }
        });
    }
}
