//! Calls to users' servers, made in the background so that a slow one holds up no pass. An errand is lost with the
//! leader, and the next one makes it again.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

use belay_core::model::NamespacedName;
use belay_store::Shared;
use tokio::task::JoinSet;

use super::trigger::ReconcileTrigger;

/// At most one for each object.
pub struct BackgroundTasks<T> {
    trigger: ReconcileTrigger,
    under_way: Shared<HashMap<NamespacedName, Errand<T>>>,
}

struct Errand<T> {
    ticket: String,
    outcome: Arc<OnceLock<T>>,
    /// Ends the task when dropped.
    _task: JoinSet<()>,
}

impl<T: Clone + Send + Sync + 'static> BackgroundTasks<T> {
    pub fn new(trigger: ReconcileTrigger) -> Self {
        Self { trigger, under_way: Shared::default() }
    }

    /// What the errand with this ticket has found. If there is none, `work` becomes it, and its end wakes the object.
    pub fn outcome(
        &self,
        key: &NamespacedName,
        ticket: &str,
        work: impl Future<Output = T> + Send + 'static,
    ) -> Option<T> {
        self.under_way.with(|errands| {
            if let Some(errand) = errands.get(key).filter(|errand| errand.ticket == ticket) {
                return errand.outcome.get().cloned();
            }
            let (outcome, mut task) = (Arc::new(OnceLock::new()), JoinSet::new());
            let (slot, trigger, object) = (Arc::clone(&outcome), self.trigger.clone(), key.clone());
            task.spawn(async move {
                let _ = slot.set(work.await);
                trigger.wake(&object);
            });
            errands.insert(key.clone(), Errand { ticket: ticket.to_owned(), outcome, _task: task });
            None
        })
    }

    pub fn forget(&self, key: &NamespacedName) {
        self.under_way.with(|errands| errands.remove(key));
    }
}
