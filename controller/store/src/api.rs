//! Helpers for writes to the API server.

use std::fmt::Debug;
use std::time::Duration;

use backon::{ExponentialBuilder, Retryable};
pub use belay_core::model::api_error::{
    has_reason, is_conflict, is_kind_missing, is_namespace_terminating, is_watch_expired, refusal,
};
use kube::api::{Api, PostParams};
use kube::core::response::reason;
pub use kube::core::response::reason::NOT_FOUND;
use serde::Serialize;
use serde::de::DeserializeOwned;

const CREATE_RETRIES: usize = 5;
const FIRST_CREATE_PAUSE: Duration = Duration::from_millis(20);

/// Treats an API error with this reason as success, as for deleting an object that may be gone. For a create, use
/// [`create_if_absent`].
pub fn ignore_status<T>(reason: &str, result: kube::Result<T>) -> kube::Result<()> {
    match result {
        Err(error) if has_reason(&error, reason) => Ok(()),
        other => other.map(drop),
    }
}

/// Retries a `Conflict`, which admission returns when concurrent creates race to update a ResourceQuota.
pub async fn create<K>(api: &Api<K>, object: &K) -> kube::Result<K>
where
    K: Clone + Debug + DeserializeOwned + Serialize,
{
    let params = PostParams::default();
    let backoff = ExponentialBuilder::new()
        .with_min_delay(FIRST_CREATE_PAUSE)
        .with_max_times(CREATE_RETRIES)
        .with_jitter();
    (|| api.create(&params, object)).retry(backoff).when(|error| has_reason(error, reason::CONFLICT)).await
}

/// Succeeds only if an object of this name is stored afterwards.
pub async fn create_if_absent<K>(api: &Api<K>, object: &K) -> kube::Result<()>
where
    K: Clone + Debug + DeserializeOwned + Serialize,
{
    ignore_status(reason::ALREADY_EXISTS, create(api, object).await)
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
        let delete = |reason| ignore_status::<()>(NOT_FOUND, Err(error(404, reason, Value::Null)));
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
