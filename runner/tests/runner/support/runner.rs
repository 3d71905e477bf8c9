//! A runner process, and the controller's part in talking to it.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use belay_proto::runner_client::RunnerClient;
use belay_proto::transfer::{self, Assembly};
use belay_proto::*;
use bytes::Bytes;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use tempfile::TempDir;
use tonic::Status;
use tonic::transport::{Certificate, Channel, ClientTlsConfig, Endpoint, Identity};

use super::job::Job;
use super::pki::{CertificateAuthority, Credentials, RUNNER_NAME};
use super::processes::{Process, descendants};
use super::{eventually, until};

pub const RUN: &str = "run-1";

#[derive(Default)]
pub struct Options<'a> {
    /// A shell script to stand in for `tofu`. `$SCRATCH` is [`Runner::scratch`].
    pub fake_engine: Option<&'a str>,
    pub env: &'a [(&'a str, &'a str)],
    pub grace_seconds: Option<u32>,
    /// Stdout is a pipe that is read as far as the address and no further.
    pub unread_stdout: bool,
}

pub struct Runner {
    pub process: Child,
    pub ca: CertificateAuthority,
    run_sequence: u32,
    dir: TempDir,
    address: String,
}

impl Runner {
    pub async fn spawn() -> Self {
        Self::spawn_with(Options::default()).await
    }

    pub async fn spawn_with(options: Options<'_>) -> Self {
        let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
        let dir = tempfile::tempdir().unwrap();
        let ca = CertificateAuthority::new();
        let process = command(&dir, &ca, &options).spawn().unwrap();
        let mut runner = Self { process, ca, run_sequence: 0, dir, address: String::new() };
        let mut first_line = String::new();
        match &mut runner.process.stdout {
            Some(stdout) => drop(BufReader::new(stdout).read_line(&mut first_line).unwrap()),
            None => first_line = runner.logged("listening on").await,
        }
        let address = first_line.split_once("listening on ").unwrap().1;
        runner.address = address.split(['"', '\n']).next().unwrap().to_owned();
        runner
    }

    pub async fn started(job: &Job) -> Self {
        let runner = Self::spawn().await;
        runner.start(job).await;
        runner
    }

    /// Starts a run and permits its apply.
    pub async fn applying(job: &Job) -> Self {
        let runner = Self::started(job).await;
        runner.reaches(Phase::AwaitingApply).await;
        runner.apply().await.unwrap();
        runner
    }

    pub async fn completed(job: &Job) -> (Self, RunResult) {
        let runner = Self::started(job).await;
        let result = runner.complete().await;
        (runner, result)
    }

    /// Checks while the runner lives, so that a failure comes with its log.
    pub async fn applies(job: &Job) {
        let (_runner, result) = Self::completed(job).await;
        assert!(
            result.applied && result.failure.is_none(),
            "{}: {result:?}",
            job.spec.engine().as_str_name()
        );
    }

    pub fn channel(&self, credentials: Option<Credentials>) -> Channel {
        let mut tls = ClientTlsConfig::new()
            .ca_certificate(Certificate::from_pem(self.ca.pem()))
            .domain_name(RUNNER_NAME);
        if let Some(Credentials { certificate, key }) = credentials {
            tls = tls.identity(Identity::from_pem(certificate, key));
        }
        Endpoint::from_shared(format!("https://{}", self.address))
            .unwrap()
            .tls_config(tls)
            .unwrap()
            .connect_lazy()
    }

    /// A client with its own connection, which closes when the client is dropped.
    pub fn client(&self) -> RunnerClient<Channel> {
        RunnerClient::new(self.channel(Some(self.ca.client())))
    }

    pub async fn upload(
        &self,
        blob: Blob,
        chunks: impl Iterator<Item = Chunk> + Send + 'static,
    ) -> Result<(), Status> {
        let turn = self.run_sequence;
        let requests = chunks.map(move |chunk| UploadRequest { blob: blob.into(), chunk: Some(chunk), turn });
        self.client().upload(futures::stream::iter(requests)).await.map(drop)
    }

    pub async fn start_as(&self, id: &str, job: &Job) -> Result<RunStatus, Status> {
        let request = StartRequest {
            run_id: id.into(),
            spec: Some(job.spec.clone()),
            turn: self.run_sequence,
            schema_cache: job.schema_cache.clone(),
        };
        Ok(self.client().start(request).await?.into_inner())
    }

