//! A provider of protocol 6 that runs inside the test, so that the test decides what it answers and when.
//!
//! The engine starts a script that only prints the handshake, and ends when the engine asks for a shutdown.

use std::convert::Infallible;
use std::fs::{self, OpenOptions};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use base64::prelude::{BASE64_STANDARD_NO_PAD, Engine as _};
use bytes::Bytes;
use http::{Request, Response};
use hyper::body::Incoming;
use hyper_util::rt::{TokioExecutor, TokioIo};
use prost::Message;
use rcgen::{BasicConstraints, CertificateParams, IsCa, KeyPair};
use rmpv::Value;
use rustls::pki_types::{CertificateDer, PrivatePkcs8KeyDer};
use tempfile::TempDir;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::UnixListener;
use tokio::sync::Semaphore;
use tokio_rustls::TlsAcceptor;
use tonic::body::Body;

use crate::plugin::*;

pub const REQUIREMENT: &str =
    "terraform {\n required_providers {\n six = { source = \"example.com/belay/six\" }\n }\n}\n";
pub const START_ERROR: &str = "the provider cannot start";
/// Past gRPC's usual limit for a message.
const BULK_BYTES: usize = 5 << 20;

pub struct Provider {
    dir: TempDir,
    cli_config: String,
    executable: String,
    pub applies: AtomicUsize,
    /// A create of a thing named `held` takes one permit.
    pub permits: Semaphore,
}

/// The fields that the provider needs of a plan, read or apply request. They have the same numbers in all three.
#[derive(Message)]
struct ResourceRequest {
    #[prost(bytes = "vec", tag = "2")]
    prior: Vec<u8>,
    #[prost(bytes = "vec", tag = "3")]
    planned: Vec<u8>,
}

#[derive(Message)]
struct Read {
    #[prost(bytes = "vec", tag = "3")]
    private: Vec<u8>,
    #[prost(bytes = "vec", tag = "6")]
    identity: Vec<u8>,
}

/// A key with a certificate that is its own authority, as providers make them.
pub struct Identity {
    certificate: CertificateDer<'static>,
    key: KeyPair,
}

impl Identity {
    pub fn generate() -> Self {
        let key = KeyPair::generate().unwrap();
        let mut params = CertificateParams::new(["localhost".to_owned()]).unwrap();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        Self { certificate: params.self_signed(&key).unwrap().into(), key }
    }

    fn acceptor(&self) -> TlsAcceptor {
        let cryptography = rustls::crypto::aws_lc_rs::default_provider().into();
        let builder = rustls::ServerConfig::builder_with_provider(cryptography);
        let builder = builder.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
        let key = PrivatePkcs8KeyDer::from(self.key.serialize_der()).into();
        let mut config = builder.with_single_cert(vec![self.certificate.clone()], key).unwrap();
        config.alpn_protocols = vec![b"h2".to_vec()];
        Arc::new(config).into()
    }
}

impl Provider {
    pub fn start() -> Arc<Self> {
        Self::start_with(None)
    }

    /// Serves TLS whatever the engine asks for, and has `announced` in its handshake.
    pub fn start_with_tls(served: &Identity, announced: &Identity) -> Arc<Self> {
        let provider = Self::start_with(Some(served.acceptor()));
        let certificate = BASE64_STANDARD_NO_PAD.encode(&announced.certificate);
        fs::write(provider.dir.path().join("certificate"), certificate).unwrap();
        provider
    }

