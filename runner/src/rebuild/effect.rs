//! Determines the effect of each step: from the provider's reply in the journal, else from the engine's events, else
//! from a state that the engine saved.

use anyhow::{Context, Result, ensure};

use super::object::ObjectBuilder;
use super::prior_state::PriorState;
use crate::journal::{History, Progress, Reply};
use crate::plan::Change;
use crate::step::{Action, Step};
use crate::value;
use belay_tfstate::{Object, State};

pub enum Effect {
    Exists(Object),
    Gone,
}

pub struct EffectResolver<'a> {
    pub history: &'a History,
    pub prior_state: &'a PriorState,
    /// The latest state that was saved during or after the apply.
    pub last_saved: Option<&'a State>,
    pub builder: ObjectBuilder<'a>,
}

impl EffectResolver<'_> {
    /// An error says why a result that exists cannot be rebuilt.
    pub fn by_journal(&mut self, change: &Change, step: &Step) -> Result<Option<Effect>> {
        let progress = self.history.progress_of(step);
        match self.history.call_for(step).and_then(|call| call.reply()) {
            Some(reply) => self.by_reply(change, step, reply, progress),
            None => progress.map_or(Ok(None), |progress| self.by_events(change, step.action, progress)),
        }
    }

    pub fn by_saved_state(&self, change: &Change, action: Action) -> Option<Effect> {
        let last_saved = self.last_saved?;
        if action == Action::Delete {
            let old = self.prior_state.refreshed.find(&change.address, &change.deposed)?;
            return self.prior_state.is_gone_from(last_saved, &change.address, old).then_some(Effect::Gone);
        }
        let current = last_saved.find(&change.address, "")?;
        (!self.prior_state.contained(&change.address, current)).then(|| Effect::Exists(current.clone()))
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
        let object = self.builder.with_reply(change, self.base(change, action), state, reply)?;
        if action == Action::Delete {
            return Ok(Some(Effect::Exists(self.as_saved(change, object))));
        }
        let ids = progress.and_then(|progress| progress.final_id.clone()).zip(object.id());
        ensure!(ids.is_none_or(|(engines, ours)| engines == ours), "the engine reported another id for it");
        // An old provider that plans differently the second time can make its call look like another step's.
        let is_confirmed = progress.is_some_and(Progress::has_succeeded);
        let belongs_to_another_step =
            || object.id().is_some_and(|id| self.history.has_ended_without_a_call(action, &id));
        ensure!(is_confirmed || !belongs_to_another_step(), "the engine reported its id for another address");
        let failed = reply.fails_the_step() || progress.is_some_and(|progress| progress.failures > 0);
        let mut object = self.complete(change, object, failed);
        let is_tainted = if !is_confirmed && self.history.may_lack_entries_of(step) {
            // The step's end may be among the lost entries, and a wrong taint would replace a healthy object.
            let saved = self.last_saved.and_then(|last_saved| last_saved.find(&change.address, ""));
            saved.is_some_and(|saved| saved.is_tainted() && saved.equals(&object))
        } else {
            change.provisions_on(action) && !is_confirmed
        };
        if action == Action::Create && (failed || is_tainted) {
            object.fields.set("status", Some("tainted"));
        }
        Ok(Some(Effect::Exists(object)))
    }

    /// Adds the configuration to the object of a create or an update.
    fn complete(&mut self, change: &Change, mut object: Object, failed: bool) -> Object {
        // After a failed call, the engine keeps what the object had.
        if !failed {
            object.fields.set("skip_destroy", change.config.skips_destroy.then_some(true));
        }
        let object =
            self.builder.add_config(change, object, self.prior_state.refreshed.find(&change.address, ""));
        self.as_saved(change, object)
    }

    /// The engine's own entry for `built`, if it has saved one. Its status is not taken, because a snapshot shows an
    /// object as healthy while its provisioners run.
    fn as_saved(&self, change: &Change, built: Object) -> Object {
        let saved = self.last_saved.into_iter().flat_map(|saved| saved.at(&change.address)).find(|saved| {
            self.builder.has_same_values(change, saved, &built)
                && !self.prior_state.contained(&change.address, saved)
        });
        let Some(mut saved) = saved.cloned() else { return built };
        saved.fields.set("status", built.is_tainted().then_some("tainted"));
        saved
    }

    fn by_events(&mut self, change: &Change, action: Action, progress: &Progress) -> Result<Option<Effect>> {
        if !progress.has_succeeded() {
            return Ok(None);
        }
        let mut object = self.base(change, action);
        match action {
            // Only the id distinguishes this object from others at its address.
            Action::Delete => {
                let alike = self
                    .prior_state
                    .refreshed
                    .at(&change.address)
                    .iter()
                    .filter(|other| other.id() == object.id());
                let started = progress.started_ids.iter().filter(|id| **id == value::id(&change.before));
                let alone = self.prior_state.refreshed.at(&change.address).len() == 1;
                // If a start is lost, the end of one object could be mistaken for that of another.
                let is_among_them = !self.history.has_gaps() && started.count() >= alike.count().max(1);
                return Ok((alone || is_among_them).then_some(Effect::Gone));
            }
            // A change of sensitivity alone makes no call.
            Action::Update if change.before == change.after => {
                object.fields.set("sensitive_attributes", Some(&change.sensitive_paths));
            }
            _ if change.is_built_in() => {
                let id = progress.final_id.as_deref().context("the engine reported no id")?;
                object = self.builder.built_in(change, object, id)?;
            }
            _ => return Ok(None),
        }
        Ok(Some(Effect::Exists(self.complete(change, object, false))))
    }

    fn base(&self, change: &Change, action: Action) -> Object {
        let old = self
            .prior_state
            .refreshed
            .find(&change.address, &change.deposed)
            .filter(|_| action != Action::Create);
        old.cloned().unwrap_or_default()
    }
}
