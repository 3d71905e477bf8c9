//! Belay as users meet it: through the API server, with real kubelets, engines and providers.

mod bad_input;
mod controller_faults;
mod deletion;
mod dependencies;
mod inputs;
mod lifecycle;
mod namespace_deletion;
mod own_backend;
mod pod_faults;
mod restarts;
mod runner_pod;
mod sources;
mod state;
mod waiting;
