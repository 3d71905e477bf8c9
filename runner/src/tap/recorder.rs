//! Writes the journal of one apply, and decides when a call and its answer may be forwarded.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use super::pairing::{Answer, EngineEvent, Pairing};
use super::wire::ApplyCall;
use crate::journal::{Entry, History, Journal, Outcome};
use crate::log::Log;
use crate::plan::SavedPlan;
use crate::process::{ShutdownStage, Supervisor};
use crate::step::{Action, ApplyEvent};

/// How long a stopping run waits for a result to be stored, before it relies on the engine to save the state.
const STORE_TIMEOUT_WHILE_STOPPING: Duration = Duration::from_secs(2);
/// The engine can omit an event. Continuing after this timeout is safe, because an ambiguous answer stays unpaired.
const PAIRING_TIMEOUT: Duration = Duration::from_secs(30);
/// A held call is refused only once the engine has stopped scheduling. Otherwise the engine would just send the next
/// call.
const INTERRUPT_TIMEOUT: Duration = Duration::from_secs(1);

pub struct Recorder {
    state: watch::Sender<RecorderState>,
    /// The resource types for which the plan marks any value as sensitive.
    marked_types: HashSet<String>,
    journal: Journal,
    supervisor: Arc<Supervisor>,
    log: Log,
    protected: bool,
    next_call: AtomicU64,
}

struct RecorderState {
    pairing: Pairing,
    history: History,
    journal: Journal,
    engine_is_stopping: bool,
    warned_of_unstored: bool,
}

impl RecorderState {
    fn write(&mut self, entry: Entry) {
        self.journal.append(&entry);
        self.history.add(entry);
    }

    fn pair_by_event(&mut self, address: &str, action: Action, event: &EngineEvent) {
        if let Some((call, step)) = self.pairing.pair_by_event(address, action, event) {
            self.write(Entry::Paired { call, step });
        }
    }

    fn pair_if_unambiguous(&mut self, call: u64) {
        if let Some(step) = self.pairing.pair_if_unambiguous(call) {
            self.write(Entry::Paired { call, step });
        }
    }

    /// Returns false if this was already recorded.
    fn cut_off(&mut self) -> bool {
        let is_new = !self.history.cut_off;
        if is_new {
            self.write(Entry::CutOff);
        }
        is_new
    }
}

impl Recorder {
    pub fn new(
        plan: Arc<SavedPlan>,
        protected: bool,
        journal: Journal,
        supervisor: Arc<Supervisor>,
        log: Log,
    ) -> Self {
        // These change something without a provider call, so the engine's announcement is the only sign of them.
        let bypasses_tap =
            plan.changes.values().flatten().any(|it| it.is_built_in() || it.provisions_on(Action::Delete));
        journal.set_calls_wait(protected && !bypasses_tap);
        let state = watch::Sender::new(RecorderState {
            pairing: Pairing::new(Arc::clone(&plan)),
            history: History::default(),
            journal: journal.clone(),
            engine_is_stopping: false,
            warned_of_unstored: false,
        });
        let marked = plan.changes.values().flatten().filter(|change| !change.sensitive_paths.is_empty());
        let marked_types = marked.map(|change| change.address.type_name.clone()).collect();
        Self { state, marked_types, journal, supervisor, log, protected, next_call: AtomicU64::new(0) }
    }

    pub fn observe(&self, apply_event: ApplyEvent) {
        self.update(|state| match apply_event {
            ApplyEvent::Started { address, action, id } => {
                state.pairing.start(&address, action, self.supervisor.stop.current().is_some());
                state.write(Entry::Started { address, action, id });
            }
            ApplyEvent::Provisioning { address } => {
                state.pair_by_event(&address, Action::Create, &EngineEvent::Provisioning)
            }
            ApplyEvent::Ended { address, action, succeeded, id } => {
                if !self.protected && self.supervisor.shutdown.has_reached(ShutdownStage::Interrupt) {
                    state.cut_off();
                }
                let event = if succeeded {
                    EngineEvent::Succeeded { id: id.as_deref() }
                } else {
                    EngineEvent::Failed
                };
                state.pair_by_event(&address, action, &event);
                state.pairing.end(&address, action);
                state.write(Entry::Ended { address, action, succeeded, id });
            }
            ApplyEvent::ProviderLost => {
                state.history.lost_a_provider = true;
                if !self.protected {
                    state.cut_off();
                }
            }
        });
    }

    /// Returns the call's number, and whether the provider may see the call. If it may, the call's intent is stored.
    pub async fn admit(&self, request: Arc<ApplyCall>) -> (u64, bool) {
        let call = self.next_call.fetch_add(1, Ordering::Relaxed);
        let action = request.action;
        let type_name = request.type_name.clone();
        // The engine prints a step's start before it makes the call.
        self.supervisor.read_output().await;
        let follows_provisioner = self.update(|state| {
            state.pairing.arrive(call, request);
            state.pairing.follows_provisioner(call)
        });
        let stopping = async {
            if follows_provisioner {
                self.supervisor.shutdown.reached(ShutdownStage::Interrupt).await;
            } else {
                self.supervisor.stop.triggered().await;
            }
        };
        let store_intent = async {
            self.update(|state| {
                let candidates = state.pairing.candidates(call);
                state.write(Entry::Intent { call, action, type_name, candidates });
            });
            self.journal.stored().await;
        };
        let admitted = tokio::select! {
            biased;
            () = stopping => false,
            () = store_intent => true,
        };
        if admitted {
            self.update(|state| state.pairing.admit(call));
        }
        (call, admitted)
    }

