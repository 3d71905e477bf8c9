//! The client of a runner's gRPC service. Each call has a deadline.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Result, anyhow};
use belay_proto::runner_client::RunnerClient;
use belay_proto::transfer::{self, Assembly};
use belay_proto::{
    AcknowledgeJournalRequest, AcknowledgeLockIdRequest, ApplyRequest, Blob, CancelRequest, DeclineRequest,
    DownloadProviderRequest, DownloadRequest, Event, EventsRequest, GetLockStatusRequest, GetStatusRequest,
    InstalledProvider, JournalEntry, LeaseAnswer, LeaseAsk, ListProvidersRequest, LockStatus, ProviderData,
    ReadJournalRequest, ReleaseRequest, ReleaseResponse, RunSpec, RunStatus, SchemaCache, StartRequest,
    UnlockRequest, UploadProviderRequest, UploadRequest, limits, millis,
};
use belay_store::memory::MemoryReservation;
use bytes::Bytes;
use futures::future::BoxFuture;
use futures::{Stream, StreamExt};
use tokio_stream::wrappers::ReceiverStream;
use tonic::body::Body;
use tonic::transport::{ClientTlsConfig, Endpoint};
use tonic::{Response, Status, Streaming};
use tower::ServiceExt;
use tower::util::BoxCloneSyncService;

use crate::pki::Credentials;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
const CALL_TIMEOUT: Duration = Duration::from_secs(10);
/// For transfers, and for calls that start the engine.
const LONG_CALL_TIMEOUT: Duration = Duration::from_secs(180);
/// A node that fails sends no TCP reset, so only a ping detects the failure.
const PING_INTERVAL: Duration = Duration::from_secs(5);

/// A list takes many times its size once it is decoded.
const MAX_PROVIDER_LIST_BYTES: usize = 64 << 10;
const MAX_RELEASE_BYTES: usize = limits::SCHEMA_CACHE + (64 << 10);

/// A connection to a runner.
pub type Channel = BoxCloneSyncService<http::Request<Body>, http::Response<Body>, Status>;
pub type Dial = Arc<dyn Fn(SocketAddr) -> BoxFuture<'static, Result<Channel>> + Send + Sync>;

#[derive(Clone)]
pub struct Runner {
    pub run_id: String,
    run_sequence: u32,
    grpc: RunnerClient<Channel>,
    journal_is_cut_off: Arc<AtomicBool>,
}

impl Runner {
    pub async fn connect(
        address: SocketAddr,
        credentials: &Credentials,
        run_id: &str,
        run_sequence: u32,
    ) -> Result<Self> {
        let mut refusal = anyhow!("the CA that signed its certificate no longer exists");
        for tls in credentials.candidates() {
            match Self::dial(address, tls?, run_id, run_sequence).await {
                Err(error) if is_untrusted(&error) => refusal = error,
                outcome => return outcome,
            }
        }
        Err(refusal)
    }

    async fn dial(
        address: SocketAddr,
        tls: ClientTlsConfig,
        run_id: &str,
        run_sequence: u32,
    ) -> Result<Self> {
        let endpoint = Endpoint::from_shared(format!("https://{address}"))?
            .tls_config(tls.timeout(CALL_TIMEOUT))?
            .connect_timeout(CONNECT_TIMEOUT)
            .http2_keep_alive_interval(PING_INTERVAL)
            .keep_alive_timeout(PING_INTERVAL)
            .keep_alive_while_idle(true);
        let channel = endpoint.connect().await.map_err(|error| describe_timeout(error.into()))?;
        let channel = Channel::new(channel.map_err(|error| Status::from_error(error.into())));
        Ok(Self::new(channel, run_id, run_sequence))
    }

    pub fn new(channel: Channel, run_id: &str, run_sequence: u32) -> Self {
        let grpc = RunnerClient::new(channel).max_decoding_message_size(limits::MESSAGE);
        Self { run_id: run_id.to_owned(), run_sequence, grpc, journal_is_cut_off: Arc::default() }
    }

