//! Writes the journal of one apply, and decides when a call and its answer may go on.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use super::pairing::{Answer, Pairing, Sign};
use super::wire::Asked;
use crate::engine::Happening;
use crate::journal::{Action, Encoded, Entry, History, Journal, Outcome, Reply};
use crate::log::Log;
use crate::plan::SavedPlan;
use crate::plan::value::{self, Value};
use crate::process::{Rung, Supervisor};
use crate::sensitive;

/// The engine prints a step's start before it makes the call. Waiting on a timer makes the runtime read the
/// pipe first.
const READ_EVENTS: Duration = Duration::from_millis(1);
/// How long a stopping run waits for a result to be stored, before it leaves the saving to the engine.
const STORE_WHILE_STOPPING: Duration = Duration::from_secs(2);
/// The engine can omit an event. Going on after this is safe: an answer that is in doubt stays unpaired.
const TURN: Duration = Duration::from_secs(30);
/// A parked call is refused once the engine has stopped scheduling, or it would only send the next.
const HEED_INTERRUPT: Duration = Duration::from_secs(1);

pub struct Recorder {
    books: watch::Sender<Books>,
    plan: Arc<SavedPlan>,
    journal: Journal,
    supervisor: Arc<Supervisor>,
    log: Log,
    protected: bool,
    next_call: AtomicU64,
}

struct Books {
    pairing: Pairing,
    history: History,
    journal: Journal,
    engine_is_stopping: bool,
    warned_of_unstored: bool,
}

impl Books {
    fn write(&mut self, entry: Entry) {
        self.journal.append(&entry);
        self.history.add(entry);
    }

    fn heed(&mut self, address: &str, action: Action, sign: &Sign) {
        if let Some((call, step)) = self.pairing.pair_by_sign(address, action, sign) {
            self.write(Entry::Paired { call, step });
        }
    }

    fn pair_if_plain(&mut self, call: u64) {
        if let Some(step) = self.pairing.pair_if_plain(call) {
            self.write(Entry::Paired { call, step });
        }
    }

    /// Returns whether this is news.
    fn cut_off(&mut self) -> bool {
        let news = !self.history.cut_off;
        if news {
            self.write(Entry::CutOff);
        }
        news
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
        let books = watch::Sender::new(Books {
            pairing: Pairing::new(Arc::clone(&plan)),
            history: History::default(),
            journal: journal.clone(),
            engine_is_stopping: false,
            warned_of_unstored: false,
        });
        Self { books, plan, journal, supervisor, log, protected, next_call: AtomicU64::new(0) }
    }

    pub fn observe(&self, happening: Happening) {
        self.update(|books| match happening {
            Happening::Started { address, action, id } => {
                books.pairing.start(&address, action, self.supervisor.stop.current().is_some());
                books.write(Entry::Started { address, action, id });
            }
            Happening::Provisioning { address } => books.heed(&address, Action::Create, &Sign::Provisioning),
            Happening::Ended { address, action, succeeded, id } => {
                if !self.protected && self.supervisor.descent.has_reached(Rung::Interrupt) {
                    books.cut_off();
                }
                let sign = if succeeded { Sign::Succeeded { id: id.as_deref() } } else { Sign::Failed };
                books.heed(&address, action, &sign);
                books.pairing.end(&address, action);
                books.write(Entry::Ended { address, action, succeeded, id });
            }
            Happening::ProviderLost => {
                books.history.lost_a_provider = true;
                if !self.protected {
                    books.cut_off();
                }
            }
        });
    }

    /// Numbers a call, and returns with whether the provider may see it. If so, its intent is stored.
    pub async fn admit(&self, asked: Asked) -> (u64, bool) {
        let call = self.next_call.fetch_add(1, Ordering::Relaxed);
        let (action, type_name) = (asked.action, asked.type_name.clone());
        sleep(READ_EVENTS).await;
        let planned = asked.planned.clone();
        let follows_provisioner = self.update(|books| {
            books.pairing.arrive(call, asked);
            books.pairing.follows_provisioner(call)
        });
        self.learn(call, || Some(planned));
        let stopping = || async {
            match follows_provisioner {
                true => self.supervisor.descent.reached(Rung::Interrupt).await,
                false => self.supervisor.stop.thrown().await,
            }
        };
        let store_intent = async {
            self.update(|books| {
                let candidates = books.pairing.candidates(call);
                books.write(Entry::Intent { call, action, type_name, candidates });
            });
            self.journal.stored().await;
        };
        let admitted = tokio::select! {
            biased;
            () = stopping() => false,
            () = store_intent => true,
        };
        if admitted {
            self.update(|books| books.pairing.admit(call));
        }
        (call, admitted)
    }

