//! When an object is reconciled, and when its run may begin.

pub mod background_tasks;
pub mod resync_queue;
pub mod run_limiter;
pub mod takeover_timers;
pub mod trigger;
