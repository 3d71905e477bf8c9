//! Calls to users' servers run in the background, so that a slow server does not block a reconcile. A task is lost
//! when its leader stops, and the next leader starts it again.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

use belay_core::model::NamespacedName;
use parking_lot::Mutex;
use tokio_util::task::AbortOnDropHandle;

use super::trigger::ReconcileTrigger;

/// Holds at most one task for each object.
pub struct BackgroundTasks<T> {
    trigger: ReconcileTrigger,
    tasks: Mutex<HashMap<NamespacedName, Task<T>>>,
}

struct Task<T> {
    task_key: String,
    outcome: Arc<OnceLock<T>>,
    _handle: AbortOnDropHandle<()>,
}

impl<T: Clone + Send + Sync + 'static> BackgroundTasks<T> {
    pub fn new(trigger: ReconcileTrigger) -> Self {
        Self { trigger, tasks: Mutex::default() }
    }

    /// Returns the result of the task with this `task_key`, once it has finished. If there is no such task, `work`
    /// replaces the object's task, and triggers a reconcile when it ends.
    pub fn outcome(
        &self,
        key: &NamespacedName,
        task_key: &str,
        work: impl Future<Output = T> + Send + 'static,
    ) -> Option<T> {
        let mut tasks = self.tasks.lock();
        if let Some(task) = tasks.get(key).filter(|task| task.task_key == task_key) {
            return task.outcome.get().cloned();
        }
        let outcome = Arc::new(OnceLock::new());
        let handle = tokio::spawn({
            let outcome = Arc::clone(&outcome);
            let trigger = self.trigger.clone();
            let key = key.clone();
            async move {
                let _ = outcome.set(work.await);
                trigger.wake(&key);
            }
        });
        let task = Task { task_key: task_key.to_owned(), outcome, _handle: AbortOnDropHandle::new(handle) };
        tasks.insert(key.clone(), task);
        None
    }

    pub fn forget(&self, key: &NamespacedName) {
        self.tasks.lock().remove(key);
    }
}
