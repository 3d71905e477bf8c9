//! Gives reqsign this machine's files, network and cryptography.

use std::collections::HashMap;
use std::net::IpAddr;
use std::path::{Path, PathBuf};

use aws_lc_rs::{digest, hmac};
use bytes::Bytes;
use reqsign_core::crypto::CryptoProvider;
use reqsign_core::{Context, Error, FileRead, HttpSend, Result, StaticEnv};

pub fn context(module_dir: &Path, envs: HashMap<String, String>) -> Context {
    let home_dir = envs.get("HOME").map(PathBuf::from).or_else(std::env::home_dir);
    Context::new()
        .with_env(StaticEnv { home_dir, envs })
        .with_file_read(Files(module_dir.to_owned()))
        .with_http_send(Network)
        .with_crypto(Crypto)
}

/// The engine reads a relative path from the module's directory.
#[derive(Debug)]
struct Files(PathBuf);

impl FileRead for Files {
    async fn file_read(&self, path: &str) -> Result<Vec<u8>> {
        let read = tokio::fs::read(self.0.join(path)).await;
        read.map_err(|error| Error::config_invalid("a file is unreadable").with_source(error))
    }
}

#[derive(Debug)]
struct Network;

impl HttpSend for Network {
    async fn http_send(&self, request: http::Request<Bytes>) -> Result<http::Response<Bytes>> {
        send(request).await.map_err(|error| Error::unexpected("no answer came").with_source(error))
    }
}

async fn send(request: http::Request<Bytes>) -> reqwest::Result<http::Response<Bytes>> {
    // A redirect would send a token to a host that the user did not configure.
    let mut client = reqwest::Client::builder().redirect(reqwest::redirect::Policy::none());
    if request.uri().scheme_str() == Some("http") {
        // Plain HTTP must not depend on the image having CA certificates.
        client = client.tls_certs_only([]);
    }
    if request.uri().host().is_some_and(is_local) {
        client = client.no_proxy();
    }
    let reply = client.build()?.execute(request.try_into()?).await?;
    let status = reply.status();
    let mut response = http::Response::new(reply.bytes().await?);
    *response.status_mut() = status;
    Ok(response)
}

/// These addresses must bypass a proxy. Through one, they would reach the proxy's own metadata service and identity.
fn is_local(host: &str) -> bool {
    match host.trim_matches(['[', ']']).parse() {
        Ok(IpAddr::V4(address)) => address.is_loopback() || address.is_link_local(),
        Ok(IpAddr::V6(address)) => address.is_loopback() || address.is_unique_local(),
        Err(_) => host == "localhost",
    }
}

/// SigV4 needs SHA-256 alone.
#[derive(Debug)]
struct Crypto;

impl CryptoProvider for Crypto {
    fn sha256(&self, input: &[u8]) -> Result<[u8; 32]> {
        sized(digest::digest(&digest::SHA256, input).as_ref())
    }

    fn hmac_sha256(&self, key: &[u8], input: &[u8]) -> Result<[u8; 32]> {
        sized(hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, key), input).as_ref())
    }

    fn sha1(&self, _: &[u8]) -> Result<[u8; 20]> {
        Err(Error::unexpected("SHA-1 is not offered"))
    }

    fn hmac_sha1(&self, _: &[u8], _: &[u8]) -> Result<[u8; 20]> {
        Err(Error::unexpected("SHA-1 is not offered"))
    }
}

fn sized(hash: &[u8]) -> Result<[u8; 32]> {
    hash.try_into().map_err(|_| Error::unexpected("a hash has the wrong length"))
}
