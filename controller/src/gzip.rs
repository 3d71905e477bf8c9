//! Compression, off the threads that renew leases.

use std::io::{self, Read, Write};

use bytes::Bytes;
use flate2::Compression;
use flate2::read::MultiGzDecoder;
use flate2::write::GzEncoder;
use tokio::task::spawn_blocking;

pub async fn compress(plain: Bytes) -> io::Result<Bytes> {
    spawn_blocking(move || {
        let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
        encoder.write_all(&plain)?;
        encoder.finish().map(Bytes::from)
    })
    .await?
}

pub async fn decompress(packed: Bytes, limit: usize) -> io::Result<Bytes> {
    spawn_blocking(move || {
        let mut plain = Vec::new();
        MultiGzDecoder::new(packed.as_ref()).take(limit as u64 + 1).read_to_end(&mut plain)?;
        if plain.len() > limit {
            return Err(io::Error::other(format!("it unpacks to more than {} MiB", limit >> 20)));
        }
        Ok(plain.into())
    })
    .await?
}
