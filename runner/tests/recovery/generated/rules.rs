//! What must hold straight after a recovery, and after the run that follows it.

use std::collections::{BTreeMap, BTreeSet};

use belay_proto::UncertainChange;
use belay_tfstate::Address;
use serde_json::Value;

use super::case::{Change, Fault};
use super::code::instance_at;
use super::engine::{Engine, Feature};
use super::journal::Event;
use super::ledger::{Ledger, text};
use super::objects::{Object, Objects, difference};

#[derive(Debug)]
pub struct Violation {
    pub rule: &'static str,
    pub detail: String,
}

pub type Outcome = Result<(), Violation>;

pub fn require(holds: bool, rule: &'static str, detail: impl FnOnce() -> String) -> Outcome {
    if holds { Ok(()) } else { Err(Violation { rule, detail: detail() }) }
}

pub fn require_none(found: Option<String>, rule: &'static str) -> Outcome {
    found.map_or(Ok(()), |detail| Err(Violation { rule, detail }))
}

/// One run's side of the comparison.
pub struct Side {
    pub objects: Objects,
    pub ledger: Ledger,
    pub events: Vec<Event>,
}

impl Side {
    /// Compares whole states, data sources included.
    pub fn difference(&self, twin: &Self) -> Option<String> {
        let [our_steps, twins_steps] = [self, twin]
            .map(|side| BTreeSet::from_iter(side.events.iter().map(|event| (&event.address, &event.action))));
        self.objects.0.iter().chain(&twin.objects.0).find_map(|Object { address, is_deposed, .. }| {
            let [ours, twins] = [self, twin].map(|side| {
                let object =
                    side.objects.0.iter().find(|it| it.address == *address && it.is_deposed == *is_deposed);
                let mut fields = object.map(|object| object.fields.clone()).unwrap_or_default();
                // The last run has written these anew, in a way that depends on its steps.
                if let Some(fields) = fields.as_object_mut().filter(|_| our_steps != twins_steps) {
                    fields.retain(|name, _| name != "dependencies" && name != "create_before_destroy");
                }
                fields
            });
            difference(&address.to_string(), &ours, &twins)
        })
    }
}

pub struct Recovery<'a> {
    pub engine: &'a Engine,
    pub change: &'a Change,
    pub start: &'a Side,
    /// The same apply, which nobody killed.
    pub twin: &'a Side,
    pub recovered: &'a Side,
    pub named: &'a [UncertainChange],
    pub provisioned: &'a [[String; 3]],
    pub failed_deletes: &'a [Address],
    /// An interrupt fails steps that succeed in the twin.
    pub was_interrupted: bool,
}

