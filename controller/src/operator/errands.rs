//! Calls to users' servers, made in the background so that a slow one holds up no pass. An errand is lost with the
//! leader, and the next one makes it again.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

use tokio::task::JoinSet;

use super::{Key, Shared, Waker};

/// At most one for each object.
pub struct Errands<T> {
    waker: Waker,
    under_way: Shared<HashMap<Key, Errand<T>>>,
}

struct Errand<T> {
    ticket: String,
    outcome: Arc<OnceLock<T>>,
    /// Ends the task when dropped.
    _task: JoinSet<()>,
}

impl<T: Clone + Send + Sync + 'static> Errands<T> {
    pub fn new(waker: Waker) -> Self {
        Self { waker, under_way: Shared::default() }
    }

    /// What the errand with this ticket has found. If there is none, `work` becomes it, and its end wakes the object.
    pub fn outcome(
        &self,
        key: &Key,
        ticket: &str,
        work: impl Future<Output = T> + Send + 'static,
    ) -> Option<T> {
        self.under_way.with(|errands| {
            if let Some(errand) = errands.get(key).filter(|errand| errand.ticket == ticket) {
                return errand.outcome.get().cloned();
            }
            let (outcome, mut task) = (Arc::new(OnceLock::new()), JoinSet::new());
            let (slot, waker, object) = (Arc::clone(&outcome), self.waker.clone(), key.clone());
            task.spawn(async move {
                let _ = slot.set(work.await);
                waker.wake(&object);
            });
            errands.insert(key.clone(), Errand { ticket: ticket.to_owned(), outcome, _task: task });
            None
        })
    }

    pub fn forget(&self, key: &Key) {
        self.under_way.with(|errands| errands.remove(key));
    }
}
