//! A cluster, a runner and the controller's acts, as a model around the real decisions.

use std::collections::BTreeSet;
use std::time::Duration;

use belay_api::{Reason, Trigger};
use belay_proto::failure::Kind;
use belay_proto::{Failure, Phase, PlanSummary, RunResult, RunStatus, Stop};
use proptest::prelude::*;
use proptest::test_runner::TestRng;

use crate::decide::admission::{StateFacts, admit};
use crate::decide::approval::{Approval, plan_id};
use crate::decide::dependencies::Node;
use crate::decide::during_run::{self, Contact, PodFacts, PodState};
use crate::decide::placement::Surroundings;
use crate::decide::{Choice, Step, Wait, Wishes, between_runs, transition};
use crate::problem::Problem;
use crate::state::Holder;
use crate::store::record::{
    Inputs, KeptPod, Outcome, Parked, Pending, Placement, Purpose, Record, Run, Stage,
};
use crate::testing::{at, blob, live, name, neighbourhood, run, wishes};

const GRACE: i64 = 600;
/// Longer than every timeout and grace period together.
pub const AN_AGE: i64 = 24 * 3600;

/// What is wrong with the world. Each comes and goes by itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fault {
    NoSource,
    NoSecret,
    NoAccount,
    NoSlot,
    Locked,
    DependencyFails,
    HasDependant,
    Unschedulable,
    SlowStart,
    CutOff,
    EngineHangs,
    EngineFails,
    RunnerHangs,
    JournalUnstored,
    Drifts,
}

use Fault::*;

const FAULTS: [Fault; 15] = [
    NoSource,
    NoSecret,
    NoAccount,
    NoSlot,
    Locked,
    DependencyFails,
    HasDependant,
    Unschedulable,
    SlowStart,
    CutOff,
    EngineHangs,
    EngineFails,
    RunnerHangs,
    JournalUnstored,
    Drifts,
];

#[derive(Clone)]
struct Runner {
    state: PodState,
    is_deleted: bool,
    phase: Phase,
    since: i64,
    stopped_at: Option<i64>,
    result: Option<RunResult>,
}

#[derive(Clone)]
pub struct World {
    pub now: i64,
    pub wishes: Wishes,
    pub record: Record,
    pub faults: BTreeSet<Fault>,
    revision: u32,
    is_managed: bool,
    is_cloud: bool,
    pub is_terminating: bool,
    runner: Option<Runner>,
    reached_at: i64,
    marked_at: i64,
    runs: u32,
}

impl World {
    pub fn new(random: &mut TestRng) -> Self {
        let mut coin = || random.next_u32().is_multiple_of(2);
        Self {
            now: 0,
            wishes: Wishes { destroy_on_deletion: coin() || coin(), ..wishes() },
            record: Record::default(),
            faults: [Drifts].into(),
            revision: 0,
            is_managed: coin(),
            is_cloud: coin(),
            is_terminating: false,
            runner: None,
            reached_at: 0,
            marked_at: 0,
            runs: 0,
        }
    }

    fn has(&self, fault: Fault) -> bool {
        self.faults.contains(&fault)
    }

    pub fn decide(&self) -> Step {
        self.record.current.as_ref().map_or_else(|| self.between_runs(), |run| self.during_run(run))
    }

    fn inputs(&self) -> Inputs {
        let inputs = run(Stage::Launching).inputs;
        Inputs {
            fingerprint: self.revision.to_string(),
            location: inputs.location.clone().filter(|_| self.is_managed),
            ..inputs
        }
    }

