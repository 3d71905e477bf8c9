//! How far down the ladder a stop has come. The supervisor climbs; the tap watches, and may delay the first step.

use tokio::sync::watch;

use super::Rung;

#[derive(Clone, Default)]
pub struct Position {
    pub reached: Option<Rung>,
    /// The address of a resource whose provisioners an interrupt would halt.
    pub deferred_for: Option<String>,
}

#[derive(Default)]
pub struct Descent(watch::Sender<Position>);

impl Descent {
    pub fn defer_interrupt_for(&self, address: Option<String>) {
        self.0.send_if_modified(|position| {
            std::mem::replace(&mut position.deferred_for, address.clone()) != address
        });
    }

    pub fn reach(&self, rung: Rung) {
        self.0.send_modify(|position| position.reached = position.reached.max(Some(rung)));
    }

    pub fn has_reached(&self, rung: Rung) -> bool {
        self.0.borrow().reached >= Some(rung)
    }

    pub async fn reached(&self, rung: Rung) {
        // `self` holds the sender, so the wait cannot fail.
        let _ = self.0.subscribe().wait_for(|position| position.reached >= Some(rung)).await;
    }

    pub(super) fn subscribe(&self) -> watch::Receiver<Position> {
        self.0.subscribe()
    }
}
