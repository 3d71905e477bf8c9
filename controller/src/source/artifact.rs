//! Downloads a Flux source's artifact and verifies its digest.

use std::io::ErrorKind;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use belay_api::Reason;
use belay_core::model::{Cause, ConditionError, Error};
use belay_proto::Blob;
use belay_proto::limits::TRIM_THE_SOURCE;
use belay_store::memory::MemoryReservation;
use bytes::Bytes;
use reqwest::{Response, Url};
use serde::Deserialize;
use sha2::{Digest, Sha256, Sha384, Sha512};
use tokio::task::spawn_blocking;
use tokio::time::{Instant, sleep, timeout};

use super::missing_content::{self, Completeness};
use super::scope::Scope;
use crate::egress::Egress;
use crate::key_limits::{KeyLimits, server_of};
use crate::options::Options;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const STALL_TIMEOUT: Duration = Duration::from_secs(15);
const TOTAL_TIMEOUT: Duration = Duration::from_secs(120);
const RETRY_PAUSE: Duration = Duration::from_secs(1);
/// No retry starts after this long, because the reconcile is blocked meanwhile.
const RETRY_DEADLINE: Duration = Duration::from_secs(15);
/// A download occupies one of the controller's reconcile workers, and a server that hangs must not take them all.
const MAX_DOWNLOADS_PER_SERVER: usize = 8;
const QUEUE_TIMEOUT: Duration = Duration::from_secs(1);

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Artifact {
    pub url: String,
    pub revision: String,
    pub digest: String,
    /// The scope of the object that uses the artifact.
    #[serde(skip)]
    pub scope: Scope,
}

/// The settings for downloading artifacts.
pub struct Downloader {
    egress: Egress,
    /// Replaces the host and the port of every URL.
    host: Option<String>,
    retries: u32,
    servers: KeyLimits<String>,
}

impl Downloader {
    pub fn new(options: &Options, egress: &Egress) -> Self {
        let host = options.source_controller_host.clone().filter(|host| !host.is_empty());
        let egress = if host.is_some() { egress.unrestricted() } else { egress.without_lists() };
        Self { egress, host, retries: options.http_retry, servers: KeyLimits::new(MAX_DOWNLOADS_PER_SERVER) }
    }

    fn locate(&self, url: &str) -> Result<Url> {
        let mut url: Url = url.parse().context("its URL cannot be read")?;
        if let Some(host) = &self.host {
            let moved = format!("{}://{host}/", url.scheme()).parse();
            let mut moved: Url = moved.context("SOURCE_CONTROLLER_LOCALHOST must be HOST:PORT")?;
            moved.set_path(url.path());
            moved.set_query(url.query());
            url = moved;
        }
        self.egress.check_url(&url)?;
        Ok(url)
    }

    /// The retries keep a dropped connection from becoming an alert.
    async fn request(&self, url: &str) -> Result<Response> {
        let url = self.locate(url)?;
        let mut client = self
            .egress
            .client()
            .connect_timeout(CONNECT_TIMEOUT)
            .read_timeout(STALL_TIMEOUT)
            .timeout(TOTAL_TIMEOUT)
            .redirect(reqwest::redirect::Policy::none());
        if url.scheme() == "http" {
            // source-controller serves plain HTTP, which must not depend on the image having CA certificates.
            client = client.tls_certs_only([]);
        }
        let client = client.build()?;
        let began = Instant::now();
        let mut retries = 0..self.retries;
        loop {
            let result = client.get(url.clone()).send().await;
            let is_transient = result.as_ref().map_or(true, |response| response.status().is_server_error());
            if !is_transient || retries.next().is_none() || began.elapsed() > RETRY_DEADLINE {
                return Ok(result?);
            }
            sleep(RETRY_PAUSE).await;
        }
    }
}

impl Artifact {
    /// Fails with a [`ConditionError`] if the source is at fault.
    pub async fn download(&self, downloader: &Downloader) -> Result<Bytes, Error> {
        let _permit = timeout(QUEUE_TIMEOUT, downloader.servers.acquire(server_of(&self.url)))
            .await
            .map_err(|_| Error::Retry(Cause::CompareThrottled))?;
        match self.get_checked(downloader).await {
            Ok(archive) => Ok(archive),
            Err(error) if is_out_of_memory(&error) => Err(Error::Retry(Cause::OutOfMemory)),
            Err(error) => {
                let message = format!("Cannot use the artifact of revision {}: {error:#}.", self.revision);
                Err(ConditionError::new(Reason::ArtifactFailed, message).into())
            }
        }
    }

