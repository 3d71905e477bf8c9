//! Judges the controller by docs/promises.md. It knows the cloud's ledger, what the runners were told and every version
//! of what the user wrote. It uses none of the controller's code.

mod changes;
mod gate;
mod order;
mod outputs;
mod states;
pub mod store;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use belay_api::names::{
    ABANDON_ANNOTATION, ACCEPT_STATE_ANNOTATION, SKIP_RECOVERY_ANNOTATION, TERRAFORM_UID_LABEL,
};
use belay_fake_api::{Change, Key, Object};
use belay_proto::Phase;
use serde_json::Value;
use tokio::time::Instant;

pub use self::states::Damage;
use crate::controller::SYSTEM_NAMESPACE;
use crate::objects::{TERRAFORMS, annotation, items, place_of, text};
use crate::outsiders::live_runners;
use crate::runner::{Run, Runner};
use crate::world::World;

#[derive(Default)]
pub struct Oracle {
    /// Of the last change that the oracle has seen.
    revision: usize,
    /// The changes of all that is outside Belay's namespace.
    history: BTreeMap<Key, Vec<Arc<Change>>>,
    /// By UID.
    pub objects: BTreeMap<String, ObjectFacts>,
    /// By id.
    runs: BTreeMap<String, RunFacts>,
    /// The UID of the last object that applied, by the place of the state.
    owners: BTreeMap<String, String>,
    /// By the id of the run that made each.
    applied_plans: BTreeSet<String>,
    blobs: store::BlobCheck,
    order: order::OrderFacts,
    pub states: states::StateFacts,
    /// The resources that a user has chosen to leave behind.
    left_behind: BTreeSet<usize>,
    /// The locks that a user has asked Belay to free.
    pub unlock_requests: BTreeSet<String>,
    /// Whether records have been lost or restored. Only then may all that was stored be uncertain.
    pub has_lost_records: bool,
}

#[derive(Default)]
pub struct ObjectFacts {
    key: Key,
    /// Every state that the spec has led to.
    pub places: BTreeSet<String>,
    /// How many plans with changes were made since the last apply.
    unapplied_plans: u32,
    /// The addresses that status has named as uncertain.
    uncertain: BTreeSet<String>,
    /// Whether a user has abandoned the object, or a recovery of it has been given up.
    is_given_up: bool,
}

struct RunFacts {
    run: Arc<Run>,
    uid: String,
    hostname: String,
    started: Moment,
    /// The revision at which the plan was ready.
    planned_at: usize,
    permitted: Option<Moment>,
    /// Of the state that the run applies to, as the spec has it.
    place: Option<String>,
    /// Whether a later run of the same object has begun to act.
    is_replaced: bool,
}

#[derive(Clone, Copy)]
struct Moment {
    time: Instant,
    revision: usize,
}

impl Oracle {
    /// For the changes that a request of the controller has just made.
    pub fn observe_controller(&mut self, world: &World) {
        for change in self.observe(world) {
            if change.key.namespace == SYSTEM_NAMESPACE {
                self.blobs.check(world, &change);
            } else if change.key.resource == "leases" {
                self.check_lease(world, &change);
            } else if change.key.resource == "secrets" {
                self.check_secret_stays(world, &change);
            } else if change.key.resource == TERRAFORMS {
                self.check_ready(world, &change);
            }
        }
    }

    pub fn observe(&mut self, world: &World) -> Vec<Arc<Change>> {
        let changes = world.api.changes_since(self.revision);
        self.revision += changes.len();
        for change in changes.iter().filter(|change| change.key.namespace != SYSTEM_NAMESPACE) {
            self.history.entry(change.key.clone()).or_default().push(Arc::clone(change));
            match (&change.old, &change.new) {
                _ if change.key.resource != TERRAFORMS => {}
                (old, Some(new)) => self.note_version(world, &change.key, old.as_deref(), new),
                (Some(old), None) => {
                    self.note_removal(world, old);
                    self.check_removal(world, old);
                    self.check_state_is_empty(world, old);
                }
                (None, None) => {}
            }
        }
        changes
    }

    fn note_version(&mut self, world: &World, key: &Key, old: Option<&Value>, new: &Value) {
        let uid = text(&new["metadata"]["uid"]);
        let facts = self.objects.entry(uid.to_owned()).or_default();
        facts.key = key.clone();
        facts.places.insert(place_of(new));
        facts
            .uncertain
            .extend(items(&new["status"]["uncertain"]).iter().map(|it| text(&it["address"]).to_owned()));
        facts.is_given_up |=
            [ABANDON_ANNOTATION, SKIP_RECOVERY_ANNOTATION].iter().any(|name| annotation(new, name).is_some());
        self.note_skipped_run(new);
        let blames_a_restore = |change: &Value| text(&change["detail"]).contains("restore");
        if !self.has_lost_records && items(&new["status"]["uncertain"]).iter().any(blames_a_restore) {
            world.fail(format_args!("{key} reports a restore, and there was none"));
        }
        let accepted = annotation(new, ACCEPT_STATE_ANNOTATION);
        if accepted.is_some() && accepted != old.and_then(|old| annotation(old, ACCEPT_STATE_ANNOTATION)) {
            self.leave_resources_behind(world, uid);
        }
    }

