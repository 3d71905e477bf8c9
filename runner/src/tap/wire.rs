//! The parts of the provider protocol that the tap reads. Their field numbers are the same in versions 5 and 6.

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::{Buf, BufMut, Bytes};
use prost::Message;

use crate::journal::{Encoded, Reply};
use crate::schema::first_field;
use crate::step::Action;
use crate::value::{self, Value};

const SEVERITY_ERROR: i32 = 1;
const SEVERITY_WARNING: i32 = 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Method {
    Apply,
    Stop,
    GetSchema,
    /// go-plugin's request that the provider exit.
    Shutdown,
    /// One of go-plugin's streams, which last as long as the provider.
    PluginStream,
    Other,
}

impl Method {
    pub fn of(path: &str) -> Self {
        match path {
            "/tfplugin5.Provider/ApplyResourceChange" | "/tfplugin6.Provider/ApplyResourceChange" => {
                Self::Apply
            }
            "/tfplugin5.Provider/Stop" | "/tfplugin6.Provider/StopProvider" => Self::Stop,
            "/tfplugin5.Provider/GetSchema" | "/tfplugin6.Provider/GetProviderSchema" => Self::GetSchema,
            "/plugin.GRPCController/Shutdown" => Self::Shutdown,
            "/plugin.GRPCBroker/StartStream" | "/plugin.GRPCStdio/StreamStdio" => Self::PluginStream,
            _ => Self::Other,
        }
    }
}

/// Field 4, the configuration, can hold write-only values. It is left out so that nothing can record it.
#[derive(Message)]
struct ApplyRequest {
    #[prost(string, tag = "1")]
    type_name: String,
    #[prost(message, required, tag = "2")]
    prior_state: DynamicValue,
    #[prost(message, required, tag = "3")]
    planned_state: DynamicValue,
}

#[derive(Message)]
struct ApplyResponse {
    #[prost(message, optional, tag = "1")]
    new_state: Option<DynamicValue>,
    #[prost(bytes = "vec", tag = "2")]
    private: Vec<u8>,
    #[prost(message, repeated, tag = "3")]
    diagnostics: Vec<Diagnostic>,
    #[prost(message, optional, tag = "5")]
    new_identity: Option<Identity>,
}

#[derive(Message)]
struct ValidationResponse {
    #[prost(message, repeated, tag = "2")]
    diagnostics: Vec<Diagnostic>,
}

#[derive(Message)]
struct DynamicValue {
    #[prost(bytes = "vec", tag = "1")]
    msgpack: Vec<u8>,
    #[prost(bytes = "vec", tag = "2")]
    json: Vec<u8>,
}

#[derive(Message)]
struct Identity {
    #[prost(message, optional, tag = "1")]
    data: Option<DynamicValue>,
}

#[derive(Message)]
struct Diagnostic {
    #[prost(int32, tag = "1")]
    severity: i32,
    #[prost(bytes = "vec", tag = "2")]
    summary: Vec<u8>,
}

/// What the engine asks of a provider.
pub struct ApplyCall {
    pub type_name: String,
    pub action: Action,
    pub prior: Value,
    pub planned: Value,
}

pub fn read_request(body: Bytes) -> Option<ApplyCall> {
    let request = ApplyRequest::decode(unframe(body)?).ok()?;
    let prior = value::decode(&request.prior_state.msgpack)?;
    let planned = value::decode(&request.planned_state.msgpack)?;
    let action = match (prior.is_nil(), planned.is_nil()) {
        (_, true) => Action::Delete,
        (true, false) => Action::Create,
        (false, false) => Action::Update,
    };
    Some(ApplyCall { type_name: request.type_name, action, prior, planned })
}

pub fn read_reply(body: Bytes) -> Option<Reply> {
    let response = ApplyResponse::decode(unframe(body)?).ok()?;
    Some(Reply {
        state: response.new_state.and_then(DynamicValue::unless_null),
        identity: response.new_identity.and_then(|identity| identity.data?.unless_null()),
        private: BASE64_STANDARD.encode(response.private),
        failed: response.diagnostics.iter().any(|diagnostic| diagnostic.severity == SEVERITY_ERROR),
    })
}

pub fn has_only_warnings(validation_response: &[u8]) -> bool {
    ValidationResponse::decode(validation_response)
        .is_ok_and(|response| response.diagnostics.iter().all(|it| it.severity == SEVERITY_WARNING))
}

/// The content of the first field with this number.
pub fn field(mut message: &[u8], wanted: u32) -> Option<&[u8]> {
    loop {
        let (tag, content, rest) = first_field(message)?;
        if tag == wanted {
            return Some(content);
        }
        message = rest;
    }
}

/// A response with an error and no state, on which the engine keeps the object as it was.
pub fn refusal(reason: &str) -> Bytes {
    let diagnostics = vec![Diagnostic { severity: SEVERITY_ERROR, summary: reason.into() }];
    frame(&ApplyResponse { diagnostics, ..ApplyResponse::default() }.encode_to_vec())
}

impl DynamicValue {
    fn unless_null(self) -> Option<Encoded> {
        const NIL: u8 = 0xc0;
        match (self.msgpack.as_slice(), self.json.trim_ascii()) {
            ([NIL], _) | ([], b"" | b"null") => None,
            ([], json) => Some(Encoded::Json(String::from_utf8_lossy(json).into_owned())),
            _ => Some(Encoded::Msgpack(self.msgpack)),
        }
    }
}

/// gRPC puts a compression flag and a length before each message.
pub fn frame(message: &[u8]) -> Bytes {
    let mut framed = vec![0];
    framed.put_u32(message.len().try_into().unwrap_or(u32::MAX));
    framed.extend_from_slice(message);
    framed.into()
}

pub fn unframe(mut body: Bytes) -> Option<Bytes> {
    let compressed = body.try_get_u8().ok()?;
    let length = body.try_get_u32().ok()?;
    (compressed == 0 && usize::try_from(length) == Ok(body.len())).then_some(body)
}
