//! A fake runner, which keeps the contract of `runner.proto` over the fake cloud.

mod apply;
mod engine;
mod run;
mod service;
mod settings;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use belay_fake_api::Key;
use belay_proto::{Blob, Phase};
use bytes::Bytes;
use tokio::time::{Instant, sleep};

pub use self::run::{Run, own_place};
pub use self::service::Service;
pub use self::settings::{STATE_KEY_VARIABLE, backend_in_environment};
use crate::signal::Signal;
use crate::world::World;

/// The process in one pod.
pub struct Runner {
    world: Arc<World>,
    pub pod: Key,
    pub hostname: String,
    /// The UID of the Terraform object that the pod was made for.
    pub owner: String,
    /// The one in its image.
    pub engine: &'static str,
    grace: Duration,
    /// The backend that the environment selects.
    backend: Option<String>,
    pub process: Signal<Process>,
}

#[derive(Default)]
pub struct Process {
    pub exit_code: Option<i32>,
    /// Whether the node can be reached by nobody.
    pub is_cut_off: bool,
    /// Whether someone other than the controller has killed, deleted or cut off the pod.
    pub is_disturbed: bool,
    pub is_hung: bool,
    pub run: Option<Arc<Run>>,
    turn: u32,
    uploads: BTreeMap<Blob, Bytes>,
    previous_run_id: Option<String>,
    is_stopping: bool,
}

impl Runner {
    pub fn start(
        world: &Arc<World>,
        pod: Key,
        owner: &str,
        grace: Duration,
        engine: &'static str,
    ) -> Arc<Self> {
        let hostname = pod.name.clone();
        world.trace(format_args!("{hostname} is running"));
        Arc::new(Self {
            world: Arc::clone(world),
            backend: world
                .api
                .get(&pod)
                .and_then(|pod| backend_in_environment(&pod["spec"]["containers"][0])),
            pod,
            hostname,
            owner: owner.to_owned(),
            engine,
            grace,
            process: Signal::default(),
        })
    }

    pub fn run(&self) -> Option<Arc<Run>> {
        self.process.read(|process| process.run.clone())
    }

    pub fn phase(&self) -> Phase {
        self.run().map_or(Phase::Idle, |run| run.phase())
    }

    pub fn is_cut_off(&self) -> bool {
        self.process.read(|process| process.is_cut_off)
    }

    pub fn has_exited(&self) -> bool {
        self.process.read(|process| process.exit_code.is_some())
    }

    pub async fn exited(&self) -> i32 {
        self.process.wait_for(|process| process.exit_code).await
    }

    pub fn exit(&self, code: i32) {
        if !self.has_exited() {
            self.world.trace(format_args!("{} exits with {code}", self.hostname));
            self.process.update(|process| process.exit_code = Some(code));
        }
    }

    /// SIGTERM. A runner that has a run waits to be released.
    pub fn terminate(&self) {
        self.stop("the runner received SIGTERM", None);
        if self.run().is_none() {
            self.exit(0);
        }
    }

    /// A repeat can bring the deadline forward, and does nothing else.
    fn stop(&self, cause: &str, grace: Option<Duration>) {
        self.process.update(|process| process.is_stopping = true);
        let Some(run) = self.run() else { return };
        let deadline = Instant::now() + grace.unwrap_or(self.grace).min(self.grace);
        if run.state.read(|state| state.stop.is_none()) {
            self.world.trace(format_args!("{} stops, as {cause}", self.hostname));
            self.world.oracle().check_stop(&self.world, self, &run);
        }
        run.state.update(|state| {
            let (_, earlier) = state.stop.get_or_insert((cause.to_owned(), deadline));
            *earlier = deadline.min(*earlier);
        });
    }

    /// Goes on to the next turn, and exits if no run comes in `time`.
    fn stay(self: &Arc<Self>, run: &Run, time: Duration) {
        run.state.update(|state| state.is_released = true);
        let turn = self.process.update(|process| {
            process.run = None;
            process.previous_run_id = Some(run.id.clone());
            process.turn += 1;
            process.turn
        });
        let runner = Arc::clone(self);
        tokio::spawn(async move {
            sleep(time).await;
            if runner.process.read(|process| process.turn == turn && process.run.is_none()) {
                runner.exit(0);
            }
        });
    }
}
