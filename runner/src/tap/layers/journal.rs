//! During an apply, stores each change in the journal before the provider sees it, and its result before the engine
//! does. It also keeps the engine's `Stop` from the provider for as long as the grace period allows.

use std::sync::Arc;

use tonic::Status;
use tower::{Layer, ServiceExt};

use super::wrap;
use crate::journal::Outcome;
use crate::providers::Checksum;
use crate::tap::call::{Answer, Call, CallService, unavailable};
use crate::tap::wire::{self, Method};
use crate::tap::{Recorder, Shared};

const NOT_STARTED: &str = "Not started, because the run is stopping";

pub struct JournalLayer {
    /// Set during an apply.
    pub recorder: Option<Arc<Recorder>>,
    pub schemas: Schemas,
}

/// The schemas of one provider.
#[derive(Clone)]
pub struct Schemas {
    pub shared: Arc<Shared>,
    pub provider: Checksum,
}

impl Layer<CallService> for JournalLayer {
    type Service = CallService;

    fn layer(&self, next: CallService) -> CallService {
        let Some(recorder) = &self.recorder else { return next };
        wrap((Arc::clone(recorder), self.schemas.clone()), next, handle)
    }
}

async fn handle(
    (recorder, schemas): (Arc<Recorder>, Schemas),
    call: Call,
    next: CallService,
) -> Result<Answer, Status> {
    match call.method {
        // A task of its own records the result even if the engine disconnects.
        Method::Apply => tokio::spawn(record(recorder, schemas, call, next)).await.map_err(unavailable)?,
        Method::Stop => {
            tokio::spawn(async move {
                recorder.withhold_stop().await;
                // Usually the provider has exited by now.
                let _ = next.oneshot(call).await;
            });
            Ok(Answer::empty())
        }
        _ => next.oneshot(call).await,
    }
}

async fn record(
    recorder: Arc<Recorder>,
    schemas: Schemas,
    call: Call,
    next: CallService,
) -> Result<Answer, Status> {
    let Some(apply) = call.apply.clone() else {
        return Err(Status::internal("Belay's tap cannot read this call, and so cannot journal it"));
    };
    let schema = schemas.shared.schemas.resource(schemas.provider, &apply.type_name).unwrap_or_default();
    let (number, is_admitted) = recorder.admit(apply).await;
    if !is_admitted {
        recorder.record_result(number, Outcome::Refused).await;
        return Ok(Answer::local(wire::refusal(NOT_STARTED)));
    }
    let answer = next.oneshot(call).await;
    let reply = answer.as_ref().ok().and_then(|answer| answer.reply.clone());
    let reply = reply.map(|reply| reply.without_write_only_values(&schema.block));
    recorder.record_result(number, reply.map_or(Outcome::Lost, Outcome::Replied)).await;
    answer
}