    pub async fn start(&self, job: &Job) {
        for (blob, content) in &job.blobs {
            self.upload(*blob, transfer::chunks(content.clone())).await.unwrap();
        }
        self.start_as(&self.run_id(), job).await.unwrap();
        let mut client = self.client();
        let run_id = self.run_id();
        tokio::spawn(async move {
            let request = ReadJournalRequest { run_id: run_id.clone(), from: 0 };
            let mut entries = client.read_journal(request).await?.into_inner();
            while let Some(entry) = entries.message().await? {
                client
                    .acknowledge_journal(AcknowledgeJournalRequest {
                        run_id: run_id.clone(),
                        stored: entry.number + 1,
                    })
                    .await?;
            }
            Ok::<_, Status>(())
        });
    }

    pub async fn status(&self) -> RunStatus {
        self.client().get_status(GetStatusRequest {}).await.unwrap().into_inner()
    }

    pub async fn reaches(&self, phase: Phase) -> RunStatus {
        let status = self.in_phase_or_finished(phase).await;
        assert_eq!(status.phase(), phase, "{status:?}");
        status
    }

    pub async fn in_phase_or_finished(&self, phase: Phase) -> RunStatus {
        let mut client = self.client();
        eventually(phase.as_str_name(), async || {
            let status = client.get_status(GetStatusRequest {}).await.unwrap().into_inner();
            [phase, Phase::Finished].contains(&status.phase()).then_some(status)
        })
        .await
    }

    pub async fn apply(&self) -> Result<(), Status> {
        self.client().apply(ApplyRequest { run_id: self.run_id() }).await.map(drop)
    }

    pub async fn result(&self) -> RunResult {
        self.reaches(Phase::Finished).await.result.unwrap()
    }

    /// Permits the apply, if one is asked for.
    pub async fn complete(&self) -> RunResult {
        self.in_phase_or_finished(Phase::AwaitingApply).await;
        self.apply().await.unwrap();
        self.result().await
    }

    pub async fn cancel(&self, grace_millis: Option<u64>) -> Stop {
        let request = CancelRequest { run_id: self.run_id(), reason: "the test asked".into(), grace_millis };
        self.client().cancel(request).await.unwrap().into_inner().stop.unwrap()
    }

    pub async fn download(&self, blob: Blob) -> Bytes {
        let request = DownloadRequest { run_id: self.run_id(), blob: blob.into() };
        let mut chunks = self.client().download(request).await.unwrap().into_inner();
        let mut assembly = Assembly::new(blob);
        while let Some(chunk) = chunks.message().await.unwrap() {
            assembly.push(chunk).unwrap();
        }
        assembly.finish().unwrap()
    }

    /// The events of a finished run, up to the one that reports its end.
    pub async fn events(&self, from: u64) -> Vec<Event> {
        let mut stream =
            self.client().events(EventsRequest { run_id: self.run_id(), from }).await.unwrap().into_inner();
        let last = Some(event::Detail::Phase(Phase::Finished.into()));
        let mut events: Vec<Event> = Vec::new();
        while events.last().is_none_or(|event| event.detail != last) {
            events.push(stream.message().await.unwrap().unwrap());
        }
        events
    }

    pub async fn lock_status(&self, probe: bool) -> LockStatus {
        let request = GetLockStatusRequest { run_id: self.run_id(), probe };
        self.client().get_lock_status(request).await.unwrap().into_inner()
    }

    pub async fn unlock(&self, id: &str) -> Result<LockStatus, Status> {
        Ok(self
            .client()
            .unlock(UnlockRequest { run_id: self.run_id(), lock_id: id.into() })
            .await?
            .into_inner())
    }

    /// Returns the exit code.
    pub async fn release(&mut self) -> i32 {
        self.client().release(ReleaseRequest { run_id: self.run_id(), stay_millis: 0 }).await.unwrap();
        self.exit_code().await
    }

    /// Returns what the run has added to the schema cache.
    pub async fn release_for_answers(&mut self, stay_millis: u64) -> Option<belay_proto::SchemaCache> {
        self.release_with(stay_millis).await.schema_cache
    }

