//! Classifies errors of the API server by their reason. The status code is not enough: a create gets 409
//! `AlreadyExists` if the object is stored, and 409 `Conflict` if admission failed and stored nothing.

use kube::core::response::reason::{self, NOT_FOUND};

pub fn has_reason(error: &kube::Error, reason: &str) -> bool {
    matches!(error, kube::Error::Api(status) if status.reason == reason)
}

/// True if a write lost a race with another and stored nothing. The caller should read again and decide again.
pub fn is_conflict(error: &kube::Error) -> bool {
    has_reason(error, reason::CONFLICT) || has_reason(error, reason::ALREADY_EXISTS)
}

/// The API server's message, if it rejected the request itself, so that a retry will not help.
pub fn refusal(error: &kube::Error) -> Option<&str> {
    let kube::Error::Api(status) = error else { return None };
    let is_refused = match status.reason.as_str() {
        reason::BAD_REQUEST | reason::FORBIDDEN | reason::REQUEST_ENTITY_TOO_LARGE | reason::INVALID => true,
        known if reason::is_known(known) => false,
        // An admission webhook chooses its own code, and need not give a reason.
        _ => matches!(status.code, 400 | 403 | 409 | 413 | 422),
    };
    is_refused.then_some(&status.message)
}

/// Whether the API server refused to create something because its namespace is being deleted, or has been.
pub fn is_namespace_terminating(error: &kube::Error) -> bool {
    let kube::Error::Api(status) = error else { return false };
    let Some(details) = &status.details else { return false };
    let is_gone = status.reason == NOT_FOUND && details.kind == "namespaces";
    is_gone || details.causes.iter().any(|cause| cause.reason == "NamespaceTerminating")
}

/// True if the cluster does not serve the kind. The response then names no object, and may be plain text.
pub fn is_kind_missing(error: &kube::Error) -> bool {
    let kube::Error::Api(status) = error else { return false };
    status.is_not_found() && status.details.as_ref().is_none_or(|details| details.name.is_empty())
}

pub fn is_watch_expired(error: &kube::Error) -> bool {
    has_reason(error, reason::EXPIRED) || has_reason(error, reason::GONE)
}
