//! A Kubernetes API server in memory, for tests.

pub mod secrets_server;
