//! Failures, with the reasons and details that a real API server gives.

use serde_json::{Value, json};

use crate::Key;

#[derive(Clone, Debug)]
pub struct Status {
    pub code: u16,
    pub reason: &'static str,
    pub message: String,
    details: Value,
}

impl Status {
    pub fn new(code: u16, reason: &'static str, message: impl Into<String>) -> Self {
        Self { code, reason, message: message.into(), details: json!({}) }
    }

    pub fn not_found(key: &Key) -> Self {
        Self::about(key, 404, "NotFound", "not found")
    }

    pub fn conflict(key: &Key) -> Self {
        Self::about(
            key,
            409,
            "Conflict",
            "has been modified; please apply your changes to the latest version",
        )
    }

    pub(crate) fn already_exists(key: &Key) -> Self {
        Self::about(key, 409, "AlreadyExists", "already exists")
    }

    pub(crate) fn invalid(key: &Key, cause: &str) -> Self {
        Self::about(key, 422, "Invalid", &format!("is invalid: {cause}"))
    }

    pub(crate) fn namespace_terminating(key: &Key) -> Self {
        let cause = format!("namespace {} is being terminated", key.namespace);
        let mut status = Self::about(key, 403, "Forbidden", &format!("is forbidden: {cause}"));
        status.details["causes"] =
            json!([{"reason": "NamespaceTerminating", "message": cause, "field": "metadata.namespace"}]);
        status
    }

    fn about(key: &Key, code: u16, reason: &'static str, predicate: &str) -> Self {
        let message = format!("{} {:?} {predicate}", key.resource, key.name);
        Self { code, reason, message, details: json!({"name": key.name, "kind": key.resource}) }
    }

    pub(crate) fn to_json(&self) -> Value {
        json!({
            "apiVersion": "v1",
            "kind": "Status",
            "metadata": {},
            "status": "Failure",
            "code": self.code,
            "reason": self.reason,
            "message": self.message,
            "details": self.details,
        })
    }
}
