//! The course of a run: init, and then a plan or one of the commands on a state.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use belay_proto::event::Detail;
use belay_proto::failure::Kind;
use belay_proto::run_spec::{Backend, Readable, Review};
use belay_proto::{Blob, Failure, Inventory, LockInfo, LockStatus, Notice, Phase, RunResult, StateIdentity};
use bytes::Bytes;
use tokio::time::sleep;

use super::run::RunState;
use super::settings::apply_targets;
use super::{Run, Runner};
use crate::module::{Inputs, Plan, State};
use crate::signal::unless;
use crate::world::World;

const INIT_TIME: Duration = Duration::from_millis(100);
const PLAN_TIME: Duration = Duration::from_millis(400);
/// How long a person works in a run that is held.
const HOLD_TIME: Duration = Duration::from_secs(3);

pub struct Engine<'a> {
    pub world: &'a World,
    pub runner: &'a Runner,
    pub run: &'a Arc<Run>,
    pub uploads: BTreeMap<Blob, Bytes>,
    /// Of the user's own backend.
    pub place: Option<String>,
    /// As the run last saw it.
    pub state: State,
    pub result: RunResult,
}

pub fn failure(kind: Kind, message: impl Into<String>) -> Failure {
    Failure { kind: kind.into(), message: message.into() }
}

pub async fn execute(runner: Arc<Runner>, run: Arc<Run>, uploads: BTreeMap<Blob, Bytes>) {
    let world = &runner.world;
    world.oracle().note_start(world, &runner, &run);
    let mut engine = Engine {
        world,
        runner: &runner,
        run: &run,
        uploads,
        place: run.own_place(),
        state: State::default(),
        result: RunResult::default(),
    };
    let ended = runner.process.until(|process| process.exit_code.is_some() || process.is_hung);
    let Some(outcome) = unless(ended, unless(run.engine_killed(), engine.work())).await else {
        return;
    };
    engine.finish(outcome);
}

