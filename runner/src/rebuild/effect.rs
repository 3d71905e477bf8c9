//! What came of each step. The journal's word counts first, then a state that the engine saved, then its events.

use anyhow::{Context, Result, ensure};

use super::object::Maker;
use super::past::Past;
use crate::journal::{Action, History, Progress, Reply, Step};
use crate::plan::{Change, value};
use belay_tfstate::{Object, State};

pub enum Effect {
    Exists(Object),
    Gone,
}

pub struct Judge<'a> {
    pub history: &'a History,
    pub past: &'a Past,
    /// The latest state that was saved during or after the apply.
    pub witness: Option<&'a State>,
    pub maker: Maker<'a>,
}

impl Judge<'_> {
    /// An error says why a result that exists cannot be rebuilt.
    pub fn by_journal(&mut self, change: &Change, step: &Step) -> Result<Option<Effect>> {
        let progress = self.history.progress_of(step);
        match self.history.call_for(step).and_then(|call| call.reply()) {
            Some(reply) => self.by_reply(change, step, reply, progress),
            None => progress.map_or(Ok(None), |progress| self.by_events(change, step.action, progress)),
        }
    }

    pub fn by_witness(&self, change: &Change, action: Action) -> Option<Effect> {
        let witness = self.witness?;
        if action == Action::Delete {
            let old = self.past.prior.find(&change.address, &change.deposed)?;
            return self.past.is_gone_from(witness, &change.address, old).then_some(Effect::Gone);
        }
        let current = witness.find(&change.address, "")?;
        (!self.past.had(&change.address, current)).then(|| Effect::Exists(current.clone()))
    }

    fn by_reply(
        &mut self,
        change: &Change,
        step: &Step,
        reply: &Reply,
        progress: Option<&Progress>,
    ) -> Result<Option<Effect>> {
        let action = step.action;
        let Some(state) = &reply.state else {
            return Ok((action == Action::Delete && !reply.failed).then_some(Effect::Gone));
        };
        let mut object = self.maker.with_reply(change, self.base(change, action), state, reply)?;
        if action == Action::Delete {
            return Ok(Some(Effect::Exists(object)));
        }
        let ids = progress.and_then(|progress| progress.final_id.clone()).zip(object.id());
        ensure!(ids.is_none_or(|(engines, ours)| engines == ours), "the engine reported another id for it");
        // An old provider that plans differently the second time can make its call look like another step's.
        let is_confirmed = progress.is_some_and(Progress::has_succeeded);
        let is_anothers = || object.id().is_some_and(|id| self.history.has_ended_without_a_call(action, &id));
        ensure!(is_confirmed || !is_anothers(), "the engine reported its id for another address");
        let failed = reply.failed || progress.is_some_and(|progress| progress.failures > 0);
        let is_tainted = if !is_confirmed && self.history.may_lack_entries_of(step) {
            // Its end may be among the lost entries, and a taint on a guess would replace a sound object.
            let saved = self.witness.and_then(|witness| witness.find(&change.address, ""));
            saved.is_some_and(|saved| saved.is_tainted() && saved.equals(&object))
        } else {
            change.provisions_on(action) && !is_confirmed
        };
        if action == Action::Create && (failed || is_tainted) {
            object.fields.set("status", Some("tainted"));
        }
        Ok(Some(Effect::Exists(self.maker.place(change, object))))
    }

    fn by_events(&mut self, change: &Change, action: Action, progress: &Progress) -> Result<Option<Effect>> {
        if !progress.has_succeeded() {
            return Ok(None);
        }
        let mut object = self.base(change, action);
        match action {
            // Only its id tells this object from others at its address.
            Action::Delete => {
                let alike =
                    self.past.prior.at(&change.address).iter().filter(|other| other.id() == object.id());
                let started = progress.started_ids.iter().filter(|id| **id == value::id(&change.before));
                let alone = self.past.prior.at(&change.address).len() == 1;
                // With a start lost, the end of one object could pass for that of another.
                let is_among_them = !self.history.has_gaps() && started.count() >= alike.count().max(1);
                return Ok((alone || is_among_them).then_some(Effect::Gone));
            }
            // A change of sensitivity alone makes no call.
            Action::Update if change.before == change.after => {
                object.fields.set("sensitive_attributes", Some(&change.sensitive_paths));
            }
            _ if change.is_built_in() => {
                let id = progress.final_id.as_deref().context("the engine reported no id")?;
                object = self.maker.built_in(change, object, id)?;
            }
            _ => return Ok(None),
        }
        Ok(Some(Effect::Exists(self.maker.place(change, object))))
    }

    fn base(&self, change: &Change, action: Action) -> Object {
        let old = self.past.prior.find(&change.address, &change.deposed).filter(|_| action != Action::Create);
        old.cloned().unwrap_or_default()
    }
}
