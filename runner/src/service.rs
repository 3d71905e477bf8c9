//! The runner's gRPC service. `runner.proto` has the contract of each call.

mod providers;

use std::pin::Pin;
use std::time::Duration;

use belay_proto::transfer::{self, Assembly};
use belay_proto::{
    AcknowledgeJournalRequest, AcknowledgeJournalResponse, AcknowledgeLockIdRequest, ApplyRequest, Blob,
    CancelRequest, Chunk, DeclineRequest, DownloadProviderRequest, DownloadRequest, Event, EventsRequest,
    GetLockStatusRequest, GetStatusRequest, JournalEntry, LeaseAnswer, LeaseAsk, ListProvidersRequest,
    LockStatus, Phase, ProviderData, ProviderList, ReadJournalRequest, ReleaseRequest, ReleaseResponse,
    ReviewRequest, RunStatus, StartRequest, UnlockRequest, UploadProviderRequest, UploadRequest,
    UploadResponse, runner_server,
};
use bytes::Bytes;
use futures::{Stream, StreamExt};
use tokio::sync::Notify;
use tonic::{Request, Response, Status, Streaming};

use crate::run::{Inputs, Refused, Run, RunEnvironment, Source};
use crate::run_slot::{RunSlot, SlotState};
use crate::schema_cache::RunCache;

type Reply<T> = Result<Response<T>, Status>;
type ReplyStream<T> = Pin<Box<dyn Stream<Item = Result<T, Status>> + Send>>;

pub struct Service {
    pub slot: RunSlot,
    /// Notified when the runner may exit.
    pub released: Notify,
}

impl Service {
    pub fn new(environment: RunEnvironment) -> Self {
        Self { slot: RunSlot::new(environment), released: Notify::new() }
    }

    fn run(&self, id: &str) -> Result<Run, Status> {
        self.slot
            .run()
            .filter(|run| run.id == id)
            .ok_or_else(|| Status::not_found(format!("this runner has no run {id:?}")))
    }
}

#[tonic::async_trait]
impl runner_server::Runner for Service {
    type EventsStream = ReplyStream<Event>;
    type LeaseStream = ReplyStream<LeaseAsk>;
    type ReadJournalStream = ReplyStream<JournalEntry>;
    type DownloadStream = ReplyStream<Chunk>;
    type DownloadProviderStream = ReplyStream<ProviderData>;

    async fn upload(&self, request: Request<Streaming<UploadRequest>>) -> Reply<UploadResponse> {
        let (run_sequence, blob, content) = receive(request.into_inner()).await?;
        self.slot
            .update(|state| state.check_open(run_sequence).map(|()| state.uploads.insert(blob, content)))?;
        Ok(Response::new(UploadResponse {}))
    }

    async fn upload_provider(
        &self,
        request: Request<Streaming<UploadProviderRequest>>,
    ) -> Reply<UploadResponse> {
        providers::receive(&self.slot, request.into_inner()).await?;
        Ok(Response::new(UploadResponse {}))
    }

    async fn start(&self, request: Request<StartRequest>) -> Reply<RunStatus> {
        let request = request.into_inner();
        let run = self.run(&request.run_id).or_else(|_| self.slot.update(|state| start(state, request)))?;
        Ok(Response::new(run.status()))
    }

    async fn get_status(&self, _: Request<GetStatusRequest>) -> Reply<RunStatus> {
        let idle =
            || RunStatus { phase: Phase::Idle.into(), level: belay_proto::LEVEL, ..RunStatus::default() };
        let status = self.slot.run().map_or_else(idle, |run| run.status());
        Ok(Response::new(RunStatus { turn: Some(self.slot.run_sequence()), ..status }))
    }

    async fn events(&self, request: Request<EventsRequest>) -> Reply<Self::EventsStream> {
        self.run(&request.get_ref().run_id)?;
        Ok(Response::new(self.slot.environment().log.follow(request.get_ref().from).map(Ok).boxed()))
    }

    async fn review(&self, request: Request<ReviewRequest>) -> Reply<RunStatus> {
        let ReviewRequest { run_id, refusal } = request.into_inner();
        let run = self.run(&run_id)?;
        run.review(refusal)?;
        Ok(Response::new(run.status()))
    }

    async fn apply(&self, request: Request<ApplyRequest>) -> Reply<RunStatus> {
        let run = self.run(&request.get_ref().run_id)?;
        run.permit_apply()?;
        Ok(Response::new(run.status()))
    }

    async fn decline(&self, request: Request<DeclineRequest>) -> Reply<RunStatus> {
        let run = self.run(&request.get_ref().run_id)?;
        run.decline()?;
        Ok(Response::new(run.status()))
    }

    async fn cancel(&self, request: Request<CancelRequest>) -> Reply<RunStatus> {
        let CancelRequest { run_id, reason, grace_millis } = request.into_inner();
        let run = self.run(&run_id)?;
        let RunEnvironment { supervisor, log, .. } = self.slot.environment();
        let stop = &supervisor.stop;
        if !run.is_finished() && stop.trigger(&reason, grace_millis.map(Duration::from_millis)) {
            let seconds = stop.current().map_or(0.0, |stop| stop.remaining().as_secs_f64());
            log.warn(format!("Asked to stop within {seconds:.0} s: {reason}"));
        }
        Ok(Response::new(run.status()))
    }

    async fn lease(&self, request: Request<Streaming<LeaseAnswer>>) -> Reply<Self::LeaseStream> {
        let run = self.slot.run().ok_or_else(|| Status::not_found("this runner has no run"))?;
        Ok(Response::new(run.ask_for_lease(request.into_inner()).map(Ok).boxed()))
    }

