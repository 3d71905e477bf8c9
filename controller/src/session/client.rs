//! The runner's calls, each with a deadline.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Result, anyhow};
use belay_proto::runner_client::RunnerClient;
use belay_proto::transfer::{self, Assembly};
use belay_proto::{
    AcknowledgeJournalRequest, ApplyRequest, Blob, CancelRequest, DeclineRequest, DownloadRequest,
    GetLockStatusRequest, GetStatusRequest, JournalEntry, LockStatus, ReadJournalRequest, ReleaseRequest,
    RunSpec, RunStatus, StartRequest, UnlockRequest, UploadRequest, limits, millis,
};
use belay_store::memory::MemoryReservation;
use bytes::Bytes;
use futures::future::BoxFuture;
use tonic::body::Body;
use tonic::transport::{ClientTlsConfig, Endpoint};
use tonic::{Response, Status, Streaming};
use tower::ServiceExt;
use tower::util::BoxCloneSyncService;

use crate::pki::Credentials;

const CONNECT: Duration = Duration::from_secs(3);
const CALL: Duration = Duration::from_secs(10);
/// For transfers, and for calls that start the engine.
const LONG_CALL: Duration = Duration::from_secs(180);
/// A node that dies sends no reset, so only a ping finds out.
const PING: Duration = Duration::from_secs(5);

/// A connection to a runner.
pub type Channel = BoxCloneSyncService<http::Request<Body>, http::Response<Body>, Status>;
pub type Dial = Arc<dyn Fn(SocketAddr) -> BoxFuture<'static, Result<Channel>> + Send + Sync>;

#[derive(Clone)]
pub struct Runner {
    pub run_id: String,
    turn: u32,
    grpc: RunnerClient<Channel>,
    journal_is_cut_off: Arc<AtomicBool>,
}

impl Runner {
    pub async fn connect(
        address: SocketAddr,
        credentials: &Credentials,
        run_id: &str,
        turn: u32,
    ) -> Result<Self> {
        let mut refusal = anyhow!("the authority that signed its certificate is gone");
        for tls in credentials.candidates() {
            match Self::dial(address, tls?, run_id, turn).await {
                Err(error) if is_untrusted(&error) => refusal = error,
                outcome => return outcome,
            }
        }
        Err(refusal)
    }

    async fn dial(address: SocketAddr, tls: ClientTlsConfig, run_id: &str, turn: u32) -> Result<Self> {
        let endpoint = Endpoint::from_shared(format!("https://{address}"))?
            .tls_config(tls.timeout(CALL))?
            .connect_timeout(CONNECT)
            .http2_keep_alive_interval(PING)
            .keep_alive_timeout(PING)
            .keep_alive_while_idle(true);
        let channel = endpoint.connect().await.map_err(|error| in_plain_words(error.into()))?;
        let channel = Channel::new(channel.map_err(|error| Status::from_error(error.into())));
        Ok(Self::new(channel, run_id, turn))
    }

    pub fn new(channel: Channel, run_id: &str, turn: u32) -> Self {
        let grpc = RunnerClient::new(channel).max_decoding_message_size(limits::MESSAGE);
        Self { run_id: run_id.to_owned(), turn, grpc, journal_is_cut_off: Arc::default() }
    }

    /// Whether the journal has passed its limit, so that nobody should wait for the rest to be stored.
    pub fn journal_is_cut_off(&self) -> bool {
        self.journal_is_cut_off.load(Ordering::Relaxed)
    }

    pub fn cut_off_journal(&self) {
        self.journal_is_cut_off.store(true, Ordering::Relaxed);
    }

    /// For the streams, which last as long as the run.
    pub fn grpc(&self) -> RunnerClient<Channel> {
        self.grpc.clone()
    }

    pub async fn status(&self) -> Result<RunStatus, Status> {
        let status = within(CALL, self.grpc().get_status(GetStatusRequest {})).await?;
        match status.run_id.is_empty() || status.run_id == self.run_id {
            true => Ok(status),
            false => Err(Status::unavailable("the runner has gone on to another run")),
        }
    }

    pub async fn upload(&self, blob: Blob, content: Bytes) -> Result<(), Status> {
        let turn = self.turn;
        let chunks = transfer::chunks(content).map(move |chunk| UploadRequest {
            blob: blob.into(),
            chunk: Some(chunk),
            turn,
        });
        within(LONG_CALL, self.grpc().upload(futures::stream::iter(chunks))).await.map(drop)
    }

    pub async fn start(&self, spec: RunSpec) -> Result<RunStatus, Status> {
        within(
            CALL,
            self.grpc().start(StartRequest {
                run_id: self.run_id.clone(),
                spec: Some(spec),
                turn: self.turn,
            }),
        )
        .await
    }

