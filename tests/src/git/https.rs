use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use axum::body::{Body, Bytes};
use axum::http::request::Parts;
use axum::http::{Response, StatusCode, header};
use base64::prelude::{BASE64_STANDARD, Engine};
use tokio::io::AsyncWriteExt;
use tokio::sync::watch;

use super::{Repositories, address, host, isolated};

/// Accepted as a bearer token, and as the password of the user `me`.
pub const TOKEN: &str = "canary-git-token";

/// Below `/moved/PORT/`, it redirects to the server at that port. As GitLab does, it also redirects a URL that lacks
/// the `.git` of its repository's name.
pub struct HttpsServer {
    pub port: u16,
    pub certificate: String,
    shared: Arc<Shared>,
}

struct Shared {
    root: PathBuf,
    is_silent: watch::Sender<bool>,
    requests: AtomicUsize,
}

impl HttpsServer {
    pub async fn start(repositories: &Repositories) -> Self {
        let shared = Arc::new(Shared {
            root: repositories.path(),
            is_silent: <_>::default(),
            requests: <_>::default(),
        });
        let served = Arc::clone(&shared);
        let serve = async move |request: Parts, body: Bytes| served.answer(request, body).await;
        let (port, certificate) = crate::tls::serve(&address(), axum::Router::new().fallback(serve)).await;
        Self { port, certificate, shared }
    }

    pub fn url(&self, path: &str) -> String {
        format!("https://{}:{}/{path}", host(), self.port)
    }

    /// A silent server takes requests, and answers them only once it is no longer silent.
    pub fn set_silent(&self, is_silent: bool) {
        self.shared.is_silent.send_replace(is_silent);
    }

    pub fn requests(&self) -> usize {
        self.shared.requests.load(Ordering::SeqCst)
    }
}

impl Shared {
    async fn answer(&self, request: Parts, body: Bytes) -> Response<Body> {
        let credentials = request.headers.get(header::AUTHORIZATION);
        self.requests.fetch_add(1, Ordering::SeqCst);
        self.is_silent.subscribe().wait_for(|is_silent| !is_silent).await.unwrap();
        let accepted =
            [format!("Bearer {TOKEN}"), format!("Basic {}", BASE64_STANDARD.encode(format!("me:{TOKEN}")))];
        let response = Response::builder();
        let response = if !accepted.iter().any(|accepted| credentials.is_some_and(|given| given == accepted))
        {
            response.status(StatusCode::UNAUTHORIZED).header(header::WWW_AUTHENTICATE, "Basic realm=\"git\"")
        } else if let Some(rest) = request.uri.to_string().strip_prefix("/moved/") {
            response.status(StatusCode::FOUND).header(header::LOCATION, format!("https://{}:{rest}", host()))
        } else if let Some(location) = self.with_git_suffix(&request.uri.to_string()) {
            response.status(StatusCode::MOVED_PERMANENTLY).header(header::LOCATION, location)
        } else {
            return http_backend(&self.root, &request, &body).await;
        };
        response.body(Body::empty()).unwrap()
    }

    fn with_git_suffix(&self, uri: &str) -> Option<String> {
        let (name, query) = uri.strip_prefix('/')?.split_once("/info/refs")?;
        let name = format!("{}.git", name.trim_end_matches('/'));
        self.root.join(&name).is_dir().then(|| format!("/{name}/info/refs{query}"))
    }
}

/// Runs `git http-backend` as a CGI program.
async fn http_backend(root: &Path, request: &Parts, body: &[u8]) -> Response<Body> {
    let header = |name: &str| request.headers.get(name).map_or("", |value| value.to_str().unwrap());
    let mut backend = tokio::process::Command::from(isolated("git"));
    backend.arg("http-backend").env("GIT_PROJECT_ROOT", root).envs([
        ("GIT_HTTP_EXPORT_ALL", "1"),
        ("GIT_PROTOCOL", header("git-protocol")),
        ("REQUEST_METHOD", request.method.as_str()),
        ("PATH_INFO", request.uri.path()),
        ("QUERY_STRING", request.uri.query().unwrap_or_default()),
        ("CONTENT_TYPE", header("content-type")),
        ("HTTP_CONTENT_ENCODING", header("content-encoding")),
    ]);
    let mut backend =
        backend.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    backend.stdin.take().unwrap().write_all(body).await.unwrap();
    let output = backend.wait_with_output().await.unwrap().stdout;
    let (head, body) = output.split_at(output.windows(4).position(|bytes| bytes == b"\r\n\r\n").unwrap() + 4);
    let mut response = Response::builder();
    for (name, value) in str::from_utf8(head).unwrap().lines().filter_map(|line| line.split_once(": ")) {
        response = if name == "Status" { response.status(&value[..3]) } else { response.header(name, value) };
    }
    response.body(body.to_vec().into()).unwrap()
}
