//! Corrects two defaults of kube's client, for every request to the API server.
//!
//! It has no read timeout, so a request that is never answered would block its object until a restart. And its
//! `get_opt` takes any 404 to mean that an object is absent, even that of a proxy.

use std::io;
use std::time::Duration;

use bytes::Bytes;
use futures::{Stream, StreamExt, stream};
use http::{Method, Request, Response, StatusCode, Uri};
use http_body_util::{BodyStream, StreamBody};
use hyper::body::Frame;
use kube::Client;
use kube::client::Body;
use kube::core::Status;
use kube::core::response::reason;
use tokio::time::{Instant, timeout_at};
use tower::BoxError;

/// Limits a whole ordinary request, and the wait for the headers of a watch.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);
/// kube asks the API server to end each watch after 290 s, so a watch that lasts longer has lost its connection.
const WATCH_TIMEOUT: Duration = Duration::from_secs(300);
/// Flux need not be installed, so its kinds may be missing.
const OPTIONAL_GROUP: &str = "/apis/source.toolkit.fluxcd.io/";

/// Returns a client whose requests fail once they pass their deadline on tokio's clock.
///
/// A write that timed out may still have been stored. This function must be called inside a tokio runtime.
pub fn with_deadlines(client: Client) -> Client {
    let namespace = client.default_namespace().to_owned();
    Client::new(tower::service_fn(move |request| send(client.clone(), request)), namespace)
}

async fn send(
    client: Client,
    mut request: Request<Body>,
) -> Result<Response<StreamBody<impl Stream<Item = Result<Frame<Bytes>, BoxError>>>>, BoxError> {
    let is_watch = is_watch(request.uri());
    if !is_watch {
        *request.uri_mut() = with_server_timeout(request.uri())?;
    }
    let must_be_served =
        request.method() == Method::GET && !is_watch && !request.uri().path().contains(OPTIONAL_GROUP);
    let mut deadline = Deadline::after(REQUEST_TIMEOUT);
    let mut response = deadline.limit(client.send(request)).await??;
    if must_be_served && response.status() == StatusCode::NOT_FOUND {
        response = deadline.limit(confirm_absence(response)).await??;
    }
    if is_watch {
        deadline = Deadline::after(WATCH_TIMEOUT);
    }
    Ok(response.map(|body| StreamBody::new(frames_until(deadline, body))))
}

/// Fails unless the API server itself says which object it lacks.
async fn confirm_absence(response: Response<Body>) -> Result<Response<Body>, BoxError> {
    let (head, body) = response.into_parts();
    let body = body.collect_bytes().await?;
    let status = serde_json::from_slice::<Status>(&body).ok().filter(|it| it.reason == reason::NOT_FOUND);
    if status.and_then(|status| status.details).is_none_or(|details| details.name.is_empty()) {
        return Err("got a 404 that names no object, so a proxy has answered or a CRD is not served".into());
    }
    Ok(Response::from_parts(head, Body::from(body)))
}

fn is_watch(uri: &Uri) -> bool {
    uri.query().unwrap_or_default().split('&').any(|parameter| parameter == "watch=true")
}

/// Adds the `timeout` parameter, so that the API server abandons the request when the controller does.
fn with_server_timeout(uri: &Uri) -> Result<Uri, BoxError> {
    let separator = match uri.query() {
        None => "?",
        Some("") => "",
        Some(_) => "&",
    };
    Ok(format!("{uri}{separator}timeout={}s", REQUEST_TIMEOUT.as_secs()).parse()?)
}

/// The stream ends after its first error.
fn frames_until(deadline: Deadline, body: Body) -> impl Stream<Item = Result<Frame<Bytes>, BoxError>> {
    stream::try_unfold(BodyStream::new(body), move |mut frames| async move {
        let frame = deadline.limit(frames.next()).await?.transpose()?;
        Ok(frame.map(|frame| (frame, frames)))
    })
}

#[derive(Clone, Copy)]
struct Deadline {
    at: Instant,
    timeout: Duration,
}

impl Deadline {
    fn after(timeout: Duration) -> Self {
        Self { at: Instant::now() + timeout, timeout }
    }

    async fn limit<T>(self, future: impl Future<Output = T>) -> io::Result<T> {
        timeout_at(self.at, future).await.map_err(|_| {
            let message = format!("the API server did not answer within {:?}", self.timeout);
            io::Error::new(io::ErrorKind::TimedOut, message)
        })
    }
}

#[cfg(test)]
mod tests;
