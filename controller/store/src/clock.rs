//! The wall clock, which a simulation replaces with one that follows tokio's paused clock.

use jiff::Timestamp;
use tokio::time::Instant;

#[derive(Clone, Copy, Debug, Default)]
pub struct Clock {
    /// The wall time at one instant of tokio's clock. `None` for the system clock.
    origin: Option<(Timestamp, Instant)>,
}

impl Clock {
    pub fn paused(start: Timestamp) -> Self {
        Self { origin: Some((start, Instant::now())) }
    }

    pub fn now(&self) -> Timestamp {
        match self.origin {
            Some((start, instant)) => start.checked_add(instant.elapsed()).unwrap_or(Timestamp::MAX),
            None => Timestamp::now(),
        }
    }
}
