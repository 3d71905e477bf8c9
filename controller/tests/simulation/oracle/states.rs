//! Whether a run starts from the state that the user means.
//!
//! - A plan is applied only to the state that the spec selects.
//! - That state has every resource that the object has had, unless the user has given the resource up.
//! - A deletion that is to destroy does not finish while the object's managed state has resources.
//! - A recovery starts only once the run that it recovers cannot act, whichever object made that run.

use std::collections::{BTreeMap, BTreeSet};

use belay_api::names::{CONFIRM_DESTROY_ANNOTATION, SKIP_RECOVERY_ANNOTATION};
use belay_fake_api::Key;
use belay_proto::Phase;
use serde_json::Value;

use super::gate::destroys_on_deletion;
use super::{Oracle, RunFacts};
use crate::controller::SYSTEM_NAMESPACE;
use crate::module::{Plan, State};
use crate::objects::*;
use crate::outsiders::live_runners;
use crate::runner::Run;
use crate::world::World;

#[derive(Default)]
pub struct StateFacts {
    /// The UIDs of the objects whose finalizer someone has removed.
    pub removed_by_hand: BTreeSet<String>,
    /// Oldest first.
    pub damages: Vec<Damage>,
    /// By UID: the resources in the state of the object's last apply, when that began.
    applied_to: BTreeMap<String, BTreeSet<usize>>,
}

/// Someone has replaced a state, and has kept a copy.
#[derive(Clone)]
pub struct Damage {
    pub place: String,
    pub before: State,
    pub after: State,
}

fn ids(state: &State) -> BTreeSet<usize> {
    state.resources.values().map(|instance| instance.id).collect()
}

impl Oracle {
    /// For a run that has just been permitted to apply `plan`.
    pub fn check_state_of_plan(&mut self, world: &World, run: &Run, plan: &Plan) {
        let facts = &self.runs[&run.id];
        let uid = facts.uid.clone();
        let place = run.own_place().or_else(|| locked_place(world, facts));
        let versions = self.object_versions(&uid, facts.planned_at);
        let is_selected = |place: &String| match facts.place {
            Some(_) => versions.iter().flatten().any(|object| place_of(object) == *place),
            // The destroy of a deleted object ignores an edit that has not run.
            None => self.objects[&uid].places.contains(place),
        };
        if let Some(place) = place.as_ref().filter(|place| !is_selected(place)) {
            world.fail(format_args!("{} applies to {place}, which the spec does not select", facts.hostname));
        }
        if let Some(id) = self.resources_of(world, &uid).difference(&ids(&plan.base)).next() {
            let address = world.cloud.lock().resources[*id].address.clone();
            world.fail(format_args!("{} starts again from a state that lacks {address}", facts.hostname));
        }
        place.iter().for_each(|place| self.forget_unknowable(world, place, plan));
        self.states.applied_to.insert(uid, ids(&plan.base));
    }

    /// The resources that exist, and that Belay knows to be this object's.
    fn resources_of(&self, world: &World, uid: &str) -> BTreeSet<usize> {
        let has_had = |id: &usize| self.states.applied_to.get(uid).is_some_and(|ids| ids.contains(id));
        let cloud = world.cloud.lock();
        let ours = cloud.live().filter(|(id, it)| has_had(id) || self.runs[&it.run_id].uid == uid);
        ours.filter(|(id, it)| it.is_journaled && !self.may_be_forgotten(*id, it)).map(|(id, _)| id).collect()
    }

    /// Belay has no versions of the user's own backend, and takes a later version of a managed state at its word. So it
    /// knows of the resources that someone has taken out of those only through an object that has had them.
    fn forget_unknowable(&mut self, world: &World, place: &str, plan: &Plan) {
        let is_there = |uid: &&String| {
            self.has_always(uid, self.revision, |object| !belay_fake_api::is_deleting(object))
                && self.objects[*uid].places.len() == 1
        };
        let known: BTreeSet<usize> =
            self.objects.keys().filter(is_there).flat_map(|uid| self.resources_of(world, uid)).collect();
        let is_hidden = |damage: &&Damage| {
            let is_later = damage.after.version().descends_from(&damage.before.version());
            damage.place == place && (!is_managed(place) || is_later)
        };
        let taken = self.states.damages.iter().filter(is_hidden).flat_map(|damage| ids(&damage.before));
        let present = ids(&plan.base);
        let lost: Vec<usize> = taken.filter(|id| !known.contains(id) && !present.contains(id)).collect();
        self.left_behind.extend(lost);
    }