impl Recovery<'_> {
    pub fn check(&self) -> Outcome {
        self.nothing_is_lost(self.recovered, |id| self.start.ledger.objects.contains_key(id))?;
        self.objects_are_the_ledgers()?;
        self.finished_objects_are_the_twins()?;
        self.untouched_objects_are_the_twins()?;
        self.provisioners_are_accounted_for()?;
        self.nothing_finished_is_named()
    }

    /// Each object that exists is in the state or named. `may_go` says which objects of a resource that forgets
    /// need not be.
    pub fn nothing_is_lost(&self, side: &Side, may_go: impl Fn(&str) -> bool) -> Outcome {
        let mut missing = BTreeMap::<_, usize>::new();
        for (id, object) in &side.ledger.objects {
            let resource = self.change.resource(id);
            let is_not_yet_imported = resource.is_imported && !side.ledger.written.contains(id);
            if side.objects.with_id(id).is_some()
                || is_not_yet_imported
                || (resource.may_be_forgotten() && may_go(id))
            {
                continue;
            }
            let instance = object["instance"].as_str();
            let count = missing.entry((resource.number, instance)).or_default();
            *count += 1;
            let is_new = !self.start.ledger.objects.contains_key(id);
            let is_named = is_new && self.times_named("create", id, instance) >= *count;
            require(is_named, "nothing is lost", || {
                format!("{id} {instance:?} exists, and is neither in the state nor named")
            })?;
        }
        Ok(())
    }

    fn objects_are_the_ledgers(&self) -> Outcome {
        let Side { objects, ledger, .. } = self.recovered;
        for object in objects.managed().filter(|object| object.address.type_name == "ledger_thing") {
            let (id, attributes) = (&object.id, &object.fields["attributes"]);
            let is_named = |action| self.times_named(action, id, None) > 0;
            let rule = "the state has what the provider did";
            require(objects.0.iter().filter(|other| other.id == *id).count() == 1, rule, || {
                format!("it has {id} twice")
            })?;
            match ledger.objects.get(id) {
                None if !self.start.ledger.objects.contains_key(id) => {}
                None => require(is_named("delete"), rule, || format!("{id} is deleted, and is not named"))?,
                Some(real)
                    if ledger.written.contains(id)
                        && !is_named("update")
                        && !self.is_rejected_by_the_engine(id) =>
                {
                    let ports =
                        Vec::from_iter(real["ports"].as_array().unwrap().iter().map(rmpv::Value::as_u64));
                    let value = text(real, "value").split('/').next();
                    let is_same = attributes["ports"] == Value::from(ports)
                        && attributes["value"].as_str().unwrap().split('/').next() == value;
                    require(is_same, rule, || format!("{id} is {real}, and the state has {attributes}"))?;
                }
                Some(_) => {}
            }
        }
        Ok(())
    }

    fn finished_objects_are_the_twins(&self) -> Outcome {
        for object in self.recovered.objects.managed().filter(|object| !object.is_deposed) {
            let address = &object.address;
            let end =
                self.ends(address).find(|event| event.action != "delete").and_then(|event| event.succeeded);
            let has_finished = end.is_some_and(|succeeded| succeeded || !self.was_interrupted);
            let is_new = self.start.objects.with_id(&object.id).is_none()
                && self.recovered.ledger.written.contains(&object.id);
            if !(has_finished || is_new) || self.is_named(address) {
                continue;
            }
            if self.is_rejected_by_the_engine(&address.name) {
                let password = &object.fields["attributes"]["password"];
                let is_the_engines =
                    self.twin.objects.current(address).is_some_and(|twin| twin.fields == object.fields);
                require(password.is_null() || is_the_engines, "no write-only value is stored", || {
                    address.to_string()
                })?;
                continue;
            }
            let mut twins =
                self.twin.objects.current(address).map(|twin| twin.fields.clone()).unwrap_or_default();
            if !has_finished {
                twins["status"] = object.fields["status"].clone();
            }
            if !self.engine.has(Feature::OrderAcrossUnchanged) {
                allow_more_dependencies(&object.fields, &mut twins);
            }
            // A reference to one instance forces this on that instance during an apply, and on all in the next plan.
            let mut siblings = self.twin.objects.managed().filter(|it| it.address.block() == address.block());
            if object.fields["create_before_destroy"] == true
                && siblings.any(|it| !it.is_deposed && it.fields["create_before_destroy"] == true)
            {
                twins["create_before_destroy"] = true.into();
            }
            require_none(
                difference(&address.to_string(), &object.fields, &twins),
                "a finished object is the twin's",
            )?;
        }
        Ok(())
    }

    /// These come from the plan's refresh, moves and imports.
    fn untouched_objects_are_the_twins(&self) -> Outcome {
        if self.recovered.events.is_empty() {
            return Ok(());
        }
        let events = || self.twin.events.iter().chain(&self.recovered.events);
        for twins in self.twin.objects.managed().filter(|object| !object.is_deposed) {
            if !events().any(|event| event.address == twins.address) {
                let ours = self.recovered.objects.current(&twins.address).map(|object| &object.fields);
                let found =
                    difference(&twins.address.to_string(), ours.unwrap_or(&Value::Null), &twins.fields);
                require_none(found, "an untouched object is the twin's")?;
            }
        }
        Ok(())
    }

    /// A provisioner that has run is not run again, unless its object is tainted, its step failed, or it is named.
    fn provisioners_are_accounted_for(&self) -> Outcome {
        let rule = "each provisioner is accounted for";
        for [action, name, id] in self.provisioned {
            let is_in_state = self.recovered.objects.with_id(id).is_some();
            let has_failed = self.recovered.events.iter().any(|event| {
                event.address.name.starts_with(name)
                    && event.action == *action
                    && event.succeeded == Some(false)
            });
            let has_failed = has_failed || self.failed_deletes.iter().any(|it| it.name.starts_with(name));
            let is_done = if action == "create" { is_in_state } else { !is_in_state || has_failed };
            let is_named = self.times_named(action, name, None) > 0;
            require(is_done || is_named, rule, || {
                format!("that of the {action} of {name} ran, and is not named")
            })?;
        }
        for object in
            self.recovered.objects.managed().filter(|it| self.start.objects.with_id(&it.id).is_none())
        {
            let resource = self.change.resource(&object.address.name);
            let provisions =
                !resource.is_imported && resource.after.as_ref().is_some_and(|it| it.provisions_on_create);
            let has_run = self.provisioned.iter().any(|[_, _, id]| *id == object.id);
            let is_known = !provisions || has_run || object.is_tainted() || self.is_named(&object.address);
            require(is_known, rule, || {
                format!("that of {} never ran, and it is not tainted", object.address)
            })?;
        }
        Ok(())
    }

    /// Naming every change would satisfy the other rules.
    fn nothing_finished_is_named(&self) -> Outcome {
        for change in self.named {
            let Some(address) = Address::parse(&change.address).filter(|_| change.action != "delete") else {
                continue;
            };
            let resource = self.change.resource(&address.name);
            // Its arguments may have been unknown in the plan, and no provider has seen them.
            let is_beyond_the_tap =
                resource.is_built_in && resource.blocks().any(|block| !block.needs.is_empty());
            let has_ended = self.ends(&address).any(|it| {
                it.action == change.action && (it.succeeded == Some(true) || !resource.is_built_in)
            });
            require(!has_ended || is_beyond_the_tap, "what has finished is not named", || {
                format!("{change:?}")
            })?;
        }
        Ok(())
    }

    /// Terraform drops a reply that has a write-only value, and so loses the object. OpenTofu stores the value.
    fn is_rejected_by_the_engine(&self, name: &str) -> bool {
        self.change.resource(name).fault == Some(Fault::WithWriteOnly)
    }

    fn ends(&self, address: &Address) -> impl Iterator<Item = &Event> {
        self.recovered
            .events
            .iter()
            .filter(move |event| event.address == *address && event.succeeded.is_some())
    }

    fn is_named(&self, address: &Address) -> bool {
        self.named.iter().any(|change| candidates(change).any(|candidate| candidate == *address))
    }

    /// How many objects of one resource the named changes can stand for.
    fn times_named(&self, action: &str, name: &str, instance: Option<&str>) -> usize {
        let name = self.change.resource(name).name();
        let fits = |address: Address| {
            address.name.starts_with(&name) && instance.is_none_or(|it| it == instance_at(&address))
        };
        let named =
            self.named.iter().filter(|change| change.action == action && candidates(change).any(fits));
        named
            .map(|change| {
                change.detail.split_once(" of these").map_or(1, |(count, _)| count.parse().unwrap())
            })
            .sum()
    }
}

/// The recovery has them from the plan's graph, as the engine's next run will.
fn allow_more_dependencies(ours: &Value, twins: &mut Value) {
    let list = |fields: &Value| fields["dependencies"].as_array().cloned().unwrap_or_default();
    if list(twins).iter().all(|dependency| list(ours).contains(dependency)) {
        twins["dependencies"] = ours["dependencies"].clone();
    }
    if ours["create_before_destroy"] == true {
        twins["create_before_destroy"] = true.into();
    }
}

fn candidates(change: &UncertainChange) -> impl Iterator<Item = Address> {
    change.address.split(" or ").filter_map(Address::parse)
}
