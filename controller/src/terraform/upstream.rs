//! Reads the direct and indirect dependencies of an object, with their records and their inputs.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use belay_api::{Module, Terraform};
use belay_core::SafetyRule;
use belay_core::model::naming::is_object_name;
use belay_core::model::{NamespacedName, Record, Result};
use belay_core::object::upstream::Upstream;
use belay_core::protocol::{Query, Upstreams};
use kube::ResourceExt;
use kube::api::Api;
use kube::core::DeserializeGuard;

use super::reconciler::Scope;
use super::{inputs, pod_references};
use crate::cache::terraforms;
use crate::source::fetch;

pub async fn read(scope: Scope<'_>, query: &Query, dependencies: &[NamespacedName]) -> Result<Upstreams> {
    let context = scope.context;
    if !context.settings.enforces(SafetyRule::UpstreamBeforeApply) {
        return Ok(Upstreams::new());
    }
    let mut objects = BTreeMap::new();
    let mut next = dependencies.to_vec();
    while let Some(name) = next.pop() {
        if let Entry::Vacant(entry) = objects.entry(name) {
            let object = find(scope, entry.key()).await?;
            next.extend(object.iter().flat_map(|it| terraforms::allowed_dependencies(it, &context.options)));
            entry.insert(object);
        }
    }
    // The graph has watches on the objects. An input can also change back without a change of any status.
    scope.watch(query, objects.values().flatten().flat_map(fetch::watched));

    let mut all = Upstreams::new();
    for (name, object) in objects {
        let upstream = match object {
            Some(object) => Some(with_inputs(scope, &name, object).await?),
            None => None,
        };
        all.insert(name, upstream);
    }
    Ok(all)
}

/// An object that cannot be decoded never runs, and counts as missing.
async fn find(scope: Scope<'_>, name: &NamespacedName) -> Result<Option<Terraform>> {
    if !is_object_name(&name.namespace) || !is_object_name(&name.name) {
        return Ok(None);
    }
    let api = Api::<DeserializeGuard<Terraform>>::namespaced(scope.context.client.clone(), &name.namespace);
    Ok(api.get_opt(&name.name).await?.and_then(|guard| guard.0.ok()))
}

async fn with_inputs(scope: Scope<'_>, name: &NamespacedName, object: Terraform) -> Result<Upstream> {
    let context = scope.context;
    let record = context.documents.load(&object.uid().unwrap_or_default(), Record::default).await?.value;
    let uses_git = object.spec.module.as_ref().is_some_and(|module| module.git.is_some());
    let is_polled_here =
        object.spec.suspend != Some(true) && context.options.watch_label_selector.has(&object.metadata);
    let has_code = !uses_git || is_polled_here;
    let mut resolvable = object.clone();
    if !has_code {
        resolvable.spec.module = Some(Module { files: Some(BTreeMap::new()), ..Module::default() });
    }
    let theirs = Scope { key: name, object: &resolvable, record: &record, ..scope };
    Ok(Upstream {
        inputs: inputs::resolve(theirs).await.map(|(summary, _)| summary),
        pod_references: pod_references::find(theirs).await?,
        depends_on: terraforms::allowed_dependencies(&object, &context.options),
        has_code,
        object,
        record,
    })
}
