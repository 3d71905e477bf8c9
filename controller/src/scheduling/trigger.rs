//! Lets any task request a reconcile.

use belay_core::model::NamespacedName;
use futures::channel::mpsc::UnboundedSender;

#[derive(Clone)]
pub struct ReconcileTrigger(pub UnboundedSender<NamespacedName>);

impl ReconcileTrigger {
    pub fn wake(&self, key: &NamespacedName) {
        // Sending fails only after the controller has stopped.
        let _ = self.0.unbounded_send(key.clone());
    }
}
