//! The little that is kept in memory of every Terraform object: enough to order runs and deletions.

use std::hash::{DefaultHasher, Hash, Hasher};

use belay_api::names::{BREAK_GLASS_ANNOTATION, REQUESTED_AT_ANNOTATION, condition};
use belay_api::request::REQUEST_ANNOTATION_PREFIX;
use belay_api::{Dependency, GitModule, SourceRef, Terraform};
use kube::api::ObjectMeta;
use kube::runtime::reflector::Store;
use kube::{Resource, ResourceExt};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer};

use super::Key;
use crate::decide::approval;
use crate::decide::dependencies::{Name, Neighbourhood, Node, Source};
use crate::options::Options;
use crate::problem::Problem;
use crate::shard::Shard;
use crate::store::record::Resources;

#[derive(Clone, Debug, Default, Deserialize, Resource)]
#[resource(inherit = Terraform)]
pub struct Peer {
    metadata: ObjectMeta,
    #[serde(default, deserialize_with = "leniently")]
    spec: Spec,
    #[serde(default, deserialize_with = "leniently")]
    status: Status,
    /// Changes with all that calls for a pass, and so not with our own status writes.
    #[serde(skip)]
    pub stamp: u64,
    /// Whether it is another shard's. Those are kept too, as ours may depend on them.
    #[serde(skip)]
    pub is_foreign: bool,
    /// Whether it is Ready, and nobody has asked for anything.
    #[serde(skip)]
    pub is_settled: bool,
    /// Whether its status says that it uses another object's state.
    #[serde(skip)]
    shares_state: bool,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Spec {
    depends_on: Option<Vec<Dependency>>,
    source_ref: Option<SourceRef>,
    module: Option<Module>,
    destroy_resources_on_deletion: Option<bool>,
    plan_only: Option<bool>,
    force: Option<bool>,
    destroy: Option<bool>,
    approve_plan: Option<String>,
}

#[derive(Clone, Debug, Deserialize)]
struct Module {
    git: Option<Box<GitModule>>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    observed_generation: Option<i64>,
    conditions: Vec<Condition>,
    last_planned_revision: Option<String>,
    last_applied_revision: Option<String>,
    last_handled_reconcile_at: Option<String>,
}

#[derive(Clone, Debug, Deserialize)]
struct Condition {
    #[serde(rename = "type")]
    kind: String,
    status: String,
    reason: String,
}

/// One object that cannot be decoded must not end the watch of all. Its own pass says what is wrong with it.
fn leniently<'de, D: Deserializer<'de>, T: DeserializeOwned + Default>(from: D) -> Result<T, D::Error> {
    Ok(serde_json::from_value(serde_json::Value::deserialize(from)?).unwrap_or_default())
}

impl Peer {
    fn of(object: &Terraform) -> Self {
        let spec = &object.spec;
        let spec = Spec {
            depends_on: spec.depends_on.clone(),
            source_ref: spec.source_ref.clone(),
            module: spec.module.as_ref().map(|module| Module { git: module.git.clone().map(Box::new) }),
            destroy_resources_on_deletion: spec.destroy_resources_on_deletion,
            plan_only: spec.plan_only,
            force: spec.force,
            destroy: spec.destroy,
            approve_plan: spec.approve_plan.clone(),
        };
        Self { metadata: object.metadata.clone(), spec, ..Self::default() }
    }

    fn looks_settled(&self) -> bool {
        let status = &self.status;
        let holds = |kind: &str| status.conditions.iter().any(|it| it.kind == kind && it.status == "True");
        let is_request = |(key, value): (&String, &String)| match key.as_str() {
            REQUESTED_AT_ANNOTATION => status.last_handled_reconcile_at.as_ref() != Some(value),
            key => key.starts_with(REQUEST_ANNOTATION_PREFIX) || key == BREAK_GLASS_ANNOTATION,
        };
        holds(condition::READY)
            && !holds(condition::RECONCILING)
            && status.observed_generation == self.metadata.generation
            && !self.annotations().iter().any(is_request)
    }

    pub fn shrink(&mut self, shard: &Shard) {
        (self.is_foreign, self.is_settled) = (!shard.has(&self.metadata), self.looks_settled());
        self.shares_state = self.status.conditions.iter().any(|it| it.kind == condition::STATE_SHARED);
        self.status.last_handled_reconcile_at = None;
        self.spec.approve_plan.take_if(|text| approval::keyword(text) != Some("disable"));
        let mut hasher = DefaultHasher::new();
        (self.metadata.generation, self.annotations(), self.finalizers(), self.is_foreign).hash(&mut hasher);
        self.stamp = hasher.finish();
        let ObjectMeta { name, namespace, uid, generation, deletion_timestamp, .. } =
            std::mem::take(&mut self.metadata);
        self.metadata =
            ObjectMeta { name, namespace, uid, generation, deletion_timestamp, ..ObjectMeta::default() };
        self.status.conditions.retain(|it| it.kind == condition::READY);
        self.status.conditions.shrink_to_fit();
    }

