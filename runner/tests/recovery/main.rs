//! Black-box tests of the tap, the rebuild, the lossless stop and `once`: the real binary, both real engines
//! and real signals. `make test-unit` provides the engines and their providers.
#![cfg(test)]

#[allow(dead_code, reason = "shared with the tests of the runner's service")]
#[path = "../runner/support/mod.rs"]
mod support;

mod encryption;
mod engines;
mod fake_controller;
mod generated;
mod killing;
mod once;
mod oracle;
mod plugin;
mod protocol6;
mod provider;
mod schema_cache;
mod stopping;
mod tap;
mod write_gate;
