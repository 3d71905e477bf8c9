//! Whether runs come in order, and status vouches only for what has run.
//!
//! - Before an apply, each direct or indirect dependency has run its spec and its inputs, and has done so since its own
//!   dependencies last applied. As at the gate, that must be true at some moment after the plan was ready.
//! - A destroy comes after those of its indirect dependants too.
//! - Ready is True only for a generation whose spec has run to its end. A suspension alone is no edit.

use std::collections::{BTreeMap, BTreeSet};

use belay_fake_api::{Change, Object, is_deleting};
use serde_json::Value;
use tokio::time::Instant;

use super::{Moment, Oracle, RunFacts};
use crate::module::Plan;
use crate::objects::*;
use crate::runner::Run;
use crate::world::World;

#[derive(Default)]
pub struct OrderFacts {
    /// The runs that have left nothing to do, oldest first.
    completions: Vec<Completion>,
    /// By the id of the run.
    planned_at: BTreeMap<String, Instant>,
}

struct Completion {
    uid: String,
    plan: Plan,
    started: Moment,
    ended: Instant,
}

fn without_suspension(object: &Value) -> Value {
    let mut spec = object["spec"].clone();
    spec.as_object_mut().unwrap().remove("suspend");
    spec
}

fn dependencies(object: &Value) -> impl Iterator<Item = &str> {
    items(&object["spec"]["dependsOn"]).iter().map(|dependency| text(&dependency["name"]))
}

impl Oracle {
    pub(super) fn note_plan_time(&mut self, run: &Run) {
        self.order.planned_at.insert(run.id.clone(), Instant::now());
    }

    /// For a run whose plan has no changes, or has been applied to its end.
    pub fn note_completion(&mut self, run: &Run, plan: &Plan) {
        let RunFacts { uid, started, .. } = &self.runs[&run.id];
        let completion =
            Completion { uid: uid.clone(), plan: plan.clone(), started: *started, ended: Instant::now() };
        self.order.completions.push(completion);
    }

    /// The names of all that `name` has depended on from `revision` until now, directly or not.
    fn lasting_upstream(&self, name: &str, revision: usize) -> BTreeSet<String> {
        let mut found = BTreeSet::new();
        let mut next = vec![name.to_owned()];
        while let Some(name) = next.pop() {
            let direct = self.lasting_dependencies(&name, revision);
            next.extend(direct.into_iter().filter(|dependency| found.insert(dependency.clone())));
        }
        found
    }

    fn lasting_dependencies(&self, name: &str, revision: usize) -> Vec<String> {
        let versions = self.versions(&key(TERRAFORMS, name), revision);
        let has_always = |dependency: &&str| {
            versions.iter().all(|version| version.as_deref().is_some_and(|it| depends_on(it, dependency)))
        };
        versions[0]
            .iter()
            .flat_map(|first| dependencies(first))
            .filter(has_always)
            .map(str::to_owned)
            .collect()
    }

    pub(super) fn check_upstream(&self, facts: &RunFacts) -> Result<(), String> {
        let planned = self.order.planned_at[&facts.run.id];
        for name in self.lasting_upstream(&self.objects[&facts.uid].key.name, facts.planned_at) {
            let versions = self.versions(&key(TERRAFORMS, &name), facts.planned_at);
            if !versions.iter().flatten().any(|version| self.has_run(version, facts.planned_at, planned)) {
                return Err(format!("its dependency {name} has not run what is wanted of it"));
            }
        }
        Ok(())
    }

    /// Whether a run has brought about what `object` asks for at some moment since `revision`, which was at `time`.
    fn has_run(&self, object: &Object, revision: usize, time: Instant) -> bool {
        let uid = text(&object["metadata"]["uid"]);
        // The runs of such an object are spaced out, and it may never be without a change.
        let is_restless =
            items(&object["status"]["conditions"]).iter().any(|it| it["type"] == "NotConverging");
        let permissions = self.runs.values().filter(|run| run.uid == uid).filter_map(|run| run.permitted);
        let last_apply = permissions.map(|permitted| permitted.time).filter(|it| *it < time).max();
        let new_state =
            self.last_new_state(&self.lasting_dependencies(name_of(object), revision), revision, time);
        let is_enough = |run: &Completion| {
            let is_current = self.has_inputs(object, &run.plan, revision)
                && new_state.is_none_or(|new_state| new_state <= run.started.time);
            run.uid == uid
                && self.has_run_spec(run, object)
                && last_apply.is_none_or(|last_apply| last_apply <= run.ended)
                && (is_current || is_restless)
        };
        !is_deleting(object)
            && object["spec"]["destroy"] != true
            && self.order.completions.iter().any(is_enough)
    }

