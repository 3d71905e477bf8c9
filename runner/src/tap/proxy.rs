//! The link between the engine and one provider. It streams every method through unread, but two.

use std::convert::Infallible;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Instant;

use bytes::Bytes;
use futures::FutureExt;
use futures::future::BoxFuture;
use http::{HeaderMap, HeaderValue, Request, Response};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::client::conn::http2::SendRequest;
use tonic::Status;
use tonic::body::Body;

use super::wire::{self, Method};
use super::{Profile, Recorder, Role};
use crate::journal::Outcome;

const NOT_STARTED: &str = "Not started, because the run is stopping";

#[derive(Clone)]
pub struct Proxy {
    pub provider: SendRequest<Body>,
    pub name: Arc<str>,
    pub role: Role,
}

impl tower::Service<Request<Incoming>> for Proxy {
    type Response = Response<Body>;
    type Error = Infallible;
    type Future = BoxFuture<'static, Result<Response<Body>, Infallible>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<Incoming>) -> Self::Future {
        let proxy = self.clone();
        let response = match (self.role.clone(), Method::of(request.uri().path())) {
            (Role::Profile(profile), _) => proxy.time(request, profile).boxed(),
            // In a task of its own, so that the result is recorded even if the engine hangs up.
            (Role::Record(recorder), Method::Apply) => {
                tokio::spawn(proxy.apply(request, recorder)).map(|done| done.map_err(broken)?).boxed()
            }
            (Role::Record(recorder), Method::Stop) => proxy.stop(request, recorder).boxed(),
            (Role::Record(_), Method::Other) => proxy.pass(request.map(Body::new)).boxed(),
        };
        response.map(|response| Ok(response.unwrap_or_else(Status::into_http))).boxed()
    }
}

impl Proxy {
    async fn pass(mut self, request: Request<Body>) -> Result<Response<Body>, Status> {
        Ok(self.provider.send_request(request).await.map_err(broken)?.map(Body::new))
    }

    /// A reply's headers come when the provider has done the work.
    async fn time(self, request: Request<Incoming>, profile: Profile) -> Result<Response<Body>, Status> {
        let (path, name, began) = (request.uri().path().to_owned(), Arc::clone(&self.name), Instant::now());
        let response = self.pass(request.map(Body::new)).await;
        // The other services are streams that last as long as the provider.
        if let Some((_, method)) = path.strip_prefix("/tfplugin").and_then(|rest| rest.split_once('/')) {
            profile.note(&name, method, began.elapsed());
        }
        response
    }

    async fn apply(
        self,
        request: Request<Incoming>,
        recorder: Arc<Recorder>,
    ) -> Result<Response<Body>, Status> {
        let (request, body) = buffer(request).await?;
        let asked = wire::read_request(body)
            .ok_or_else(|| Status::internal("Belay's tap cannot read this call, and so cannot journal it"))?;
        let (call, admitted) = recorder.admit(asked).await;
        let (outcome, response) = if admitted {
            match self.exchange(request).await {
                Ok((response, body)) => {
                    (wire::read_reply(body).map_or(Outcome::Lost, Outcome::Replied), Ok(response))
                }
                Err(status) => (Outcome::Lost, Err(status)),
            }
        } else {
            (Outcome::Refused, Ok(own_response(wire::refusal(NOT_STARTED))))
        };
        recorder.settle(call, outcome).await;
        response
    }

    /// Answers at once, and keeps the call for when time runs out.
    async fn stop(
        self,
        request: Request<Incoming>,
        recorder: Arc<Recorder>,
    ) -> Result<Response<Body>, Status> {
        let (request, _) = buffer(request).await?;
        tokio::spawn(async move {
            recorder.withhold_stop().await;
            // The provider has mostly ended by now.
            let _ = self.exchange(request).await;
        });
        Ok(own_response(wire::frame(&[])))
    }

    async fn exchange(self, request: Request<Body>) -> Result<(Response<Body>, Bytes), Status> {
        let (head, body) = self.pass(request).await?.into_parts();
        // An error with no message comes as headers alone.
        if let Some(status) = Status::from_header_map(&head.headers) {
            return Err(status);
        }
        let body = body.collect().await.map_err(broken)?;
        let trailers = body.trailers().cloned();
        let message = body.to_bytes();
        Ok((Response::from_parts(head, whole(message.clone(), trailers)), message))
    }
}

async fn buffer(request: Request<Incoming>) -> Result<(Request<Body>, Bytes), Status> {
    let (head, body) = request.into_parts();
    let message = body.collect().await.map_err(broken)?.to_bytes();
    Ok((Request::from_parts(head, Body::new(Full::new(message.clone()))), message))
}

fn own_response(message: Bytes) -> Response<Body> {
    let trailers = HeaderMap::from_iter([(Status::GRPC_STATUS, HeaderValue::from_static("0"))]);
    let mut response = Response::new(whole(message, Some(trailers)));
    response.headers_mut().insert(http::header::CONTENT_TYPE, tonic::metadata::GRPC_CONTENT_TYPE);
    response
}

fn whole(message: Bytes, trailers: Option<HeaderMap>) -> Body {
    Body::new(Full::new(message).with_trailers(std::future::ready(trailers.map(Ok))))
}

/// The engine reports this code as it does a provider that died.
fn broken(error: impl std::fmt::Display) -> Status {
    Status::unavailable(error.to_string())
}
