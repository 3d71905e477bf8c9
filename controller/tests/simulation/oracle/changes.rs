//! Whether changes are made by one actor, remembered (promise 1), made under a lock that nobody breaks (promise 2),
//! undisturbed (promise 3), and destroyed on deletion (promise 5).

use std::collections::BTreeSet;

use belay_api::names::{ABANDON_ANNOTATION, CANCEL_ANNOTATION};
use belay_fake_api::{Change, Key, is_deleting};
use belay_proto::{JournalEntry, Phase};
use serde_json::Value;

use super::gate::destroys_on_deletion;
use super::{Oracle, RunFacts, store};
use crate::cloud::Resource;
use crate::module::Action;
use crate::objects::{FOREIGN_LOCK_PREFIX, LOCK_INFO_ANNOTATION, annotation, text};
use crate::runner::{Run, Runner};
use crate::world::World;

impl Oracle {
    pub fn check_call(&self, world: &World, run: &Run, address: &str, action: &Action) {
        let facts = &self.runs[&run.id];
        if facts.is_replaced {
            world.fail(format_args!("{} changes {address} after a later run has taken over", facts.hostname));
        }
        if run.own_place().is_none() {
            self.check_holds_lease(world, facts);
        }
        if !matches!(action, Action::Create(_)) {
            return;
        }
        for (id, resource) in
            world.cloud.lock().live().filter(|(_, it)| it.address == address && it.is_journaled)
        {
            let creator = &self.runs[&resource.run_id];
            if (creator.uid == facts.uid || creator.place == facts.place)
                && !self.may_be_forgotten(id, resource)
            {
                world.fail(format_args!(
                    "{} creates {address} again, which {} made",
                    facts.hostname, creator.hostname
                ));
            }
        }
    }

    pub(super) fn check_lease(&self, world: &World, change: &Change) {
        let holder = |lease: &Value| text(&lease["spec"]["holderIdentity"]).to_owned();
        let before = change.old.as_deref().map(holder).unwrap_or_default();
        if change.new.as_deref().map(holder).as_ref() == Some(&before) {
            return;
        }
        if before.starts_with(FOREIGN_LOCK_PREFIX) {
            self.check_forced_unlock(world, &before);
        }
        // What a restore has lost is named in status only after the lock is freed.
        if self.has_lost_records {
            return;
        }
        // The lock has the id of the run that took it, and keeps everyone from a state that lacks that run's changes.
        let state = world.state_at(change.key.name.trim_start_matches("lock-"));
        for (id, resource) in
            world.cloud.lock().live().filter(|(_, it)| it.run_id == before && it.is_journaled)
        {
            let is_stored = state.resources.values().any(|instance| instance.id == id);
            if !is_stored && !self.may_be_forgotten(id, resource) && world.has_namespace() {
                world
                    .fail(format_args!("{} is freed while the state lacks {}", change.key, resource.address));
            }
        }
    }

    pub fn check_forced_unlock(&self, world: &World, id: &str) {
        if !self.unlock_requests.contains(id) {
            world.fail(format_args!("the lock {id} is broken, and nobody has asked for that"));
        }
    }

    /// A run of managed state changes the cloud only under the lock, and only if its plan is for the stored state.
    fn check_holds_lease(&self, world: &World, facts: &RunFacts) {
        let namespace = &self.objects[&facts.uid].key.namespace;
        if !world.has_namespace() || self.has_lost_records {
            return;
        }
        let who = format!("@{}\"", facts.hostname);
        let is_held =
            |lease: &Value| annotation(lease, LOCK_INFO_ANNOTATION).is_some_and(|info| info.contains(&who));
        let Some((lease, _)) = world.api.list("leases").into_iter().find(|(_, lease)| is_held(lease)) else {
            return world.fail(format_args!("{} changes the cloud without the state's lock", facts.hostname));
        };
        let secret = world.api.get(&Key::new("secrets", namespace, lease.name.trim_start_matches("lock-")));
        let stored = secret.map(|secret| store::state_of(world, &secret)).unwrap_or_default();
        let plan = facts.run.plan();
        if plan.base.version() != stored.version() {
            world.fail(format_args!("{} applies {plan}, but the state is {stored:?}", facts.hostname));
        }
    }