    fn start_with(tls: Option<TlsAcceptor>) -> Arc<Self> {
        let dir = tempfile::tempdir().unwrap();
        let path = |name: &str| dir.path().join(name).display().to_string();
        nix::unistd::mkfifo(path("end").as_str(), nix::sys::stat::Mode::S_IRWXU).unwrap();
        let script = format!(
            "#!/bin/sh\ncd '{dir}'\necho >> starts\n\
             if [ -e good-starts ] && [ $(wc -l < starts) -gt $(cat good-starts) ]; then echo '{START_ERROR}'; exit 1; fi\n\
             echo \"1|6|unix|{dir}/socket|grpc|$(cat certificate)\"\nread _ < end\n",
            dir = dir.path().display()
        );
        fs::write(path("script"), script).unwrap();
        fs::write(path("certificate"), "").unwrap();
        let platform = if cfg!(target_arch = "aarch64") { "linux_arm64" } else { "linux_amd64" };
        let executable =
            path(&format!("mirror/example.com/belay/six/1.0.0/{platform}/terraform-provider-six"));
        // A file that this process had open for writing can be busy for as long as any other thread is forking.
        assert!(
            Command::new("install").args(["-D", &path("script"), &executable]).status().unwrap().success()
        );
        fs::write(
            path("tfrc"),
            format!("provider_installation {{\n filesystem_mirror {{ path = {:?} }}\n}}\n", path("mirror")),
        )
        .unwrap();
        let listener = UnixListener::bind(path("socket")).unwrap();
        let cli_config = path("tfrc");
        let provider = Arc::new(Self {
            dir,
            cli_config,
            executable,
            applies: AtomicUsize::new(0),
            permits: Semaphore::new(0),
        });
        tokio::spawn(Arc::clone(&provider).serve(listener, tls));
        provider
    }

    pub fn starts(&self) -> usize {
        fs::read_to_string(self.dir.path().join("starts")).unwrap().lines().count()
    }

    /// After this many starts, the script prints [`START_ERROR`] in place of the handshake.
    pub fn fail_after_starts(&self, count: usize) {
        fs::write(self.dir.path().join("good-starts"), count.to_string()).unwrap();
    }

    /// Lets a module use the real providers of the other tests too.
    pub fn join_real_providers(&self) {
        let real = fs::read_to_string(std::env::var("TF_CLI_CONFIG_FILE").unwrap()).unwrap();
        let block = "provider_installation {";
        let mirror = format!("{block}\n filesystem_mirror {{ path = {:?} }}", self.dir.path().join("mirror"));
        fs::write(&self.cli_config, real.replacen(block, &mirror, 1)).unwrap();
    }

    pub fn become_override(&self) {
        let dir = Path::new(&self.executable).parent().unwrap();
        let overrides = format!("{{\n dev_overrides {{ \"example.com/belay/six\" = {dir:?} }}\n");
        let config = fs::read_to_string(&self.cli_config).unwrap().replacen('{', &overrides, 1);
        fs::write(&self.cli_config, config).unwrap();
    }

    pub fn env(&self) -> [(&str, &str); 2] {
        [("TF_CLI_CONFIG_FILE", &self.cli_config), ("TF_DISABLE_PLUGIN_TLS", "1")]
    }

    /// For an engine that reaches a provider of [`Self::start_with_tls`] without the tap, as in a recovery.
    pub fn env_with_tls(&self) -> [(&str, &str); 1] {
        [("TF_CLI_CONFIG_FILE", &self.cli_config)]
    }

    async fn serve(self: Arc<Self>, listener: UnixListener, tls: Option<TlsAcceptor>) {
        while let Ok((stream, _)) = listener.accept().await {
            let Some(tls) = &tls else {
                self.serve_connection(stream);
                continue;
            };
            if let Ok(stream) = tls.accept(stream).await {
                assert_eq!(stream.get_ref().1.alpn_protocol(), Some(&b"h2"[..]));
                self.serve_connection(stream);
            }
        }
    }

    fn serve_connection(self: &Arc<Self>, stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static) {
        let provider = Arc::clone(self);
        let service = hyper::service::service_fn(move |request| Arc::clone(&provider).respond(request));
        let server = hyper::server::conn::http2::Builder::new(TokioExecutor::new());
        tokio::spawn(server.serve_connection(TokioIo::new(stream), service));
    }

    async fn respond(self: Arc<Self>, request: Request<Incoming>) -> Result<Response<Body>, Infallible> {
        let path = request.uri().path().to_owned();
        if path.ends_with("/Shutdown") {
            let _ = OpenOptions::new()
                .write(true)
                .custom_flags(nix::libc::O_NONBLOCK)
                .open(self.dir.path().join("end"));
        }
        let Some(method) = path.strip_prefix("/tfplugin6.Provider/") else {
            return Ok(tonic::Status::unimplemented("").into_http());
        };
        Ok(response(self.answer(method, message_of(request).await).await))
    }

