//! An in-memory summary of every Terraform object, with enough fields to order runs and deletions.

use std::hash::{DefaultHasher, Hash, Hasher};

use belay_api::names::{BREAK_GLASS_ANNOTATION, REQUESTED_AT_ANNOTATION, condition};
use belay_api::request::REQUEST_ANNOTATION_PREFIX;
use belay_api::{Dependency, GitModule, ModeFields, RunMode, SourceRef, Terraform};
use belay_core::model::{ConditionError, NamespacedName, Resources};
use belay_core::object::dependencies::{DependencyGraph, DependencyInfo, SourceKey};
use kube::api::ObjectMeta;
use kube::runtime::reflector::{ObjectRef, Store};
use kube::{Resource, ResourceExt};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer};

use crate::options::Options;
use crate::shard::Shard;

#[derive(Clone, Debug, Default, Resource)]
#[resource(inherit = Terraform)]
pub struct TerraformSummary {
    metadata: ObjectMeta,
    spec: Spec,
    status: Status,
    /// The whole object, if no controller has reconciled it yet. Its first reconcile then needs no read.
    pub new_object: Option<Box<Terraform>>,
    /// See [`trigger_hash`].
    pub trigger_hash: u64,
    /// True if the object belongs to another shard. It is still cached, because this shard's objects may depend on
    /// it.
    pub is_other_shard: bool,
    /// True if the object is Ready and has no pending request.
    pub is_settled: bool,
    /// True if the status says that the object uses another object's state.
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
    suspend: Option<bool>,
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

/// Never fails on a malformed field, which would end the watch of all objects. The object's own reconcile reports the
/// error.
impl<'de> Deserialize<'de> for TerraformSummary {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        fn field<T: DeserializeOwned + Default>(object: &serde_json::Value, name: &str) -> T {
            object.get(name).and_then(|value| T::deserialize(value).ok()).unwrap_or_default()
        }
        let object = serde_json::Value::deserialize(from)?;
        let metadata: ObjectMeta = field(&object, "metadata");
        let is_new = metadata.finalizers.iter().flatten().next().is_none() && !has_conditions(&object);
        Ok(Self {
            metadata,
            spec: field(&object, "spec"),
            status: field(&object, "status"),
            new_object: is_new.then(|| Box::deserialize(&object).ok()).flatten(),
            ..Self::default()
        })
    }
}

fn has_conditions(object: &serde_json::Value) -> bool {
    object.pointer("/status/conditions").is_some()
}

/// Changes with every edit that needs a reconcile. The controller's own status writes do not change it.
pub fn trigger_hash(metadata: &ObjectMeta) -> u64 {
    let mut hasher = DefaultHasher::new();
    (&metadata.uid, metadata.generation, &metadata.annotations, &metadata.finalizers).hash(&mut hasher);
    hasher.finish()
}

impl TerraformSummary {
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
            suspend: spec.suspend,
            approve_plan: spec.approve_plan.clone(),
        };
        Self { metadata: object.metadata.clone(), spec, ..Self::default() }
    }

    fn looks_settled(&self) -> bool {
        let status = &self.status;
        let is_true = |kind: &str| status.conditions.iter().any(|it| it.kind == kind && it.status == "True");
        let is_request = |(key, value): (&String, &String)| match key.as_str() {
            REQUESTED_AT_ANNOTATION => status.last_handled_reconcile_at.as_ref() != Some(value),
            key => key.starts_with(REQUEST_ANNOTATION_PREFIX) || key == BREAK_GLASS_ANNOTATION,
        };
        is_true(condition::READY)
            && !is_true(condition::RECONCILING)
            && status.observed_generation == self.metadata.generation
            && !self.annotations().iter().any(is_request)
    }

    pub fn shrink(&mut self, shard: &Shard) {
        self.is_other_shard = !shard.has(&self.metadata);
        self.is_settled = self.looks_settled();
        self.shares_state = self.status.conditions.iter().any(|it| it.kind == condition::STATE_SHARED);
        self.status.last_handled_reconcile_at = None;
        self.spec.approve_plan.take_if(|text| belay_api::approval_keyword(text) != Some("disable"));
        self.trigger_hash = trigger_hash(&self.metadata);
        self.new_object.take_if(|_| self.is_other_shard);
        let ObjectMeta { name, namespace, uid, generation, resource_version, deletion_timestamp, .. } =
            std::mem::take(&mut self.metadata);
        self.metadata = ObjectMeta {
            name,
            namespace,
            uid,
            generation,
            resource_version,
            deletion_timestamp,
            ..ObjectMeta::default()
        };
        self.status.conditions.retain(|it| it.kind == condition::READY);
        self.status.conditions.shrink_to_fit();
    }

    pub fn name(&self) -> NamespacedName {
        NamespacedName { namespace: self.namespace().unwrap_or_default(), name: self.name_any() }
    }

    fn resolve(&self, namespace: &Option<String>, name: &str) -> NamespacedName {
        let namespace = namespace.clone().filter(|it| !it.is_empty()).or_else(|| self.namespace());
        NamespacedName { namespace: namespace.unwrap_or_default(), name: name.to_owned() }
    }

    fn dependencies(&self) -> impl Iterator<Item = NamespacedName> {
        self.spec.depends_on.iter().flatten().map(|it| self.resolve(&it.namespace, &it.name))
    }

    /// A reference that is not allowed is ignored. Otherwise any tenant could block another tenant's deletion.
    fn check(&self, name: &NamespacedName, options: &Options) -> Result<(), ConditionError> {
        options.check_reference(
            &self.namespace().unwrap_or_default(),
            &name.namespace,
            &format!("dependency {name}"),
        )
    }

    fn mode(&self) -> RunMode {
        let fields = ModeFields {
            plan_only: self.spec.plan_only == Some(true),
            force: self.spec.force == Some(true),
            approve_plan: self.spec.approve_plan.as_deref().unwrap_or_default(),
        };
        fields.mode()
    }

    fn applies(&self) -> bool {
        self.mode() == RunMode::Apply
    }

    fn dependency_info(&self, options: &Options) -> DependencyInfo {
        let Self { spec, status, .. } = self;
        let unready = match status.conditions.iter().find(|it| it.kind == condition::READY) {
            Some(ready) if ready.status != "True" => Some(format!("{:.64}", ready.reason)),
            Some(_) if status.observed_generation == self.metadata.generation => None,
            _ => Some("Progressing".to_owned()),
        };
        let flux = spec
            .source_ref
            .as_ref()
            .map(|it| SourceKey::Flux(it.kind, self.resolve(&it.namespace, &it.name)));
        let git = spec.module.as_ref().and_then(|module| module.git.as_ref());
        DependencyInfo {
            uid: self.uid().unwrap_or_default(),
            depends_on: self.dependencies().filter(|name| self.check(name, options).is_ok()).collect(),
            deleting: self.metadata.deletion_timestamp.is_some(),
            destroys: spec.destroy_resources_on_deletion == Some(true),
            applies_destroy: spec.destroy == Some(true) && self.applies(),
            resources: Resources::Unknown,
            plan_only: self.mode() == RunMode::PlanOnly,
            suspended: spec.suspend == Some(true),
            unready,
            source: flux.or(git.map(|git| SourceKey::Git(git.url.clone(), git.reference.clone()))),
            revisions: status
                .last_planned_revision
                .iter()
                .chain(&status.last_applied_revision)
                .cloned()
                .collect(),
        }
    }
}

