//! What the core and the shell say to each other.
//!
//! A reconcile is a series of **steps**. Within a step, the shell calls [`crate::decide`] again and again. Each call
//! starts from the top, finds the replies that it has had so far in [`Observed`], and stops at the first query or
//! effect that has none. So the core's code reads as straight-line code, with `?` wherever it needs the shell.

mod decision;
mod effect;
mod observed;
mod query;
mod reply;
mod settings;

pub use self::decision::*;
pub use self::effect::*;
pub use self::observed::*;
pub use self::query::*;
pub use self::reply::*;
pub use self::settings::*;