    async fn answer(&self, method: &str, request: Bytes) -> Vec<u8> {
        let asked = || ResourceRequest::decode(request.clone()).unwrap();
        match method {
            "GetProviderSchema" => [field(1, field(2, [])), entry(2, "six_thing", schema())].concat(),
            "GetResourceIdentitySchemas" => {
                let attribute = [field(1, "serial"), field(2, "\"number\""), number(3, 1)].concat();
                entry(1, "six_thing", [number(1, 2), field(2, attribute)].concat())
            }
            "UpgradeResourceState" => {
                field(1, field(2, upgrade(unwrap(&Read::decode(request).unwrap().private))))
            }
            "ReadResource" => {
                let state = asked().prior;
                let read = Read::decode(request).unwrap();
                let identity = if read.identity.is_empty() { Vec::new() } else { field(5, read.identity) };
                [field(1, state), field(3, read.private), identity].concat()
            }
            "PlanResourceChange" => field(1, pack(&plan(&unpack(&asked().prior), unpack(&asked().planned)))),
            "ApplyResourceChange" => self.apply(unpack(&asked().planned)).await,
            _ => Vec::new(),
        }
    }

    async fn apply(&self, mut thing: Value) -> Vec<u8> {
        let count = self.applies.fetch_add(1, Ordering::SeqCst);
        if thing.is_nil() {
            return field(1, pack(&thing));
        }
        let name = thing["name"].as_str().unwrap().to_owned();
        if name == "held" {
            self.permits.acquire().await.unwrap().forget();
        }
        if thing["serial"].is_ext() {
            set(&mut thing, "serial", format!("99999999999999999999999999{count}").into());
            set(&mut thing, "bulk", "x".repeat(if name == "large" { BULK_BYTES } else { 1 }).into());
        }
        let identity = field(1, pack(&Value::Map(vec![("serial".into(), thing["serial"].clone())])));
        let error = if name == "half" {
            field(3, [number(1, 1), field(2, "only half made")].concat())
        } else {
            Vec::new()
        };
        [field(1, pack(&thing)), field(2, "private"), error, field(5, identity)].concat()
    }
}

/// The schema of `six_thing`, which has no `id`.
fn schema() -> Vec<u8> {
    let optional = number(5, 1);
    let computed = number(6, 1);
    let sensitive = number(7, 1);
    let write_only = number(11, 1);
    let attribute = |name: &str, cty_type: &str, flags: &[&[u8]]| {
        [field(1, name), field(2, format!("{cty_type:?}")), flags.concat()].concat()
    };
    let secret = attribute("secret", "string", &[&optional, &sensitive]);
    let as_list = number(3, 2);
    let nested =
        [field(1, "nested"), optional.clone(), field(10, [field(1, &secret), as_list.clone()].concat())]
            .concat();
    let block = [
        field(2, attribute("name", "string", &[&optional])),
        field(2, attribute("anything", "dynamic", &[&optional])),
        field(2, attribute("password", "string", &[&optional, &write_only])),
        field(2, attribute("serial", "number", &[&computed])),
        field(2, attribute("bulk", "string", &[&computed])),
        field(2, nested),
        field(3, [field(1, "rule"), field(2, field(2, &secret)), as_list].concat()),
    ];
    [number(1, 3), field(2, block.concat())].concat()
}

/// An earlier release had `legacy` in each `rule`, under the same schema version.
fn upgrade(stored: Vec<u8>) -> Vec<u8> {
    // Parsing would round the large numbers of the other tests.
    if !String::from_utf8_lossy(&stored).contains("legacy") {
        return stored;
    }
    let mut thing: serde_json::Value = serde_json::from_slice(&stored).unwrap();
    for rule in thing["rule"].as_array_mut().unwrap() {
        rule.as_object_mut().unwrap().remove("legacy");
    }
    thing.to_string().into()
}

fn plan(prior: &Value, mut proposed: Value) -> Value {
    set(&mut proposed, "password", Value::Nil);
    if prior.is_nil() {
        ["serial", "bulk"].into_iter().for_each(|name| set(&mut proposed, name, Value::Ext(0, vec![0])));
    }
    proposed
}
