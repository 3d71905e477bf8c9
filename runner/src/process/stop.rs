//! The signal that every cause of a stop triggers.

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
pub struct StopSignal {
    grace: Duration,
    state: watch::Sender<Option<Stop>>,
}

impl StopSignal {
    pub fn new(grace: Duration) -> Self {
        Self { grace, state: watch::Sender::new(None) }
    }

    /// Begins the stop, or brings its deadline forward to `within` from now. Returns whether anything changed.
    pub fn trigger(&self, cause: &str, within: Option<Duration>) -> bool {
        let within = within.map_or(self.grace, |within| within.min(self.grace));
        self.state.send_if_modified(|state| match state {
            None => {
                *state = Some(Stop { cause: cause.to_owned(), since: Instant::now(), grace: within });
                true
            }
            Some(stop) if within < stop.remaining() => {
                // The remaining stages are spread over the remaining time, so that they are not all due at once.
                stop.since = Instant::now();
                stop.grace = within;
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

    pub async fn triggered(&self) {
        // `self` holds the sender, so the wait cannot fail.
        let _ = self.subscribe().wait_for(Option::is_some).await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const GRACE: Duration = Duration::from_secs(600);

    #[test]
    fn a_repeated_trigger_does_not_move_the_deadline() {
        let signal = StopSignal::new(GRACE);
        assert!(signal.trigger("SIGTERM", None));
        let first = signal.current();
        assert!(!signal.trigger("SIGINT", None));
        assert!(!signal.trigger("cancel", Some(GRACE * 2)));
        assert_eq!(signal.current(), first);
    }

    #[test]
    fn a_nearer_deadline_wins_and_keeps_the_first_cause() {
        let signal = StopSignal::new(GRACE);
        signal.trigger("SIGTERM", None);
        assert!(signal.trigger("cancel", Some(Duration::from_secs(10))));
        let stop = signal.current().unwrap();
        assert_eq!(stop.cause, "SIGTERM");
        assert!(stop.remaining() <= Duration::from_secs(10));
    }
}
