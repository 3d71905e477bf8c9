//! Distinguishes a Secret that was just restored from a backup from one that the controller created.
//!
//! A restore creates Secrets one by one and in any order, so for a while a blob can lack its document, and a document
//! can lack its object. The API server gives each a new `creationTimestamp`, while Belay's annotation keeps the
//! original time.

use jiff::{SignedDuration, Timestamp};
use kube::api::ObjectMeta;

const WRITTEN_AT_ANNOTATION: &str = "belay.dev/written-at";
/// How long the rest of a backup may take to be restored.
const RESTORE_GRACE: SignedDuration = SignedDuration::from_hours(1);
/// Allows for request latency and clock skew. A Secret that was created later than this after its annotation counts
/// as restored, which only delays its collection.
const MAX_CREATE_DELAY: SignedDuration = SignedDuration::from_secs(10);

#[derive(Clone, Copy, Debug, Default)]
pub struct Age {
    /// The `creationTimestamp`. `None` until the Secret exists.
    created_at: Option<Timestamp>,
    /// When a controller sent the first create. `None` if the annotation is missing.
    written_at: Option<Timestamp>,
}

impl Age {
    pub fn of(metadata: &ObjectMeta) -> Self {
        let annotation = metadata.annotations.as_ref().and_then(|all| all.get(WRITTEN_AT_ANNOTATION));
        Self {
            created_at: metadata.creation_timestamp.as_ref().map(|time| time.0),
            written_at: annotation.and_then(|text| text.parse().ok()),
        }
    }

    /// Adds the annotation for a write of the Secret. A create sets the time, and an update preserves it.
    pub fn annotate(&self, metadata: &mut ObjectMeta, now: Timestamp) {
        let written_at = if self.created_at.is_some() { self.written_at } else { Some(now) };
        if let Some(at) = written_at {
            metadata
                .annotations
                .get_or_insert_default()
                .insert(WRITTEN_AT_ANNOTATION.to_owned(), at.to_string());
        }
    }

    /// True if the Secret is recent, and its annotation does not show that a controller created it.
    pub fn is_newly_restored(&self, now: Timestamp) -> bool {
        let Some(created_at) = self.created_at else { return false };
        let is_original = self.written_at.is_some_and(|at| created_at.duration_since(at) <= MAX_CREATE_DELAY);
        !is_original && now.duration_since(created_at) < RESTORE_GRACE
    }

    /// How much of the time from `since` until now the Secret has existed. Time spent in a backup does not count.
    pub fn time_since(&self, since: Timestamp, now: Timestamp) -> SignedDuration {
        now.duration_since(self.created_at.map_or(since, |created_at| created_at.max(since)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(seconds: i64) -> Timestamp {
        Timestamp::from_second(1_800_000_000 + seconds).unwrap()
    }

    fn age(written_at: Option<i64>, created_at: i64) -> Age {
        Age { created_at: Some(at(created_at)), written_at: written_at.map(at) }
    }

    #[test]
    fn a_young_secret_counts_as_restored_unless_it_was_created_when_it_was_written() {
        assert!(!age(Some(0), 2).is_newly_restored(at(3)));
        assert!(!age(Some(5), 0).is_newly_restored(at(6)));
        for restored in [age(Some(0), 60), age(None, 60)] {
            assert!(restored.is_newly_restored(at(3659)));
            assert!(!restored.is_newly_restored(at(3660)));
        }
    }

    #[test]
    fn an_update_does_not_make_a_restored_secret_look_like_an_original() {
        let written_at = |age: Age| {
            let mut metadata = ObjectMeta::default();
            age.annotate(&mut metadata, at(61));
            Age::of(&metadata).written_at
        };
        assert_eq!(written_at(Age::default()), Some(at(61)));
        assert_eq!(written_at(age(Some(0), 60)), Some(at(0)));
        assert_eq!(written_at(age(None, 60)), None);
    }

    #[test]
    fn a_restore_restarts_the_retention_period() {
        assert_eq!(age(Some(0), 0).time_since(at(100), at(1000)).as_secs(), 900);
        assert_eq!(age(Some(0), 990).time_since(at(100), at(1000)).as_secs(), 10);
    }
}
