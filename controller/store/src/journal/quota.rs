//! How much more of a run's journal may be stored. etcd has to hold it compressed, and a recovery uncompressed.

use belay_proto::{Blob, JournalEntry};

use super::MAX_STORED_BYTES;

pub const REASON_TO_STOP: &str = "its journal has passed the limit of 64 MiB compressed or 256 MiB in all. The next run \
                                  goes on from here; to avoid the stop, split the module";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Quota {
    Ok,
    /// Only for the calls in flight, so that the stop loses nothing.
    SoftLimit,
    HardLimit,
}

/// `weight` is the sum over the batches so far and the next.
pub fn left_after(weight: usize) -> Quota {
    match weight {
        _ if weight < MAX_STORED_BYTES / 2 => Quota::Ok,
        _ if weight < MAX_STORED_BYTES => Quota::SoftLimit,
        _ => Quota::HardLimit,
    }
}

/// A batch counts by whichever of the two limits it uses more of.
pub fn weight(batch: &[JournalEntry], stored_bytes: usize) -> usize {
    let plain_bytes: usize = batch.iter().map(prost::Message::encoded_len).sum();
    stored_bytes.max(plain_bytes.div_ceil(Blob::Journal.limit() / MAX_STORED_BYTES))
}

#[cfg(test)]
mod tests {
    use belay_proto::limits::MIB;

    use super::*;

    #[test]
    fn a_run_is_stopped_halfway_to_either_limit_as_its_message_says() {
        let batch = [JournalEntry { number: 0, data: vec![0; MIB].into() }];
        let rooms = |stored_bytes, mebibytes: [usize; 3]| {
            mebibytes.map(|count| left_after(count * weight(&batch, stored_bytes)))
        };
        assert_eq!(rooms(MIB, [63, 64, 128]), [Quota::Ok, Quota::SoftLimit, Quota::HardLimit]);
        assert_eq!(rooms(1000, [255, 256, 512]), [Quota::Ok, Quota::SoftLimit, Quota::HardLimit]);
    }
}
