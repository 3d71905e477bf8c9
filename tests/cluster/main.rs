//! Belay as users meet it: through the API server, with real kubelets, engines and providers.

mod bad_input;
mod controller_faults;
mod deletion;
mod git;
mod inputs;
mod lifecycle;
mod own_backend;
mod pod_faults;
mod runner_pod;
mod sources;
mod state;
