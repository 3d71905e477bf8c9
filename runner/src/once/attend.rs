//! Does for one run what the controller does in a cluster: stores its plan and journal, and lets it go on.

use std::pin::pin;

use anyhow::{Context, Result};
use belay_proto::lock_status::State;
use belay_proto::{Blob, LockStatus, Phase};
use futures::StreamExt;
use jiff::Timestamp;

use super::store::{Record, Store};
use crate::run::{Claim, Run};

const ENTRIES_PER_WRITE: usize = 1024;

/// Returns when the run has finished and its whole journal is stored. An error leaves the run going.
pub async fn attend(run: &Run, store: &Store, record: &mut Record, hostname: &str) -> Result<()> {
    let (mut statuses, mut locks) = (run.watch_status(), run.watch_lock());
    let mut identities = run.watch_identity_to_store();
    identities.mark_changed();
    let mut batches = pin!(run.journal.follow(0).ready_chunks(ENTRIES_PER_WRITE));
    let (mut stored, mut began) = (0, Timestamp::now());
    while !(run.is_finished() && stored == run.journal.length() && !locks.has_changed()?) {
        tokio::select! {
            // The claim comes first, so that it is on disk before any call goes through.
            biased;
            _ = locks.changed() => {
                let claim = Claim { hostname: hostname.to_owned(), began, seen_holding: Timestamp::now() };
                note_lock(record, &locks.borrow_and_update(), claim);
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
                run.journal.acknowledge(stored);
            }
            _ = statuses.changed() => if run.status().phase() == Phase::AwaitingApply {
                store.begin_journal(&run.result(Blob::Plan).context("the run offers no plan")?)?;
                began = Timestamp::now();
                run.permit_apply()?;
            },
        }
    }
    Ok(())
}

fn note_lock(record: &mut Record, lock: &LockStatus, claim: Claim) {
    match lock.state {
        Some(State::HeldByThisRun(_)) => record.claim = Some(claim),
        // Until the state is known, the free lock may be another state's.
        Some(State::Free(_)) if record.identity.is_some() => record.claim = None,
        _ => {}
    }
}
