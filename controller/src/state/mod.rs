//! Managed state. It is stored in the Secret and under the lock that the engines' `kubernetes` backend uses, so a
//! plain engine can always take over.

mod consent;
mod lease;
mod parts;
mod replace;
mod secret;

pub use self::lease::StateLocks;
pub use self::replace::StateSecret;
pub use self::secret::StateStore;
