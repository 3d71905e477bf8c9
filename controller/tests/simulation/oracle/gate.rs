//! Whether a plan may be applied (promise 6), and in this order.
//!
//! Nothing can be read and acted on in one instant. So a permission is right if what it rests on was true at some
//! moment between the end of the plan and the permission, and it is wrong if an obstacle stood for the whole run.

use belay_api::names::{ABANDON_ANNOTATION, APPROVE_ANNOTATION, DESTROY_ANYWAY_ANNOTATION};
use belay_fake_api::{Key, Object, is_deleting};
use serde_json::Value;
use sha2::{Digest, Sha256};

use super::{Oracle, RunFacts};
use crate::module::{Action, Plan};
use crate::objects::*;
use crate::runner::Run;
use crate::world::World;

/// After this many superseded plans in a row, one that removes nothing may be applied although it is overtaken.
const STEADY_STREAM: u32 = 3;

impl Oracle {
    pub fn check_permission(&mut self, world: &World, run: &Run, plan: &Plan) {
        let facts = &self.runs[&run.id];
        let uid = facts.uid.clone();
        let place = match self.check_apply(world, facts, plan) {
            Ok(place) => place,
            Err(cause) => {
                return world.fail(format_args!("{} may apply its plan, but {cause}", facts.hostname));
            }
        };
        let now = self.now();
        let facts = self.runs.get_mut(&run.id).unwrap();
        facts.permitted = Some(now);
        facts.place.clone_from(&place);
        self.owners.extend(place.map(|place| (place, uid.clone())));
        self.check_state_of_plan(world, run, plan);
        for action in plan.changes.values() {
            if let Action::Forget(id) = action {
                self.left_behind.insert(*id);
            }
        }
        self.applied_plans.insert(plan.run_id.clone());
        self.objects.get_mut(&uid).unwrap().unapplied_plans = 0;
    }

    /// Returns the place of the state, unless the run is the destroy of a deleted object.
    fn check_apply(&self, world: &World, facts: &RunFacts, plan: &Plan) -> Result<Option<String>, String> {
        if self.applied_plans.contains(&plan.run_id) {
            return Err("that plan has been applied before".to_owned());
        }
        if plan.is_destroy {
            self.check_dependants(world, facts)?;
            self.check_indirect_dependants(world, facts)?;
        }
        let mut versions: Vec<Object> =
            self.object_versions(&facts.uid, facts.planned_at).into_iter().flatten().collect();
        versions.retain(|object| object["spec"]["suspend"] != true && object["spec"]["planOnly"] != true);
        if plan.is_destroy && versions.iter().any(|object| destroys_on_deletion(object)) {
            return self.check_other_users(facts).map(|()| None);
        }
        versions
            .retain(|object| !is_deleting(object) && (object["spec"]["destroy"] == true) == plan.is_destroy);
        if versions.is_empty() {
            return Err("the object is gone, deleted or suspended, or wants another kind of run".to_owned());
        }
        versions.retain(|object| approves(object, plan));
        if versions.is_empty() {
            return Err("nobody has approved it".to_owned());
        }
        let may_be_overtaken =
            self.objects[&facts.uid].unapplied_plans > STEADY_STREAM && plan.removes_nothing();
        let wanted = versions
            .iter()
            .find(|object| may_be_overtaken || self.has_inputs(object, plan, facts.planned_at));
        let place = place_of(wanted.ok_or("its inputs had changed before the plan was ready")?);
        self.check_owner(facts, &place)?;
        if !plan.is_destroy {
            self.check_upstream(facts)?;
        }
        Ok(Some(place))
    }