    /// Records the result of `call`, and returns when the engine may be given it.
    pub async fn record_result(&self, call: u64, outcome: Outcome) {
        let refused = matches!(outcome, Outcome::Refused);
        let answer = match &outcome {
            Outcome::Replied(reply) => Answer { id: reply.id(), failed: reply.fails_the_step() },
            Outcome::Refused | Outcome::Lost => Answer { id: None, failed: true },
        };
        self.update(|state| {
            let candidates = state.pairing.candidates(call);
            state.write(Entry::Result { call, outcome, candidates });
        });
        if refused {
            self.wait_for_interrupt().await;
        }
        self.update(|state| state.pair_if_unambiguous(call));
        if !refused {
            self.store_result().await;
        }
        // Nothing is awaited between the end of the wait and the release, so only one waiting call is released.
        let _ = timeout(PAIRING_TIMEOUT, self.until(|state| !state.pairing.must_wait(call))).await;
        self.update(|state| {
            state.pair_if_unambiguous(call);
            state.pairing.release(call, answer);
        });
    }

    /// Call this when the engine asks a provider to stop. Returns when that request may be forwarded.
    pub async fn withhold_stop(&self) {
        if !self.update(|state| std::mem::replace(&mut state.engine_is_stopping, true)) {
            self.log
                .notice("Providers are not told to stop: calls in flight may finish, and no new one starts");
        }
        // If someone else interrupted the engine, an interrupt from the runner would be its second. Calls still need
        // a deadline.
        self.supervisor.shutdown.reach(ShutdownStage::Interrupt);
        self.supervisor.stop.trigger("the engine was interrupted", None);
        self.supervisor.shutdown.reached(ShutdownStage::CancelCalls).await;
        if self.update(RecorderState::cut_off) {
            self.log.warn("Time is running out: told the providers to cancel their calls in flight");
        }
    }

    /// Ends the journal. A call that is still in progress adds nothing afterwards, so the reported length is final.
    /// `is_marked` asks for a last entry that says so.
    pub fn close(&self, is_marked: bool) -> History {
        let mut history = self.update(|state| {
            if is_marked {
                state.write(Entry::Closed);
            }
            std::mem::take(&mut state.journal).set_open_steps(0);
            std::mem::take(&mut state.history)
        });
        history.pair_by_elimination();
        history
    }

    /// Lets the engine's announcement of `request` arrive, if [`Self::sensitive_paths`] depends on it.
    pub async fn wait_for_marked_steps(&self, request: &ApplyCall) {
        if self.marked_types.contains(&request.type_name) {
            self.supervisor.read_output().await;
        }
    }

    /// The paths that the plan marks as sensitive in any change that `request` can belong to.
    pub fn sensitive_paths(&self, request: &ApplyCall) -> Vec<serde_json::Value> {
        if !self.marked_types.contains(&request.type_name) {
            return Vec::new();
        }
        self.state.borrow().pairing.changes_for(request).flat_map(|it| it.sensitive_paths.clone()).collect()
    }

    async fn wait_for_interrupt(&self) {
        self.supervisor.shutdown.reached(ShutdownStage::Interrupt).await;
        let _ = timeout(INTERRUPT_TIMEOUT, self.until(|state| state.engine_is_stopping)).await;
    }

    async fn store_result(&self) {
        let time_out = async {
            self.supervisor.stop.triggered().await;
            tokio::select! {
                () = sleep(STORE_TIMEOUT_WHILE_STOPPING) => {}
                () = self.supervisor.shutdown.reached(ShutdownStage::CancelCalls) => {}
            }
        };
        tokio::select! {
            biased;
            () = self.journal.stored() => {}
            () = time_out => if !self.update(|state| std::mem::replace(&mut state.warned_of_unstored, true)) {
                self.log.warn("Results go to the engine before they are stored, so that it can save them in time");
            },
        }
    }

    async fn until(&self, condition: impl FnMut(&RecorderState) -> bool) {
        // `self` holds the sender, so the wait cannot fail.
        let _ = self.state.subscribe().wait_for(condition).await;
    }

    fn update<T: Default>(&self, change: impl FnOnce(&mut RecorderState) -> T) -> T {
        let mut output = T::default();
        self.state.send_modify(|state| {
            output = change(state);
            state.journal.set_open_steps(state.pairing.open_steps());
        });
        // If new calls cannot be held back, only the interrupt keeps the engine from starting more, so it is not
        // delayed.
        if self.protected {
            self.supervisor.shutdown.defer_interrupt_for(self.state.borrow().pairing.provisioning());
        }
        output
    }
}
