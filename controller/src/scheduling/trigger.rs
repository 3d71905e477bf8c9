//! The way for any task to ask for a reconcile.

use belay_core::model::NamespacedName;
use futures::channel::mpsc::UnboundedSender;

/// Asks for a pass over an object.
#[derive(Clone)]
pub struct ReconcileTrigger(pub UnboundedSender<NamespacedName>);

impl ReconcileTrigger {
    pub fn wake(&self, key: &NamespacedName) {
        // It fails only once the controller has stopped.
        let _ = self.0.unbounded_send(key.clone());
    }
}
