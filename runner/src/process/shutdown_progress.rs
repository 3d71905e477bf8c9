//! The stage that a shutdown has reached. The supervisor advances it. The tap watches it, and may delay the first
//! stage.

use tokio::sync::watch;

use super::ShutdownStage;

#[derive(Clone, Default)]
pub struct Position {
    pub reached: Option<ShutdownStage>,
    /// The address of a resource whose provisioners an interrupt would halt.
    pub deferred_for: Option<String>,
}

#[derive(Default)]
pub struct ShutdownProgress(watch::Sender<Position>);

impl ShutdownProgress {
    pub fn defer_interrupt_for(&self, address: Option<String>) {
        self.0.send_if_modified(|position| {
            std::mem::replace(&mut position.deferred_for, address.clone()) != address
        });
    }

    pub fn reach(&self, stage: ShutdownStage) {
        self.0.send_modify(|position| position.reached = position.reached.max(Some(stage)));
    }

    pub fn has_reached(&self, stage: ShutdownStage) -> bool {
        self.0.borrow().reached >= Some(stage)
    }

    pub async fn reached(&self, stage: ShutdownStage) {
        // `self` holds the sender, so the wait cannot fail.
        let _ = self.0.subscribe().wait_for(|position| position.reached >= Some(stage)).await;
    }

    pub(super) fn subscribe(&self) -> watch::Receiver<Position> {
        self.0.subscribe()
    }
}
