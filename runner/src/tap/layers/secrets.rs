//! Gives the log the sensitive values of each object that an apply changes, before the engine can print them.
//!
//! A value is sensitive if the plan marks it, or if the provider's schema does. Older engines leave the schema's marks
//! out of the saved plan. Each command of the engine asks for the schemas again, so only those of an apply are kept.

use std::sync::Arc;

use http_body_util::BodyExt;
use tonic::Status;
use tonic::body::Body;
use tower::{Layer, ServiceExt};

use super::wrap;
use crate::journal::Reply;
use crate::sensitive;
use crate::tap::call::{Answer, Call, CallService};
use crate::tap::connection::Provider;
use crate::tap::wire::{self, ApplyCall, Method};
use crate::tap::{Recorder, Shared};
use crate::value::{self, Value};

#[derive(Clone)]
pub struct SecretsLayer {
    pub shared: Arc<Shared>,
    pub provider: Provider,
    pub is_applying: bool,
    /// Knows which planned changes a call can belong to. Set during an apply whose calls are journaled.
    pub recorder: Option<Arc<Recorder>>,
}

impl Layer<CallService> for SecretsLayer {
    type Service = CallService;

    fn layer(&self, next: CallService) -> CallService {
        if !self.is_applying {
            return next;
        }
        wrap(self.clone(), next, Self::handle)
    }
}

impl SecretsLayer {
    async fn handle(self, call: Call, next: CallService) -> Result<Answer, Status> {
        if call.method == Method::GetSchema && !self.shared.schemas.contains(self.provider.checksum) {
            let mut answer = next.oneshot(call).await?;
            answer.response = answer.response.map(|body| self.store_schema_from(body));
            return Ok(answer);
        }
        let Some(apply) = call.apply.clone() else { return next.oneshot(call).await };
        if let Some(recorder) = &self.recorder {
            recorder.wait_for_marked_steps(&apply).await;
        }
        self.learn(&apply, || Some(apply.planned.clone()));
        let answer = next.oneshot(call).await?;
        if let Some(Reply { state: Some(object), .. }) = &answer.reply {
            self.learn(&apply, || object.decode(&serde_json::Value::Null));
        }
        Ok(answer)
    }

    /// Copies the response as it streams to the engine, so that the engine does not wait for the copy.
    fn store_schema_from(self, body: Body) -> Body {
        let mut copy = Vec::new();
        Body::new(body.map_frame(move |frame| {
            if let Some(data) = frame.data_ref() {
                copy.extend_from_slice(data);
            } else if let Some(response) = wire::unframe(std::mem::take(&mut copy).into()) {
                self.shared.schemas.add_response(self.provider.checksum, self.provider.protocol, response);
            }
            frame
        }))
    }

    /// `object` is called only if something in it is marked.
    fn learn(&self, apply: &ApplyCall, object: impl FnOnce() -> Option<Value>) {
        let paths =
            self.recorder.as_ref().map(|recorder| recorder.sensitive_paths(apply)).unwrap_or_default();
        let schema = self.shared.schemas.resource(self.provider.checksum, &apply.type_name);
        let block =
            schema.as_ref().map(|schema| &schema.block).filter(|block| block.has_sensitive_attributes());
        if paths.is_empty() && block.is_none() {
            return;
        }
        if let Some(object) = object() {
            self.shared.log.learn(&sensitive::of_object(&object, &paths, block));
            // The provider's errors have its own spelling of a string, and the engine's have the normalized one.
            let normalized = value::normalize(object, &serde_json::Value::Null);
            self.shared.log.learn(&sensitive::of_object(&normalized, &paths, block));
        }
    }
}

#[cfg(test)]
mod tests {
    use tower::service_fn;

    use super::*;
    use crate::journal::Encoded;
    use crate::log::Log;
    use crate::schema::{Protocol, SchemaStore};
    use crate::step::Action;

    fn field(tag: u32, content: &[u8]) -> Vec<u8> {
        let mut encoded = Vec::new();
        prost::encoding::bytes::encode(tag, &content.to_vec(), &mut encoded);
        encoded
    }

    fn thing(password: &str) -> Value {
        Value::Map(vec![("password".into(), password.into()), ("name".into(), "public".into())])
    }

    /// Declares `thing.password` sensitive, and returns a thing with a password that is not in NFC.
    async fn provider(call: Call) -> Result<Answer, Status> {
        if call.method == Method::GetSchema {
            let sensitive = vec![7 << 3, 1];
            let block = field(2, &[field(1, b"password"), sensitive].concat());
            let entry = [field(1, b"thing"), field(2, &field(2, &block))].concat();
            return Ok(Answer::local(wire::frame(&field(2, &entry))));
        }
        let reply = Reply {
            state: Some(Encoded::Msgpack(value::encode(&thing("cre\u{301}e\u{301}")))),
            ..Reply::default()
        };
        Ok(Answer { reply: Some(reply), ..Answer::empty() })
    }

    fn layer(is_applying: bool) -> SecretsLayer {
        let schemas = SchemaStore::default();
        let checksum = schemas.checksum_of("example.com/a/b");
        SecretsLayer {
            shared: Arc::new(Shared::new(schemas, None, false, Log::default())),
            provider: Provider { name: "b".into(), checksum, protocol: Protocol::V5 },
            is_applying,
            recorder: None,
        }
    }

    async fn send(layer: &SecretsLayer, method: Method, apply: Option<Arc<ApplyCall>>) {
        let service = layer.layer(CallService::new(service_fn(provider)));
        let answer = service.oneshot(Call { method, apply, request: Default::default() }).await.unwrap();
        answer.response.into_body().collect().await.unwrap();
    }

    #[tokio::test]
    async fn a_plan_keeps_no_schema() {
        let layer = layer(false);
        send(&layer, Method::GetSchema, None).await;
        assert!(!layer.shared.schemas.contains(layer.provider.checksum));
    }

    #[tokio::test]
    async fn a_value_that_only_the_schema_marks_is_redacted() {
        let layer = layer(true);
        send(&layer, Method::GetSchema, None).await;

        let create = ApplyCall {
            type_name: "thing".into(),
            action: Action::Create,
            prior: Value::Nil,
            planned: thing("planned"),
        };
        send(&layer, Method::Apply, Some(Arc::new(create))).await;
        assert_eq!(layer.shared.log.redact("planned créé public"), "(redacted) (redacted) public");
        assert_eq!(layer.shared.log.redact("cre\u{301}e\u{301}"), "(redacted)");
    }
}
