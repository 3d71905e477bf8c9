//! The types that the rest of the core works on, including everything that is stored.

pub mod api_error;
mod approval;
mod blob;
mod condition_error;
mod error;
mod file_use;
mod history;
mod known_state;
mod lock;
mod name;
pub mod naming;
mod outputs;
mod owner;
mod plan;
mod record;
mod request_log;
mod run;
mod state;
mod step;

pub use self::approval::*;
pub use self::blob::*;
pub use self::condition_error::*;
pub use self::error::*;
pub use self::file_use::*;
pub use self::history::*;
pub use self::known_state::*;
pub use self::lock::*;
pub use self::name::*;
pub use self::outputs::*;
pub use self::owner::*;
pub use self::plan::{FingerprintKey, PlanCheck, PlanReport};
pub use self::record::*;
pub use self::request_log::*;
pub use self::run::*;
pub use self::state::*;
pub use self::step::*;
