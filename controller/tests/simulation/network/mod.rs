//! What lies between a controller and all else: the order of messages, and their faults.

mod api;
mod faults;
mod grpc;
mod sequencer;

pub use self::api::client;
pub use self::faults::{Fault, Faults};
pub use self::grpc::dial;
pub use self::sequencer::Sequencer;
