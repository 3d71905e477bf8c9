//! A fake cloud that is reached over HTTP, for pods that cannot mount a host path. It records each call, and can
//! hold or refuse calls.

use std::collections::HashMap;

use axum::http::{StatusCode, Uri};
use tokio::sync::watch;

use crate::until;

#[derive(Clone, Copy, PartialEq)]
pub enum Reply {
    Accept,
    Hold,
    Refuse,
}

/// Serves until the test's runtime ends.
pub struct HttpCloud {
    pub address: String,
    calls: watch::Sender<Vec<String>>,
    replies: watch::Sender<HashMap<String, Reply>>,
}

impl HttpCloud {
    pub async fn start() -> Self {
        let listener = tokio::net::TcpListener::bind((crate::host(), 0)).await.unwrap();
        let address = listener.local_addr().unwrap().to_string();
        let cloud = Self { address, calls: Default::default(), replies: Default::default() };
        let calls = cloud.calls.clone();
        let replies = cloud.replies.clone();
        let serve = async move |uri: Uri| {
            let call = uri.path().replace('/', " ").trim().to_owned();
            calls.send_modify(|calls| calls.push(call.clone()));
            let reply = |all: &HashMap<String, Reply>| {
                all.iter().find(|(start, _)| call.starts_with(*start)).map(|(_, reply)| *reply)
            };
            let mut replies = replies.subscribe();
            let replies = replies.wait_for(|all| reply(all) != Some(Reply::Hold)).await.unwrap();
            if reply(&replies) == Some(Reply::Refuse) { StatusCode::FORBIDDEN } else { StatusCode::OK }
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

    /// Sets the reply to calls that begin with `start`, including calls that are being held.
    pub fn set_reply(&self, start: &str, reply: Reply) {
        self.replies.send_modify(|replies| replies.extend([(start.to_owned(), reply)]));
    }

    pub fn calls(&self) -> Vec<String> {
        self.calls.borrow().clone()
    }

    pub async fn called(&self, start: &str) {
        until(start, async || self.calls().iter().any(|call| call.starts_with(start)).then_some(())).await;
    }
}
