//! The reconcile loop of a Terraform object. It asks the core what to do, and does it, until only waiting is left.

mod checks;
pub mod detached;
mod effects;
mod events;
mod inputs;
mod object;
mod other_objects;
mod outputs;
mod payload;
mod pod_references;
mod pods;
mod queries;
mod rbac_check;
mod readable_plan;
mod reconciler;
mod run_objects;
mod runner;
mod states;
mod upstream;

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use belay_core::model::{Error, Record, Result};
use belay_core::protocol::Requeue;
use belay_store::documents::Versioned;
use kube::runtime::controller::Action;
use tokio::time::Instant;
use tracing::warn;

use self::reconciler::{Loaded, Outcome, Reconciler};
use crate::cache::objects::{LoadedObject, ObjectMemory};
use crate::cache::terraforms::{TerraformSummary, trigger_hash};
use crate::context::Context;

pub use self::pods::remove_pod_finalizer;

/// A write that failed for the controller may still take effect, until the API server gives up on it.
const MAX_WRITE_DELAY: Duration = Duration::from_secs(90);
const FIRST_BACKOFF: Duration = Duration::from_millis(250);
const MAX_LOAD_BACKOFF: Duration = Duration::from_secs(3);

pub async fn reconcile(summary: Arc<TerraformSummary>, context: Arc<Context>) -> Result<Action, Infallible> {
    let key = summary.name();
    let _permit = context.resync_queue.take(&key);
    if summary.is_other_shard {
        context.forget(&key);
        return Ok(Action::await_change());
    }
    let gc_guard = context.blobs.gc_guard();
    let mut memory = context.objects.take(&key);
    let outcome = match load(&context, &summary, &mut memory).await {
        Ok(Some(loaded)) => Reconciler::new(&context, &key, loaded, &mut memory).run().await,
        Ok(None) => None,
        Err(Error::Stalled(_)) => {
            context.run_limiter.release(&key);
            return Ok(Action::await_change());
        }
        Err(error) => Some(Outcome {
            requeue: Requeue::Backoff(MAX_LOAD_BACKOFF),
            error: Some(error),
            may_write_late: false,
        }),
    };
    let Some(outcome) = outcome else {
        context.forget(&key);
        return Ok(Action::await_change());
    };
    if outcome.may_write_late {
        tokio::spawn(async move {
            tokio::time::sleep(MAX_WRITE_DELAY).await;
            drop(gc_guard);
        });
    }
    if let Some(error) = &outcome.error {
        memory.is_stale = true;
        if *error != Error::Conflict {
            warn!(%error, "the reconcile failed");
        }
    }
    let pause = pause_for(outcome.requeue, &mut memory, summary.trigger_hash);
    context.objects.put_back(&key, memory);
    Ok(Action::requeue(pause))
}

fn pause_for(requeue: Requeue, memory: &mut ObjectMemory, jitter_seed: u64) -> Duration {
    match requeue {
        Requeue::After(pause) => {
            memory.backoff = None;
            pause
        }
        Requeue::Backoff(max) => {
            // The seed differs from object to object, so that their retries spread out.
            let builder = ExponentialBuilder::new().with_min_delay(FIRST_BACKOFF).without_max_times();
            let builder = builder.with_jitter().with_jitter_seed(jitter_seed);
            memory.backoff.get_or_insert_with(|| builder.build()).next().unwrap_or(max).min(max)
        }
    }
}

/// Absent if the object has gone or belongs to another shard.
async fn load(
    context: &Context,
    summary: &TerraformSummary,
    memory: &mut ObjectMemory,
) -> Result<Option<Loaded>> {
    let key = summary.name();
    let cached = memory.loaded.take().filter(|cached| {
        !memory.is_stale
            && !cached.is_expired()
            && trigger_hash(&cached.object.metadata) == summary.trigger_hash
    });
    if let Some(cached) = cached {
        return Ok(Some(Loaded { cached: *cached, object_is_live: false }));
    }
    // The first write to a new object is its finalizer. That is a compare-and-swap, which confirms the watch's copy.
    let new_object = summary.new_object.as_deref().filter(|_| memory.uid.is_empty() && !memory.is_stale);
    let object = match new_object {
        Some(object) => object.clone(),
        None => match object::read(context, &key).await? {
            Some(object) => object,
            None => return Ok(None),
        },
    };
    let uid = object.metadata.uid.clone().unwrap_or_default();
    let blank = || Record {
        namespace: key.namespace.clone(),
        name: key.name.clone(),
        uid: uid.clone(),
        ..Record::default()
    };
    let record = match new_object {
        Some(_) => Versioned::assumed(&uid, blank(), None),
        None => context.documents.load(&uid, blank).await?,
    };
    if memory.uid != uid {
        *memory = ObjectMemory { uid, is_stale: memory.is_stale, ..ObjectMemory::default() };
        memory.run_objects.ended = new_object.map(|_| Vec::new());
        memory.run_objects.are_detached = new_object.is_some();
    }
    let cached = LoadedObject { object, record, confirmed_at: Instant::now() };
    Ok(Some(Loaded { cached, object_is_live: new_object.is_none() }))
}
