//! How long this process has known of each takeover mark. A timestamp in the record would need two clocks to agree.

use std::collections::HashMap;
use std::time::Duration;

use belay_core::model::NamespacedName;
use parking_lot::Mutex;
use tokio::time::Instant;

#[derive(Default)]
pub struct TakeoverTimers(Mutex<HashMap<NamespacedName, (String, Instant)>>);

impl TakeoverTimers {
    /// Returns the time since this process first saw `mark`, which was just read from the record. `None` clears the timer.
    pub fn age(&self, key: &NamespacedName, mark: Option<&str>) -> Option<Duration> {
        let mut timers = self.0.lock();
        let earlier = timers.remove(key);
        let mark = mark?;
        let since = match earlier {
            Some((earlier, since)) if earlier == mark => since,
            _ => Instant::now(),
        };
        timers.insert(key.clone(), (mark.to_owned(), since));
        Some(since.elapsed())
    }
}
