//! The one switch that every cause of a stop throws.

use std::time::Duration;

use tokio::sync::watch;
use tokio::time::Instant;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Stop {
    pub cause: String,
    pub since: Instant,
    pub grace: Duration,
}

impl Stop {
    pub fn remaining(&self) -> Duration {
        self.grace.saturating_sub(self.since.elapsed())
    }
}

#[derive(Clone)]
pub struct StopSwitch {
    grace: Duration,
    state: watch::Sender<Option<Stop>>,
}

impl StopSwitch {
    pub fn new(grace: Duration) -> Self {
        Self { grace, state: watch::Sender::new(None) }
    }

    /// Begins the stop, or brings its deadline forward to `within` from now. Returns whether anything changed.
    pub fn throw(&self, cause: &str, within: Option<Duration>) -> bool {
        let within = within.map_or(self.grace, |within| within.min(self.grace));
        self.state.send_if_modified(|state| match state {
            None => {
                *state = Some(Stop { cause: cause.to_owned(), since: Instant::now(), grace: within });
                true
            }
            Some(stop) if within < stop.remaining() => {
                // The rungs that are left spread over the time that is left, and do not all fall due at once.
                (stop.since, stop.grace) = (Instant::now(), within);
                true
            }
            Some(_) => false,
        })
    }

    pub fn current(&self) -> Option<Stop> {
        self.state.borrow().clone()
    }

    pub fn subscribe(&self) -> watch::Receiver<Option<Stop>> {
        self.state.subscribe()
    }

    pub async fn thrown(&self) {
        // `self` holds the sender, so the wait cannot fail.
        let _ = self.subscribe().wait_for(Option::is_some).await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const GRACE: Duration = Duration::from_secs(600);

    #[test]
    fn repeats_neither_hurry_nor_delay_the_stop() {
        let switch = StopSwitch::new(GRACE);
        assert!(switch.throw("SIGTERM", None));
        let first = switch.current();
        assert!(!switch.throw("SIGINT", None));
        assert!(!switch.throw("cancel", Some(GRACE * 2)));
        assert_eq!(switch.current(), first);
    }

    #[test]
    fn a_nearer_deadline_wins_and_keeps_the_first_cause() {
        let switch = StopSwitch::new(GRACE);
        switch.throw("SIGTERM", None);
        assert!(switch.throw("cancel", Some(Duration::from_secs(10))));
        let stop = switch.current().unwrap();
        assert_eq!(stop.cause, "SIGTERM");
        assert!(stop.remaining() <= Duration::from_secs(10));
    }
}
