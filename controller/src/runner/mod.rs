//! The controller's side of a runner: its pod, its calls, and the task that stays connected to it.

pub mod attendant;
pub mod client;
pub mod diary;
pub mod identity;
mod journal_room;
pub mod pod;
pub mod pod_copy;
pub mod pod_facts;
pub mod provider_cache;
pub mod references;
pub mod rescue;
