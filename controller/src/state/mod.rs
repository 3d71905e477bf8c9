//! Managed state, kept where the engines' `kubernetes` backend keeps it and under that backend's lock, so that
//! a plain engine can always take over.

mod consent;
mod lease;
mod parts;
mod replace;
mod secret;

pub use self::lease::StateLocks;
pub use self::replace::StateSecret;
pub use self::secret::StateStore;