    /// Each entry that the controller has acknowledged must reach the recovery.
    pub fn check_recovery(
        &self,
        world: &World,
        recovery: &Run,
        crashed_hostnames: &[String],
        journal: &[JournalEntry],
    ) {
        let of_first_host = |facts: &&RunFacts| {
            facts.run.id != recovery.id && Some(&facts.hostname) == crashed_hostnames.first()
        };
        let Some(crashed) = self.runs.values().filter(of_first_host).max_by_key(|facts| facts.started.time)
        else {
            return;
        };
        // A warm runner can die before its next run has started.
        if crashed.run.state.read(|state| state.is_released) || self.has_lost_records {
            return;
        }
        let acknowledged = crashed.run.state.read(|state| state.journal[..state.acknowledged].to_vec());
        for (number, data) in acknowledged.iter().enumerate() {
            if !journal.iter().any(|entry| entry.number == number as u64 && entry.data == data) {
                world.fail(format_args!(
                    "the recovery of {} lacks the acknowledged entry {number}",
                    crashed.hostname
                ));
            }
        }
    }

    /// Only a user or a fault of its pod may stop an apply.
    pub fn check_stop(&self, world: &World, runner: &Runner, run: &Run) {
        let Some(facts) = self.runs.get(&run.id).filter(|_| run.phase() == Phase::Applying) else { return };
        let Some(permitted) = facts.permitted.filter(|_| !self.has_lost_records) else { return };
        let namespace = world.api.get(&Key::namespace(&runner.pod.namespace));
        if runner.process.read(|process| process.is_disturbed) || namespace.is_none_or(|it| is_deleting(&it))
        {
            return;
        }
        // An edit that came before the permission may stop the run, even if the stop arrives after it.
        let generation = |revision| {
            let first = self.object_versions(&facts.uid, revision).swap_remove(0);
            first.map(|object| object["metadata"]["generation"].clone())
        };
        let is_wanted = |object: &Value| {
            (!is_deleting(object) || run.spec.destroy && object["spec"]["destroy"] != true)
                && [CANCEL_ANNOTATION, ABANDON_ANNOTATION]
                    .iter()
                    .all(|name| annotation(object, name).is_none())
        };
        if generation(facts.started.revision) == generation(permitted.revision)
            && self.has_always(&facts.uid, facts.started.revision, is_wanted)
        {
            world.fail(format_args!(
                "the apply of {} is stopped, and nobody has asked for that",
                facts.hostname
            ));
        }
    }

    /// For the last version of an object that has gone.
    pub(super) fn check_removal(&self, world: &World, object: &Value) {
        let uid = text(&object["metadata"]["uid"]);
        if !destroys_on_deletion(object) || self.has_shared_state(uid) || self.may_leave_resources(object) {
            return;
        }
        for (id, resource) in world.cloud.lock().live().filter(|(_, resource)| resource.is_journaled) {
            if self.runs[&resource.run_id].uid == uid && !self.may_be_forgotten(id, resource) {
                world.fail(format_args!(
                    "{} has gone, and {} is not destroyed",
                    self.objects[uid].key, resource.address
                ));
            }
        }
    }

    /// For when no run is under way, and none waits for a recovery.
    pub fn check_nothing_is_forgotten(&self, world: &World) {
        let states = store::stored_states(world);
        let stored = states.iter().flat_map(|state| state.resources.values().map(|it| it.id));
        let known: BTreeSet<usize> = stored.chain(self.resources_in_copies()).collect();
        for (id, resource) in world.cloud.lock().live().filter(|(id, _)| !known.contains(id)) {
            let creator = &self.runs[&resource.run_id];
            // An object that has gone has no status in which to name a change.
            let is_named = self.objects[&creator.uid].uncertain.contains(&resource.address)
                || !self.has_always(&creator.uid, self.revision, |_| true);
            if (resource.is_journaled || !is_named)
                && !self.may_be_forgotten(id, resource)
                && !self.has_kept_journal(world, &creator.uid)
            {
                let address = &resource.address;
                world.fail(format_args!(
                    "{address}, which {} created as id {id}, is forgotten",
                    creator.hostname
                ));
            }
        }
    }

    pub(super) fn leave_resources_behind(&mut self, world: &World, uid: &str) {
        for (id, resource) in world.cloud.lock().live() {
            let creator = &self.runs[&resource.run_id];
            if creator.place.as_ref().is_some_and(|place| self.objects[uid].places.contains(place)) {
                self.left_behind.insert(id);
            }
        }
    }

    pub(super) fn may_be_forgotten(&self, id: usize, resource: &Resource) -> bool {
        let object = &self.objects[&self.runs[&resource.run_id].uid];
        self.left_behind.contains(&id)
            || object.is_given_up
            || (self.has_lost_records && object.uncertain.contains("*"))
    }
}
