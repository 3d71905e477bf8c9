//! Does for one run what the controller does in a cluster: stores its plan and journal, and permits the apply.

use std::pin::pin;

use anyhow::{Context, Result};
use belay_proto::lock_status::State;
use belay_proto::{Blob, LockStatus, Phase};
use futures::StreamExt;
use jiff::Timestamp;

use super::store::{Record, Store};
use crate::run::{LockEvidence, Run};

const ENTRIES_PER_WRITE: usize = 1024;

/// Returns when the run has finished and its whole journal is stored. After an error the run is still going.
pub async fn drive(run: &Run, store: &Store, record: &mut Record, hostname: &str) -> Result<()> {
    let mut statuses = run.watch_status();
    let mut locks = run.watch_lock();
    let mut identities = run.watch_identity_to_store();
    identities.mark_changed();
    let mut batches = pin!(run.journal().follow(0).ready_chunks(ENTRIES_PER_WRITE));
    let mut stored = 0;
    let mut began = Timestamp::now();
    while !(run.is_finished() && stored == run.journal().length() && !locks.has_changed()?) {
        tokio::select! {
            // The lock evidence comes first, so that it is on disk before any call reaches a provider.
            biased;
            _ = locks.changed() => {
                let lock_evidence = LockEvidence { hostname: hostname.to_owned(), began, seen_holding: Timestamp::now() };
                record_lock(record, &locks.borrow_and_update(), lock_evidence);
                store.write_record(record)?;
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
            _ = statuses.changed() => if run.status().phase() == Phase::AwaitingApply {
                store.begin_journal(&run.blob(Blob::Plan).context("the run offers no plan")?)?;
                began = Timestamp::now();
                run.permit_apply()?;
            },
        }
    }
    Ok(())
}

fn record_lock(record: &mut Record, lock: &LockStatus, lock_evidence: LockEvidence) {
    match lock.state {
        Some(State::HeldByThisRun(_)) => record.lock_evidence = Some(lock_evidence),
        // Until the state is known, the free lock may be another state's.
        Some(State::Free(_)) if record.identity.is_some() => record.lock_evidence = None,
        _ => {}
    }
}
