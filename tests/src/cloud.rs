//! Infrastructure that is reached over the network, for pods that cannot have the world's folder. It writes down
//! each call, and can keep one waiting or refuse it.

use std::collections::HashMap;

use axum::http::{StatusCode, Uri};
use tokio::sync::watch;

use crate::until;

#[derive(Clone, Copy, PartialEq)]
pub enum Answer {
    Accept,
    Hold,
    Refuse,
}

/// Serves until the test's runtime ends.
pub struct Cloud {
    pub address: String,
    calls: watch::Sender<Vec<String>>,
    answers: watch::Sender<HashMap<String, Answer>>,
}

impl Cloud {
    pub async fn start() -> Self {
        let listener = tokio::net::TcpListener::bind((crate::host(), 0)).await.unwrap();
        let address = listener.local_addr().unwrap().to_string();
        let cloud = Self { address, calls: Default::default(), answers: Default::default() };
        let (calls, answers) = (cloud.calls.clone(), cloud.answers.clone());
        let serve = async move |uri: Uri| {
            let call = uri.path().replace('/', " ").trim().to_owned();
            calls.send_modify(|calls| calls.push(call.clone()));
            let answer = |all: &HashMap<String, Answer>| {
                all.iter().find(|(start, _)| call.starts_with(*start)).map(|(_, answer)| *answer)
            };
            let mut answers = answers.subscribe();
            let answers = answers.wait_for(|all| answer(all) != Some(Answer::Hold)).await.unwrap();
            if answer(&answers) == Some(Answer::Refuse) { StatusCode::FORBIDDEN } else { StatusCode::OK }
        };
        tokio::spawn(axum::serve(listener, axum::Router::new().fallback(serve)).into_future());
        cloud
    }

    /// A resource that calls "create NAME" and "destroy NAME", each followed by the pod's `$TOKEN` if it has one.
    pub fn resource(&self, name: &str, after: &str) -> String {
        let after = if after.is_empty() { String::new() } else { format!("terraform_data.{after}") };
        let call = |verb| {
            format!(
                "command = \"wget -qO- http://{}/{verb}/{name}/$TOKEN$(cat /token/* 2>&-)\"",
                self.address
            )
        };
        format!(
            "resource \"terraform_data\" \"{name}\" {{\n  depends_on = [{after}]\n  provisioner \"local-exec\" {{ {} }}\n  \
             provisioner \"local-exec\" {{\n    when = destroy\n    {}\n  }}\n}}\n",
            call("create"),
            call("destroy")
        )
    }

    /// Sets the answer to the calls that start with these words, those that wait included.
    pub fn answer(&self, start: &str, answer: Answer) {
        self.answers.send_modify(|answers| answers.extend([(start.to_owned(), answer)]));
    }

    pub fn calls(&self) -> Vec<String> {
        self.calls.borrow().clone()
    }

    pub async fn called(&self, start: &str) {
        until(start, async || self.calls().iter().any(|call| call.starts_with(start)).then_some(())).await;
    }
}
