//! The calls of `runner.proto`.

use std::sync::Arc;
use std::time::Duration;

use belay_proto::run_spec::Backend;
use belay_proto::transfer::{self, Assembly};
use belay_proto::*;
use futures::stream::{self, BoxStream, StreamExt};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep_until};
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Request, Response, Status, Streaming};

use super::run::RunState;
use super::{Process, Run, Runner, engine};
use crate::signal::Signal;

const ASKS_PER_LEASE: u32 = 20;

type Reply<T> = Result<Response<T>, Status>;
type Messages<T> = BoxStream<'static, Result<T, Status>>;

pub struct Service(pub Arc<Runner>);

impl Service {
    fn run(&self, id: &str) -> Result<Arc<Run>, Status> {
        self.0
            .run()
            .filter(|run| run.id == id)
            .ok_or_else(|| Status::not_found(format!("this runner has no run {id}")))
    }

    fn answer_plan(&self, run_id: &str, is_permitted: bool) -> Reply<RunStatus> {
        let run = self.run(run_id)?;
        match (run.state.read(|state| state.is_permitted), run.phase()) {
            (None, Phase::AwaitingApply) => {
                run.state.update(|state| state.is_permitted = Some(is_permitted));
                run.enter(if is_permitted { Phase::Applying } else { Phase::Planning });
            }
            (Some(earlier), _) if earlier != is_permitted => {
                return Err(Status::failed_precondition("the plan has had the opposite answer"));
            }
            (Some(_), _) | (None, Phase::ReadingOutputs | Phase::Recovering | Phase::Finished) => {}
            (None, _) => return Err(Status::failed_precondition("there is no plan yet")),
        }
        Ok(Response::new(run.status()))
    }
}

fn check_turn(process: &Process, turn: u32) -> Result<(), Status> {
    if process.run.is_some() || process.turn != turn {
        return Err(Status::failed_precondition(format!("this runner is busy, or not at turn {turn}")));
    }
    Ok(())
}

/// Sends the items that `item` finds, from the number `from` on, until the runner has gone on to its next turn.
fn follow<T: Send + 'static>(
    run: Arc<Run>,
    from: u64,
    item: fn(&RunState, usize) -> Option<T>,
) -> Reply<Messages<T>> {
    let next = move |(run, number): (Arc<Run>, usize)| async move {
        let find = |state: &RunState| match item(state, number) {
            None if !state.is_released => None,
            found => Some(found),
        };
        let found = run.state.wait_for(find).await?;
        Some((Ok(found), (run, number + 1)))
    };
    Ok(Response::new(stream::unfold((run, from as usize), next).boxed()))
}

async fn ask_for_lease(
    runner: Arc<Runner>,
    run: Arc<Run>,
    asks: mpsc::Sender<Result<LeaseAsk, Status>>,
    mut answers: Streaming<LeaseAnswer>,
) -> Option<()> {
    for number in 0.. {
        let asked_at = Instant::now();
        asks.send(Ok(LeaseAsk { number })).await.ok()?;
        let answer = answers.message().await.ok()?.filter(|it| it.number == number && it.run_id == run.id)?;
        if !answer.granted {
            if run.phase() != Phase::Finished {
                runner.stop("another run has taken over", None);
                run.state.update(|state| state.is_engine_killed = true);
            }
            break;
        }
        run.state
            .update(|state| state.lease_until = state.lease_until.max(Some(asked_at + run.lease_time())));
        sleep_until(asked_at + run.lease_time() / ASKS_PER_LEASE).await;
    }
    None
}

#[tonic::async_trait]
impl runner_server::Runner for Service {
    type EventsStream = Messages<Event>;
    type LeaseStream = Messages<LeaseAsk>;
    type ReadJournalStream = Messages<JournalEntry>;
    type DownloadStream = Messages<Chunk>;
    type DownloadProviderStream = Messages<ProviderData>;

    async fn upload_provider(&self, _: Request<Streaming<UploadProviderRequest>>) -> Reply<UploadResponse> {
        unreachable!("no provider was listed")
    }

    async fn list_providers(&self, _: Request<ListProvidersRequest>) -> Reply<ProviderList> {
        Ok(Response::new(ProviderList::default()))
    }