    /// A namespace may go after two failed attempts at a recovery that no destroy needs.
    fn note_removal(&mut self, world: &World, object: &Value) {
        let uid = text(&object["metadata"]["uid"]);
        let is_ours = |object: &Object| object["metadata"]["labels"][TERRAFORM_UID_LABEL] == uid;
        let namespaces = self.history.iter().filter(|(key, _)| key.resource == "namespaces");
        let rescues = namespaces.filter(|(_, changes)| changes[0].new.as_ref().is_some_and(is_ours)).count();
        let has_failed_twice = rescues >= 2 && object["spec"]["destroyResourcesOnDeletion"] != true;
        self.objects.get_mut(uid).unwrap().is_given_up |= has_failed_twice && !world.has_namespace();
    }

    pub fn note_start(&mut self, world: &World, runner: &Runner, run: &Arc<Run>) {
        let started = self.now();
        let facts = RunFacts {
            run: Arc::clone(run),
            uid: runner.owner.clone(),
            hostname: runner.hostname.clone(),
            started,
            planned_at: started.revision,
            permitted: None,
            place: None,
            is_replaced: false,
        };
        if self.runs.insert(run.id.clone(), facts).is_some() {
            world.fail(format_args!("run {} was started in a second pod, {}", run.id, runner.hostname));
        }
    }

    /// A run may act only once no earlier apply of its object can.
    pub fn check_first_lease(&mut self, world: &World, run: &Run) {
        self.check_crashed_run_is_over(world, run);
        let uid = self.runs[&run.id].uid.clone();
        let started = self.runs[&run.id].started.time;
        for other in self.runs.values_mut().filter(|other| other.uid == uid) {
            other.is_replaced |= other.permitted.is_some_and(|permitted| permitted.time < started);
            let can_act =
                other.run.phase() == Phase::Applying && other.run.state.read(|state| state.has_lease());
            // An old leader can create another pod with the same name, which never gets the run.
            let has_the_run = |runner: &Arc<Runner>| runner.run().is_some_and(|it| it.id == other.run.id);
            if other.is_replaced && can_act && live_runners(world).iter().any(has_the_run) {
                world
                    .fail(format_args!("a later run has begun while {} still has its lease", other.hostname));
            }
        }
    }

    pub fn note_plan(&mut self, run: &Run) {
        self.note_plan_time(run);
        let facts = self.runs.get_mut(&run.id).unwrap();
        facts.planned_at = self.revision;
        self.objects.get_mut(&facts.uid).unwrap().unapplied_plans += 1;
    }

    fn now(&self) -> Moment {
        Moment { time: Instant::now(), revision: self.revision }
    }

    /// What `key` has been from `revision` until now, with nothing for a time when it did not exist.
    fn versions(&self, key: &Key, revision: usize) -> Vec<Option<Object>> {
        let changes = self.history.get(key).map_or(&[][..], Vec::as_slice);
        let (earlier, later) =
            changes.split_at(changes.partition_point(|change| change.revision <= revision));
        let first = earlier.last().and_then(|change| change.new.clone());
        [first].into_iter().chain(later.iter().map(|change| change.new.clone())).collect()
    }

    /// The same for one Terraform object, and not for others that have had its name.
    fn object_versions(&self, uid: &str, revision: usize) -> Vec<Option<Object>> {
        let versions = self.versions(&self.objects[uid].key, revision).into_iter();
        versions.map(|version| version.filter(|object| object["metadata"]["uid"] == uid)).collect()
    }

    /// Whether the object has existed from `revision` until now, and `holds` was true of it all that time.
    fn has_always(&self, uid: &str, revision: usize, holds: impl Fn(&Value) -> bool) -> bool {
        self.object_versions(uid, revision).iter().all(|version| version.as_deref().is_some_and(&holds))
    }

    /// The states of the objects that a user has given up on, and that have gone.
    pub fn given_up_places(&self) -> Vec<String> {
        let has_gone = |uid| !self.has_always(uid, self.revision, |_| true);
        let given_up = self.objects.iter().filter(|(uid, facts)| facts.is_given_up && has_gone(uid));
        given_up.flat_map(|(_, facts)| facts.places.clone()).collect()
    }

    /// Whether another object has ever led to one of this object's states.
    pub fn has_shared_state(&self, uid: &str) -> bool {
        let places = &self.objects[uid].places;
        self.objects.iter().any(|(other, facts)| other != uid && !facts.places.is_disjoint(places))
    }
}