    /// For the last version of an object that has gone, whether or not it has ever run.
    pub(super) fn check_state_is_empty(&self, world: &World, object: &Value) {
        let uid = text(&object["metadata"]["uid"]);
        let place = place_of(object);
        let is_plain = self.objects[uid].places.len() == 1 && is_managed(&place);
        if !destroys_on_deletion(object) || !is_plain || self.may_leave_resources(object) {
            return;
        }
        let changes = &self.history[&self.objects[uid].key];
        let is_ours = |object: &belay_fake_api::Object| object["metadata"]["uid"] == uid;
        let created =
            changes.iter().find(|change| change.new.as_ref().is_some_and(is_ours)).unwrap().revision;
        let has_shared = self.objects.iter().any(|(other, facts)| {
            other != uid
                && facts.places.contains(&place)
                && self.object_versions(other, created).iter().any(Option::is_some)
        });
        let was_damaged = self.states.damages.iter().any(|damage| damage.place == place);
        let stored = ids(&world.state_at(&place));
        let cloud = world.cloud.lock();
        let left = cloud.live().find(|(id, _)| stored.contains(id) && !self.left_behind.contains(id));
        if let Some((_, resource)) = left.filter(|_| !has_shared && !was_damaged) {
            world.fail(format_args!(
                "{} has gone, and {place} still has {}",
                name_of(object),
                resource.address
            ));
        }
    }

    /// True if the user has ended a deletion by hand, or has limited it to its targets.
    pub(super) fn may_leave_resources(&self, object: &Value) -> bool {
        self.states.removed_by_hand.contains(text(&object["metadata"]["uid"]))
            || annotation(object, CONFIRM_DESTROY_ANNOTATION) == Some("targets")
    }

    /// True if a resource of this object is outside every state, and still waits for the next object to recover it.
    pub(super) fn has_kept_journal(&self, world: &World, uid: &str) -> bool {
        let record = Key::new("secrets", SYSTEM_NAMESPACE, &format!("belay-record-{uid}"));
        self.states.removed_by_hand.contains(uid) && world.api.get(&record).is_some()
    }

    /// An object can give up the run of an earlier one.
    pub(super) fn note_skipped_run(&mut self, object: &Value) {
        let Some(name) = annotation(object, SKIP_RECOVERY_ANNOTATION) else { return };
        let is_named = |facts: &&RunFacts| name.ends_with(&format!("{:.12}", facts.run.id.replace('-', "")));
        if let Some(facts) = self.runs.values().find(is_named) {
            self.objects.get_mut(&facts.uid).unwrap().is_given_up = true;
        }
    }

    pub(super) fn check_crashed_run_is_over(&self, world: &World, recovery: &Run) {
        let hosts = recovery.spec.recovery.iter().flat_map(|it| &it.crashed_hostnames).collect::<Vec<_>>();
        for runner in live_runners(world).iter().filter(|runner| hosts.contains(&&runner.hostname)) {
            if runner
                .run()
                .is_some_and(|run| run.phase() == Phase::Applying && run.state.read(|it| it.has_lease()))
            {
                world
                    .fail(format_args!("a recovery has begun while {} still has its lease", runner.hostname));
            }
        }
    }

    /// The resources in the copies that were kept of damaged states.
    pub(super) fn resources_in_copies(&self) -> impl Iterator<Item = usize> {
        self.states.damages.iter().flat_map(|damage| ids(&damage.before))
    }

    /// The ids under which the runs of these objects lock a state, of either kind.
    pub fn lock_ids_of(&self, uids: &BTreeSet<String>) -> BTreeSet<String> {
        let runs = self.runs.iter().filter(|(_, facts)| uids.contains(&facts.uid));
        runs.flat_map(|(id, _)| [id.clone(), format!("lock-{id:.8}")]).collect()
    }

    /// A user who has Belay write a damaged state, or a later version of that, gives up the resources that it lacks.
    pub fn note_requested_write(&mut self, place: &str, state: &State) {
        let is_chosen = |damage: &&Damage| {
            damage.place == place && state.version().descends_from(&damage.after.version())
        };
        let taken = self.states.damages.iter().filter(is_chosen).flat_map(|damage| ids(&damage.before));
        let written = ids(state);
        self.left_behind.extend(taken.filter(|id| !written.contains(id)));
    }

    pub fn has_applied(&self, uid: &str) -> bool {
        self.states.applied_to.contains_key(uid)
    }
}

/// The managed state whose lock the run holds. A terminating namespace has lost its locks.
fn locked_place(world: &World, facts: &RunFacts) -> Option<String> {
    let who = format!("@{}\"", facts.hostname);
    let is_held =
        |lease: &Value| annotation(lease, LOCK_INFO_ANNOTATION).is_some_and(|info| info.contains(&who));
    let mut held = world.api.list("leases").into_iter().filter(|(_, lease)| is_held(lease));
    let (first, _) = held.next()?;
    // A warm runner's earlier run can have a lock that an old leader has taken late.
    held.next().is_none().then(|| first.name.trim_start_matches("lock-").to_owned())
}