    async fn download_provider(
        &self,
        _: Request<DownloadProviderRequest>,
    ) -> Reply<Self::DownloadProviderStream> {
        unreachable!("no provider was listed")
    }

    async fn upload(&self, request: Request<Streaming<UploadRequest>>) -> Reply<UploadResponse> {
        let mut parts = request.into_inner();
        let first = parts.message().await?.unwrap();
        let mut assembly = Assembly::new(first.blob());
        assembly.push(first.chunk.clone().unwrap()).unwrap();
        while let Some(part) = parts.message().await? {
            assembly.push(part.chunk.unwrap()).unwrap();
        }
        self.0.process.update(|process| {
            check_turn(process, first.turn)?;
            process.uploads.insert(first.blob(), assembly.finish().unwrap());
            Ok(Response::new(UploadResponse {}))
        })
    }

    async fn start(&self, request: Request<StartRequest>) -> Reply<RunStatus> {
        let StartRequest { run_id, spec, turn, .. } = request.into_inner();
        if let Ok(run) = self.run(&run_id) {
            return Ok(Response::new(run.status()));
        }
        let spec = super::settings::with_backend(spec.unwrap(), self.0.backend.as_ref());
        let run = Arc::new(Run { id: run_id, spec, state: Signal::default() });
        let uploads = self.0.process.update(|process| {
            check_turn(process, turn)?;
            if process.is_stopping {
                return Err(Status::unavailable("the runner is stopping"));
            }
            if !process.uploads.contains_key(&Blob::Source) {
                return Err(Status::failed_precondition("no source was uploaded"));
            }
            let has_state = process.uploads.contains_key(&Blob::State);
            if matches!(&run.spec.backend, Some(Backend::Managed(managed)) if managed.has_state != has_state)
            {
                return Err(Status::invalid_argument("has_state does not match what was uploaded"));
            }
            process.run = Some(Arc::clone(&run));
            Ok(std::mem::take(&mut process.uploads))
        })?;
        run.enter(Phase::Preparing);
        tokio::spawn(engine::execute(Arc::clone(&self.0), Arc::clone(&run), uploads));
        Ok(Response::new(run.status()))
    }

    async fn get_status(&self, _: Request<GetStatusRequest>) -> Reply<RunStatus> {
        let idle = RunStatus { phase: Phase::Idle.into(), level: LEVEL, ..RunStatus::default() };
        let turn = Some(self.0.process.read(|process| process.turn));
        Ok(Response::new(RunStatus { turn, ..self.0.run().map_or(idle, |run| run.status()) }))
    }

    async fn events(&self, request: Request<EventsRequest>) -> Reply<Self::EventsStream> {
        let EventsRequest { run_id, from } = request.into_inner();
        follow(self.run(&run_id)?, from, |state, number| state.events.get(number).cloned())
    }

    async fn review(&self, request: Request<ReviewRequest>) -> Reply<RunStatus> {
        let ReviewRequest { run_id, refusal } = request.into_inner();
        let run = self.run(&run_id)?;
        if run.phase() == Phase::AwaitingReview {
            run.state.update(|state| state.refusal = Some(refusal));
            run.enter(Phase::Planning);
        }
        Ok(Response::new(run.status()))
    }

    async fn apply(&self, request: Request<ApplyRequest>) -> Reply<RunStatus> {
        self.answer_plan(&request.get_ref().run_id, true)
    }

    async fn decline(&self, request: Request<DeclineRequest>) -> Reply<RunStatus> {
        self.answer_plan(&request.get_ref().run_id, false)
    }

    async fn cancel(&self, request: Request<CancelRequest>) -> Reply<RunStatus> {
        let CancelRequest { run_id, reason, grace_millis } = request.into_inner();
        let run = self.run(&run_id)?;
        if run.phase() != Phase::Finished {
            self.0.stop(&reason, grace_millis.map(Duration::from_millis));
        }
        Ok(Response::new(run.status()))
    }

    async fn lease(&self, request: Request<Streaming<LeaseAnswer>>) -> Reply<Self::LeaseStream> {
        let run = self.0.run().ok_or_else(|| Status::not_found("this runner has no run"))?;
        let (asks, stream) = mpsc::channel(1);
        tokio::spawn(ask_for_lease(Arc::clone(&self.0), run, asks, request.into_inner()));
        Ok(Response::new(ReceiverStream::new(stream).boxed()))
    }