    pub async fn permit_apply(&self) -> Result<RunStatus, Status> {
        within(CALL, self.grpc().apply(ApplyRequest { run_id: self.run_id.clone() })).await
    }

    pub async fn review(&self, refusal: String) -> Result<(), Status> {
        let request = belay_proto::ReviewRequest { run_id: self.run_id.clone(), refusal };
        within(CALL, self.grpc().review(request)).await.map(drop)
    }

    pub async fn decline(&self) -> Result<(), Status> {
        within(CALL, self.grpc().decline(DeclineRequest { run_id: self.run_id.clone() })).await.map(drop)
    }

    pub async fn cancel(&self, reason: &str, grace: Option<Duration>) -> Result<RunStatus, Status> {
        let grace_millis = grace.map(millis);
        within(
            CALL,
            self.grpc().cancel(CancelRequest {
                run_id: self.run_id.clone(),
                reason: reason.to_owned(),
                grace_millis,
            }),
        )
        .await
    }

    /// The deadline is for opening the stream, which then lasts as long as the runner.
    pub async fn read_journal(&self, from: u64) -> Result<Streaming<JournalEntry>, Status> {
        within(CALL, self.grpc().read_journal(ReadJournalRequest { run_id: self.run_id.clone(), from })).await
    }

    pub async fn acknowledge_journal(&self, stored: u64) -> Result<(), Status> {
        within(
            CALL,
            self.grpc()
                .acknowledge_journal(AcknowledgeJournalRequest { run_id: self.run_id.clone(), stored }),
        )
        .await
        .map(drop)
    }

    pub async fn lock_status(&self) -> Result<LockStatus, Status> {
        within(
            CALL,
            self.grpc().get_lock_status(GetLockStatusRequest { run_id: self.run_id.clone(), probe: false }),
        )
        .await
    }

    pub async fn unlock(&self, lock_id: &str) -> Result<LockStatus, Status> {
        within(
            LONG_CALL,
            self.grpc().unlock(UnlockRequest { run_id: self.run_id.clone(), lock_id: lock_id.to_owned() }),
        )
        .await
    }

    pub async fn download(&self, blob: Blob) -> Result<Bytes, Status> {
        let damaged = |error: transfer::Error| match error {
            transfer::Error::TooLarge(_) => Status::out_of_range(error.to_string()),
            _ => Status::data_loss(error.to_string()),
        };
        let download = async {
            let request = DownloadRequest { run_id: self.run_id.clone(), blob: blob.into() };
            let mut chunks = self.grpc().download(request).await?.into_inner();
            let (mut assembly, mut charge) = (Assembly::new(blob), MemoryReservation::default());
            while let Some(chunk) = chunks.message().await? {
                charge
                    .add(prost::Message::encoded_len(&chunk))
                    .map_err(|busy| Status::resource_exhausted(busy.to_string()))?;
                assembly.push(chunk).map_err(damaged)?;
            }
            assembly.finish().map(|content| Response::new(charge.attach(content))).map_err(damaged)
        };
        within(LONG_CALL, download).await
    }

    /// Returns whether the runner stays.
    pub async fn release(&self, stay: Duration) -> Result<bool, Status> {
        let request = ReleaseRequest { run_id: self.run_id.clone(), stay_millis: millis(stay) };
        Ok(within(CALL, self.grpc().release(request)).await?.stays)
    }
}

/// Packets that are dropped, as by a NetworkPolicy, would otherwise read as "deadline has elapsed".
fn in_plain_words(error: anyhow::Error) -> anyhow::Error {
    let kind = error.chain().find_map(|cause| Some(cause.downcast_ref::<std::io::Error>()?.kind()));
    match kind {
        Some(std::io::ErrorKind::TimedOut) => anyhow!("no answer within {} s", CONNECT.as_secs()),
        _ => error,
    }
}

/// Whether we refused the runner's certificate. An `io::Error` leaves what it wraps out of the chain.
fn is_untrusted(error: &anyhow::Error) -> bool {
    let mut wrapped = error.chain().filter_map(|cause| cause.downcast_ref::<std::io::Error>()?.get_ref());
    wrapped.any(|cause| matches!(cause.downcast_ref(), Some(rustls::Error::InvalidCertificate(_))))
}

async fn within<T>(
    deadline: Duration,
    call: impl Future<Output = Result<Response<T>, Status>>,
) -> Result<T, Status> {
    let late =
        |_| Status::deadline_exceeded(format!("the runner did not answer within {} s", deadline.as_secs()));
    tokio::time::timeout(deadline, call).await.map_err(late)?.map(Response::into_inner)
}
