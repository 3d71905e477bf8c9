//! All that surrounds the controller in one simulation, and the function that runs one.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;
use std::net::IpAddr;
use std::ops::Range;
use std::sync::{Arc, Once};
use std::thread;
use std::time::Duration;

use belay_core::SafetyRule;
use belay_fake_api::{FakeApi, Key};
use belay_store::Clock;
use parking_lot::{Mutex, MutexGuard};
use serde_json::json;
use tokio::time::{Instant, sleep};

use crate::cloud::Cloud;
use crate::controller::{Controller, SYSTEM_NAMESPACE, start_controller};
use crate::kubelet;
use crate::network::{Faults, Sequencer};
use crate::oracle::Oracle;
use crate::registry::Registry;
use crate::runner::Runner;
use crate::signal::{Signal, unless};

/// A debug build keeps several copies of the controller's large futures on the stack.
const STACK_BYTES: usize = 32 << 20;
const POLL_PERIOD: Duration = Duration::from_millis(100);
/// Longer than any deadline of the controller's, and shorter than the objects' usual interval.
pub const WAIT_LIMIT: Duration = Duration::from_mins(15);

thread_local! {
    /// tokio hides the panic of a spawned task from the test.
    static PANIC: RefCell<Option<String>> = const { RefCell::new(None) };
}

#[derive(Clone, Copy, Default)]
pub struct Setup {
    pub seed: u64,
    pub disabled_rule: Option<SafetyRule>,
    /// Whether the trace also has the controller's reads and its log.
    pub is_verbose: bool,
}

pub struct World {
    pub setup: Setup,
    pub clock: Clock,
    pub api: FakeApi,
    pub sequencer: Sequencer,
    pub faults: Mutex<Faults>,
    pub cloud: Mutex<Cloud>,
    pub registry: Mutex<Registry>,
    pub oracle: Mutex<Oracle>,
    pub runners: Mutex<BTreeMap<IpAddr, Arc<Runner>>>,
    pub controllers: Mutex<Vec<Arc<Controller>>>,
    /// More flags for the controllers that start from now on.
    pub flags: Mutex<Vec<&'static str>>,
    pub effects: Mutex<BTreeSet<&'static str>>,
    random: Mutex<fastrand::Rng>,
    began: Instant,
    trace: Mutex<Vec<String>>,
    violation: Signal<Option<String>>,
}

pub struct Report {
    pub violation: Option<String>,
    pub trace: Vec<String>,
    pub effects: BTreeSet<&'static str>,
}

impl Report {
    pub fn assert_passed(&self) {
        if let Some(violation) = &self.violation {
            panic!("{}\n\n{violation}", self.trace.join("\n"));
        }
    }
}

/// Starts a cluster with one controller, and runs `script` until it ends or a promise is broken.
pub fn simulate(setup: Setup, script: impl AsyncFnOnce(&Arc<World>) + Send) -> Report {
    let thread = thread::Builder::new().stack_size(STACK_BYTES);
    thread::scope(|scope| thread.spawn_scoped(scope, || run(setup, script)).unwrap().join().unwrap())
}

fn run(setup: Setup, script: impl AsyncFnOnce(&Arc<World>)) -> Report {
    record_panics();
    // The controller's backoff takes its jitter from this thread's generator.
    fastrand::seed(setup.seed);
    let runtime =
        tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
    let world = runtime.block_on(async {
        let world = Arc::new(World::new(setup));
        let _log = setup.is_verbose.then(|| crate::controller::log_to_trace(&world));
        world.api.create(&Key::namespace(SYSTEM_NAMESPACE), json!({})).unwrap();
        tokio::spawn(world.api.clone().run_control_plane());
        tokio::spawn(Sequencer::run(Arc::clone(&world)));
        tokio::spawn(kubelet::run(Arc::clone(&world)));
        start_controller(&world);
        unless(world.violation.until(Option::is_some), script(&world)).await;
        world
    });
    // Each runner holds the world.
    world.runners.lock().clear();
    Report {
        violation: PANIC.take().or(world.violation.read(Clone::clone)),
        trace: std::mem::take(&mut world.trace.lock()),
        effects: world.effects.lock().clone(),
    }
}

fn record_panics() {
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let print = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            PANIC.set(Some(panic.to_string()));
            print(panic);
        }));
    });
}

impl World {
    fn new(setup: Setup) -> Self {
        let clock = Clock::paused("2030-01-01T00:00:00Z".parse().unwrap());
        Self {
            setup,
            clock,
            api: FakeApi::new(move || clock.now()),
            sequencer: Sequencer::default(),
            faults: Mutex::default(),
            cloud: Mutex::default(),
            registry: Mutex::default(),
            oracle: Mutex::default(),
            runners: Mutex::default(),
            controllers: Mutex::default(),
            flags: Mutex::default(),
            effects: Mutex::default(),
            random: Mutex::new(fastrand::Rng::with_seed(setup.seed)),
            began: Instant::now(),
            trace: Mutex::default(),
            violation: Signal::default(),
        }
    }

    /// The oracle, once it has seen all changes so far.
    pub fn oracle(&self) -> MutexGuard<'_, Oracle> {
        let mut oracle = self.oracle.lock();
        oracle.observe(self);
        oracle
    }

    pub fn trace(&self, line: impl Display) {
        self.trace.lock().push(format!("{:9.3} {line}", self.began.elapsed().as_secs_f64()));
    }

    /// Ends the simulation. The first violation is the one that is reported.
    pub fn fail(&self, violation: impl Display) {
        self.trace(format_args!("VIOLATION: {violation}"));
        self.violation.update(|first| _ = first.get_or_insert_with(|| violation.to_string()));
    }

    pub fn require(&self, holds: bool, claim: impl Display) {
        if !holds {
            self.fail(format_args!("it is not true that {claim}"));
        }
    }

    /// Fails the simulation unless `find` soon finds something.
    pub async fn wait_for<T>(&self, claim: impl Display, mut find: impl FnMut() -> Option<T>) -> T {
        let deadline = Instant::now() + WAIT_LIMIT;
        while Instant::now() < deadline {
            if let Some(found) = find() {
                return found;
            }
            sleep(POLL_PERIOD).await;
        }
        self.fail(format_args!("it never became true that {claim}"));
        std::future::pending().await
    }

    pub async fn until(&self, claim: impl Display, mut holds: impl FnMut() -> bool) {
        self.wait_for(claim, || holds().then_some(())).await;
    }

    pub fn number(&self, range: Range<u64>) -> u64 {
        self.random.lock().u64(range)
    }

    pub fn one_in(&self, times: u64) -> bool {
        self.number(0..times) == 0
    }

    pub fn millis(&self, range: Range<u64>) -> Duration {
        Duration::from_millis(self.number(range))
    }

    pub fn choose<T: Clone>(&self, choices: &[T]) -> Option<T> {
        self.random.lock().choice(choices).cloned()
    }
}
