//! The state machine of one run. It takes the run, and never the whole record.

pub mod active;
pub mod ahead;
pub mod apply_gate;
pub mod identity;
mod launch;
pub(crate) mod plan_report;
pub mod pod_source;
pub mod result;
mod stopping;
pub mod takeover;
pub mod unstored_journal;
pub mod warm;
