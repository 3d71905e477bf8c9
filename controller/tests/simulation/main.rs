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
mod coverage;
mod graph_edits;
mod kubelet;
mod module;
mod network;
mod objects;
mod oracle;
mod outsiders;
mod random;
mod registry;
mod request_counts;
mod runner;
mod scenarios;
mod seeds;
mod settle;
mod signal;
mod state_edits;
mod user;
mod world;
