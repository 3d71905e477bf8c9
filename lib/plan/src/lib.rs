//! One model of a plan.
//!
//! [`Unredacted`] is read from `show -json`. It has every sensitive value, cannot be serialized, and stays in the
//! runner. It gives the [`Counts`], the [`Digest`], the comparison with another plan, and the redacted [`Plan`], which
//! may be stored and shown.

mod compare;
mod digest;
mod model;
mod redact;
#[cfg(test)]
mod tests;
mod unredacted;
mod value;

pub use self::compare::Differences;
pub use self::digest::{Digest, fingerprint};
pub use self::model::{
    Action, Change, Check, CheckStatus, Counts, FORMAT, Import, Invocation, OutputChange, Plan,
    ResourceChange, Warning,
};
pub use self::unredacted::{READ_FOR_CHECK, Unreadable, Unredacted};
pub use self::value::{Path, Step, Value};
