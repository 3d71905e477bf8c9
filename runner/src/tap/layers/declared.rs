//! Gives the log each value that a provider's schema declares sensitive, in plans and applies alike: from a
//! configuration before the provider can quote it, and from what the provider reads before the engine can.

use std::collections::HashMap;
use std::sync::Arc;

use http_body_util::BodyExt;
use parking_lot::Mutex;
use serde_json::Value as Json;
use tonic::Status;
use tonic::body::Body;
use tower::{Layer, ServiceExt};

use super::wrap;
use crate::providers::Checksum;
use crate::schema::{SchemaKind, SchemaReader, SensitiveSchemas};
use crate::sensitive;
use crate::tap::Shared;
use crate::tap::call::{Answer, Call, CallService};
use crate::tap::connection::Provider;
use crate::tap::wire::{Method, field};
use crate::value;

/// What the connections of a tap know of where secrets are.
#[derive(Default)]
pub struct Declarations {
    schemas: Mutex<HashMap<Checksum, Arc<SensitiveSchemas>>>,
    /// By the type of a data source: more paths to hide, which a sensitive output refers to.
    pub data_paths: Mutex<HashMap<String, Vec<Json>>>,
}

#[derive(Clone)]
pub struct DeclaredLayer {
    pub shared: Arc<Shared>,
    pub provider: Provider,
}

/// The numbers of the fields of a call that hold an object. They are the same in protocols 5 and 6.
struct Fields {
    kind: SchemaKind,
    of_request: u32,
    of_response: Option<u32>,
}

impl Fields {
    /// An apply plans each change again before it makes it, so its configuration has passed here by then.
    fn of(path: &str) -> Option<Self> {
        let (kind, of_request, of_response) = match path.rsplit_once(".Provider/")?.1 {
            "PrepareProviderConfig" | "ValidateProviderConfig" => (SchemaKind::Provider, 1, None),
            "Configure" | "ConfigureProvider" => (SchemaKind::Provider, 2, None),
            "ValidateResourceTypeConfig" | "ValidateResourceConfig" => (SchemaKind::Resource, 2, None),
            "ReadResource" => (SchemaKind::Resource, 2, Some(1)),
            "PlanResourceChange" => (SchemaKind::Resource, 5, Some(1)),
            "ValidateDataSourceConfig" | "ValidateDataResourceConfig" => (SchemaKind::DataSource, 2, None),
            "ReadDataSource" => (SchemaKind::DataSource, 2, Some(1)),
            "ValidateEphemeralResourceConfig" => (SchemaKind::Ephemeral, 2, None),
            "OpenEphemeralResource" => (SchemaKind::Ephemeral, 2, Some(3)),
            _ => return None,
        };
        Some(Self { kind, of_request, of_response })
    }
}

impl Layer<CallService> for DeclaredLayer {
    type Service = CallService;

    fn layer(&self, next: CallService) -> CallService {
        wrap(self.clone(), next, Self::handle)
    }
}

impl DeclaredLayer {
    async fn handle(self, call: Call, next: CallService) -> Result<Answer, Status> {
        let declarations = &self.shared.declarations;
        let schemas = declarations.schemas.lock().get(&self.provider.checksum).cloned();
        if call.method == Method::GetSchema && schemas.is_none() {
            let mut answer = next.oneshot(call).await?;
            answer.response = answer.response.map(|body| self.read_schemas_from(body));
            return Ok(answer);
        }
        let (Some(schemas), Some(fields)) = (schemas, Fields::of(call.request.uri().path())) else {
            return next.oneshot(call).await;
        };

        let (asked, call) = call.with_message().await?;
        let asked = asked.unwrap_or_default();
        let type_name = field(&asked, 1).filter(|_| fields.kind != SchemaKind::Provider);
        let type_name = String::from_utf8_lossy(type_name.unwrap_or_default());
        let block = schemas.get(fields.kind, &type_name);
        let paths = declarations.data_paths.lock().get(type_name.as_ref()).cloned();
        let paths = paths.filter(|_| fields.kind == SchemaKind::DataSource).unwrap_or_default();
        if block.is_none() && paths.is_empty() {
            return next.oneshot(call).await;
        }
        let learn = |message: &[u8], tag| {
            if let Some(object) = field(message, tag).and_then(object_in) {
                self.shared.log.learn(&sensitive::of_json_object(&object, &paths, block));
            }
        };

        learn(&asked, fields.of_request);
        let answer = next.oneshot(call).await?;
        let Some(tag) = fields.of_response else { return Ok(answer) };
        let (message, answer) = answer.with_message().await?;
        learn(&message.unwrap_or_default(), tag);
        Ok(answer)
    }

    /// The schemas are known before the engine sees the end of the response.
    fn read_schemas_from(self, body: Body) -> Body {
        let mut reader = Some(SchemaReader::new(self.provider.protocol));
        Body::new(body.map_frame(move |frame| {
            if let (Some(data), Some(reader)) = (frame.data_ref(), &mut reader) {
                reader.push(data);
            } else if let Some(reader) = reader.take() {
                self.shared
                    .declarations
                    .schemas
                    .lock()
                    .insert(self.provider.checksum, Arc::new(reader.finish()));
            }
            frame
        }))
    }
}

/// A `DynamicValue` has MessagePack or JSON.
fn object_in(dynamic_value: &[u8]) -> Option<Json> {
    match field(dynamic_value, 1).and_then(value::decode) {
        Some(packed) => Some(sensitive::plain(&packed)),
        None => serde_json::from_slice(field(dynamic_value, 2)?).ok(),
    }
}
