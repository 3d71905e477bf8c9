//! Clients of the fake API, with and without faults.

use std::future::ready;
use std::io;
use std::sync::Arc;

use bytes::Bytes;
use futures::stream::{self, BoxStream, StreamExt};
use http_body_util::StreamBody;
use hyper::body::Frame;
use kube::client::Body;
use serde_json::Value;
use tower::BoxError;

use crate::{FakeApi, Request, Response};

type ResponseBody = StreamBody<BoxStream<'static, io::Result<Frame<Bytes>>>>;

impl FakeApi {
    /// Must be called inside a tokio runtime.
    pub fn client(&self) -> kube::Client {
        let api = self.clone();
        Self::client_through(move |request| ready(Ok(api.handle(&request))))
    }

    /// A client whose requests go to `hook`, which is the place for faults. The hook may call [`Self::handle`] late,
    /// twice or never, and may answer anything. An error stands for a broken connection.
    pub fn client_through<F>(hook: impl Fn(Request) -> F + Send + Sync + 'static) -> kube::Client
    where
        F: Future<Output = io::Result<Response>> + Send + 'static,
    {
        let hook = Arc::new(hook);
        let serve = move |request: http::Request<Body>| {
            let hook = Arc::clone(&hook);
            async move {
                let (head, body) = request.into_parts();
                let request = Request::parse(&head, &body.collect_bytes().await?);
                let request = request.ok_or_else(|| format!("the fake API does not serve {}", head.uri))?;
                Ok::<_, BoxError>(encode(hook(request).await?)?)
            }
        };
        kube::Client::new(tower::service_fn(serve), "default")
    }
}

fn encode(response: Response) -> http::Result<http::Response<ResponseBody>> {
    let (code, frames) = match response {
        Response::Object(object) => (200, stream::iter([line(&object)]).boxed()),
        Response::Failure(status) => (status.code, stream::iter([line(&status.to_json())]).boxed()),
        Response::Events(events) => (200, events.map(|event| line(&event)).boxed()),
    };
    http::Response::builder().status(code).body(StreamBody::new(frames))
}

fn line(value: &Value) -> io::Result<Frame<Bytes>> {
    let mut text = serde_json::to_vec(value)?;
    text.push(b'\n');
    Ok(Frame::data(text.into()))
}
