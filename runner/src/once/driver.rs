//! Does for one run what the controller does in a cluster: stores its plan and journal, and permits the apply.

use std::pin::pin;

use anyhow::{Context, Result};
use belay_proto::{Blob, LockStatus, Phase};
use futures::StreamExt;

use super::store::{Record, Store};
use crate::run::Run;

const ENTRIES_PER_WRITE: usize = 1024;

/// Returns when the run has finished and its whole journal is stored. After an error the run is still going.
pub async fn drive(run: &Run, store: &Store, record: &mut Record) -> Result<()> {
    let mut statuses = run.watch_status();
    statuses.mark_changed();
    let mut locks = run.watch_lock();
    let mut identities = run.watch_identity_to_store();
    identities.mark_changed();
    let mut batches = pin!(run.journal().follow(0).ready_chunks(ENTRIES_PER_WRITE));
    let mut stored = 0;
    while !(run.is_finished()
        && stored == run.journal().length()
        && !locks.has_changed()?
        && run.status().lock_id_to_store.is_empty())
    {
        tokio::select! {
            biased;
            _ = locks.changed() => {
                // Until the state is known, the free lock may be another state's.
                let is_free = *locks.borrow_and_update() == LockStatus::free() && record.identity.is_some();
                if is_free && record.lock_evidence.take().is_some() {
                    store.write_record(record)?;
                }
            }
            _ = identities.changed() => {
                let identity = identities.borrow_and_update().clone();
                if let Some(identity) = identity {
                    record.identity = Some(identity.into());
                    store.write_record(record)?;
                    run.acknowledge_identity();
                }
            }
            Some(batch) = batches.next() => {
                store.append_to_journal(&batch)?;
                stored += batch.len() as u64;
                run.journal().acknowledge(stored);
            }
            _ = statuses.changed() => {
                let status = run.status();
                if !status.lock_id_to_store.is_empty() {
                    record.lock_id = Some(status.lock_id_to_store.clone());
                    record.lock_evidence = None;
                    store.write_record(record)?;
                    run.acknowledge_lock_id(&status.lock_id_to_store);
                }
                if status.phase() == Phase::AwaitingApply {
                    store.begin_journal(&run.blob(Blob::Plan).context("the run offers no plan")?)?;
                    run.permit_apply()?;
                }
            }
        }
    }
    Ok(())
}