pub struct TerraformCache(pub Store<TerraformSummary>);

impl TerraformCache {
    /// True if the object is new, or has changed in a way that needs a reconcile.
    pub fn has_changed(&self, summary: &TerraformSummary) -> bool {
        self.0.get(&ObjectRef::from_obj(summary)).is_none_or(|known| {
            known.trigger_hash != summary.trigger_hash || known.is_other_shard != summary.is_other_shard
        })
    }

    pub fn uid_of(&self, name: &NamespacedName) -> Option<String> {
        self.0.get(&key_of(name))?.uid()
    }

    pub fn version_of(&self, name: &NamespacedName) -> Option<String> {
        self.0.get(&key_of(name))?.resource_version()
    }

    /// True if the watch has delivered this version of `object`, and so every change of any object before it.
    pub fn has_seen(&self, name: &NamespacedName, object: &Terraform) -> bool {
        let cached = self.0.get(&key_of(name));
        cached.is_some_and(|cached| cached.metadata.resource_version == object.metadata.resource_version)
    }

    /// Builds the dependency graph of `object`. Finding its dependants scans every object.
    pub fn dependency_graph(
        &self,
        object: &Terraform,
        options: &Options,
        with_dependants: bool,
    ) -> DependencyGraph {
        let summary = TerraformSummary::of(object);
        let look_up = |name: &NamespacedName| Some(self.0.get(&key_of(name))?.dependency_info(options));
        let mut graph = DependencyGraph::explore(summary.name(), summary.dependency_info(options), look_up);
        if with_dependants {
            let all = self.0.state();
            let edges = all.iter().flat_map(|it| {
                it.dependencies().filter(|name| it.check(name, options).is_ok()).map(|name| (it.name(), name))
            });
            graph.find_dependants(edges, look_up);
        }
        graph
    }

    /// The objects that may use a state which an object in `namespace` owns. Their records tell whether they do.
    /// Every other object is Ready on its own state, or is in another namespace and has not run yet.
    pub fn possible_state_users(&self, namespace: &str) -> Vec<NamespacedName> {
        let is_possible = |summary: &TerraformSummary| {
            let is_unsettled_here =
                !summary.is_settled && summary.metadata.namespace.as_deref() == Some(namespace);
            summary.metadata.deletion_timestamp.is_none()
                && summary.applies()
                && (summary.shares_state || is_unsettled_here)
        };
        let mut names: Vec<NamespacedName> =
            self.0.state().iter().filter(|it| is_possible(it)).map(|it| it.name()).collect();
        names.sort();
        names
    }
}

pub fn check_dependencies(object: &Terraform, options: &Options) -> Result<(), ConditionError> {
    let summary = TerraformSummary::of(object);
    summary.dependencies().try_for_each(|name| summary.check(&name, options))
}

pub fn allowed_dependencies(object: &Terraform, options: &Options) -> Vec<NamespacedName> {
    TerraformSummary::of(object).dependency_info(options).depends_on
}

pub fn key_of(name: &NamespacedName) -> ObjectRef<TerraformSummary> {
    ObjectRef::new(&name.name).within(&name.namespace)
}
