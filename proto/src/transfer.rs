//! Transfers blobs in chunks. The checksum comes last, so an interrupted transfer is never mistaken for a complete
//! one.

use bytes::Bytes;
use sha2::{Digest, Sha256};

use crate::chunk::Part;
use crate::limits::MIB;
use crate::{Blob, Chunk};

pub const CHUNK_BYTES: usize = MIB / 4;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("{}", .0.too_large())]
    TooLarge(Blob),
    #[error("the transfer ended before its checksum")]
    Incomplete,
    #[error("the transfer does not match its checksum")]
    Corrupt,
}

/// Splits `data` without copying it.
pub fn chunks(data: Bytes) -> impl Iterator<Item = Chunk> + Send + 'static {
    let checksum = Part::Sha256(Bytes::copy_from_slice(&Sha256::digest(&data)));
    (0..data.len())
        .step_by(CHUNK_BYTES)
        .map(move |start| Part::Data(data.slice(start..data.len().min(start + CHUNK_BYTES))))
        .chain([checksum])
        .map(|part| Chunk { part: Some(part) })
}

/// Reassembles one blob from its chunks.
pub struct Assembly {
    blob: Blob,
    data: Vec<u8>,
    checksum: Option<Bytes>,
}

impl Assembly {
    pub fn new(blob: Blob) -> Self {
        Self { blob, data: Vec::new(), checksum: None }
    }

    pub fn push(&mut self, chunk: Chunk) -> Result<(), Error> {
        match chunk.part {
            Some(Part::Data(data)) if self.data.len() + data.len() > self.blob.limit() => {
                return Err(Error::TooLarge(self.blob));
            }
            Some(Part::Data(data)) => self.data.extend_from_slice(&data),
            Some(Part::Sha256(checksum)) => self.checksum = Some(checksum),
            None => {}
        }
        Ok(())
    }

    pub fn finish(self) -> Result<Bytes, Error> {
        let checksum = self.checksum.ok_or(Error::Incomplete)?;
        if *checksum == *Sha256::digest(&self.data) { Ok(self.data.into()) } else { Err(Error::Corrupt) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn assemble(blob: Blob, chunks: impl IntoIterator<Item = Chunk>) -> Result<Bytes, Error> {
        let mut assembly = Assembly::new(blob);
        for chunk in chunks {
            assembly.push(chunk)?;
        }
        assembly.finish()
    }

    fn sample(length: usize) -> Bytes {
        (0..length).map(|index| (index % 251) as u8).collect()
    }

    #[test]
    fn blobs_of_every_boundary_size_arrive_whole() {
        for length in [0, 1, CHUNK_BYTES - 1, CHUNK_BYTES, CHUNK_BYTES + 1, 3 * CHUNK_BYTES] {
            assert_eq!(assemble(Blob::State, chunks(sample(length))), Ok(sample(length)));
        }
    }

    #[test]
    fn a_transfer_that_breaks_off_or_loses_a_chunk_is_refused() {
        let whole = || chunks(sample(2 * CHUNK_BYTES));
        assert_eq!(assemble(Blob::State, whole().take(2)), Err(Error::Incomplete));
        assert_eq!(assemble(Blob::State, whole().skip(1)), Err(Error::Corrupt));
    }

    #[test]
    fn a_blob_past_its_limit_is_refused() {
        let data = Bytes::from(vec![0; Blob::Outputs.limit() + 1]);
        assert_eq!(assemble(Blob::Outputs, chunks(data)), Err(Error::TooLarge(Blob::Outputs)));
    }
}