    /// True if the journal has exceeded its hard limit. The remaining entries will never be stored.
    pub fn journal_is_cut_off(&self) -> bool {
        self.journal_is_cut_off.load(Ordering::Relaxed)
    }

    pub fn cut_off_journal(&self) {
        self.journal_is_cut_off.store(true, Ordering::Relaxed);
    }

    fn grpc(&self) -> RunnerClient<Channel> {
        self.grpc.clone()
    }

    /// It may be about another run than this client's.
    pub async fn status(&self) -> Result<RunStatus, Status> {
        with_deadline(CALL_TIMEOUT, self.grpc().get_status(GetStatusRequest {})).await
    }

    pub async fn upload(&self, blob: Blob, content: Bytes) -> Result<(), Status> {
        let run_sequence = self.run_sequence;
        let chunks = transfer::chunks(content).map(move |chunk| UploadRequest {
            blob: blob.into(),
            chunk: Some(chunk),
            turn: run_sequence,
        });
        with_deadline(LONG_CALL_TIMEOUT, self.grpc().upload(futures::stream::iter(chunks))).await.map(drop)
    }

    pub async fn upload_provider(
        &self,
        first: UploadProviderRequest,
        parts: impl Stream<Item = Bytes> + Send + 'static,
        deadline: Duration,
    ) -> Result<(), Status> {
        let first = UploadProviderRequest { turn: self.run_sequence, ..first };
        let rest = parts.map(|data| UploadProviderRequest { data, ..UploadProviderRequest::default() });
        let requests = futures::stream::iter([first]).chain(rest);
        with_deadline(deadline, self.grpc().upload_provider(requests)).await.map(drop)
    }

    pub async fn list_providers(&self) -> Result<Vec<InstalledProvider>, Status> {
        let request = ListProvidersRequest { run_id: self.run_id.clone() };
        let mut grpc = self.grpc().max_decoding_message_size(MAX_PROVIDER_LIST_BYTES);
        Ok(with_deadline(CALL_TIMEOUT, grpc.list_providers(request)).await?.providers)
    }

    pub async fn download_provider(&self, name: &str) -> Result<Streaming<ProviderData>, Status> {
        let request = DownloadProviderRequest { run_id: self.run_id.clone(), name: name.to_owned() };
        with_deadline(CALL_TIMEOUT, self.grpc().download_provider(request)).await
    }

    pub async fn start(&self, spec: RunSpec, schema_cache: Option<SchemaCache>) -> Result<RunStatus, Status> {
        with_deadline(
            CALL_TIMEOUT,
            self.grpc().start(StartRequest {
                run_id: self.run_id.clone(),
                spec: Some(spec),
                turn: self.run_sequence,
                schema_cache,
            }),
        )
        .await
    }

    pub async fn permit_apply(&self) -> Result<RunStatus, Status> {
        with_deadline(CALL_TIMEOUT, self.grpc().apply(ApplyRequest { run_id: self.run_id.clone() })).await
    }

    pub async fn review(&self, refusal: String) -> Result<(), Status> {
        let request = belay_proto::ReviewRequest { run_id: self.run_id.clone(), refusal };
        with_deadline(CALL_TIMEOUT, self.grpc().review(request)).await.map(drop)
    }

    pub async fn decline(&self) -> Result<(), Status> {
        with_deadline(CALL_TIMEOUT, self.grpc().decline(DeclineRequest { run_id: self.run_id.clone() }))
            .await
            .map(drop)
    }

    pub async fn cancel(&self, reason: &str, grace: Option<Duration>) -> Result<RunStatus, Status> {
        let grace_millis = grace.map(millis);
        with_deadline(
            CALL_TIMEOUT,
            self.grpc().cancel(CancelRequest {
                run_id: self.run_id.clone(),
                reason: reason.to_owned(),
                grace_millis,
            }),
        )
        .await
    }

    /// For this stream and the next two, the deadline applies only to opening it. Pings watch over the rest.
    pub async fn events(&self, from: u64) -> Result<Streaming<Event>, Status> {
        let request = EventsRequest { run_id: self.run_id.clone(), from };
        with_deadline(CALL_TIMEOUT, self.grpc().events(request)).await
    }

