//! The controller's side of a runner: its pod, its calls, and the task that stays connected to it.

pub mod attendant;
pub mod client;
mod journal_room;
pub mod pod;
pub mod pod_facts;
