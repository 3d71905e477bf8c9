//! What the tasks of one leader share. None of it has to outlive that leader.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use belay_core::model::NamespacedName;
use belay_store::blobs::BlobStore;
use belay_store::documents::DocumentStore;
use belay_store::{Clock, Shared};
use kube::Client;
use tokio::sync::Notify;

use crate::cache::terraforms::TerraformCache;
use crate::cache::watch_index::WatchIndex;
use crate::egress::Egress;
use crate::options::Options;
use crate::pki::CertificateAuthority;
use crate::scheduling::background_tasks::BackgroundTasks;
use crate::scheduling::resync_queue::{Likelihood, ResyncQueue};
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
}

impl Default for Environment {
    fn default() -> Self {
        Self { clock: Clock::default(), new_id: Arc::new(|| uuid::Uuid::new_v4().to_string()), dial: None }
    }
}

pub struct Context {
    pub clock: Clock,
    pub new_id: Arc<dyn Fn() -> String + Send + Sync>,
    pub dial: Option<Dial>,
    pub client: Client,
    pub options: Options,
    pub egress: Egress,
    pub notifier: Notifier,
    /// Of this process.
    pub identity: String,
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
    /// Each finds what is wrong, if anything, unless an error of our own keeps it from asking.
    pub reviews: BackgroundTasks<Result<Option<String>, String>>,
    pub health_checks: BackgroundTasks<Result<Option<String>, String>>,
    /// The objects that have copied their namespace's NetworkPolicies since those last changed.
    pub policies_noted: Shared<HashSet<NamespacedName>>,
    /// The UIDs of pods that were deleted after their run, and have not yet gone. Their last moments are no news.
    pub discarded_pods: Shared<HashSet<String>>,
    /// Tells the sweep that an object has gone, whose copies of Secrets should not wait for the next round.
    pub gc_trigger: Notify,
    /// Whether the watch has listed every object.
    pub has_listed: AtomicBool,
}

impl Context {
    /// For the readers of something that has changed.
    pub fn wake_all(&self, keys: Vec<NamespacedName>) {
        match keys.len() > MAX_CONCURRENT_RECONCILES.into() {
            true => self.resync_queue.add(keys, Likelihood::Work),
            false => keys.iter().for_each(|key| self.trigger.wake(key)),
        }
    }

    /// Drops all that is held in memory for an object.
    pub fn forget(&self, key: &NamespacedName) {
        self.sessions.close(key);
        self.watch_index.replace(key, []);
        self.takeover_timers.age(key, None);
        self.metrics.forget(key);
        self.policies_noted.with(|noted| noted.remove(key));
        self.sources.polls.forget(key);
        self.reviews.forget(key);
        self.health_checks.forget(key);
        self.run_limiter.release(key);
    }
}
