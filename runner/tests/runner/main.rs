//! Black-box tests: the real binary, over mutual TLS, with both real engines. `make test-unit` provides the
//! engines, their providers, moto and PostgreSQL.
#![cfg(test)]

mod access;
mod backend_settings;
mod bad_input;
mod cloud;
mod errored_state;
mod file_use;
mod inputs;
mod kept_providers;
mod lease;
mod lifecycle;
mod limits;
mod lock_ids;
mod lock_status;
mod logs;
mod module_files;
mod outputs;
mod plans;
mod processes;
mod provider_cache;
mod provider_versions;
mod sensitive;
mod stale_locks;
mod stopping;
mod support;
mod targets;
mod templates;
mod transfers;
mod warm;
