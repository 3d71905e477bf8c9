//! The size limits of a run's journal. etcd has to hold it compressed, and a recovery has to hold it uncompressed.

use belay_proto::{Blob, JournalEntry};

use super::MAX_STORED_BYTES;

pub const REASON_TO_STOP: &str = "its journal has passed the limit of 64 MiB compressed or 256 MiB in all. The next run \
                                  goes on from here; to avoid the stop, split the module";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Quota {
    Ok,
    /// The run is stopped. The remaining quota is for the calls in flight, so that the stop loses no entry.
    SoftLimit,
    HardLimit,
}

/// `weight` is the total of the stored batches and the next one.
pub fn for_weight(weight: usize) -> Quota {
    match weight {
        _ if weight < MAX_STORED_BYTES / 2 => Quota::Ok,
        _ if weight < MAX_STORED_BYTES => Quota::SoftLimit,
        _ => Quota::HardLimit,
    }
}

/// The quota that a batch uses: its share of the compressed or of the uncompressed limit, whichever is larger.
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
        let quotas = |stored_bytes, mebibytes: [usize; 3]| {
            mebibytes.map(|count| for_weight(count * weight(&batch, stored_bytes)))
        };
        assert_eq!(quotas(MIB, [63, 64, 128]), [Quota::Ok, Quota::SoftLimit, Quota::HardLimit]);
        assert_eq!(quotas(1000, [255, 256, 512]), [Quota::Ok, Quota::SoftLimit, Quota::HardLimit]);
    }
}