impl Engine<'_> {
    async fn work(&mut self) -> Result<(), Failure> {
        let spec = &self.run.spec;
        self.initialize().await?;
        self.check_engine()?;
        if let Some(recovery) = &spec.recovery {
            return self.recover(recovery).await;
        }
        if !spec.hold_file.is_empty() {
            self.run.enter(Phase::Held);
            self.spend(HOLD_TIME).await?;
            return Err(failure(Kind::Held, "The run was held, and has been let go."));
        }
        if spec.push_state {
            return self.push_state().await;
        }
        self.check_state()?;
        if spec.pull_state {
            self.run.offer(
                Blob::PulledState,
                if self.state.exists() { self.state.to_file() } else { Bytes::new() },
            );
            return Ok(());
        }
        let plan = self.plan().await?;
        self.review(&plan).await?;
        if plan.changes.is_empty() {
            self.world.oracle().note_completion(self.run, &plan);
        }
        if spec.plan_only {
            return Ok(());
        }
        if !plan.changes.is_empty() {
            self.world.oracle().note_plan(self.run);
            self.run.enter(Phase::AwaitingApply);
            if !self.wait_for(|state| state.is_permitted).await? {
                return Ok(());
            }
            self.apply(&plan).await?;
            self.world.oracle().note_completion(self.run, &plan);
        }
        if !spec.destroy {
            self.run.enter(Phase::ReadingOutputs);
            self.offer_outputs();
        }
        Ok(())
    }

    fn check_engine(&self) -> Result<(), Failure> {
        let (engine, mut registry) = (self.runner.engine, self.world.registry.lock());
        registry.runs.insert(self.run.id.clone(), engine);
        self.run.state.update(|state| {
            state.status.engine = engine.to_owned();
            if !engine.contains(" 1.") {
                state.status.unsupported_engines = vec![format!("{engine} is newer than Belay knows.")];
            }
        });
        if self.run.spec.recovery.is_some() && registry.broken.contains(engine) {
            return Err(failure(Kind::Init, "The engine is broken."));
        }
        if self.run.spec.apply_saved {
            let saved: Plan = serde_json::from_slice(&self.uploads[&Blob::Plan]).unwrap();
            if registry.runs[&saved.run_id] != engine {
                return Err(failure(Kind::Superseded, "Another engine has made the plan."));
            }
        }
        Ok(())
    }

    /// An output is sensitive if its name says so, or if its value is one that the run redacts.
    fn offer_outputs(&self) {
        let mut outputs = self.state.outputs_json();
        for (name, output) in outputs.as_object_mut().unwrap() {
            if !name.contains("password") && !self.run.spec.secrets.iter().any(|it| output["value"] == *it) {
                output["non_sensitive"] = true.into();
            }
        }
        self.run.offer(Blob::Outputs, outputs.to_string());
    }

    /// The real runner reads the state before a plan, after an apply that was not stopped, and after it has recovered
    /// the user's own backend.
    fn knows_outputs(&self) -> bool {
        let failure = self.result.failure.as_ref().map(Failure::kind);
        let (has_read, has_applied) = self.run.state.read(|run| {
            (run.status.state_version.is_some() || self.state.exists(), run.is_permitted == Some(true))
        });
        match failure {
            _ if self.result.needs_recovery || !has_read => false,
            _ if self.run.spec.recovery.is_some() => self.place.is_some(),
            Some(kind) if has_applied => kind == Kind::Apply,
            _ => true,
        }
    }

    async fn initialize(&mut self) -> Result<(), Failure> {
        self.wait_for(|state| state.has_lease().then_some(())).await?;
        self.world.oracle().check_first_lease(self.world, self.run);
        self.run.enter(Phase::Initializing);
        self.spend(INIT_TIME).await?;
        match self.run.spec.backend.as_ref().unwrap() {
            Backend::Managed(managed) => {
                let lock = managed.lock.clone().unwrap_or_default();
                let is_locked_out = lock.other_holder().is_some() && !self.run.spec.plan_without_lock;
                self.run.state.update(|state| state.lock = lock);
                if is_locked_out {
                    return Err(failure(Kind::Locked, "The state is locked."));
                }
                self.state =
                    self.uploads.get(&Blob::State).map(|file| State::parse(file)).unwrap_or_default();
            }
            Backend::Own(own) => {
                let place = self.place.clone().unwrap();
                let identity = StateIdentity { id: place.clone(), description: place.clone() };
                self.run.state.update(|state| state.status.state_identity = Some(identity));
                if own.expected_identity.as_ref().is_some_and(|expected| expected.id != place) {
                    return Err(failure(Kind::StateMismatch, "The settings lead to another state."));
                }
            }
        }
        Ok(())
    }

    fn check_state(&mut self) -> Result<(), Failure> {
        self.read_state();
        let Some(Backend::Own(own)) = &self.run.spec.backend else { return Ok(()) };
        if own.expected_state.as_ref().is_some_and(|expected| !self.state.version().descends_from(expected)) {
            return Err(failure(
                Kind::StateMismatch,
                "The backend's state does not descend from the expected one.",
            ));
        }
        Ok(())
    }

    async fn plan(&mut self) -> Result<Plan, Failure> {
        let spec = &self.run.spec;
        self.run.enter(Phase::Planning);
        if !spec.plan_without_lock {
            self.lock()?;
        }
        let base = self.stored_state();
        let inputs = Inputs::unpack(&self.uploads[&Blob::Source], &self.uploads[&Blob::Variables]);
        let fresh = Plan::make(&self.run.id, inputs, spec.destroy, base, &self.world.cloud.lock());
        self.spend(PLAN_TIME).await?;
        self.unlock();
        let mut plan = fresh.map_err(|message| failure(Kind::Plan, message))?;
        let left = apply_targets(&mut plan, &spec.targets);
        self.run.state.update(|state| state.status.left_by_targets = left);
        if spec.apply_saved {
            let saved: Plan = serde_json::from_slice(&self.uploads[&Blob::Plan]).unwrap();
            if spec.confirm_saved && saved.changes != plan.changes {
                return Err(failure(Kind::Superseded, "A new plan has other changes."));
            }
            plan = saved;
        }
        self.world.trace(format_args!("{} plans {plan}", self.runner.hostname));
        if !plan.changes.is_empty() {
            self.run.offer(Blob::Plan, serde_json::to_vec(&plan).unwrap());
            if spec.text_plan {
                self.run.offer(Blob::TextPlan, plan.to_string());
                self.run.offer(Blob::PlanModel, serde_json::to_vec(&plan.changes).unwrap());
            }
        }
        if spec.readable() != Readable::Unspecified {
            self.run.offer(Blob::ReadablePlan, plan.to_string());
        }
        self.run.state.update(|state| {
            state.status.plan = Some(plan.summary());
            state.status.plan_report = Some(plan.report(!spec.targets.is_empty()));
            state.status.module_folders = vec![String::new()];
            state.status.file_use = Some(Default::default());
        });
        Ok(plan)
    }

    async fn review(&self, plan: &Plan) -> Result<(), Failure> {
        let review = self.run.spec.review();
        if review == Review::Unspecified || (review == Review::Changes && plan.changes.is_empty()) {
            return Ok(());
        }
        self.run.offer(Blob::JsonPlan, serde_json::to_vec(plan).unwrap());
        self.run.enter(Phase::AwaitingReview);
        let refusal = self.wait_for(|state| state.refusal.clone()).await?;
        if refusal.is_empty() { Ok(()) } else { Err(failure(Kind::Refused, refusal)) }
    }

    async fn push_state(&mut self) -> Result<(), Failure> {
        let pushed = State::parse(&self.uploads[&Blob::State]);
        self.lock()?;
        self.spend(INIT_TIME).await?;
        self.read_state();
        if self.state.resources.is_empty() {
            self.write_state(pushed);
        } else if !self.state.version().descends_from(&pushed.version()) {
            return Err(failure(Kind::StateMismatch, "The backend has another state with resources."));
        }
        Ok(())
    }

    /// `outcome` is absent if the engine was killed.
    fn finish(mut self, outcome: Option<Result<(), Failure>>) {
        let has_journal = self.run.state.read(|state| !state.journal.is_empty());
        if outcome.is_some() {
            self.unlock();
        } else {
            self.result.needs_recovery = self.place.is_some() || has_journal;
        }
        let killed = || Err(self.stopped().unwrap_or(failure(Kind::Apply, "The engine was killed.")));
        self.result.failure = outcome.unwrap_or_else(killed).err();
        self.result.needs_recovery |= self.run.spec.recovery.is_some() && self.result.failure.is_some();
        if self.knows_outputs() {
            self.offer_outputs();
        }
        self.result.inventory = self.run.spec.inventory.then(Inventory::default);
        let failure = self.result.failure.as_ref().map(Failure::kind);
        self.world.trace(format_args!("{} finishes, with failure {failure:?}", self.runner.hostname));
        self.run.state.update(|state| {
            self.result.journal_length = state.journal.len() as u64;
            self.result.blobs = state.blobs.keys().map(|blob| i32::from(*blob)).collect();
            state.status.result = Some(self.result);
        });
        self.run.enter(Phase::Finished);
    }

    /// Takes `time`, and then for as long as the run is frozen.
    pub async fn spend(&self, time: Duration) -> Result<(), Failure> {
        sleep(time).await;
        self.wait_for(|state| state.has_lease().then_some(())).await
    }

    /// Fails if the run is stopped.
    pub async fn wait_for<T>(&self, find: impl Fn(&RunState) -> Option<T>) -> Result<T, Failure> {
        let found =
            unless(self.run.state.until(|state| state.stop.is_some()), self.run.state.wait_for(find)).await;
        found.ok_or_else(|| self.stopped().unwrap())
    }

    fn stopped(&self) -> Option<Failure> {
        self.run.status().stop.map(|stop| failure(Kind::Stopped, format!("Stopped, as {}.", stop.cause)))
    }
}

