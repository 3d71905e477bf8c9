//! The state that the tasks of one leader share. All of it is dropped when leadership is lost.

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
use crate::cache::schemas::SchemaCaches;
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
use crate::session::providers::ProviderStore;
use crate::session::{Dial, RunnerSessions};
use crate::source::fetch::Sources;
use crate::state::{StateLocks, StateStore};
use crate::telemetry::metrics::Metrics;
use crate::telemetry::notifications::Notifier;

/// Reconciles are short, but one that transfers a large source should not block the others.
pub const MAX_CONCURRENT_RECONCILES: u16 = 32;

/// The controller's dependencies other than the API server. The simulation replaces them.
#[derive(Clone)]
pub struct Environment {
    pub clock: Clock,
    /// Returns an unpredictable UUID.
    pub new_id: Arc<dyn Fn() -> String + Send + Sync>,
    /// Replaces the TLS connection to a runner.
    pub dial: Option<Dial>,
    pub disabled_rule: Option<SafetyRule>,
    /// Called with the name of each effect as it is performed.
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
    pub schemas: SchemaCaches,
    /// Absent if it is turned off.
    pub providers: Option<ProviderStore>,
    /// Each task returns the message of its first failure, if any.
    pub reviews: BackgroundTasks<Result<Option<String>, Error>>,
    pub health_checks: BackgroundTasks<Result<Option<String>, Error>>,
    /// When each service account was last found unable to read Belay's Secrets.
    pub checked_accounts: Mutex<HashMap<NamespacedName, Instant>>,
    /// The UIDs of pods that were deleted after their run and still exist. Their remaining events trigger no
    /// reconcile.
    pub discarded_pods: Mutex<HashSet<String>>,
    /// Starts a garbage collection early after an object is deleted, so that its copies of Secrets are removed
    /// promptly.
    pub gc_trigger: Notify,
    /// Whether the watch has listed every object.
    pub has_listed: AtomicBool,
}

impl Context {
    /// Triggers a reconcile of each object. A large number of objects goes through the resync queue.
    pub fn wake_all(&self, keys: Vec<NamespacedName>) {
        if keys.len() > MAX_CONCURRENT_RECONCILES.into() {
            self.resync_queue.add(keys, ResyncPriority::High);
        } else {
            keys.iter().for_each(|key| self.trigger.wake(key));
        }
    }

    /// Drops everything that is held in memory for an object.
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
