//! Compression that does not block the threads which renew leases.

use std::io::{self, Read, Write};

use belay_core::model::{Error, Result};
use belay_proto::limits::MIB;
use bytes::Bytes;
use flate2::Compression;
use flate2::read::MultiGzDecoder;
use flate2::write::GzEncoder;
use tokio::task::spawn_blocking;

use crate::memory::MemoryReservation;

pub async fn compress(plain: Bytes) -> io::Result<Bytes> {
    offload(plain.len(), move || {
        let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
        encoder.write_all(&plain)?;
        encoder.finish().map(Bytes::from)
    })
    .await?
}

pub async fn decompress(packed: Bytes, limit: usize) -> Result<Bytes> {
    offload(packed.len(), move || {
        let mut decoder = MultiGzDecoder::new(packed.as_ref());
        let mut plain = Vec::new();
        let mut reservation = MemoryReservation::default();
        loop {
            match decoder.by_ref().take(MIB as u64).read_to_end(&mut plain)? {
                0 => return Ok(reservation.attach(plain)),
                read => reservation.add(read)?,
            }
            if plain.len() > limit {
                return Err(Error::other(format!("it unpacks to more than {} MiB", limit / MIB)));
            }
        }
    })
    .await?
}

/// Runs CPU-bound `work` on an input of `bytes`. Only a large input is worth the switch to another thread.
pub async fn offload<T: Send + 'static>(
    bytes: usize,
    work: impl FnOnce() -> T + Send + 'static,
) -> io::Result<T> {
    const SMALL_BYTES: usize = 4 << 10;
    if bytes <= SMALL_BYTES { Ok(work()) } else { Ok(spawn_blocking(work).await?) }
}