/// The state and its lock. Under managed state these do nothing, but for the copy that the run hands over.
impl Engine<'_> {
    pub fn stored_state(&self) -> State {
        match &self.place {
            Some(place) => self.world.cloud.lock().backend(place).state.clone(),
            None => self.state.clone(),
        }
    }

    pub fn read_state(&mut self) {
        self.state = self.stored_state();
        if self.place.is_some() {
            self.run.state.update(|run| {
                run.status.state_version = Some(self.state.version());
                run.status.state_is_blank = !self.state.exists();
                run.status.state_is_empty = self.state.resources.is_empty();
            });
        }
    }

    pub fn write_state(&mut self, state: State) {
        self.world.trace(format_args!("{} writes {state:?}", self.runner.hostname));
        match &self.place {
            Some(place) => self.world.cloud.lock().backend(place).state = state,
            None => {
                self.run.offer(Blob::State, state.to_file());
                self.state = state;
            }
        }
        self.read_state();
    }

    pub fn lock(&self) -> Result<(), Failure> {
        let Some(place) = &self.place else { return Ok(()) };
        let mut cloud = self.world.cloud.lock();
        let backend = cloud.backend(place);
        if backend.forbids_locking {
            return Err(failure(Kind::Plan, "The credentials may not lock the state."));
        }
        if backend.lose_grant(&self.runner.hostname) {
            return Err(failure(Kind::Plan, "The request for the lock got no answer."));
        }
        let hides_hosts = backend.hides_hosts;
        let who = if hides_hosts { "jane".to_owned() } else { format!("runner@{}", self.runner.hostname) };
        let ours = LockInfo { id: self.lock_id(), who, ..LockInfo::default() };
        let holder = backend.lock.get_or_insert(ours).clone();
        drop(cloud);
        if holder.id == self.lock_id() {
            return Ok(());
        }
        self.run.state.update(|state| state.lock = LockStatus::held_by_another(holder));
        Err(failure(Kind::Locked, "The state is locked."))
    }

    /// Call this under the lock.
    pub async fn hand_over_lock_id(&self) -> Result<(), Failure> {
        if !self.place.as_ref().is_some_and(|place| self.world.cloud.lock().backend(place).hides_hosts) {
            return Ok(());
        }
        self.run.state.update(|state| state.status.lock_id_to_store = self.lock_id());
        self.run.log("Storing the lock's id", Detail::Notice(Notice { awaits_controller: true }));
        self.wait_for(|state| state.status.lock_id_to_store.is_empty().then_some(())).await
    }

    fn unlock(&self) {
        if let Some(place) = &self.place {
            self.world.cloud.lock().backend(place).lock.take_if(|lock| lock.id == self.lock_id());
        }
    }

    fn lock_id(&self) -> String {
        format!("lock-{:.8}", self.run.id)
    }
}
