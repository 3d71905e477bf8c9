//! A Flux source's artifact: where it is, and its download, checked against the digest.

use std::time::Duration;

use anyhow::{Result, bail, ensure};
use belay_api::Reason;
use belay_proto::Blob;
use bytes::Bytes;
use serde::Deserialize;
use sha2::{Digest, Sha256, Sha384, Sha512};

use crate::problem::Problem;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const STALL_TIMEOUT: Duration = Duration::from_secs(15);
const TOTAL_TIMEOUT: Duration = Duration::from_secs(120);

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Artifact {
    pub url: String,
    pub revision: String,
    pub digest: String,
}

impl Artifact {
    pub async fn download(&self) -> Result<Bytes, Problem> {
        let checked = async {
            let archive = self.get().await?;
            verify(&self.digest, &archive)?;
            anyhow::Ok(archive)
        };
        checked.await.map_err(|error| {
            Problem::new(
                Reason::ArtifactFailed,
                format!("Cannot use the artifact of revision {}: {error:#}.", self.revision),
            )
        })
    }

    async fn get(&self) -> Result<Bytes> {
        let mut client = reqwest::Client::builder()
            .connect_timeout(CONNECT_TIMEOUT)
            .read_timeout(STALL_TIMEOUT)
            .timeout(TOTAL_TIMEOUT)
            .redirect(reqwest::redirect::Policy::none());
        if self.url.starts_with("http:") {
            // source-controller serves plain HTTP, which must not depend on the image having CA certificates.
            client = client.tls_certs_only([]);
        }
        let mut response = client.build()?.get(&self.url).send().await?;
        ensure!(response.status().is_success(), "{} answered {}", self.url, response.status());
        let limit = Blob::Source.limit();
        let mut archive = Vec::new();
        while let Some(chunk) = response.chunk().await? {
            ensure!(
                archive.len() + chunk.len() <= limit,
                "it is larger than the limit of {} MiB",
                limit >> 20
            );
            archive.extend_from_slice(&chunk);
        }
        Ok(archive.into())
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
    ensure!(
        actual.eq_ignore_ascii_case(expected),
        "its digest is {algorithm}:{actual}, but the source says {digest}"
    );
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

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
            assert!(verify(digest, b"x").unwrap_err().to_string().contains("but the source says"));
        }
    }

    #[test]
    fn a_missing_or_weak_digest_is_refused() {
        for digest in ["", "sha1:da39a3ee5e6b4b0d3255bfef95601890afd80709"] {
            assert!(verify(digest, b"").unwrap_err().to_string().contains("is not one of"));
        }
    }
}
