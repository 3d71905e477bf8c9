//! A value that tasks can wait on. Unlike tokio's `watch`, it wakes them in a fixed order.

use parking_lot::Mutex;
use tokio::sync::Notify;

#[derive(Default)]
pub struct Signal<T> {
    value: Mutex<T>,
    changed: Notify,
}

impl<T> Signal<T> {
    pub fn read<R>(&self, read: impl FnOnce(&T) -> R) -> R {
        read(&self.value.lock())
    }

    pub fn update<R>(&self, change: impl FnOnce(&mut T) -> R) -> R {
        let result = change(&mut self.value.lock());
        self.changed.notify_waiters();
        result
    }

    pub async fn wait_for<R>(&self, find: impl Fn(&T) -> Option<R>) -> R {
        loop {
            let changed = self.changed.notified();
            if let Some(found) = self.read(&find) {
                return found;
            }
            changed.await;
        }
    }

    pub async fn until(&self, holds: impl Fn(&T) -> bool) {
        self.wait_for(|value| holds(value).then_some(())).await;
    }
}

/// Does `work`, unless `end` comes first. Unlike a plain `select!`, it draws no random number.
pub async fn unless<T>(end: impl Future, work: impl Future<Output = T>) -> Option<T> {
    tokio::select! {
        biased;
        _ = end => None,
        result = work => Some(result),
    }
}
