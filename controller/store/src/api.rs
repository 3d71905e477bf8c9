//! What an error of the API server means. Its reason decides, because one code covers opposite cases: a create
//! gets 409 `AlreadyExists` if the object is stored, and 409 `Conflict` if admission gave up and stored nothing.

use std::fmt::Debug;
use std::time::Duration;

use kube::api::{Api, PostParams};
use kube::core::response::reason;
pub use kube::core::response::reason::NOT_FOUND;
use serde::Serialize;
use serde::de::DeserializeOwned;

const CREATE_RETRIES: u32 = 5;
const FIRST_CREATE_PAUSE: Duration = Duration::from_millis(20);

pub fn has_reason(error: &kube::Error, reason: &str) -> bool {
    matches!(error, kube::Error::Api(status) if status.reason == reason)
}

/// True if a write lost a race with another and stored nothing. The caller should read again and decide again.
pub fn is_conflict(error: &kube::Error) -> bool {
    has_reason(error, reason::CONFLICT) || has_reason(error, reason::ALREADY_EXISTS)
}

/// What the API server said, if it refused the request as such, so that repeating it will not help.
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

/// Whether the cluster does not serve the kind. The answer then names no object, and may be plain text.
pub fn is_kind_missing(error: &kube::Error) -> bool {
    let kube::Error::Api(status) = error else { return false };
    status.is_not_found() && status.details.as_ref().is_none_or(|details| details.name.is_empty())
}

pub fn is_watch_expired(error: &kube::Error) -> bool {
    has_reason(error, reason::EXPIRED) || has_reason(error, reason::GONE)
}

/// For deleting or patching what may be gone. A create uses [`create_if_absent`].
pub fn tolerate<T>(reason: &str, result: kube::Result<T>) -> kube::Result<()> {
    match result {
        Err(error) if has_reason(&error, reason) => Ok(()),
        other => other.map(drop),
    }
}

/// Retries a `Conflict`, which admission answers when concurrent creates race to update a ResourceQuota.
pub async fn create<K>(api: &Api<K>, object: &K) -> kube::Result<K>
where
    K: Clone + Debug + DeserializeOwned + Serialize,
{
    let params = PostParams::default();
    for retry in 0..CREATE_RETRIES {
        match api.create(&params, object).await {
            Err(error) if has_reason(&error, reason::CONFLICT) => {
                tokio::time::sleep(with_jitter(FIRST_CREATE_PAUSE * (1 << retry))).await;
            }
            answer => return answer,
        }
    }
    api.create(&params, object).await
}

/// Succeeds only if an object of this name is stored afterwards.
pub async fn create_if_absent<K>(api: &Api<K>, object: &K) -> kube::Result<()>
where
    K: Clone + Debug + DeserializeOwned + Serialize,
{
    tolerate(reason::ALREADY_EXISTS, create(api, object).await)
}

/// Adds up to as much again, so that the creates that raced do not race a second time.
fn with_jitter(pause: Duration) -> Duration {
    let [random, ..] = uuid::Uuid::new_v4().into_bytes();
    pause + pause * u32::from(random) / 256
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn error(code: u16, reason: &str, details: Value) -> kube::Error {
        let status = json!({"code": code, "reason": reason, "message": "why", "details": details});
        kube::Error::Api(serde_json::from_value(status).unwrap())
    }

    #[test]
    fn a_webhooks_denial_is_a_refusal_even_with_the_code_of_a_conflict() {
        let denial = error(409, "", Value::Null);
        assert_eq!(refusal(&denial), Some("why"));
        assert!(!is_conflict(&denial));
        for reason in ["Conflict", "AlreadyExists"] {
            let race = error(409, reason, Value::Null);
            assert_eq!(refusal(&race), None);
            assert!(is_conflict(&race));
        }
    }

    #[test]
    fn a_proxys_404_does_not_prove_that_an_object_is_gone() {
        let delete = |reason| tolerate::<()>(NOT_FOUND, Err(error(404, reason, Value::Null)));
        assert!(delete("NotFound").is_ok());
        assert!(delete("Failed to parse error data").is_err());
    }

    #[test]
    fn a_missing_namespace_a_missing_kind_and_a_missing_object_are_told_apart() {
        let meaning = |reason, details| {
            let error = error(404, reason, details);
            (is_namespace_terminating(&error), is_kind_missing(&error))
        };
        assert_eq!(meaning("NotFound", json!({"kind": "namespaces", "name": "team"})), (true, false));
        assert_eq!(meaning("NotFound", json!({"kind": "secrets", "name": "state"})), (false, false));
        assert_eq!(meaning("NotFound", json!({})), (false, true));
        assert_eq!(meaning("Failed to parse error data", Value::Null), (false, true));
    }
}
