//! How long this process has known of each takeover mark. A time in the record would rest on two clocks agreeing.

use std::collections::HashMap;
use std::time::Duration;

use belay_core::model::NamespacedName;
use belay_store::Shared;
use tokio::time::Instant;

#[derive(Default)]
pub struct TakeoverTimers(Shared<HashMap<NamespacedName, (String, Instant)>>);

impl TakeoverTimers {
    /// `mark` is the one that was just read from the record.
    pub fn age(&self, key: &NamespacedName, mark: Option<&str>) -> Option<Duration> {
        self.0.with(|seen| {
            let earlier = seen.remove(key);
            let mark = mark?;
            let since =
                earlier.filter(|(earlier, _)| earlier == mark).map_or_else(Instant::now, |(_, since)| since);
            seen.insert(key.clone(), (mark.to_owned(), since));
            Some(since.elapsed())
        })
    }
}