    async fn get_checked(&self, downloader: &Downloader) -> Result<Bytes> {
        let archive = self.get(downloader).await?;
        verify(&self.digest, &archive)?;
        let (content, scope) = (archive.clone(), self.scope.clone());
        match spawn_blocking(move || missing_content::check(&content, &scope, &[])).await? {
            Ok(Completeness::Complete | Completeness::OutOfReach) => Ok(archive),
            Ok(Completeness::InReach(found)) => bail!(
                "{found}. Commit the file without LFS, or leave it out with .sourceignore if the module does not need it"
            ),
            Err(error) => match error.kind() {
                ErrorKind::OutOfMemory => Err(error.into()),
                ErrorKind::FileTooLarge => bail!("it {error}. {TRIM_THE_SOURCE}"),
                _ => bail!("it is not a whole gzipped tar archive"),
            },
        }
    }

    async fn get(&self, downloader: &Downloader) -> Result<Bytes> {
        let mut response = downloader.request(&self.url).await?;
        ensure!(response.status().is_success(), "{} answered {}", response.url(), response.status());
        let fits = |bytes: u64| {
            let limit = Blob::Source.limit();
            ensure!(
                bytes <= limit as u64,
                "it is larger than the limit of {} MiB. {TRIM_THE_SOURCE}",
                limit >> 20
            );
            Ok(())
        };
        fits(response.content_length().unwrap_or_default())?;
        let mut archive = Vec::new();
        let mut reservation = MemoryReservation::default();
        while let Some(chunk) = response.chunk().await? {
            fits((archive.len() + chunk.len()) as u64)?;
            reservation.add(chunk.len())?;
            archive.extend_from_slice(&chunk);
        }
        Ok(reservation.attach(archive))
    }
}

fn verify(digest: &str, archive: &[u8]) -> Result<()> {
    let (algorithm, expected) = digest.split_once(':').unwrap_or_default();
    let actual = match algorithm {
        "sha256" => hex::encode(Sha256::digest(archive)),
        "sha384" => hex::encode(Sha384::digest(archive)),
        "sha512" => hex::encode(Sha512::digest(archive)),
        "blake3" => blake3::hash(archive).to_string(),
        _ => bail!("the source's digest {digest:?} is not one of sha256, sha384, sha512 and blake3"),
    };
    // The actual digest is not shown. With it, anyone who can write a source's status could fetch the content of any
    // URL.
    ensure!(actual.eq_ignore_ascii_case(expected), "it does not match the source's digest {digest}");
    Ok(())
}

