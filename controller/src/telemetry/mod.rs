//! What Prometheus and Flux's notification-controller are told.

pub mod metrics;
pub mod notifications;
