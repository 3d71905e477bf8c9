//! The apply of a plan behind the journal, and the recovery of an apply from its journal.

use std::collections::BTreeSet;
use std::time::Duration;

use belay_proto::event::Detail;
use belay_proto::failure::Kind;
use belay_proto::resource_progress::Step;
use belay_proto::{Blob, Failure, JournalEntry, Phase, Recovery, ResourceProgress, UncertainChange};
use prost::Message;
use tokio::time::sleep;

use super::engine::{Engine, failure};
use super::run::RunState;
use crate::cloud::take_failure;
use crate::module::{Action, Entry, Plan, State};

const CALL_TIME: Duration = Duration::from_millis(400);
const REBUILD_TIME: Duration = Duration::from_millis(200);

impl Engine<'_> {
    pub async fn apply(&mut self, plan: &Plan) -> Result<(), Failure> {
        self.world.oracle().check_permission(self.world, self.run, plan);
        self.spend(Duration::ZERO).await?;
        self.lock()?;
        self.hand_over_lock_id().await?;
        let mut state = self.stored_state();
        if state != plan.base {
            return Err(failure(Kind::Apply, "Saved plan is stale."));
        }
        self.run.state.update(|run| run.status.state_is_empty = false);
        let mut outcome = Ok(());
        for (address, action) in &plan.changes {
            outcome = self.change(&mut state, address, action).await;
            if outcome.is_err() {
                break;
            }
        }
        // A frozen engine saves nothing, even if it is told to stop.
        self.run.state.until(RunState::has_lease).await;
        state.advance(plan);
        if self.place.is_some() && take_failure(&mut self.world.cloud.lock().failing_state_writes) {
            self.run.offer(Blob::State, state.to_file());
            self.result.needs_recovery = true;
            return Err(failure(Kind::Apply, "Failed to save state."));
        }
        self.write_state(state);
        self.result.applied = outcome.is_ok();
        outcome
    }

    /// A stop lets a call in flight finish, and lets no other begin.
    async fn change(&self, state: &mut State, address: &str, action: &Action) -> Result<(), Failure> {
        self.spend(Duration::ZERO).await?;
        self.report(address, action, Step::Started);
        let length = self.append(&Entry::Intent { address: address.to_owned() });
        self.wait_for(|run| (run.acknowledged >= length && run.has_lease()).then_some(())).await?;
        let fails = take_failure(&mut self.world.cloud.lock().failing_calls);
        let mut instance = state.resources.get(address).cloned();
        if !fails {
            self.world.trace(format_args!("{} calls the cloud: {address} {action:?}", self.runner.hostname));
            self.world.oracle().check_call(self.world, self.run, address, action);
            instance = self.world.cloud.lock().call(&self.run.id, address, action);
        }
        sleep(CALL_TIME).await;
        let length = self.append(&Entry::Result { address: address.to_owned(), instance: instance.clone() });
        self.run.state.until(|run| run.acknowledged >= length).await;
        if let Some(instance) = &instance {
            self.world.cloud.lock().resources[instance.id].is_journaled = true;
        }
        state.record(address, instance);
        self.append(&Entry::Ended);
        self.report(address, action, if fails { Step::Failed } else { Step::Completed });
        sleep(REBUILD_TIME / 4).await;
        if fails { Err(failure(Kind::Apply, format!("The cloud refused {address}."))) } else { Ok(()) }
    }

    /// Returns the journal's new length.
    fn append(&self, entry: &Entry) -> usize {
        self.run.state.update(|run| {
            run.journal.push(serde_json::to_vec(entry).unwrap().into());
            run.journal.len()
        })
    }

    fn report(&self, address: &str, action: &Action, step: Step) {
        let progress = ResourceProgress {
            address: address.to_owned(),
            action: action.word().to_owned(),
            step: step.into(),
        };
        self.run.log(address, Detail::Resource(progress));
    }

    pub async fn recover(&mut self, recovery: &Recovery) -> Result<(), Failure> {
        let Recovery { crashed_hostnames, crashed_lock_id, .. } = recovery;
        self.run.enter(Phase::Recovering);
        let journal = self.uploaded_journal();
        self.world.oracle().check_recovery(self.world, self.run, crashed_hostnames, &journal);
        if let Some(place) = &self.place {
            let is_crashed = |host: &str| crashed_hostnames.iter().any(|crashed| crashed == host);
            let freed = self
                .world
                .cloud
                .lock()
                .backend(place)
                .lock
                .take_if(|lock| lock.id == *crashed_lock_id || lock.host().is_some_and(is_crashed));
            self.result.freed_lock_id = freed.map(|lock| lock.id).unwrap_or_default();
        }
        self.lock()?;
        self.spend(REBUILD_TIME).await?;
        self.read_state();
        if !journal.is_empty() {
            let plan = serde_json::from_slice(&self.uploads[&Blob::Plan]).unwrap();
            self.rebuild(&plan, &journal)?;
        }
        Ok(())
    }

    fn uploaded_journal(&self) -> Vec<JournalEntry> {
        let mut rest = self.uploads.get(&Blob::Journal).cloned().unwrap_or_default();
        let mut entries = Vec::new();
        while !rest.is_empty() {
            entries.push(JournalEntry::decode_length_delimited(&mut rest).unwrap());
        }
        entries
    }

    fn rebuild(&mut self, plan: &Plan, journal: &[JournalEntry]) -> Result<(), Failure> {
        let mut state = self.state.clone();
        let mut in_flight = BTreeSet::new();
        for entry in journal {
            match serde_json::from_slice(&entry.data) {
                Ok(Entry::Intent { address }) => drop(in_flight.insert(address)),
                Ok(Entry::Result { address, instance }) => {
                    in_flight.remove(&address);
                    state.record(&address, instance);
                }
                Ok(Entry::Ended) => {}
                // The entry is lost, and could have been about any change.
                Err(_) => in_flight.extend(plan.changes.keys().cloned()),
            }
        }
        for address in in_flight {
            let action = plan.changes[&address].word().to_owned();
            self.result.uncertain.push(UncertainChange { address, action, detail: String::new() });
        }
        if state == self.state {
            return Ok(());
        }
        if self.place.is_some() && self.state.resources != plan.base.resources {
            return Err(failure(
                Kind::StateMoved,
                "Someone else wrote the state after the crashed run's plan.",
            ));
        }
        state.advance(plan);
        self.write_state(state);
        Ok(())
    }
}
