//! Sizes past which either end refuses. docs/api.md lists them for users.

use crate::Blob;

pub const MIB: usize = 1 << 20;

/// The largest gRPC message. Bulk data travels in chunks; this leaves room for a spec with many secrets.
pub const MESSAGE: usize = 32 * MIB;

impl Blob {
    /// The most bytes that this blob may hold.
    pub fn limit(self) -> usize {
        match self {
            Blob::Unspecified => 0,
            Blob::Source | Blob::State | Blob::ErroredState | Blob::Plan => 256 * MIB,
            Blob::Journal => 512 * MIB,
            Blob::Variables | Blob::Outputs => 16 * MIB,
        }
    }
}
