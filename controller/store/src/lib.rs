//! What safety rests on. It lives in Secrets of the controller's namespace, out of the tenants' reach.
//!
//! Documents are small and change by compare-and-swap. Blobs are large and never change. A blob counts once a
//! document names it, so that one write commits any amount of data.

mod age;
pub mod api;
pub mod blobs;
mod clock;
pub mod compressed;
pub mod documents;
pub mod gzip;
pub mod journal;
pub mod memory;
pub mod owners;

use std::sync::{Mutex, PoisonError};

pub use self::age::Age;
pub use self::clock::Clock;

/// On every Secret here: what it is.
const KIND_LABEL: &str = "belay.dev/kind";

/// A mutex that cannot be held across an `await`.
#[derive(Default)]
pub struct Shared<T>(Mutex<T>);

impl<T> Shared<T> {
    pub fn new(value: T) -> Self {
        Self(Mutex::new(value))
    }

    pub fn with<R>(&self, use_it: impl FnOnce(&mut T) -> R) -> R {
        use_it(&mut self.0.lock().unwrap_or_else(PoisonError::into_inner))
    }
}
