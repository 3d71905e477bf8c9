//! Stands in for a registry: a network mirror of the real providers.

use std::collections::HashMap;
use std::fs;
use std::io::{Cursor, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use rustls::pki_types::PrivatePkcs8KeyDer;
use serde_json::json;
use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio_rustls::TlsAcceptor;
use walkdir::WalkDir;
use zip::write::SimpleFileOptions;

pub struct Mirror {
    dir: TempDir,
    requests: Arc<AtomicUsize>,
    server: JoinSet<()>,
}

impl Mirror {
    /// Serves the providers of these types, for both engines.
    pub async fn start(types: &[&str]) -> Self {
        let dir = tempfile::tempdir().unwrap();
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let identity = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
        let url = format!("https://{}/", listener.local_addr().unwrap());
        let settings =
            format!("provider_installation {{\n  network_mirror {{\n    url = {url:?}\n  }}\n}}\n");
        fs::write(dir.path().join("engine.tfrc"), settings).unwrap();
        fs::write(dir.path().join("authority.pem"), identity.cert.pem()).unwrap();
        let key = PrivatePkcs8KeyDer::from(identity.signing_key.serialize_der()).into();
        let provider = rustls::crypto::aws_lc_rs::default_provider().into();
        let config =
            rustls::ServerConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
        let config = config.unwrap().with_no_client_auth();
        let tls = TlsAcceptor::from(Arc::new(
            config.with_single_cert(vec![identity.cert.der().clone()], key).unwrap(),
        ));

        let pages = Arc::new(pages(types));
        let requests = Arc::<AtomicUsize>::default();
        let mut server = JoinSet::new();
        let count = Arc::clone(&requests);
        server.spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                count.fetch_add(1, Ordering::SeqCst);
                tokio::spawn(answer(tls.clone(), client, Arc::clone(&pages)));
            }
        });
        Self { dir, requests, server }
    }

    /// The environment that makes an engine use this mirror.
    pub fn environment(&self) -> [(&'static str, String); 2] {
        [("TF_CLI_CONFIG_FILE", "engine.tfrc"), ("SSL_CERT_FILE", "authority.pem")]
            .map(|(name, file)| (name, self.dir.path().join(file).display().to_string()))
    }

    pub fn requests(&self) -> usize {
        self.requests.load(Ordering::SeqCst)
    }

    pub async fn stop(&mut self) {
        self.server.shutdown().await;
    }
}

async fn answer(
    tls: TlsAcceptor,
    client: TcpStream,
    pages: Arc<HashMap<String, Vec<u8>>>,
) -> std::io::Result<()> {
    let mut client = BufReader::new(tls.accept(client).await?);
    let mut head = String::new();
    while client.read_line(&mut head).await? > "\r\n".len() {}
    let path = head.split(' ').nth(1).unwrap_or_default();
    let (code, body) = pages.get(path).map_or((404, &[][..]), |page| (200, page));
    let headers =
        format!("Content-Type: application/json\r\nContent-Length: {}\r\nConnection: close", body.len());
    client.write_all(format!("HTTP/1.1 {code} -\r\n{headers}\r\n\r\n").as_bytes()).await?;
    client.write_all(if head.starts_with("HEAD") { &[] } else { body }).await?;
    client.shutdown().await
}

fn pages(types: &[&str]) -> HashMap<String, Vec<u8>> {
    let top = PathBuf::from(std::env::var("TF_CLI_CONFIG_FILE").unwrap()).with_file_name("providers");
    let mut pages = HashMap::new();
    for program in WalkDir::new(&top).min_depth(6).max_depth(6).follow_links(true) {
        let program = program.unwrap().into_path();
        let parts: Vec<_> =
            program.strip_prefix(&top).unwrap().iter().map(|it| it.to_str().unwrap()).collect();
        let [host, namespace, kind, version, platform, _] = parts[..] else { unreachable!() };
        if types.contains(&kind) {
            let archives = json!({"archives": {platform: {"url": "package.zip"}}});
            let files = [
                ("index.json".to_owned(), json!({"versions": {version: {}}}).to_string().into()),
                (format!("{version}.json"), archives.to_string().into()),
                ("package.zip".to_owned(), package(&program)),
            ];
            pages
                .extend(files.map(|(name, content)| (format!("/{host}/{namespace}/{kind}/{name}"), content)));
        }
    }
    pages
}

fn package(program: &Path) -> Vec<u8> {
    let mut archive = zip::ZipWriter::new(Cursor::new(Vec::new()));
    let stored = SimpleFileOptions::default().compression_method(zip::CompressionMethod::Stored);
    let name = program.file_name().unwrap().to_str().unwrap();
    for (name, mode, content) in
        [(name, 0o755, fs::read(program).unwrap()), ("LICENSE", 0o644, b"text".to_vec())]
    {
        archive.start_file(name, stored.unix_permissions(mode)).unwrap();
        archive.write_all(&content).unwrap();
    }
    archive.finish().unwrap().into_inner()
}
