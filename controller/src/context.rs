//! What the tasks of one leader share. None of it has to outlive that leader.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use belay_core::SafetyRule;
use belay_core::model::{Error, NamespacedName};
use belay_core::protocol::Settings;
use belay_store::Clock;
use belay_store::blobs::BlobStore;
use belay_store::documents::DocumentStore;
use kube::Client;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::Instant;

use crate::cache::objects::ObjectCache;
use crate::cache::terraforms::TerraformCache;
use crate::cache::watch_cache::WatchCaches;
use crate::cache::watch_index::WatchIndex;
use crate::egress::Egress;
use crate::options::Options;
use crate::pki::CertificateAuthority;
use crate::scheduling::background_tasks::BackgroundTasks;
use crate::scheduling::resync_queue::{ResyncPriority, ResyncQueue};
use crate::scheduling::run_limiter::RunLimiter;
use crate::scheduling::takeover_timers::TakeoverTimers;
use crate::scheduling::trigger::ReconcileTrigger;
use crate::session::{Dial, RunnerSessions};
use crate::source::fetch::Sources;
use crate::state::{StateLocks, StateStore};
use crate::telemetry::metrics::Metrics;
use crate::telemetry::notifications::Notifier;

/// Reconciles are short, but one that moves a large source should not hold up the rest.
pub const MAX_CONCURRENT_RECONCILES: u16 = 32;

/// What the controller takes from outside the cluster. A simulation replaces it.
#[derive(Clone)]
pub struct Environment {
    pub clock: Clock,
    /// Returns a UUID that nobody can guess.
    pub new_id: Arc<dyn Fn() -> String + Send + Sync>,
    /// Replaces the TLS connection to a runner.
    pub dial: Option<Dial>,
    pub disabled_rule: Option<SafetyRule>,
    /// Is told the name of each effect as it is performed.
    pub on_effect: Option<EffectHook>,
}

pub type EffectHook = Arc<dyn Fn(&'static str) + Send + Sync>;

impl Default for Environment {
    fn default() -> Self {
        Self {
            clock: Clock::default(),
            new_id: Arc::new(|| uuid::Uuid::new_v4().to_string()),
            dial: None,
            disabled_rule: None,
            on_effect: None,
        }
    }
}

pub struct Context {
    pub environment: Environment,
    pub settings: Arc<Settings>,
    pub client: Client,
    pub options: Options,
    pub egress: Egress,
    pub notifier: Notifier,
    pub authority: CertificateAuthority,
    pub documents: DocumentStore,
    pub blobs: BlobStore,
    pub states: StateStore,
    pub locks: StateLocks,
    pub trigger: ReconcileTrigger,
    pub resync_queue: ResyncQueue,
    pub sessions: RunnerSessions,
    pub watch_index: WatchIndex,
    pub takeover_timers: TakeoverTimers,
    pub metrics: Metrics,
    pub sources: Sources,
    pub run_limiter: RunLimiter,
    pub terraforms: TerraformCache,
    pub watched: WatchCaches,
    pub objects: ObjectCache,
    /// Each gives the first failure, if there is one.
    pub reviews: BackgroundTasks<Result<Option<String>, Error>>,
    pub health_checks: BackgroundTasks<Result<Option<String>, Error>>,
    /// When each service account was last found unable to read Belay's Secrets.
    pub checked_accounts: Mutex<HashMap<NamespacedName, Instant>>,
    /// The UIDs of pods that were deleted after their run, and have not yet gone. Their last moments are no news.
    pub discarded_pods: Mutex<HashSet<String>>,
    /// Tells the sweep that an object has gone, whose copies of Secrets should not wait for the next round.
    pub gc_trigger: Notify,
    /// Whether the watch has listed every object.
    pub has_listed: AtomicBool,
}

impl Context {
    /// For the readers of something that has changed.
    pub fn wake_all(&self, keys: Vec<NamespacedName>) {
        match keys.len() > MAX_CONCURRENT_RECONCILES.into() {
            true => self.resync_queue.add(keys, ResyncPriority::High),
            false => keys.iter().for_each(|key| self.trigger.wake(key)),
        }
    }

    /// Drops all that is held in memory for an object.
    pub fn forget(&self, key: &NamespacedName) {
        self.sessions.close(key);
        self.watch_index.forget(key);
        self.objects.take(key);
        self.takeover_timers.age(key, None);
        self.metrics.forget(key);
        self.sources.polls.forget(key);
        self.reviews.forget(key);
        self.health_checks.forget(key);
        self.run_limiter.release(key);
    }
}
