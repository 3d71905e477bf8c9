//! A budget for bulk data in memory. Tenants choose the size of their sources and states, and many reconciles run at
//! once, so without a budget a few objects could get the controller OOM-killed.
//!
//! A reservation never waits. A reconcile that exceeds the budget fails, frees its memory, and is retried.

use std::io;
use std::sync::atomic::{AtomicUsize, Ordering};

use belay_proto::limits::MIB;
use bytes::Bytes;

/// Enough for two copies of the largest state, because a write compares the old state with the new one.
const BUDGET: usize = 600 * MIB;
/// This much of each buffer is not counted, so that large objects never starve ordinary ones.
pub const UNMETERED_BYTES: usize = 2 * MIB;

static IN_USE: AtomicUsize = AtomicUsize::new(0);

/// One buffer's share of the budget. It is released on drop.
#[derive(Default)]
pub struct MemoryReservation {
    bytes: usize,
}

impl MemoryReservation {
    pub fn add(&mut self, bytes: usize) -> io::Result<()> {
        let more = (self.bytes + bytes).saturating_sub(UNMETERED_BYTES) - self.metered_bytes();
        self.bytes += bytes;
        if more > 0 && IN_USE.fetch_add(more, Ordering::Relaxed) + more > BUDGET {
            return Err(io::Error::new(
                io::ErrorKind::OutOfMemory,
                "the controller is busy with other large objects",
            ));
        }
        Ok(())
    }

    /// Ties the reservation to `content`, so that it lasts as long as any clone of the result.
    pub fn attach(self, content: impl Into<Bytes>) -> Bytes {
        struct Reserved(Bytes, #[expect(dead_code, reason = "held for its drop")] MemoryReservation);
        impl AsRef<[u8]> for Reserved {
            fn as_ref(&self) -> &[u8] {
                &self.0
            }
        }
        Bytes::from_owner(Reserved(content.into(), self))
    }

    fn metered_bytes(&self) -> usize {
        self.bytes.saturating_sub(UNMETERED_BYTES)
    }
}

impl Drop for MemoryReservation {
    fn drop(&mut self) {
        IN_USE.fetch_sub(self.metered_bytes(), Ordering::Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use belay_core::model::Error;

    use super::*;

    #[test]
    fn large_buffers_share_the_budget_and_small_ones_always_fit() {
        let reserve = |bytes| {
            let mut reservation = MemoryReservation::default();
            reservation.add(bytes).map(|()| reservation.attach(Vec::new()))
        };
        let large = reserve(BUDGET).unwrap();
        assert!(Error::from(reserve(5 * MIB).unwrap_err()).is_out_of_memory());
        reserve(UNMETERED_BYTES).unwrap();
        drop(large);
        reserve(BUDGET).unwrap();
    }
}
