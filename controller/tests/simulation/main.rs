//! Runs the real controller against a fake API server, fake runners and a fake cloud, on one thread and a paused clock.
//!
//! `network` orders the controller's messages and gives them faults. `random` and `scenarios` play the users and the
//! failures of a cluster, and `oracle` judges what the controller does.

#![allow(
    clippy::expect_used,
    clippy::indexing_slicing,
    clippy::panic,
    clippy::unwrap_used,
    reason = "a test fails by a panic"
)]

mod cloud;
mod controller;
mod kubelet;
mod module;
mod network;
mod objects;
mod oracle;
mod outsiders;
mod random;
mod request_counts;
mod runner;
mod scenarios;
mod seeds;
mod settle;
mod signal;
mod user;
mod world;

/// While true, the simulation tolerates what the controller is known to get wrong: requests without a deadline, an
/// object that is read too early for the apply gate, a collector that is safe for one process only and drops the plans
/// of ended runs, and the number of requests.
const TOLERATES_KNOWN_FAULTS: bool = true;