    async fn read_journal(&self, request: Request<ReadJournalRequest>) -> Reply<Self::ReadJournalStream> {
        let ReadJournalRequest { run_id, from } = request.into_inner();
        follow(self.run(&run_id)?, from, |state, number| {
            Some(JournalEntry { number: number as u64, data: state.journal.get(number)?.clone() })
        })
    }

    async fn acknowledge_journal(
        &self,
        request: Request<AcknowledgeJournalRequest>,
    ) -> Reply<AcknowledgeJournalResponse> {
        let AcknowledgeJournalRequest { run_id, stored } = request.into_inner();
        self.run(&run_id)?.state.update(|state| state.acknowledged = state.acknowledged.max(stored as usize));
        Ok(Response::new(AcknowledgeJournalResponse {}))
    }

    async fn acknowledge_lock_id(&self, request: Request<AcknowledgeLockIdRequest>) -> Reply<RunStatus> {
        let AcknowledgeLockIdRequest { run_id, lock_id } = request.into_inner();
        let run = self.run(&run_id)?;
        run.state.update(|state| {
            if state.status.lock_id_to_store == lock_id {
                state.status.lock_id_to_store.clear();
            }
        });
        Ok(Response::new(run.status()))
    }

    async fn get_lock_status(&self, request: Request<GetLockStatusRequest>) -> Reply<LockStatus> {
        Ok(Response::new(self.run(&request.get_ref().run_id)?.state.read(|state| state.lock.clone())))
    }

    async fn unlock(&self, request: Request<UnlockRequest>) -> Reply<LockStatus> {
        let UnlockRequest { run_id, lock_id } = request.into_inner();
        let run = self.run(&run_id)?;
        let place = run.own_place().filter(|_| run.phase() == Phase::Finished);
        let place = place.ok_or_else(|| {
            Status::failed_precondition("only the own backend of a finished run has a lock")
        })?;
        let world = &self.0.world;
        let holder = world.cloud.lock().backend(&place).lock.clone();
        if let Some(holder) = holder {
            if holder.id != lock_id {
                return Err(Status::failed_precondition(format!("the state lock is {holder}")));
            }
            world.oracle().check_forced_unlock(world, &lock_id);
            world.cloud.lock().backend(&place).lock = None;
        }
        // The probe that confirms this repeats a request that got no answer, and then meets its own lock.
        let mut cloud = world.cloud.lock();
        let backend = cloud.backend(&place);
        backend.lose_grant(&self.0.hostname);
        let after = backend.lock.clone().map_or_else(LockStatus::free, LockStatus::held_by_another);
        drop(cloud);
        run.state.update(|state| state.lock = after.clone());
        Ok(Response::new(after))
    }

    async fn download(&self, request: Request<DownloadRequest>) -> Reply<Self::DownloadStream> {
        let blob = request.get_ref().blob();
        let content =
            self.run(&request.get_ref().run_id)?.state.read(|state| state.blobs.get(&blob).cloned());
        let content = content.ok_or_else(|| Status::not_found(format!("the run has no {blob:?}")))?;
        Ok(Response::new(stream::iter(transfer::chunks(content).map(Ok)).boxed()))
    }

    async fn release(&self, request: Request<ReleaseRequest>) -> Reply<ReleaseResponse> {
        let ReleaseRequest { run_id, stay_millis } = request.into_inner();
        if self.0.process.read(|process| process.previous_run_id.as_ref() == Some(&run_id)) {
            return Ok(Response::new(ReleaseResponse { stays: true, schema_cache: None }));
        }
        let run = self.run(&run_id)?;
        let result =
            run.status().result.ok_or_else(|| Status::failed_precondition("the run has not finished"))?;
        let stays = stay_millis > 0
            && result.failure.is_none()
            && !self.0.process.read(|process| process.is_stopping);
        if stays {
            self.0.stay(&run, Duration::from_millis(stay_millis));
        } else {
            self.0.exit(result.failure.is_some().into());
        }
        Ok(Response::new(ReleaseResponse { stays, schema_cache: None }))
    }
}
