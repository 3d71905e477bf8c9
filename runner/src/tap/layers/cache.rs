//! Answers the calls for a provider's schemas, and the validation of its configuration, from the schema cache. A call
//! that is answered here does not start the provider.

use std::sync::Arc;

use bytes::Bytes;
use prost::encoding::decode_key;
use tokio::sync::Mutex;
use tonic::Status;
use tower::{Layer, ServiceExt};

use super::wrap;
use crate::schema::first_field;
use crate::schema_cache::{Entry, ProviderAnswers};
use crate::tap::call::{Answer, Call, CallService, unavailable};
use crate::tap::wire::{self, Method, field};

/// The numbers of fields, which are the same in protocols 5 and 6.
const SCHEMA_DIAGNOSTICS: u32 = 4;
const SERVER_CAPABILITIES: u32 = 6;
const SCHEMA_CALL_IS_OPTIONAL: u32 = 2;
const DIAGNOSTICS: u32 = 2;
const CONFIG: u32 = 1;

pub struct CacheLayer(pub Option<ProviderAnswers>);

#[derive(Clone)]
struct Connection {
    answers: ProviderAnswers,
    /// A call that was answered from the cache, and that the provider gets first if it is needed after all.
    schema_call: Arc<Mutex<Option<Call>>>,
}

#[derive(Clone, Copy, PartialEq)]
enum Question {
    Schema,
    IdentitySchemas,
    /// The answer of protocol 5 also has the configuration, with defaults that the engines ignore.
    Validation {
        returns_config: bool,
    },
}

impl Layer<CallService> for CacheLayer {
    type Service = CallService;

    fn layer(&self, next: CallService) -> CallService {
        let Some(answers) = &self.0 else { return next };
        wrap(Connection { answers: answers.clone(), schema_call: Arc::default() }, next, handle)
    }
}

async fn handle(connection: Connection, call: Call, next: CallService) -> Result<Answer, Status> {
    let path = call.request.uri().path().to_owned();
    let Some(question) = Question::of(&path) else { return connection.forward(call, next).await };
    let (request, call) = call.with_message().await?;
    let Some(request) = request else { return connection.forward(call, next).await };
    let entry = connection.answers.entry(&path, &request);
    if let Some(message) = question.recall(&entry, &request) {
        if question == Question::Schema {
            *connection.schema_call.lock().await = Some(call);
        }
        return Ok(Answer::local(wire::frame(&message)));
    }
    let (message, answer) = connection.forward(call, next).await?.with_message().await?;
    if let Some(message) = message {
        // Compressing a large schema would hold up the lease and the other providers.
        tokio::task::spawn_blocking(move || question.store(&entry, &message)).await.map_err(unavailable)?;
    }
    Ok(answer)
}

impl Connection {
    /// Engines before 1.6 ask each process for its schemas, and some providers rely on that while they say otherwise.
    async fn forward(&self, call: Call, next: CallService) -> Result<Answer, Status> {
        if matches!(call.method, Method::Apply | Method::Other) {
            let mut schema_call = self.schema_call.lock().await;
            if let Some(withheld) = schema_call.take() {
                next.clone().oneshot(withheld).await?.with_message().await?;
            }
        }
        next.oneshot(call).await
    }
}

impl Question {
    /// `GetFunctions` is not among them, because a provider can have more functions once it is configured.
    fn of(path: &str) -> Option<Self> {
        match path.rsplit_once(".Provider/")?.1 {
            "GetSchema" | "GetProviderSchema" => Some(Self::Schema),
            "GetResourceIdentitySchemas" => Some(Self::IdentitySchemas),
            "PrepareProviderConfig" => Some(Self::Validation { returns_config: true }),
            "ValidateProviderConfig" => Some(Self::Validation { returns_config: false }),
            _ => None,
        }
    }

    fn recall(self, entry: &Entry, request: &[u8]) -> Option<Vec<u8>> {
        let Self::Validation { returns_config } = self else { return entry.get() };
        let config = if returns_config { encoded_fields(request, CONFIG)?.concat() } else { Vec::new() };
        Some([config, entry.get_encrypted()?].concat())
    }

    /// An error may be a passing one, so it is never stored.
    fn store(self, entry: &Entry, message: &Bytes) -> Option<()> {
        if let Self::Validation { .. } = self {
            let diagnostics = encoded_fields(message, DIAGNOSTICS)?.concat();
            return wire::has_only_warnings(&diagnostics).then(|| entry.put_encrypted(diagnostics));
        }
        let may_store = match self {
            // Any other provider may need this call before it can serve the next.
            Self::Schema => field(message, SCHEMA_DIAGNOSTICS).is_none() && is_schema_call_optional(message),
            _ => field(message, DIAGNOSTICS).is_none(),
        };
        // The fields are entries of maps, in a new order each time. Sorted, equal schemas share their content.
        let mut fields = split(message).filter(|_| may_store)?;
        fields.sort_unstable();
        entry.put(&fields.concat());
        Some(())
    }
}

fn is_schema_call_optional(schemas: &[u8]) -> bool {
    let flags =
        field(schemas, SERVER_CAPABILITIES).and_then(|it| encoded_fields(it, SCHEMA_CALL_IS_OPTIONAL));
    flags.is_some_and(|flags| matches!(flags.last(), Some([_, 1])))
}

/// The fields with this number, each with its header.
fn encoded_fields(message: &[u8], number: u32) -> Option<Vec<&[u8]>> {
    let mut fields = split(message)?;
    fields.retain(|field| decode_key(&mut &**field).is_ok_and(|(found, _)| found == number));
    Some(fields)
}

fn split(mut message: &[u8]) -> Option<Vec<&[u8]>> {
    let mut fields = Vec::new();
    while !message.is_empty() {
        let (_, _, rest) = first_field(message)?;
        fields.push(message.split_off(..message.len() - rest.len())?);
    }
    Some(fields)
}

#[cfg(test)]
mod tests;