    fn between_runs(&self) -> Step {
        let mut surroundings =
            Surroundings { namespace_is_terminating: self.is_terminating, ..Default::default() };
        for (fault, key) in [(NoSecret, "Secret/env"), (NoAccount, "ServiceAccount/cloud")] {
            match self.has(fault) {
                true => drop(surroundings.missing.insert(key.into())),
                false => drop(surroundings.found.insert(key.into(), String::new())),
            }
        }
        let dependency =
            Node { unready: self.has(DependencyFails).then(|| "Failed".into()), ..Node::default() };
        let mut neighbours = neighbourhood(&[("app", &["base"]), ("base", &[])], |_| dependency.clone());
        neighbours.dependants.extend(self.has(HasDependant).then(|| (name("top"), Node::default())));
        let Inputs { fingerprint, location, .. } = self.inputs();
        let live = match self.has(NoSource) {
            true => Err(Problem::new(Reason::ArtifactFailed, "gone")),
            false => Ok(between_runs::Live { fingerprint, location, ..live() }),
        };
        let (wishes, record, now) = (&self.wishes, &self.record, at(self.now));
        let facts = between_runs::Facts {
            wishes,
            record,
            live,
            surroundings,
            neighbours,
            state_is_empty: false,
            state_users: Vec::new(),
            may_break_glass: false,
            outputs_are_gone: false,
            now,
        };
        match between_runs::choose(&facts) {
            Step::Begin(intent) if self.is_managed => {
                let state =
                    StateFacts { lock: self.has(Locked).then(Holder::default), ..StateFacts::default() };
                admit(intent.clone(), intent.location.unwrap(), &state, wishes, record)
            }
            step => step,
        }
    }

    fn during_run(&self, run: &Run) -> Step {
        let since = |then: i64| Duration::from_secs((self.now - then).unsigned_abs());
        let runner = self.runner.as_ref();
        let contact = match runner.filter(|runner| runner.state == PodState::Running && !self.has(CutOff)) {
            Some(runner) => {
                let left = |stopped_at| Duration::from_secs(GRACE as u64).saturating_sub(since(stopped_at));
                let status = RunStatus {
                    phase: runner.phase.into(),
                    phase_millis: since(runner.since).as_millis() as u64,
                    stop: runner.stopped_at.map(|at| Stop {
                        cause: "why".into(),
                        remaining_millis: left(at).as_millis() as u64,
                    }),
                    plan: Some(PlanSummary::default()),
                    result: runner.result.clone(),
                    ..RunStatus::default()
                };
                Contact::Reached {
                    status: Box::new(status),
                    lock: None,
                    journal_is_stored: !self.has(JournalUnstored),
                }
            }
            None => Contact::Silent { lasting: since(self.reached_at), error: "silent".into() },
        };
        let state = runner.map_or(PodState::Absent, |runner| runner.state.clone());
        during_run::decide(&during_run::Facts {
            wishes: &self.wishes,
            run,
            pod: PodFacts {
                state,
                is_deleted: runner.is_some_and(|it| it.is_deleted),
                shortened_grace: None,
                eviction: None,
                lost_node: None,
            },
            contact,
            recovery_is_given_up: self.record.wreck.as_ref().is_some_and(|wreck| self.wishes.skips(wreck)),
            marked_for: run.takeover_mark.as_ref().map(|_| since(self.marked_at)),
            creation_timeout: Duration::from_secs(300),
            now: at(self.now),
        })
    }

    /// Returns what the object waits for, or nothing once it is gone.
    pub fn pass(&mut self) -> Option<Wait> {
        let mut steps = Vec::new();
        while steps.len() < 16 {
            match self.decide() {
                Step::Wait(wait) => return Some(wait),
                Step::LetGo => return None,
                Step::Begin(intent) if self.has(NoSlot) => return Some(Wait::Queued(intent.trigger, 1)),
                step => {
                    steps.push(step.clone());
                    self.act(step);
                }
            }
        }
        panic!("a pass goes round in circles: {steps:#?}");
    }

