//! One namespace of Secrets on the system's clock, for the unit tests of the stores.

use std::collections::VecDeque;
use std::future::ready;
use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::Secret;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::{Api, ResourceExt};
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::json;

use crate::{FakeApi, Key, Response, Status, Verb};

const NAMESPACE: &str = "belay";

pub struct FakeSecrets {
    pub secrets: Api<Secret>,
    api: FakeApi,
    /// The answers to the next creates, which then store nothing.
    failures: Arc<Mutex<VecDeque<Status>>>,
}

impl FakeSecrets {
    /// Must be called inside a tokio runtime.
    pub fn with(secrets: impl IntoIterator<Item = Secret>) -> Self {
        let api = FakeApi::new(Timestamp::now);
        api.create(&Key::namespace(NAMESPACE), json!({})).unwrap();
        for secret in secrets {
            api.create(&Key::new("secrets", NAMESPACE, &secret.name_any()), json!(secret)).unwrap();
        }
        let failures = Arc::new(Mutex::new(VecDeque::new()));
        let client = FakeApi::client_through({
            let api = api.clone();
            let failures = Arc::clone(&failures);
            move |request| {
                let failure = failures.lock().pop_front_if(|_| request.verb == Verb::Create);
                ready(Ok(failure.map_or_else(|| api.handle(&request), Response::Failure)))
            }
        });
        Self { secrets: Api::namespaced(client, NAMESPACE), api, failures }
    }

    pub fn fail_creates(&self, times: usize, code: u16, reason: &'static str) {
        self.failures.lock().extend(vec![Status::new(code, reason, reason); times]);
    }

    /// Moves every time in the Secrets' metadata into the past.
    pub fn let_time_pass(&self, time: SignedDuration) {
        self.change_each(|secret| {
            secret.metadata.creation_timestamp.as_mut().unwrap().0 -= time;
            for value in secret.annotations_mut().values_mut() {
                if let Ok(at) = value.parse::<Timestamp>() {
                    *value = (at - time).to_string();
                }
            }
        });
    }

    /// Creates every Secret anew, from a backup of this age.
    pub fn restore_from_backup(&self, age: SignedDuration) {
        self.let_time_pass(age);
        self.change_each(|secret| secret.metadata.creation_timestamp = Some(Time(Timestamp::now())));
    }

    /// `change` may do what no client could.
    pub fn change_each(&self, mut change: impl FnMut(&mut Secret)) {
        for (key, old) in self.api.list("secrets") {
            let mut secret = Secret::deserialize(&*old).unwrap();
            change(&mut secret);
            self.api.write(|store| store.commit(&key, &old, json!(secret)));
        }
    }

    pub fn names(&self) -> Vec<String> {
        self.api.list("secrets").into_iter().map(|(key, _)| key.name).collect()
    }
}
