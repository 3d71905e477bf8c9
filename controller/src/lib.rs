//! The shell of the controller: it answers the queries of `belay-core` and performs its effects.
//! docs/architecture.md has the map.

mod cache;
mod checks;
pub mod client;
pub mod context;
mod egress;
mod key_limits;
pub mod manager;
pub mod options;
mod pki;
mod pod;
#[cfg(test)]
mod released;
mod scheduling;
pub mod session;
pub mod shard;
mod source;
mod state;
mod telemetry;
mod terraform;
#[cfg(test)]
#[path = "../core/src/testing.rs"]
#[allow(dead_code, reason = "shared with the core's tests")]
mod testing;
