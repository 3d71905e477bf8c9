//! The rules for an object between its runs: when one is due, on which state, and in what order with other objects.

pub mod approval;
pub mod break_glass;
pub mod commits;
pub mod continuity;
pub mod deletion;
pub mod dependencies;
pub mod destroy;
pub mod first_destroy;
pub mod handover;
pub mod health;
pub mod idle;
pub mod last_applied;
pub mod lock_holder;
pub mod migration;
pub mod orphan;
pub mod ownership;
pub mod preflight;
pub mod queue;
mod request_handlers;
pub mod requests;
pub mod required_approval;
pub mod state_migration;
pub mod succession;
pub mod targets;
pub mod transition;
pub mod upgrade;
pub mod upstream;