    /// Returns when the engine may have the answer to `call`.
    pub async fn settle(&self, call: u64, outcome: Outcome) {
        let refused = matches!(outcome, Outcome::Refused);
        let answer = match &outcome {
            Outcome::Replied(reply) => Answer { id: reply.id(), failed: reply.failed },
            Outcome::Refused | Outcome::Lost => Answer { id: None, failed: true },
        };
        if let Outcome::Replied(Reply { state: Some(Encoded::Msgpack(object)), .. }) = &outcome {
            self.learn(call, || value::decode(object));
        }
        self.update(|books| {
            let candidates = books.pairing.candidates(call);
            books.write(Entry::Result { call, outcome, candidates });
        });
        if refused {
            self.park().await;
        }
        self.update(|books| books.pair_if_plain(call));
        if !refused {
            self.store_result().await;
        }
        // Nothing is awaited between the end of the wait and the release, so only one call takes the turn.
        let _ = timeout(TURN, self.until(|books| !books.pairing.must_wait(call))).await;
        self.update(|books| {
            books.pair_if_plain(call);
            books.pairing.release(call, answer);
        });
    }

    /// The engine has asked a provider to stop. Returns when the provider may hear of it.
    pub async fn withhold_stop(&self) {
        if !self.update(|books| std::mem::replace(&mut books.engine_is_stopping, true)) {
            self.log
                .notice("Providers are not told to stop: calls in flight may finish, and no new one starts");
        }
        // If someone else interrupted the engine, ours would be its second. Calls still need a deadline.
        self.supervisor.descent.reach(Rung::Interrupt);
        self.supervisor.stop.throw("the engine was interrupted", None);
        self.supervisor.descent.reached(Rung::CancelCalls).await;
        if self.update(Books::cut_off) {
            self.log.warn("Time is running out: told the providers to cancel their calls in flight");
        }
    }

    /// Ends the journal. A call that is still unwinding adds nothing, so the length that we report holds.
    pub fn close(&self) -> History {
        let mut history = self.update(|books| {
            std::mem::take(&mut books.journal).note_open_steps(0);
            std::mem::take(&mut books.history)
        });
        history.pair_by_elimination();
        history
    }

    /// Tells the log of the sensitive values in an object of `call`, before the engine can quote them.
    fn learn(&self, call: u64, object: impl FnOnce() -> Option<Value>) {
        let steps = self.update(|books| books.pairing.candidates(call));
        let changes = steps.iter().filter_map(|step| self.plan.change_of(step));
        let marked: Vec<_> = changes.filter(|change| !change.sensitive_paths.is_empty()).collect();
        if let Some(object) = (!marked.is_empty()).then(object).flatten() {
            marked.iter().for_each(|change| self.log.learn(&sensitive::of_object(change, &object)));
        }
    }

    async fn park(&self) {
        self.supervisor.descent.reached(Rung::Interrupt).await;
        let _ = timeout(HEED_INTERRUPT, self.until(|books| books.engine_is_stopping)).await;
    }

    async fn store_result(&self) {
        let give_up = async {
            self.supervisor.stop.thrown().await;
            tokio::select! {
                () = sleep(STORE_WHILE_STOPPING) => {}
                () = self.supervisor.descent.reached(Rung::CancelCalls) => {}
            }
        };
        tokio::select! {
            biased;
            () = self.journal.stored() => {}
            () = give_up => if !self.update(|books| std::mem::replace(&mut books.warned_of_unstored, true)) {
                self.log.warn("Results go to the engine before they are stored, so that it can save them in time");
            },
        }
    }

    async fn until(&self, condition: impl FnMut(&Books) -> bool) {
        // `self` holds the sender, so the wait cannot fail.
        let _ = self.books.subscribe().wait_for(condition).await;
    }

    fn update<T: Default>(&self, change: impl FnOnce(&mut Books) -> T) -> T {
        let mut output = T::default();
        self.books.send_modify(|books| {
            output = change(books);
            books.journal.note_open_steps(books.pairing.open_steps());
        });
        // Where new calls cannot be held back, only the interrupt keeps the engine from starting more.
        if self.protected {
            self.supervisor.descent.defer_interrupt_for(self.books.borrow().pairing.provisioning());
        }
        output
    }
}