    fn act(&mut self, step: Step) {
        let now = self.now;
        let Some(mut run) = self.record.current.take() else { return self.act_between_runs(step) };
        let mut enter =
            |phase| self.runner.iter_mut().for_each(|runner| (runner.phase, runner.since) = (phase, now));
        match step {
            Step::CreatePod => {
                let (state, phase) = (PodState::Starting, Phase::Idle);
                self.runner = Some(Runner {
                    state,
                    is_deleted: false,
                    phase,
                    since: now,
                    stopped_at: None,
                    result: None,
                });
            }
            Step::Start => {
                enter(Phase::Initializing);
                run.stage = Stage::Started;
                let cloud_identity = self.is_cloud.then(|| "a role".to_owned());
                run.inputs.references = ["Secret/env".into(), "ServiceAccount/cloud".into()].into();
                run.inputs.pod = Some(KeptPod {
                    blob: blob(),
                    credentials: String::new(),
                    service_account: Some("cloud".into()),
                    cloud_identity,
                });
            }
            Step::PermitApply(_) => {
                enter(Phase::Applying);
                assert!(matches!(run.purpose, Purpose::Apply | Purpose::Destroy));
                if run.purpose == Purpose::Apply && self.wishes.approval != Approval::Auto {
                    let Pending { run: planned, .. } = self.record.pending.as_ref().unwrap();
                    assert_eq!(
                        (self.wishes.approval.text(), &planned.inputs.fingerprint),
                        (&*plan_id(planned), &run.inputs.fingerprint)
                    );
                }
                transition::spend(&mut self.record, plan_id(&run), &self.wishes);
                assert!(!(run.purpose == Purpose::Destroy && self.wishes.abandoned));
                (run.stage, run.plan) = (Stage::Applying, Some(blob()));
            }
            Step::Park(_) => {
                enter(Phase::Finished);
                self.runner.as_mut().unwrap().result = Some(RunResult::default());
                let approval = self.wishes.approval.text().to_owned();
                run.parked =
                    Some(Parked { plan: blob(), folders: Vec::new(), state_version: None, approval });
                run.changes = Some(Default::default());
            }
            Step::Halt(problem) => run.halt = Some(problem),
            Step::Cancel { .. } => self.runner.as_mut().unwrap().stopped_at = Some(now),
            Step::KillPod => self.runner.as_mut().unwrap().is_deleted = true,
            Step::MarkForTakeover => (run.takeover_mark, self.marked_at) = (Some("mark".into()), now),
            Step::Reinstate => run.takeover_mark = None,
            Step::End(verdict) => {
                run.stage = Stage::Ended(transition::outcome_without_result(&run, verdict, at(now)))
            }
            Step::Collect(status, _) => {
                let result = status.result.unwrap();
                let verdict = transition::verdict_of(&run, &self.wishes, &result, None, None);
                let RunResult { needs_recovery, applied, .. } = result;
                run.stage = Stage::Ended(Outcome {
                    at: at(now),
                    verdict,
                    needs_recovery,
                    applied,
                    errored_state: None,
                    left_changes: run.parked.is_some(),
                });
            }
            Step::CleanUp => {
                (self.record.current, self.runner) = (Some(run), None);
                return transition::retire(&mut self.record);
            }
            other => panic!("{other:?} during a run"),
        }
        self.record.current = Some(run);
    }

    fn act_between_runs(&mut self, step: Step) {
        let intent = match step {
            Step::Begin(intent) => intent,
            Step::SkipRecovery => return transition::skip_recovery(&mut self.record),
            Step::DropPlan | Step::CompareCode => return self.record.pending = None,
            other => panic!("{other:?} between runs"),
        };
        let inputs = match intent.inputs {
            Choice::Live => self.inputs(),
            Choice::Stored(inputs) | Choice::StoredWithLiveCredentials(inputs) => *inputs,
        };
        let touches_the_cloud = intent.purpose == Purpose::Destroy || !self.is_managed;
        let goes_without_identity = match intent.placement {
            Placement::Live => false,
            Placement::Copy => self.has(NoAccount),
            Placement::Rescue => true,
        };
        assert!(
            !(self.is_cloud && touches_the_cloud && goes_without_identity),
            "a pod would run as the node"
        );
        assert!(
            intent.purpose != Purpose::Destroy || !(self.wishes.is_plan_only() || self.has(HasDependant))
        );
        assert_eq!(intent.placement == Placement::Rescue, self.is_terminating);
        (self.runs, self.reached_at) = (self.runs + 1, self.now);
        self.record.current = Some(Run {
            id: self.runs.to_string(),
            name: format!("app-{}", self.runs),
            purpose: intent.purpose,
            trigger: intent.trigger,
            generation: self.wishes.generation,
            created_at: at(self.now),
            inputs,
            placement: intent.placement,
            saw: intent.saw,
            ..run(Stage::Launching)
        });
    }

