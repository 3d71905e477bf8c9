//! All that the core knows during one step.

use std::sync::Arc;

use belay_api::Terraform;
use jiff::Timestamp;

use super::decision::{Action, Decision, Flow, catch};
use super::effect::Effect;
use super::query::{Freshness, Query};
use super::reply::{FromReply, Reply};
use super::settings::{SafetyRule, Settings};
use crate::model::{Error, NextRecord, Record, Result};
use crate::object::migration;
use crate::spec::DesiredSpec;

pub struct Observed {
    pub settings: Arc<Settings>,
    /// The time at which the step began.
    pub now: Timestamp,
    /// A UUID that nobody can guess, for a run or a takeover mark. Each step has its own.
    pub(crate) new_id: String,
    pub(crate) object: Terraform,
    pub(crate) desired: DesiredSpec,
    pub(crate) record: Record,
    /// True if the record had a pending state write when the step began.
    pub(crate) has_interrupted_write: bool,
    /// How many actions in a row have served requests.
    pub(crate) request_actions: usize,
    reads: Vec<(Query, Freshness, Result<Reply>)>,
    results: Vec<(Effect, Result<Reply>)>,
}

/// For the shell.
impl Observed {
    pub fn new(
        settings: Arc<Settings>,
        object: Terraform,
        record: Record,
        now: Timestamp,
        new_id: String,
    ) -> Self {
        let mut observed = Self {
            settings,
            now,
            new_id,
            desired: DesiredSpec::of(&object),
            object,
            has_interrupted_write: record.request_log.pending_write.is_some(),
            record: Record::default(),
            request_actions: 0,
            reads: Vec::new(),
            results: Vec::new(),
        };
        observed.set_record(record);
        observed
    }

    pub fn object(&self) -> &Terraform {
        &self.object
    }

    pub fn record(&self) -> &Record {
        &self.record
    }

    pub fn set_object(&mut self, object: Terraform) {
        self.desired = DesiredSpec::of(&object);
        self.object = object;
    }

    pub fn set_record(&mut self, record: Record) {
        self.record = record;
        // Status shows this until a run has begun, and the write that begins one stores it.
        self.record.migration_state = self.record.migration_state.or(migration::of(&self.object));
        if !self.settings.enforces(SafetyRule::StateContinuity) {
            self.record.known_state = None;
            self.record.last_applied_state = None;
        }
    }

    /// A deletion and a recovery act on what is missing, so a cache that lags could mislead them.
    pub fn may_use_caches(&self) -> bool {
        !self.desired.deleting && self.record.pending_recovery.is_none()
    }

    /// `freshness` is what the reply has, which may be more than was asked for.
    pub fn add_reply(&mut self, query: Query, freshness: Freshness, reply: Result<Reply>) {
        self.reads.push((query, freshness, reply));
    }

    pub fn add_result(&mut self, effect: Effect, result: Result<Reply>) {
        self.results.push((effect, result));
    }

    /// For after an action that ends the step.
    pub fn begin_step(&mut self, served_request: bool, now: Timestamp, new_id: String) {
        self.now = now;
        self.new_id = new_id;
        self.has_interrupted_write = self.record.request_log.pending_write.is_some();
        self.request_actions = if served_request { self.request_actions + 1 } else { 0 };
        self.reads.clear();
        self.results.clear();
    }
}

/// For the core. Each of these interrupts the decision until the shell has done its part.
impl Observed {
    pub(crate) fn read<T: FromReply>(&self, query: Query) -> Flow<&T> {
        self.read_with(query, Freshness::Cached)
    }

    pub(crate) fn read_with<T: FromReply>(&self, query: Query, freshness: Freshness) -> Flow<&T> {
        let find = |wanted| self.reads.iter().find(|(asked, had, _)| *had == wanted && *asked == query);
        let found = match freshness {
            Freshness::Cached => find(Freshness::Live).or_else(|| find(Freshness::Cached)),
            other => find(other),
        };
        match found {
            Some((_, _, reply)) => typed(reply),
            None => Err(Decision::Read(query, freshness).into()),
        }
    }

    /// Has the effect performed once in this step, and returns its reply.
    pub(crate) fn request<T: FromReply>(&self, effect: Effect) -> Flow<&T> {
        match self.result_of(&effect) {
            Some(result) => typed(result),
            None => Err(Decision::Try(effect).into()),
        }
    }

    /// For an effect with no reply.
    pub(crate) fn perform(&self, effect: Effect) -> Flow<()> {
        self.request(effect).copied()
    }

    /// For an effect whose failure must not stop a run. The shell logs it.
    pub(crate) fn perform_best_effort(&self, effect: Effect) -> Flow<()> {
        catch(self.perform(effect)).map(drop)
    }

    /// Writes the record unchanged before the effect. That fails if another controller has moved on to a later run.
    pub(crate) fn perform_after_write(&self, effect: Effect) -> Flow<()> {
        match self.result_of(&effect) {
            Some(_) => Ok(()),
            None => self.save_and_perform(self.record.clone(), vec![effect]),
        }
    }

    /// Writes the record if `change` changes it, and goes on with the step. The step is then decided again from the
    /// top, so `change` must change nothing the second time.
    pub(crate) fn save(&self, change: impl FnOnce(&mut Record)) -> Flow<()> {
        let record = self.record_with(change);
        if record == self.record { Ok(()) } else { self.save_and_perform(record, Vec::new()) }
    }

    pub(crate) fn save_and_perform(&self, record: Record, effects: Vec<Effect>) -> Flow<()> {
        let record = Some(NextRecord(Box::new(record)));
        Err(Decision::Act(Action { record, effects, continues_step: true, serves_request: false }).into())
    }

    pub(crate) fn record_with(&self, change: impl FnOnce(&mut Record)) -> Record {
        let mut record = self.record.clone();
        change(&mut record);
        record
    }

    fn result_of(&self, effect: &Effect) -> Option<&Result<Reply>> {
        self.results.iter().find(|(performed, _)| performed == effect).map(|(_, result)| result)
    }
}

fn typed<T: FromReply>(reply: &Result<Reply>) -> Flow<&T> {
    let reply = reply.as_ref().map_err(Error::clone)?;
    let wrong_type = || Error::other(format!("a reply is no {}", std::any::type_name::<T>()));
    Ok(T::from_reply(reply).ok_or_else(wrong_type)?)
}
