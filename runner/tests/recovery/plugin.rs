//! The encoding of provider protocol 6, for the providers that run inside the tests.

use bytes::Bytes;
use http::{HeaderMap, Request, Response};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use prost::Message;
use prost::encoding::{WireType, encode_key, encode_varint};
use rmpv::Value;
use tonic::body::Body;

#[derive(Message)]
struct Wrapped {
    #[prost(bytes = "vec", tag = "1")]
    content: Vec<u8>,
}

/// Empty if the engine was killed while it sent the request.
pub async fn message_of(request: Request<Incoming>) -> Bytes {
    let body = request.into_body().collect().await.map(|body| body.to_bytes()).unwrap_or_default();
    body.slice(body.len().min(5)..)
}

pub fn response(message: Vec<u8>) -> Response<Body> {
    let framed = [&[0][..], &u32::try_from(message.len()).unwrap().to_be_bytes(), &message].concat();
    let trailers = HeaderMap::from_iter([(tonic::Status::GRPC_STATUS, 0.into())]);
    let body = Full::new(Bytes::from(framed)).with_trailers(std::future::ready(Some(Ok(trailers))));
    Response::builder().header("content-type", "application/grpc").body(Body::new(body)).unwrap()
}

pub fn set(object: &mut Value, name: &str, value: Value) {
    if let Value::Map(fields) = object {
        fields.iter_mut().find(|(key, _)| key.as_str() == Some(name)).unwrap().1 = value;
    }
}

pub fn unwrap(message: &[u8]) -> Vec<u8> {
    Wrapped::decode(message).unwrap().content
}

pub fn unpack(dynamic_value: &[u8]) -> Value {
    rmpv::decode::read_value(&mut unwrap(dynamic_value).as_slice()).unwrap()
}

pub fn pack(value: &Value) -> Vec<u8> {
    let mut msgpack = Vec::new();
    rmpv::encode::write_value(&mut msgpack, value).unwrap();
    field(1, msgpack)
}

pub fn field(tag: u32, content: impl AsRef<[u8]>) -> Vec<u8> {
    let mut encoded = Vec::new();
    prost::encoding::bytes::encode(tag, &content.as_ref().to_vec(), &mut encoded);
    encoded
}

pub fn number(tag: u32, value: u64) -> Vec<u8> {
    let mut encoded = Vec::new();
    encode_key(tag, WireType::Varint, &mut encoded);
    encode_varint(value, &mut encoded);
    encoded
}

pub fn entry(tag: u32, key: &str, value: Vec<u8>) -> Vec<u8> {
    field(tag, [field(1, key), field(2, value)].concat())
}
