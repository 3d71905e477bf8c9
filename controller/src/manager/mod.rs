//! The tasks that run while this process is the leader: watches, reconciles and garbage collection.
//!
//! They all end when the future of [`Manager::lead`] is dropped. Nothing in [`Context`] needs to survive that.

mod gc;
mod health;
pub mod leader;
mod metadata_watch;
mod reflector;
pub mod serve;
mod watches;

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};

use anyhow::Result;
use belay_core::protocol::Settings;
use belay_store::blobs::BlobStore;
use belay_store::documents::DocumentStore;
use futures::StreamExt;
use futures::channel::mpsc::unbounded;
use kube::Client;
use kube::api::Api;
use kube::runtime::controller::{self, Action, Controller};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tracing::debug;

use crate::cache::objects::ObjectCache;
use crate::cache::schemas::SchemaCaches;
use crate::cache::terraforms::{self, TerraformCache};
use crate::cache::watch_cache::WatchCaches;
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
use crate::session::providers::ProviderStore;
use crate::source::fetch::Sources;
use crate::state::{StateLocks, StateStore};
use crate::telemetry::metrics::{Counters, Metrics};
use crate::telemetry::notifications::Notifier;
use crate::terraform::reconcile;

/// The state that survives a loss of leadership.
#[derive(Clone)]
pub struct Manager {
    pub client: Client,
    pub options: Options,
    pub identity: String,
    pub egress: Egress,
    pub notifier: Notifier,
    pub counters: Counters,
    /// The context of the current leadership term. It is dropped when the term ends.
    leader_context: Arc<Mutex<Weak<Context>>>,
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

    /// Runs the leader's tasks until the future is dropped.
    pub async fn lead(&self) -> Result<()> {
        run(self.clone()).await
    }

    fn ready_context(&self) -> Option<Arc<Context>> {
        let context = self.leader_context.lock().upgrade();
        context.filter(|context| context.has_listed.load(Ordering::Relaxed))
    }
}

async fn run(manager: Manager) -> Result<()> {
    let Manager { client, options, identity, egress, notifier, counters, leader_context, environment } =
        manager;
    let clock = environment.clock;
    let settings = Arc::new(Settings {
        namespace: options.namespace.clone(),
        identity,
        runner_image: options.runner_image.clone(),
        allow_break_glass: options.allow_break_the_glass,
        service_account_namespaces: options.require_service_account_in.clone(),
        runner_creation_timeout: options.runner_creation_timeout,
        warm_runner_idle_timeout: options.warm_runner_idle_timeout,
        disabled_rule: environment.disabled_rule,
    });
    let watched = WatchCaches::default();
    let secrets = Api::namespaced(client.clone(), &options.namespace);
    let documents = DocumentStore { secrets: secrets.clone(), clock };
    let blobs =
        BlobStore::new(secrets.clone(), options.watch_label_selector.id(), &(environment.new_id)(), clock);
    let (trigger, wakes) = unbounded();
    let trigger = ReconcileTrigger(trigger);
    let (objects, writer) = kube::runtime::reflector::store();
    let context = Arc::new(Context {
        authority: CertificateAuthority::open(&secrets, &options, clock).await?,
        states: StateStore {
            client: client.clone(),
            documents: documents.clone(),
            blobs: blobs.clone(),
            namespaces: Arc::clone(&watched.namespaces),
        },
        locks: StateLocks::new(client.clone(), Arc::clone(&watched.leases)),
        run_limiter: RunLimiter::new(options.concurrent.get(), trigger.clone()),
        resync_queue: ResyncQueue::default(),
        schemas: SchemaCaches::new((environment.new_id)()),
        providers: ProviderStore::new(options.provider_cache_mib),
        sessions: RunnerSessions::default(),
        watch_index: WatchIndex::default(),
        takeover_timers: TakeoverTimers::default(),
        metrics: Metrics::new(counters),
        has_listed: AtomicBool::new(false),
        terraforms: TerraformCache(objects.clone()),
        objects: ObjectCache::default(),
        checked_accounts: Mutex::default(),
        discarded_pods: Mutex::default(),
        reviews: BackgroundTasks::new(trigger.clone()),
        health_checks: BackgroundTasks::new(trigger.clone()),
        gc_trigger: Notify::new(),
        sources: Sources::new(client.clone(), options.clone(), blobs.clone(), &egress, trigger.clone()),
        environment,
        settings,
        watched,
        client,
        options,
        egress,
        notifier,
        documents,
        blobs,
        trigger,
    });
    *leader_context.lock() = Arc::downgrade(&context);
    // Active runs must count against the concurrency limit before any new run is queued.
    gc::collect_pods(&context).await?;

    let reconciles = Controller::for_stream(watches::objects(Arc::clone(&context), writer), objects.clone())
        .with_config(controller::Config::default().concurrency(MAX_CONCURRENT_RECONCILES))
        .reconcile_on(wakes.map(|name| terraforms::key_of(&name)))
        .run(reconcile, |_, never, _| -> Action { match *never {} }, Arc::clone(&context))
        .for_each(|result| async move {
            if let Err(error) = result {
                debug!(%error, "a reconcile was skipped");
            }
        });
    let once_listed = async {
        let _ = objects.wait_until_ready().await;
        tokio::join!(context.resync_queue.drain(&context.trigger), gc::run_forever(&context))
    };
    tokio::join!(reconciles, once_listed, watches::references(&context), context.authority.rotate_forever());
    Ok(())
}