    pub async fn lease(&self, answers: ReceiverStream<LeaseAnswer>) -> Result<Streaming<LeaseAsk>, Status> {
        with_deadline(CALL_TIMEOUT, self.grpc().lease(answers)).await
    }

    pub async fn read_journal(&self, from: u64) -> Result<Streaming<JournalEntry>, Status> {
        with_deadline(
            CALL_TIMEOUT,
            self.grpc().read_journal(ReadJournalRequest { run_id: self.run_id.clone(), from }),
        )
        .await
    }

    pub async fn acknowledge_journal(&self, stored: u64) -> Result<(), Status> {
        with_deadline(
            CALL_TIMEOUT,
            self.grpc()
                .acknowledge_journal(AcknowledgeJournalRequest { run_id: self.run_id.clone(), stored }),
        )
        .await
        .map(drop)
    }

    pub async fn acknowledge_lock_id(&self, lock_id: &str) -> Result<(), Status> {
        let request = AcknowledgeLockIdRequest { run_id: self.run_id.clone(), lock_id: lock_id.to_owned() };
        with_deadline(CALL_TIMEOUT, self.grpc().acknowledge_lock_id(request)).await.map(drop)
    }

    pub async fn lock_status(&self) -> Result<LockStatus, Status> {
        with_deadline(
            CALL_TIMEOUT,
            self.grpc().get_lock_status(GetLockStatusRequest { run_id: self.run_id.clone(), probe: false }),
        )
        .await
    }

    pub async fn unlock(&self, lock_id: &str) -> Result<LockStatus, Status> {
        with_deadline(
            LONG_CALL_TIMEOUT,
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
            let mut assembly = Assembly::new(blob);
            let mut reservation = MemoryReservation::default();
            while let Some(chunk) = chunks.message().await? {
                reservation
                    .add(prost::Message::encoded_len(&chunk))
                    .map_err(|busy| Status::resource_exhausted(busy.to_string()))?;
                assembly.push(chunk).map_err(damaged)?;
            }
            assembly.finish().map(|content| Response::new(reservation.attach(content))).map_err(damaged)
        };
        with_deadline(LONG_CALL_TIMEOUT, download).await
    }

    pub async fn release(&self, stay: Duration) -> Result<ReleaseResponse, Status> {
        let request = ReleaseRequest { run_id: self.run_id.clone(), stay_millis: millis(stay) };
        let mut grpc = self.grpc().max_decoding_message_size(MAX_RELEASE_BYTES);
        with_deadline(CALL_TIMEOUT, grpc.release(request)).await
    }
}

/// Rewords a connect timeout. Dropped packets, as with a NetworkPolicy, would otherwise read as "deadline has
/// elapsed".
fn describe_timeout(error: anyhow::Error) -> anyhow::Error {
    let kind = error.chain().find_map(|cause| Some(cause.downcast_ref::<std::io::Error>()?.kind()));
    match kind {
        Some(std::io::ErrorKind::TimedOut) => anyhow!("no answer within {} s", CONNECT_TIMEOUT.as_secs()),
        _ => error,
    }
}

/// True if the controller rejected the runner's certificate. An `io::Error` omits the error that it wraps from the
/// chain.
fn is_untrusted(error: &anyhow::Error) -> bool {
    let mut wrapped = error.chain().filter_map(|cause| cause.downcast_ref::<std::io::Error>()?.get_ref());
    wrapped.any(|cause| matches!(cause.downcast_ref(), Some(rustls::Error::InvalidCertificate(_))))
}

async fn with_deadline<T>(
    deadline: Duration,
    call: impl Future<Output = Result<Response<T>, Status>>,
) -> Result<T, Status> {
    let timed_out =
        |_| Status::deadline_exceeded(format!("the runner did not answer within {} s", deadline.as_secs()));
    tokio::time::timeout(deadline, call).await.map_err(timed_out)?.map(Response::into_inner)
}