fn is_out_of_memory(error: &anyhow::Error) -> bool {
    error.downcast_ref::<std::io::Error>().is_some_and(|error| error.kind() == ErrorKind::OutOfMemory)
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicU32, Ordering};

    use super::*;
    use crate::egress::tests::{allowing, serve};
    use crate::source::testing::{LFS_POINTER, archive};

    fn reaching(reserved: &[&str]) -> Downloader {
        let servers = KeyLimits::new(MAX_DOWNLOADS_PER_SERVER);
        Downloader { egress: allowing(reserved), host: None, retries: 0, servers }
    }

    #[tokio::test]
    async fn the_configured_host_is_used_and_a_transient_error_is_retried_as_often_as_configured() {
        use axum::http::StatusCode;
        let requests = std::sync::Arc::new(AtomicU32::new(0));
        let every_third = async move || match requests.fetch_add(1, Ordering::Relaxed) % 3 {
            2 => StatusCode::OK,
            _ => StatusCode::SERVICE_UNAVAILABLE,
        };
        let server = serve(axum::Router::new().route("/a.tar.gz", axum::routing::get(every_third))).await;
        for (retries, status) in [(0, 503), (1, 200)] {
            let downloader =
                Downloader { host: Some(server.to_string()), retries, ..reaching(&["127.0.0.1"]) };
            assert_eq!(downloader.request("http://127.0.0.2:1/a.tar.gz").await.unwrap().status(), status);
        }
    }

    #[test]
    fn each_of_fluxs_algorithms_is_checked() {
        for digest in [
            "sha256:e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855",
            "sha384:38b060a751ac96384cd9327eb1b1e36a21fdb71114be07434c0cc7bf63f6e1da274edebfe76f65fbd51ad2f14898b95b",
            "sha512:cf83e1357eefb8bdf1542850d66d8007d620e4050b5715dc83f4a921d36ce9ce\
             47d0d13c5d85f2b0ff8318d2877eec2f63b931bd47417a81a538327af927da3e",
            "blake3:af1349b9f5f9a1a6a0404dea36dcc9499bcb25c9adc112b7cc9a93cae41f3262",
        ] {
            verify(digest, b"").unwrap();
            assert!(verify(digest, b"x").unwrap_err().to_string().contains("does not match"));
        }
    }

    #[tokio::test]
    async fn an_archive_past_the_limit_is_refused_before_it_is_downloaded() {
        use tokio::io::{AsyncReadExt, AsyncWriteExt};
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}/", listener.local_addr().unwrap());
        let headers_alone = async {
            let (mut client, _) = listener.accept().await.unwrap();
            client.read_u8().await.unwrap();
            client.write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 268435457\r\n\r\n").await.unwrap();
            client
        };
        let artifact = Artifact { url, ..Artifact::default() };
        let downloader = reaching(&["127.0.0.1"]);
        let (refusal, _client) = tokio::join!(artifact.download(&downloader), headers_alone);
        let message = refusal.unwrap_err().into_condition().unwrap().message;
        assert!(message.contains("limit of 256 MiB") && message.contains(".sourceignore"), "{message}");
    }

    #[tokio::test]
    async fn an_artifact_at_a_reserved_address_is_refused() {
        let port = serve(axum::Router::new()).await.port();
        for host in ["127.0.0.1", "localhost"] {
            let artifact = Artifact { url: format!("http://{host}:{port}/"), ..Artifact::default() };
            let refusal = artifact.download(&reaching(&[])).await.unwrap_err().into_condition().unwrap();
            assert!(refusal.message.contains("egress.allowReserved"), "{refusal}");
        }
    }

    #[tokio::test]
    async fn an_artifact_with_an_lfs_pointer_in_the_module_is_refused() {
        let content = archive(&[("main.tf", ""), ("app.zip", LFS_POINTER)]);
        let digest = format!("sha256:{}", belay_core::model::naming::sha256_hex(&content));
        let server = serve(axum::Router::new().fallback(async move || content)).await;
        let artifact = Artifact { url: format!("http://{server}/"), digest, ..Artifact::default() };
        let refusal = artifact.download(&reaching(&["127.0.0.1"])).await.unwrap_err();
        let message = refusal.into_condition().unwrap().message;
        assert!(message.contains("\"app.zip\" is a Git LFS pointer"), "{message}");
        assert!(message.contains(".sourceignore"), "{message}");
    }

    #[tokio::test]
    async fn a_server_that_hangs_keeps_only_a_few_reconciles_waiting() {
        use futures::StreamExt;
        let silent = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let artifact =
            Artifact { url: format!("http://{}/", silent.local_addr().unwrap()), ..Artifact::default() };
        let downloader = reaching(&["127.0.0.1"]);
        let mut downloads: futures::stream::FuturesUnordered<_> =
            (0..=MAX_DOWNLOADS_PER_SERVER).map(|_| artifact.download(&downloader)).collect();
        assert!(matches!(downloads.next().await, Some(Err(Error::Retry(Cause::CompareThrottled)))));

        let other =
            Artifact { url: format!("http://{}/", serve(axum::Router::new()).await), ..Artifact::default() };
        let answer = other.download(&downloader).await.unwrap_err().into_condition().unwrap();
        assert!(answer.message.contains("404"), "{answer}");
    }

    #[test]
    fn a_missing_or_weak_digest_is_refused() {
        for digest in ["", "sha1:da39a3ee5e6b4b0d3255bfef95601890afd80709"] {
            assert!(verify(digest, b"").unwrap_err().to_string().contains("is not one of"));
        }
    }
}
