//! A budget for the bulk data in memory. Tenants choose how large their sources and states are, and many passes
//! run at once, so without it a few objects could get the controller killed for all.
//!
//! Nobody waits for room: a pass that finds none fails, frees what it had, and is repeated.

use std::io;
use std::sync::atomic::{AtomicUsize, Ordering};

use belay_proto::limits::MIB;
use bytes::Bytes;

/// Room for the largest state twice, as a write compares the old with the new.
const BUDGET: usize = 600 * MIB;
/// Of each buffer, so that large objects never crowd out ordinary ones.
pub const UNMETERED_BYTES: usize = 2 * MIB;

static IN_USE: AtomicUsize = AtomicUsize::new(0);

/// The share of one buffer, which is returned on drop.
#[derive(Default)]
pub struct MemoryReservation {
    bytes: usize,
}

impl MemoryReservation {
    pub fn add(&mut self, bytes: usize) -> io::Result<()> {
        let more = (self.bytes + bytes).saturating_sub(UNMETERED_BYTES) - self.charged();
        self.bytes += bytes;
        if more > 0 && IN_USE.fetch_add(more, Ordering::Relaxed) + more > BUDGET {
            return Err(io::Error::new(
                io::ErrorKind::OutOfMemory,
                "the controller is busy with other large objects",
            ));
        }
        Ok(())
    }

    /// The charge then lasts as long as any clone of the result.
    pub fn attach(self, content: impl Into<Bytes>) -> Bytes {
        struct Charged(Bytes, #[expect(dead_code, reason = "held for its drop")] MemoryReservation);
        impl AsRef<[u8]> for Charged {
            fn as_ref(&self) -> &[u8] {
                &self.0
            }
        }
        Bytes::from_owner(Charged(content.into(), self))
    }

    fn charged(&self) -> usize {
        self.bytes.saturating_sub(UNMETERED_BYTES)
    }
}

impl Drop for MemoryReservation {
    fn drop(&mut self) {
        IN_USE.fetch_sub(self.charged(), Ordering::Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use belay_core::model::Error;

    use super::*;

    #[test]
    fn large_buffers_share_the_budget_and_small_ones_always_fit() {
        let charge = |bytes| {
            let mut charge = MemoryReservation::default();
            charge.add(bytes).map(|()| charge.attach(Vec::new()))
        };
        let large = charge(BUDGET).unwrap();
        assert!(Error::from(charge(5 * MIB).unwrap_err()).is_out_of_memory());
        charge(UNMETERED_BYTES).unwrap();
        drop(large);
        charge(BUDGET).unwrap();
    }
}
