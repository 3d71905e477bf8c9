//! What runs while this process leads: the watches, the reconciles and the sweeps, and what they share.
//!
//! All of it ends when [`run`]'s future is dropped. Nothing in [`Context`] needs to survive that.

mod gc;
mod health;
pub mod leader;
mod metadata_watch;
pub mod serve;
mod watches;

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};

use anyhow::Result;
use belay_store::Shared;
use belay_store::blobs::BlobStore;
use belay_store::documents::DocumentStore;
use futures::StreamExt;
use futures::channel::mpsc::unbounded;
use kube::Client;
use kube::api::Api;
use kube::runtime::controller::{self, Action, Controller};
use kube::runtime::reflector::{self};
use tokio::sync::Notify;
use tracing::debug;

use crate::cache::terraforms::{self, TerraformCache};
use crate::cache::watch_index::WatchIndex;
use crate::context::{Context, Environment, MAX_CONCURRENT_RECONCILES};
use crate::egress::{Egress, Proxies};
use crate::options::Options;
use crate::pki::CertificateAuthority;
use crate::scheduling::background_tasks::BackgroundTasks;
use crate::scheduling::resync_queue::ResyncQueue;
use crate::scheduling::run_limiter::RunLimiter;
use crate::scheduling::takeover_timers::TakeoverTimers;
use crate::scheduling::trigger::ReconcileTrigger;
use crate::session::RunnerSessions;
use crate::source::fetch::Sources;
use crate::state::{StateLocks, StateStore};
use crate::telemetry::metrics::{Counters, Metrics};
use crate::telemetry::notifications::Notifier;
use crate::terraform::reconcile;

/// What lasts from one term as leader to the next.
#[derive(Clone)]
pub struct Manager {
    pub client: Client,
    pub options: Options,
    pub identity: String,
    pub egress: Egress,
    pub notifier: Notifier,
    pub counters: Counters,
    /// The present term's context, which ends with the term.
    leader_context: Arc<Shared<Weak<Context>>>,
    environment: Environment,
}

impl Manager {
    pub fn new(client: Client, options: Options, identity: String, environment: Environment) -> Result<Self> {
        let egress = Egress::new(options.egress.clone(), Proxies::new(|name| std::env::var(name).ok())?);
        let counters = Counters::default();
        let notifier = Notifier::start(options.events_addr.as_ref(), &egress, counters.clone())?;
        Ok(Self {
            client: crate::client::with_deadlines(client),
            options,
            identity,
            egress,
            notifier,
            counters,
            leader_context: Arc::default(),
            environment,
        })
    }

    /// Runs all that a leader runs, until the future is dropped.
    pub async fn lead(&self) -> Result<()> {
        run(self.clone()).await
    }

    fn at_work(&self) -> Option<Arc<Context>> {
        self.leader_context
            .with(|term| term.upgrade())
            .filter(|context| context.has_listed.load(Ordering::Relaxed))
    }
}

async fn run(process: Manager) -> Result<()> {
    let Manager { client, options, identity, egress, notifier, counters, leader_context, environment } =
        process;
    let Environment { clock, new_id, dial } = environment;
    let secrets = Api::namespaced(client.clone(), &options.namespace);
    let (documents, blobs) = (
        DocumentStore { secrets: secrets.clone(), clock: clock },
        BlobStore::new(secrets.clone(), options.watch_label_selector.id(), clock),
    );
    let (trigger, wakes) = unbounded();
    let trigger = ReconcileTrigger(trigger);
    let (objects, writer) = reflector::store();
    let context = Arc::new(Context {
        authority: CertificateAuthority::load_or_create(&secrets, &options).await?,
        states: StateStore { client: client.clone(), documents: documents.clone(), blobs: blobs.clone() },
        locks: StateLocks(client.clone()),
        run_limiter: RunLimiter::new(options.concurrent.get(), trigger.clone()),
        resync_queue: ResyncQueue::default(),
        sessions: RunnerSessions::default(),
        watch_index: WatchIndex::default(),
        takeover_timers: TakeoverTimers::default(),
        metrics: Metrics::new(counters),
        has_listed: AtomicBool::new(false),
        terraforms: TerraformCache(objects.clone()),
        policies_noted: Shared::default(),
        discarded_pods: Shared::default(),
        reviews: BackgroundTasks::new(trigger.clone()),
        health_checks: BackgroundTasks::new(trigger.clone()),
        gc_trigger: Notify::new(),
        sources: Sources::new(client.clone(), options.clone(), blobs.clone(), &egress, trigger.clone()),
        clock,
        new_id,
        dial,
        client,
        options,
        egress,
        notifier,
        identity,
        documents,
        blobs,
        trigger,
    });
    leader_context.with(|term| *term = Arc::downgrade(&context));
    // Runs that are under way count against the limit before any new one asks.
    gc::pods(&context).await?;

    let passes = Controller::for_stream(watches::objects(Arc::clone(&context), writer), objects.clone())
        .with_config(controller::Config::default().concurrency(MAX_CONCURRENT_RECONCILES))
        .reconcile_on(wakes.map(|name| terraforms::key_of(&name)))
        .run(reconcile, |_, never, _| -> Action { match *never {} }, Arc::clone(&context))
        .for_each(|result| async move {
            if let Err(error) = result {
                debug!(%error, "a pass was skipped");
            }
        });
    let once_listed = async {
        let _ = objects.wait_until_ready().await;
        tokio::join!(context.resync_queue.work_off(&context.trigger), gc::forever(&context))
    };
    tokio::join!(passes, once_listed, watches::references(&context), context.authority.rotate_forever());
    Ok(())
}
