//! A gRPC call of the engine and its answer, in the form that the tap's layers pass on.
//!
//! The messages of `ApplyResourceChange` are buffered and parsed, once for all layers. The rest are streamed, unless a
//! layer asks for one.

use std::sync::Arc;

use bytes::Bytes;
use http::{HeaderMap, HeaderValue, Request, Response};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use tonic::Status;
use tonic::body::Body;
use tower::ServiceExt;
use tower::util::BoxCloneSyncService;

use super::wire::{self, ApplyCall, Method};
use crate::journal::Reply;

pub type CallService = BoxCloneSyncService<Call, Answer, Status>;

pub struct Call {
    pub method: Method,
    /// Set for an `ApplyResourceChange` that could be parsed.
    pub apply: Option<Arc<ApplyCall>>,
    pub request: Request<Body>,
}

pub struct Answer {
    /// Set for a provider's reply to `ApplyResourceChange` that could be parsed.
    pub reply: Option<Reply>,
    pub response: Response<Body>,
}

/// Passes a request of the engine through `stack`.
pub async fn respond(stack: CallService, request: Request<Incoming>) -> Response<Body> {
    let answer = async { stack.oneshot(Call::read(request).await?).await };
    answer.await.map_or_else(Status::into_http, |answer| answer.response)
}

impl Call {
    async fn read(request: Request<Incoming>) -> Result<Self, Status> {
        let method = Method::of(request.uri().path());
        // The journal layer forwards a `Stop` long after the engine has had its answer, so that is buffered too.
        if !matches!(method, Method::Apply | Method::Stop) {
            return Ok(Self { method, apply: None, request: request.map(Body::new) });
        }
        let (head, body) = request.into_parts();
        let message = body.collect().await.map_err(unavailable)?.to_bytes();
        let request = Request::from_parts(head, Body::new(Full::new(message.clone())));
        let apply = if method == Method::Apply { wire::read_request(message) } else { None };
        Ok(Self { method, apply: apply.map(Arc::new), request })
    }

    /// Reads the request to its end, and also returns its message.
    pub async fn with_message(self) -> Result<(Option<Bytes>, Self), Status> {
        let (head, body) = self.request.into_parts();
        let framed = body.collect().await.map_err(unavailable)?.to_bytes();
        let request = Request::from_parts(head, Body::new(Full::new(framed.clone())));
        Ok((wire::unframe(framed), Self { request, ..self }))
    }
}

impl Answer {
    /// A successful answer of the tap's own.
    pub fn local(framed_message: Bytes) -> Self {
        let trailers = HeaderMap::from_iter([(Status::GRPC_STATUS, HeaderValue::from_static("0"))]);
        let mut response = Response::new(complete_body(framed_message, Some(trailers)));
        response.headers_mut().insert(http::header::CONTENT_TYPE, tonic::metadata::GRPC_CONTENT_TYPE);
        Self { reply: None, response }
    }

    pub fn empty() -> Self {
        Self::local(wire::frame(&[]))
    }

    /// Reads a provider's response to its end.
    pub async fn buffered(method: Method, response: Response<Body>) -> Result<Self, Status> {
        let (framed, response) = buffer(response).await?;
        let reply = if method == Method::Apply { wire::read_reply(framed) } else { None };
        Ok(Self { reply, response })
    }

    /// Reads the response to its end, and also returns its message.
    pub async fn with_message(self) -> Result<(Option<Bytes>, Self), Status> {
        let (framed, response) = buffer(self.response).await?;
        Ok((wire::unframe(framed), Self { response, ..self }))
    }
}

async fn buffer(response: Response<Body>) -> Result<(Bytes, Response<Body>), Status> {
    let (head, body) = response.into_parts();
    // An error without a message comes as headers alone.
    if let Some(status) = Status::from_header_map(&head.headers) {
        return Err(status);
    }
    let body = body.collect().await.map_err(unavailable)?;
    let trailers = body.trailers().cloned();
    let framed = body.to_bytes();
    Ok((framed.clone(), Response::from_parts(head, complete_body(framed, trailers))))
}

fn complete_body(message: Bytes, trailers: Option<HeaderMap>) -> Body {
    Body::new(Full::new(message).with_trailers(std::future::ready(trailers.map(Ok))))
}

/// The engine reports this status code as a provider that died.
pub fn unavailable(error: impl std::fmt::Display) -> Status {
    Status::unavailable(error.to_string())
}
