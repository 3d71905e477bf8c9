//! Every decision of the controller. Nothing here does I/O, reads a clock or draws a random number.

#[cfg(test)]
extern crate self as belay_core;

pub mod model;
pub mod object;
pub mod protocol;
mod reconcile;
pub mod run;
pub mod spec;
pub mod status;
#[cfg(test)]
mod testing;
#[cfg(test)]
mod tests;

pub use self::protocol::{Effect, SafetyRule};
pub use self::reconcile::{decide, on_error};