    async fn read_journal(&self, request: Request<ReadJournalRequest>) -> Reply<Self::ReadJournalStream> {
        let run = self.run(&request.get_ref().run_id)?;
        Ok(Response::new(run.journal().follow(request.get_ref().from).map(Ok).boxed()))
    }

    async fn acknowledge_journal(
        &self,
        request: Request<AcknowledgeJournalRequest>,
    ) -> Reply<AcknowledgeJournalResponse> {
        self.run(&request.get_ref().run_id)?.journal().acknowledge(request.get_ref().stored);
        Ok(Response::new(AcknowledgeJournalResponse {}))
    }

    async fn acknowledge_lock_id(&self, request: Request<AcknowledgeLockIdRequest>) -> Reply<RunStatus> {
        let run = self.run(&request.get_ref().run_id)?;
        run.acknowledge_lock_id(&request.get_ref().lock_id);
        Ok(Response::new(run.status()))
    }

    async fn get_lock_status(&self, request: Request<GetLockStatusRequest>) -> Reply<LockStatus> {
        let run = self.run(&request.get_ref().run_id)?;
        Ok(Response::new(if request.get_ref().probe { run.probe_lock().await? } else { run.lock_status() }))
    }

    async fn unlock(&self, request: Request<UnlockRequest>) -> Reply<LockStatus> {
        let UnlockRequest { run_id, lock_id } = request.into_inner();
        Ok(Response::new(self.run(&run_id)?.unlock(lock_id).await?))
    }

    async fn download(&self, request: Request<DownloadRequest>) -> Reply<Self::DownloadStream> {
        let blob = request.get_ref().blob();
        let content = self.run(&request.get_ref().run_id)?.blob(blob);
        let content =
            content.ok_or_else(|| Status::not_found(format!("the run has no {}", blob.as_str_name())))?;
        if content.len() > blob.limit() {
            return Err(Status::out_of_range(blob.too_large()));
        }
        Ok(Response::new(futures::stream::iter(transfer::chunks(content).map(Ok)).boxed()))
    }

    async fn list_providers(&self, request: Request<ListProvidersRequest>) -> Reply<ProviderList> {
        providers::list(&self.run(&request.get_ref().run_id)?).await.map(Response::new)
    }

    async fn download_provider(
        &self,
        request: Request<DownloadProviderRequest>,
    ) -> Reply<Self::DownloadProviderStream> {
        let DownloadProviderRequest { run_id, name } = request.into_inner();
        Ok(Response::new(providers::send(&self.run(&run_id)?, &name)?.boxed()))
    }

    async fn release(&self, request: Request<ReleaseRequest>) -> Reply<ReleaseResponse> {
        let ReleaseRequest { run_id, stay_millis } = request.into_inner();
        let schema_cache = self.run(&run_id).ok().and_then(|run| run.schema_cache.added());
        if !self.slot.is_reused_after(&run_id) {
            let run = self.run(&run_id)?;
            if !run.is_finished() {
                return Err(Status::failed_precondition("the run has not finished"));
            }
            let is_stopping = self.slot.environment().supervisor.stop.current().is_some();
            if stay_millis > 0 && !is_stopping && run.clean_up_for_reuse().await {
                self.slot.reuse_after(&run_id, Duration::from_millis(stay_millis));
            } else {
                self.released.notify_one();
            }
        }
        Ok(Response::new(ReleaseResponse { stays: self.slot.is_reused_after(&run_id), schema_cache }))
    }
}

fn start(
    state: &mut SlotState,
    StartRequest { run_id, spec, turn: run_sequence, schema_cache }: StartRequest,
) -> Result<Run, Status> {
    state.check_open(run_sequence)?;
    if state.environment.supervisor.stop.current().is_some() {
        return Err(Status::unavailable("the runner is stopping"));
    }
    let spec = spec
        .filter(|_| !run_id.is_empty())
        .ok_or_else(|| Status::invalid_argument("a run needs an id and a spec"))?;
    let uploaded = |blob| state.uploads.get(&blob).cloned();
    let source =
        uploaded(Blob::Source).ok_or_else(|| Status::failed_precondition("no source was uploaded"))?;
    let inputs = Inputs {
        source: Source::Archive(source),
        variables: uploaded(Blob::Variables),
        state: uploaded(Blob::State),
        errored_state: uploaded(Blob::ErroredState),
        plan: uploaded(Blob::Plan),
        journal: uploaded(Blob::Journal),
        lock_evidence: None,
        lineage_to_confirm: None,
        providers: state.providers.clone(),
        schema_cache: RunCache::new(schema_cache.unwrap_or_default()),
    };
    let run = Run::start(state.environment.clone(), run_id, spec, inputs)
        .map_err(|it| Status::invalid_argument(it.0))?;
    state.uploads.clear();
    Ok(state.run.insert(run).clone())
}

/// Returns the run sequence number, the kind of blob and its content.
async fn receive(mut requests: Streaming<UploadRequest>) -> Result<(u32, Blob, Bytes), Status> {
    let invalid = |error: transfer::Error| Status::invalid_argument(error.to_string());
    let mut next = requests.message().await?;
    let (run_sequence, blob) = next.as_ref().map(|first| (first.turn, first.blob())).unwrap_or_default();
    if matches!(blob, Blob::Unspecified | Blob::Outputs | Blob::ReadablePlan | Blob::JsonPlan) {
        return Err(Status::invalid_argument(format!("{} is not an input", blob.as_str_name())));
    }
    let mut assembly = Assembly::new(blob);
    while let Some(request) = next {
        assembly.push(request.chunk.unwrap_or_default()).map_err(invalid)?;
        next = requests.message().await?;
    }
    Ok((run_sequence, blob, assembly.finish().map_err(invalid)?))
}

impl From<Refused> for Status {
    fn from(refused: Refused) -> Self {
        Status::failed_precondition(refused.0)
    }
}