    pub(super) fn has_inputs(&self, object: &Value, plan: &Plan, revision: usize) -> bool {
        let has_had = |key: &Key, read: &dyn Fn(&Value) -> Option<String>, value: Option<&String>| {
            self.versions(key, revision).iter().flatten().any(|version| read(version).as_ref() == value)
        };
        let has_code = match code_of(object) {
            Ok(code) => code == plan.inputs.code,
            Err(source) => has_had(&source.object, &|version| source.read(version), Some(&plan.inputs.code)),
        };
        let sources = variable_sources(object);
        has_code
            && plan.inputs.variables.keys().all(|name| sources.contains_key(name))
            && sources
                .iter()
                .all(|(name, source)| source.is_optional || plan.inputs.variables.contains_key(name))
            && sources.iter().all(|(name, source)| {
                has_had(&source.object, &|version| source.read(version), plan.inputs.variables.get(name))
            })
    }

    /// The first object to apply to a state owns it for as long as it stays there.
    fn check_owner(&self, facts: &RunFacts, place: &str) -> Result<(), String> {
        let Some(owner) = self.owners.get(place).filter(|owner| **owner != facts.uid) else { return Ok(()) };
        let has_stayed = self.objects[owner].places.len() == 1;
        if has_stayed && self.has_always(owner, self.revision, |object| !is_deleting(object)) {
            return Err(format!("the state belongs to {}", self.objects[owner].key));
        }
        Ok(())
    }

    /// A rename must not destroy what the new object is about to take over.
    fn check_other_users(&self, facts: &RunFacts) -> Result<(), String> {
        let ours = &self.objects[&facts.uid];
        let is_forced = |object: &Value| annotation(object, DESTROY_ANYWAY_ANNOTATION).is_some();
        if ours.places.len() > 1
            || !self.has_always(&facts.uid, facts.started.revision, |object| !is_forced(object))
        {
            return Ok(());
        }
        let would_apply = |object: &Value| {
            !is_deleting(object)
                && object["spec"]["planOnly"] != true
                && ours.places.contains(&place_of(object))
        };
        let mut others =
            self.objects.iter().filter(|(uid, other)| **uid != facts.uid && other.places.len() == 1);
        match others.find(|(uid, _)| self.has_always(uid, facts.started.revision, would_apply)) {
            Some((_, other)) => Err(format!("{} uses the state that it destroys", other.key)),
            None => Ok(()),
        }
    }

    /// A destroy comes after those of the dependants. Two deleted objects that depend on each other have no order.
    fn check_dependants(&self, world: &World, facts: &RunFacts) -> Result<(), String> {
        let name = &self.objects[&facts.uid].key.name;
        for (id, resource) in world.cloud.lock().live().filter(|(_, resource)| resource.is_journaled) {
            let creator = &self.runs[&resource.run_id];
            let dependant = &self.objects[&creator.uid];
            let is_deleted_cycle = self.has_always(&creator.uid, self.revision, is_deleting)
                && self.has_always(&facts.uid, self.revision, |it| {
                    is_deleting(it) && depends_on(it, &dependant.key.name)
                });
            let is_needed = creator.started.time < facts.started.time
                && !is_deleted_cycle
                && !self.left_behind.contains(&id)
                && !dependant.is_given_up
                && !self.has_shared_state(&creator.uid);
            if is_needed
                && self.has_always(&creator.uid, creator.started.revision, |object| depends_on(object, name))
            {
                return Err(format!("its dependant {} still has {}", dependant.key, resource.address));
            }
        }
        Ok(())
    }
}

pub(super) fn destroys_on_deletion(object: &Value) -> bool {
    is_deleting(object)
        && object["spec"]["destroyResourcesOnDeletion"] == true
        && annotation(object, ABANDON_ANNOTATION).is_none()
}

fn approves(object: &Value, plan: &Plan) -> bool {
    // The id of a plan outlives an upgrade, so its form is fixed.
    let id = format!("plan-{:.12}", hex::encode(Sha256::digest(&plan.run_id)));
    match object["spec"]["approvePlan"].as_str().unwrap_or_default() {
        _ if annotation(object, APPROVE_ANNOTATION) == Some(&id) => true,
        "auto" => true,
        "non-destructive" => plan.removes_nothing(),
        text => text == id,
    }
}
