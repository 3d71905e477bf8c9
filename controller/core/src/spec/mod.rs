//! What a Terraform object asks for, parsed from its spec and annotations.

mod approval;
mod break_glass;
mod desired;
mod schedule;
mod timeouts;

pub use self::approval::Approval;
pub use self::break_glass::BreakGlassRequest;
pub use self::desired::{DesiredSpec, outputs_secret, spec_checksum};
pub use self::schedule::{Due, NON_CONVERGING_RUNS, Schedule};
pub use self::timeouts::Timeouts;
