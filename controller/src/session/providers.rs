//! Moves provider packages between runners and the controller's disk. If that fails or is busy, the runner downloads
//! them from their registry.

use std::io;
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use belay_proto::UploadProviderRequest;
use belay_proto::limits::MIB;
use belay_proto::transfer::CHUNK_BYTES;
use bytes::Bytes;
use futures::future::join_all;
use futures::{Stream, StreamExt, stream};
use parking_lot::Mutex;
use tokio::io::AsyncWriteExt;
use tokio::sync::Semaphore;
use tokio::task::spawn_blocking;
use tokio::time::{Instant, timeout, timeout_at};
use tonic::Code;
use tracing::warn;

use super::client::Runner;
use crate::cache::providers::{Archive, ProviderIndex, RunIdentity, Upload};

const MAX_ARCHIVE_BYTES: u64 = 512 * MIB as u64;
/// The controller's network must have room for leases and journals.
const CONCURRENT_UPLOADS: usize = 8;
const MAX_UPLOAD_DELAY: Duration = Duration::from_secs(5);
const TRANSFER_TIMEOUT: Duration = Duration::from_mins(1);

pub struct ProviderStore {
    index: Mutex<ProviderIndex>,
    uploads: Semaphore,
    /// One at a time, which bounds the disk space and keeps a burst of runs from all sending the same package.
    download: Semaphore,
}

impl ProviderStore {
    /// Absent without any capacity.
    pub fn new(capacity_mib: u32) -> Option<Self> {
        (capacity_mib > 0).then(|| Self {
            index: Mutex::new(ProviderIndex::new(u64::from(capacity_mib) * MIB as u64)),
            uploads: Semaphore::new(CONCURRENT_UPLOADS),
            download: Semaphore::new(1),
        })
    }

    pub async fn upload(&self, runner: &Runner, run: &RunIdentity, brings_lock_file: bool) {
        let uploads = self.index.lock().uploads_for(run, brings_lock_file, Instant::now());
        if uploads.is_empty() {
            return;
        }
        let permit = timeout(MAX_UPLOAD_DELAY, self.uploads.acquire());
        let has_archives = uploads.iter().any(|upload| upload.archive.is_some());
        let _permit = if has_archives {
            let Ok(permit) = permit.await else { return };
            permit.ok()
        } else {
            None
        };
        let upload = |Upload { name, archive, link_target, has_same_inputs }| async move {
            let first = UploadProviderRequest {
                name: name.clone(),
                has_same_inputs,
                link_target,
                ..Default::default()
            };
            let sent =
                runner.upload_provider(first, stream::iter(archive).flat_map(parts_of), TRANSFER_TIMEOUT);
            if let Err(status) = sent.await {
                warn!(provider = name, error = status.message(), "cannot give a runner a provider");
                if status.code() == Code::DeadlineExceeded {
                    self.index.lock().record_timeout(&run.namespace_uid, Instant::now());
                }
            }
        };
        join_all(uploads.into_iter().map(upload)).await;
    }

    pub async fn download(&self, runner: &Runner, run: &RunIdentity) {
        // A runner refuses if it has a cache of its own, or is of an older release.
        let providers = runner.list_providers().await.unwrap_or_default();
        let missing = self.index.lock().record(run, providers);
        let Ok(_permit) = self.download.try_acquire() else { return };
        let deadline = Instant::now() + TRANSFER_TIMEOUT;
        for name in missing {
            if !self.index.lock().wants(&run.namespace_uid, &name, Instant::now()) {
                continue;
            }
            let Ok(received) = timeout_at(deadline, receive(runner, &name)).await else {
                warn!(provider = name, "cannot keep a provider, because its runner is too slow");
                return self.index.lock().record_timeout(&run.namespace_uid, Instant::now());
            };
            match received {
                Ok(archive) => self.index.lock().add(&run.namespace_uid, name, archive, Instant::now()),
                Err(error) => {
                    warn!(provider = name, error = format!("{error:#}"), "cannot keep a provider");
                    self.index.lock().record_failure(&run.namespace_uid, name, Instant::now());
                }
            }
        }
    }
}

async fn receive(runner: &Runner, name: &str) -> Result<Archive> {
    let mut file = tokio::fs::File::from_std(tempfile::tempfile()?);
    let mut parts = runner.download_provider(name).await?;
    let (mut size, mut checksum) = (0, blake3::Hasher::new());
    while let Some(part) = parts.message().await? {
        size += part.data.len() as u64;
        ensure!(size <= MAX_ARCHIVE_BYTES, "it is larger than {} MiB", MAX_ARCHIVE_BYTES / MIB as u64);
        checksum.update(&part.data);
        file.write_all(&part.data).await?;
    }
    file.flush().await?;
    Ok(Archive { file: file.into_std().await, size, checksum: checksum.finalize() })
}

/// Ends early if the file cannot be read, and the runner then finds the archive incomplete.
fn parts_of(archive: Arc<Archive>) -> impl Stream<Item = Bytes> + Send + 'static {
    stream::unfold((archive, 0), |(archive, offset)| async move {
        let read = move || {
            let mut part = vec![0; CHUNK_BYTES];
            let length = archive.file.read_at(&mut part, offset)?;
            part.truncate(length);
            io::Result::Ok((Bytes::from(part), (archive, offset + length as u64)))
        };
        spawn_blocking(read).await.ok()?.ok().filter(|(part, _)| !part.is_empty())
    })
}
