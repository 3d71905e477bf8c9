//! Streams providers' packages between the disk and the controller. A package can be too large for memory.

use std::io::{self, BufWriter};

use belay_proto::transfer::CHUNK_BYTES;
use belay_proto::{ProviderData, ProviderList, UploadProviderRequest};
use futures::{Stream, StreamExt, TryStreamExt, stream};
use tokio::task::spawn_blocking;
use tokio_util::io::{ReaderStream, StreamReader, SyncIoBridge};
use tonic::{Status, Streaming};

use crate::providers::{Package, archive};
use crate::run::Run;
use crate::run::kept_providers::{UploadedProvider, private_cache};
use crate::run_slot::RunSlot;

pub async fn receive(slot: &RunSlot, mut requests: Streaming<UploadProviderRequest>) -> Result<(), Status> {
    let UploadProviderRequest { turn, name, has_same_inputs, data, link_target } =
        requests.message().await?.unwrap_or_default();
    let package = parse(&name)?;
    // It is listed first, so that the run reports an archive that does not unpack as damaged.
    let uploaded = UploadedProvider { package: package.clone(), has_same_inputs };
    slot.update(|state| state.check_open(turn).map(|()| state.providers.push(uploaded)))?;
    let cache = private_cache(&slot.environment().work_dir);
    if !link_target.is_empty() {
        return Ok(cache.add_link(link_target.as_ref(), &package)?);
    }
    let parts = stream::iter([Ok(data)]).chain(requests.map_ok(|it| it.data).map_err(io::Error::other));
    let archive = SyncIoBridge::new(StreamReader::new(parts));
    finished(spawn_blocking(move || cache.add_archive(archive, &package))).await
}

pub async fn list(run: &Run) -> Result<ProviderList, Status> {
    let installed = run.providers()?;
    Ok(ProviderList { providers: finished(spawn_blocking(move || installed.list())).await? })
}

pub fn send(
    run: &Run,
    name: &str,
) -> Result<impl Stream<Item = Result<ProviderData, Status>> + use<>, Status> {
    let folder = run.providers()?.folder_of(&parse(name)?);
    let folder = folder.ok_or_else(|| Status::not_found(format!("the run has not installed {name}")))?;
    let (reader, writer) = tokio::io::duplex(4 * CHUNK_BYTES);
    let writer = BufWriter::with_capacity(CHUNK_BYTES, SyncIoBridge::new(writer));
    let packed = finished(spawn_blocking(move || archive::pack(&folder, writer)));
    let parts = ReaderStream::with_capacity(reader, CHUNK_BYTES).map_ok(|data| ProviderData { data });
    let failure = stream::once(packed).filter_map(async |outcome| outcome.err().map(Err));
    Ok(parts.map_err(Status::from).chain(failure))
}

fn parse(name: &str) -> Result<Package, Status> {
    Package::named(name).ok_or_else(|| Status::invalid_argument(format!("{name:?} is no package's name")))
}

async fn finished<T>(work: tokio::task::JoinHandle<io::Result<T>>) -> Result<T, Status> {
    work.await.map_err(io::Error::other)?.map_err(Status::from)
}