    fn name(&self) -> Name {
        Name { namespace: self.namespace().unwrap_or_default(), name: self.name_any() }
    }

    fn resolve(&self, namespace: &Option<String>, name: &str) -> Name {
        let namespace = namespace.clone().filter(|it| !it.is_empty()).or_else(|| self.namespace());
        Name { namespace: namespace.unwrap_or_default(), name: name.to_owned() }
    }

    fn dependencies(&self) -> impl Iterator<Item = Name> {
        self.spec.depends_on.iter().flatten().map(|it| self.resolve(&it.namespace, &it.name))
    }

    /// A reference that is not allowed counts for nothing, or any tenant could hold up another's deletion.
    fn check(&self, name: &Name, options: &Options) -> Result<(), Problem> {
        options.check_reference(
            &self.namespace().unwrap_or_default(),
            &name.namespace,
            &format!("dependency {name}"),
        )
    }

    fn is_plan_only(&self) -> bool {
        self.spec.plan_only == Some(true) && self.spec.force != Some(true)
    }

    fn applies(&self) -> bool {
        !self.is_plan_only()
            && self.spec.approve_plan.as_deref().and_then(approval::keyword) != Some("disable")
    }

    fn node(&self, options: &Options) -> Node {
        let (spec, status) = (&self.spec, &self.status);
        let unready = match status.conditions.iter().find(|it| it.kind == condition::READY) {
            Some(ready) if ready.status != "True" => Some(format!("{:.64}", ready.reason)),
            Some(_) if status.observed_generation == self.metadata.generation => None,
            _ => Some("Progressing".to_owned()),
        };
        let flux =
            spec.source_ref.as_ref().map(|it| Source::Flux(it.kind, self.resolve(&it.namespace, &it.name)));
        let git = spec.module.as_ref().and_then(|module| module.git.as_ref());
        Node {
            uid: self.uid().unwrap_or_default(),
            depends_on: self.dependencies().filter(|name| self.check(name, options).is_ok()).collect(),
            deleting: self.metadata.deletion_timestamp.is_some(),
            destroys: spec.destroy_resources_on_deletion == Some(true),
            applies_destroy: spec.destroy == Some(true) && self.applies(),
            resources: Resources::Unknown,
            plan_only: self.is_plan_only(),
            unready,
            source: flux.or(git.map(|git| Source::Git(git.url.clone(), git.reference.clone()))),
            revisions: status
                .last_planned_revision
                .iter()
                .chain(&status.last_applied_revision)
                .cloned()
                .collect(),
        }
    }
}

pub struct Peers(pub Store<Peer>);

impl Peers {
    /// Whether `peer` is new, or has changed in a way that calls for a pass.
    pub fn lacks(&self, peer: &Peer) -> bool {
        self.0
            .get(&Key::from_obj(peer))
            .is_none_or(|known| (known.stamp, known.uid()) != (peer.stamp, peer.uid()))
    }

    pub fn uid_at(&self, key: &Key) -> Option<String> {
        self.0.get(key)?.uid()
    }

    pub fn uid_of(&self, name: &Name) -> Option<String> {
        self.uid_at(&key_of(name))
    }

    /// Finding the dependants takes a look at every object.
    pub fn around(&self, object: &Terraform, options: &Options, with_dependants: bool) -> Neighbourhood {
        let peer = Peer::of(object);
        let look_up = |name: &Name| Some(self.0.get(&key_of(name))?.node(options));
        let mut around = Neighbourhood::explore(peer.name(), peer.node(options), look_up);
        if with_dependants {
            let all = self.0.state();
            let edges = all.iter().flat_map(|it| {
                it.dependencies().filter(|name| it.check(name, options).is_ok()).map(|name| (it.name(), name))
            });
            around.find_dependants(edges, look_up);
        }
        around
    }

    /// The objects whose records can tell whether they use a state that an object of `namespace` owns. Any other is
    /// settled on a state of its own, or has yet to run in another namespace.
    pub fn possible_state_users(&self, namespace: &str) -> Vec<Name> {
        let is_possible = |peer: &Peer| {
            let is_unsettled_here = !peer.is_settled && peer.metadata.namespace.as_deref() == Some(namespace);
            peer.metadata.deletion_timestamp.is_none()
                && peer.applies()
                && (peer.shares_state || is_unsettled_here)
        };
        let mut names: Vec<Name> =
            self.0.state().iter().filter(|it| is_possible(it)).map(|it| it.name()).collect();
        names.sort();
        names
    }
}

pub fn check_dependencies(object: &Terraform, options: &Options) -> Result<(), Problem> {
    let peer = Peer::of(object);
    peer.dependencies().try_for_each(|name| peer.check(&name, options))
}

pub fn key_of(name: &Name) -> Key {
    Key::new(&name.name).within(&name.namespace)
}