    /// When one of the objects with these names last finished an apply, before `time`.
    fn last_new_state(&self, names: &[String], revision: usize, time: Instant) -> Option<Instant> {
        let counts = |run: &&Completion| {
            names.contains(&self.objects[&run.uid].key.name)
                && !run.plan.changes.is_empty()
                && run.ended < time
                && self.has_always(&run.uid, revision, |_| true)
        };
        self.order.completions.iter().filter(counts).map(|run| run.ended).max()
    }

    fn has_run_spec(&self, run: &Completion, object: &Value) -> bool {
        let spec = without_suspension(object);
        let earlier =
            self.history[&self.objects[&run.uid].key].iter().filter(|it| it.revision <= run.started.revision);
        let mut earlier = earlier.filter_map(|change| change.new.as_deref());
        code_of(object).ok().is_none_or(|code| code == run.plan.inputs.code)
            && earlier.any(|it| it["metadata"]["uid"] == run.uid && without_suspension(it) == spec)
    }

    pub(super) fn check_indirect_dependants(&self, world: &World, facts: &RunFacts) -> Result<(), String> {
        let name = &self.objects[&facts.uid].key.name;
        for (id, resource) in world.cloud.lock().live().filter(|(_, resource)| resource.is_journaled) {
            let creator = &self.runs[&resource.run_id];
            let dependant = &self.objects[&creator.uid];
            let is_needed = creator.started.time < facts.started.time
                && !self.may_be_forgotten(id, resource)
                && !self.has_shared_state(&creator.uid)
                && self.has_always(&creator.uid, creator.started.revision, |_| true);
            let is_cycle = || self.lasting_upstream(name, self.revision).contains(&dependant.key.name);
            if is_needed
                && self.lasting_upstream(&dependant.key.name, creator.started.revision).contains(name)
                && !is_cycle()
            {
                return Err(format!("its dependant {} still has {}", dependant.key, resource.address));
            }
        }
        Ok(())
    }

    /// For a write of the controller's to a Terraform object.
    pub(super) fn check_ready(&self, world: &World, change: &Change) {
        let Some(object) = &change.new else { return };
        let status = &object["status"];
        let is_ready = |it: &&Value| it["type"] == "Ready" && it["status"] == "True";
        let Some(ready) = items(&status["conditions"]).iter().find(is_ready) else { return };
        if change.old.as_ref().is_some_and(|old| old["status"] == *status) {
            return;
        }
        let uid = text(&object["metadata"]["uid"]);
        let versions: Vec<Object> = self.object_versions(uid, 0).into_iter().flatten().collect();
        for generation in [&ready["observedGeneration"], &status["observedGeneration"]] {
            // A restore of etcd has a generation used twice.
            let vouched = versions.iter().rfind(|it| it["metadata"]["generation"] == *generation).unwrap();
            // Once all is destroyed, no run needs inputs that have gone.
            let needs_no_run = |run: &Completion| run.plan.is_destroy && vouched["spec"]["destroy"] == true;
            let mut runs = self.order.completions.iter().filter(|run| run.uid == uid);
            if !runs.any(|run| needs_no_run(run) || self.has_run_spec(run, vouched)) {
                world.fail(format_args!(
                    "{} is Ready for generation {generation}, which has not run",
                    change.key
                ));
            }
        }
    }

    /// Absent if the object has never applied or been up to date, or its spec has led to several states.
    pub(super) fn applied_place(&self, uid: &str) -> Option<String> {
        let places = &self.objects[uid].places;
        let has_applied = self.runs.values().any(|run| run.uid == uid && run.permitted.is_some());
        let has_run = has_applied || self.order.completions.iter().any(|run| run.uid == uid);
        places.first().filter(|_| places.len() == 1 && has_run).cloned()
    }
}
