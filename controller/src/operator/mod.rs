//! What runs while this process leads: the watches, the reconciles and the sweeps, and what they share.
//!
//! All of it ends when [`run`]'s future is dropped. Nothing in [`Context`] needs to survive that.

mod backlog;
mod errands;
mod health;
pub mod interests;
pub mod leader;
mod marks;
mod news;
pub mod peers;
pub mod serve;
mod slots;
mod sweep;
mod watches;

use std::collections::HashSet;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, PoisonError, Weak};

use anyhow::Result;
use futures::StreamExt;
use futures::channel::mpsc::{UnboundedSender, unbounded};
use kube::Client;
use kube::api::Api;
use kube::runtime::controller::{self, Action, Controller};
use kube::runtime::reflector::{self, ObjectRef};
use tokio::sync::Notify;
use tracing::debug;

use self::backlog::{Backlog, Likelihood};
use self::errands::Errands;
use self::interests::Interests;
use self::marks::Marks;
use self::peers::{Peer, Peers};
use self::slots::Slots;
use crate::egress::Egress;
use crate::inputs::git::Polls;
use crate::metrics::{Metrics, Totals};
use crate::notifications::Notifier;
use crate::options::Options;
use crate::pki::Authority;
use crate::reconcile::reconcile;
use crate::runner::attendant::Attendants;
use crate::state::{Locks, States};
use crate::store::document::Documents;
use crate::store::vault::Vault;

/// Passes are short, but one that moves a large source should not hold up the rest.
const PASSES_AT_ONCE: u16 = 32;

/// Names a Terraform object.
pub type Key = ObjectRef<Peer>;

/// Asks for a pass over an object.
#[derive(Clone)]
pub struct Waker(UnboundedSender<Key>);

impl Waker {
    pub fn wake(&self, key: &Key) {
        // It fails only once the controller has stopped.
        let _ = self.0.unbounded_send(key.clone());
    }
}

/// A mutex that cannot be held across an `await`.
#[derive(Default)]
pub struct Shared<T>(Mutex<T>);

impl<T> Shared<T> {
    pub fn with<R>(&self, use_it: impl FnOnce(&mut T) -> R) -> R {
        use_it(&mut self.0.lock().unwrap_or_else(PoisonError::into_inner))
    }
}

/// What lasts from one term as leader to the next.
#[derive(Clone)]
pub struct Process {
    pub client: Client,
    pub options: Options,
    pub identity: String,
    pub egress: Egress,
    pub notifier: Notifier,
    pub totals: Totals,
    /// The present term's context, which ends with the term.
    pub term: Arc<Shared<Weak<Context>>>,
}

impl Process {
    fn at_work(&self) -> Option<Arc<Context>> {
        self.term.with(|term| term.upgrade()).filter(|context| context.has_listed.load(Ordering::Relaxed))
    }
}

pub struct Context {
    pub client: Client,
    pub options: Options,
    pub egress: Egress,
    pub notifier: Notifier,
    /// Of this process.
    pub identity: String,
    pub authority: Authority,
    pub documents: Documents,
    pub vault: Vault,
    pub states: States,
    pub locks: Locks,
    pub waker: Waker,
    pub backlog: Backlog,
    pub attendants: Attendants,
    pub interests: Interests,
    pub marks: Marks,
    pub metrics: Metrics,
    pub polls: Polls,
    pub slots: Slots,
    pub peers: Peers,
    /// Each finds what is wrong, if anything, unless an error of our own keeps it from asking.
    pub reviews: Errands<Result<Option<String>, String>>,
    pub health_checks: Errands<Result<Option<String>, String>>,
    /// The objects that have copied their namespace's NetworkPolicies since those last changed.
    pub policies_noted: Shared<HashSet<Key>>,
    /// The UIDs of pods that were deleted after their run, and have not yet gone. Their last moments are no news.
    pub discarded_pods: Shared<HashSet<String>>,
    /// Tells the sweep that an object has gone, whose copies of Secrets should not wait for the next round.
    pub departure: Notify,
    /// Whether the watch has listed every object.
    has_listed: AtomicBool,
}

impl Context {
    /// For the readers of something that has changed.
    fn wake_all(&self, keys: Vec<Key>) {
        match keys.len() > PASSES_AT_ONCE.into() {
            true => self.backlog.add(keys, Likelihood::Work),
            false => keys.iter().for_each(|key| self.waker.wake(key)),
        }
    }

    /// Drops all that is held in memory for an object.
    pub fn forget(&self, key: &Key) {
        self.attendants.dismiss(key);
        self.interests.replace(key, []);
        self.marks.age(key, None);
        self.metrics.forget(key);
        self.policies_noted.with(|noted| noted.remove(key));
        self.polls.forget(key);
        self.reviews.forget(key);
        self.health_checks.forget(key);
        self.slots.give_up(key);
    }
}

pub async fn run(process: Process) -> Result<()> {
    let Process { client, options, identity, egress, notifier, totals, term } = process;
    let secrets = Api::namespaced(client.clone(), &options.namespace);
    let (documents, vault) =
        (Documents(secrets.clone()), Vault::new(secrets.clone(), options.watch_label_selector.id()));
    let (waker, wakes) = unbounded();
    let waker = Waker(waker);
    let (objects, writer) = reflector::store();
    let context = Arc::new(Context {
        authority: Authority::load_or_create(&secrets, &options).await?,
        states: States { client: client.clone(), documents: documents.clone(), vault: vault.clone() },
        locks: Locks(client.clone()),
        slots: Slots::new(options.concurrent.get(), waker.clone()),
        backlog: Backlog::default(),
        attendants: Attendants::default(),
        interests: Interests::default(),
        marks: Marks::default(),
        metrics: Metrics::new(totals),
        has_listed: AtomicBool::new(false),
        peers: Peers(objects.clone()),
        policies_noted: Shared::default(),
        discarded_pods: Shared::default(),
        reviews: Errands::new(waker.clone()),
        health_checks: Errands::new(waker.clone()),
        departure: Notify::new(),
        polls: Polls::new(vault.clone(), egress.clone(), waker.clone()),
        client,
        options,
        egress,
        notifier,
        identity,
        documents,
        vault,
        waker,
    });
    term.with(|term| *term = Arc::downgrade(&context));
    // Runs that are under way count against the limit before any new one asks.
    sweep::pods(&context).await?;

    let passes = Controller::for_stream(watches::objects(Arc::clone(&context), writer), objects.clone())
        .with_config(controller::Config::default().concurrency(PASSES_AT_ONCE))
        .reconcile_on(wakes)
        .run(reconcile, |_, never, _| -> Action { match *never {} }, Arc::clone(&context))
        .for_each(|result| async move {
            if let Err(error) = result {
                debug!(%error, "a pass was skipped");
            }
        });
    let once_listed = async {
        let _ = objects.wait_until_ready().await;
        tokio::join!(context.backlog.work_off(&context.waker), sweep::forever(&context))
    };
    tokio::join!(passes, once_listed, watches::references(&context), context.authority.rotate_forever());
    Ok(())
}