    /// Returns whether the runner stays for another run.
    pub async fn release_to_stay(&mut self, stay_millis: u64) -> bool {
        self.release_with(stay_millis).await.stays
    }

    async fn release_with(&mut self, stay_millis: u64) -> belay_proto::ReleaseResponse {
        let request = ReleaseRequest { run_id: self.run_id(), stay_millis };
        let response = self.client().release(request).await.unwrap().into_inner();
        self.run_sequence += u32::from(response.stays);
        response
    }

    /// The id of the current run, which is [`RUN`] for the first.
    pub fn run_id(&self) -> String {
        format!("run-{}", self.run_sequence + 1)
    }

    pub async fn exit_code(&mut self) -> i32 {
        eventually("the runner to exit", async || self.process.try_wait().unwrap()).await.code().unwrap()
    }

    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.scratch("log")).unwrap()).into()
    }

    /// Returns the log once it has `words`.
    pub async fn logged(&self, words: &str) -> String {
        until(words, || self.log().contains(words)).await;
        self.log()
    }

    pub fn scratch(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    pub fn pid(&self) -> Pid {
        Pid::from_raw(self.process.id().cast_signed())
    }

    pub fn signal(&self, signal: Signal) {
        kill(self.pid(), signal).unwrap();
    }

    /// The engine comes first.
    pub fn descendants(&self) -> Vec<Process> {
        descendants(self.pid())
    }
}

/// Kills the runner and all its processes at once, as when a pod is lost.
impl Drop for Runner {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let log = self.log();
            let tail = log.get(log.floor_char_boundary(log.len().saturating_sub(6000))..).unwrap();
            eprintln!("---- the log of runner {}\n{tail}", self.pid());
        }
        if self.process.try_wait().unwrap().is_none() {
            // A stopped runner reaps nothing, so no pid below it can be reused by an unrelated process.
            self.signal(Signal::SIGSTOP);
            while let Some(process) = self.descendants().into_iter().find(|process| !process.is_zombie()) {
                let _ = kill(process.pid, Signal::SIGKILL);
            }
            self.signal(Signal::SIGKILL);
            self.process.wait().unwrap();
        }
    }
}

fn command(dir: &TempDir, ca: &CertificateAuthority, options: &Options) -> Command {
    let path = |name| dir.path().join(name);
    let server = ca.server();
    fs::write(path(tls_files::CERTIFICATE), server.certificate).unwrap();
    fs::write(path(tls_files::KEY), server.key).unwrap();
    fs::write(path(tls_files::AUTHORITY), ca.pem()).unwrap();
    fs::create_dir(path("work")).unwrap();
    if let Some(script) = options.fake_engine {
        // A file that this process had open for writing can be busy for as long as any other thread is forking.
        fs::write(path("script"), format!("#!/bin/sh\n{script}")).unwrap();
        assert!(Command::new("cp").arg(path("script")).arg(path("tofu")).status().unwrap().success());
        fs::set_permissions(path("tofu"), fs::Permissions::from_mode(0o755)).unwrap();
    }
    let inherited = |name| std::env::var(name).expect("`make test-unit` sets the environment");
    let log = File::create(path("log")).unwrap();
    let mut command = Command::new(env!("CARGO_BIN_EXE_belay-runner"));
    command
        .args([
            "serve",
            "--listen",
            "127.0.0.1:0",
            "--grace-seconds",
            &options.grace_seconds.unwrap_or(600).to_string(),
        ])
        .arg("--tls-dir")
        .arg(dir.path())
        .arg("--work-dir")
        .arg(path("work"))
        // The engines must not find the credentials of whoever runs the tests.
        .env_clear()
        .envs(["HOME", "SCRATCH", "TMPDIR"].map(|name| (name, dir.path())))
        .env("PATH", format!("{}:{}", dir.path().display(), inherited("PATH")))
        .env("TF_CLI_CONFIG_FILE", inherited("TF_CLI_CONFIG_FILE"))
        .env("AWS_EC2_METADATA_DISABLED", "true")
        .envs(options.env.iter().copied())
        // Open and silent, so that a prompt which reached it would wait for ever.
        .stdin(Stdio::piped())
        .stdout(if options.unread_stdout { Stdio::piped() } else { log.try_clone().unwrap().into() })
        .stderr(log);
    command
}