    /// Time passes, and the pod gets as much further as the faults let it.
    pub fn tick(&mut self, seconds: i64) {
        self.now += seconds;
        let (Some(mut runner), Some(run)) = (self.runner.take(), &self.record.current) else { return };
        let lacks = run.placement == Placement::Live && (self.has(NoSecret) || self.has(NoAccount));
        let before = runner.phase;
        match runner.state {
            _ if runner.is_deleted => runner.state = PodState::Ended("killed".into()),
            PodState::Ended(_) => {}
            PodState::Running => self.work(&mut runner, run),
            _ if self.has(Unschedulable) => runner.state = PodState::Delayed("no node".into()),
            _ if self.has(SlowStart) => runner.state = PodState::Slow("pulling".into()),
            _ if lacks => runner.state = PodState::Lacking("not found".into()),
            _ => runner.state = PodState::Running,
        }
        runner.since = if runner.phase == before { runner.since } else { self.now };
        if runner.state == PodState::Running && !self.has(CutOff) {
            self.reached_at = self.now;
        }
        self.runner = Some(runner);
    }

    fn work(&self, runner: &mut Runner, run: &Run) {
        let (purpose, is_approved) = (run.purpose, run.trigger == Trigger::Approval);
        let was_applying = runner.phase == Phase::Applying;
        let failure = match runner.phase {
            Phase::Idle | Phase::Finished => return,
            _ if self.has(RunnerHangs) => return,
            _ if runner.stopped_at.is_some() => Some(Kind::Stopped),
            Phase::AwaitingApply => return,
            _ if self.has(EngineHangs) => return,
            _ if self.has(EngineFails) => Some(Kind::Init),
            Phase::Initializing
                if is_approved
                    || purpose == Purpose::Destroy
                    || (purpose == Purpose::Apply && self.has(Drifts)) =>
            {
                return runner.phase = Phase::AwaitingApply;
            }
            _ => None,
        };
        runner.phase = Phase::Finished;
        runner.result = Some(RunResult {
            applied: was_applying && failure.is_none(),
            needs_recovery: failure.is_some()
                && (purpose == Purpose::Recover || (was_applying && self.has(EngineHangs))),
            failure: failure.map(|kind| Failure { kind: kind.into(), message: "why".into() }),
            ..RunResult::default()
        });
    }

    pub fn disturb(&mut self, random: &mut TestRng) {
        let (kind, detail) = (random.next_u32() % 100, random.next_u32() as usize);
        let wishes = &mut self.wishes;
        match kind {
            0..14 => drop(self.faults.insert(FAULTS[detail % FAULTS.len()])),
            14..24 => self.faults.retain(|fault| (*fault as usize + detail).is_multiple_of(3)),
            24..27 => self.revision += 1,
            27..30 => {
                self.runner.iter_mut().for_each(|runner| runner.state = PodState::Ended("OOMKilled".into()))
            }
            30..32 => wishes.cancelled_run = Some(format!("app-{}", self.runs)),
            32 => (wishes.suspended, wishes.generation) = (!wishes.suspended, wishes.generation + 1),
            33 => {
                (wishes.purpose, wishes.generation) =
                    ([Purpose::Apply, Purpose::Plan, Purpose::Report][detail % 3], wishes.generation + 1)
            }
            34..36 if !wishes.deleting => {
                (wishes.deleting, wishes.generation) = (true, wishes.generation + 1)
            }
            36 => self.is_terminating = true,
            37 => wishes.abandoned = wishes.deleting,
            45 => {
                (wishes.approval, wishes.generation) =
                    (Approval::parse(["", "auto"][detail % 2]), wishes.generation + 1)
            }
            46..56 => self.approve(),
            38..45 => self.tick([30, 400, AN_AGE][detail % 3]),
            _ => self.tick(1),
        }
    }

    pub fn approve(&mut self) {
        if let Some(pending) = &self.record.pending {
            self.wishes.approval = Approval::parse(&plan_id(&pending.run));
            self.wishes.generation += 1;
        }
    }
}
