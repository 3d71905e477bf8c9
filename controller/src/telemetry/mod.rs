//! Prometheus metrics, and events for Flux's notification-controller.

pub mod metrics;
pub mod notifications;
