//! Tests Belay as users use it: through the API server, with real kubelets, engines and providers.
//!
//! `harness/suite.sh` names the modules that mostly wait, and gives them a cluster of their own.

mod approval;
mod bad_input;
mod certificates;
mod chart;
mod checks;
mod cli;
mod cli_state;
mod controller_faults;
mod deletion;
mod dependencies;
mod examples;
mod fields;
mod flux_events;
mod git;
mod git_restart;
mod history;
mod inputs;
mod lifecycle;
mod limits;
mod metrics;
mod migration;
mod moved_state;
mod namespace_deletion;
mod network;
mod node_faults;
mod own_backend;
mod pod_faults;
mod provider_cache;
mod runner_pod;
mod scale;
mod schema_cache;
mod shards;
mod shared_state;
mod sidecars;
mod sources;
mod state;
mod superseded;
mod templates;
mod waiting;
mod warm;
