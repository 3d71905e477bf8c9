//! Reads other Terraform objects and their records, and the owners of states.

use belay_api::Terraform;
use belay_core::model::{Error, NamespacedName, NextRecord, Record, Result, StateOwner};
use belay_core::object::dependencies::DependencyGraph;
use belay_core::protocol::{DependencyState, OtherTerraform, Query, Reply, StoredOwner};
use belay_store::documents::Versioned;
use kube::ResourceExt;
use kube::api::Api;
use kube::core::DeserializeGuard;

use super::reconciler::Scope;
use crate::cache::watch_index::{Kind, WatchKey};
use crate::source;

pub fn watch_keys<'a>(names: impl IntoIterator<Item = &'a NamespacedName>) -> impl Iterator<Item = WatchKey> {
    names.into_iter().map(|name| WatchKey::new(Kind::Terraform, &name.namespace, &name.name))
}

pub fn graph(scope: Scope<'_>, query: &Query, with_dependants: bool) -> DependencyGraph {
    let look =
        || scope.context.terraforms.dependency_graph(scope.object, &scope.context.options, with_dependants);
    // The first look only finds what to watch, so that no change falls between the second and its watch.
    scope.watch(query, watch_keys(look().names()));
    look()
}

/// A record has no watch, but the status of its object changes after every run.
pub async fn states(scope: Scope<'_>, query: &Query, objects: &[(NamespacedName, String)]) -> Result<Reply> {
    scope.watch(query, watch_keys(objects.iter().map(|(name, _)| name)));
    let mut states = Vec::new();
    for (_, uid) in objects {
        states.push(DependencyState::of(&scope.context.documents.load(uid, Record::default).await?.value));
    }
    Ok(scope.remember(query, states, None))
}

/// It leaves out an object that has gone, or that cannot be decoded and so never runs.
pub async fn possible_state_users(scope: Scope<'_>) -> Result<Vec<OtherTerraform>> {
    let context = scope.context;
    // Before a destroy is permitted, the watch must not lag: it could lack the new object of a rename.
    if scope.record.current.is_some() && !context.terraforms.has_seen(scope.key, scope.object) {
        return Err(Error::Conflict);
    }
    let names = context.terraforms.possible_state_users(&scope.key.namespace);
    scope.watch(&Query::PossibleStateUsers, watch_keys(&names));
    let mut others = Vec::new();
    for name in names {
        let api = Api::<DeserializeGuard<Terraform>>::namespaced(context.client.clone(), &name.namespace);
        let Some(DeserializeGuard(Ok(object))) = api.get_opt(&name.name).await? else { continue };
        let blank = || Record { namespace: name.namespace.clone(), ..Record::default() };
        let record = context.documents.load(&object.uid().unwrap_or_default(), blank).await?.value;
        others.push(OtherTerraform { name, target: source::target(&object), object, record });
    }
    Ok(others)
}

/// Read live, because an owner that a lagging watch lacks would lose its state.
pub async fn uid(scope: Scope<'_>, query: &Query, name: &NamespacedName) -> Result<Option<String>> {
    scope.watch(query, watch_keys([name]));
    let api = Api::<Terraform>::namespaced(scope.context.client.clone(), &name.namespace);
    Ok(api.get_metadata_opt(&name.name).await?.and_then(|object| object.uid()))
}

pub async fn replace_orphan(scope: Scope<'_>, old: &Record, new: &NextRecord) -> Result<()> {
    let documents = &scope.context.documents;
    let mut stored = documents.load(&old.uid, Record::default).await?;
    if stored.value != *old {
        return Err(Error::Conflict);
    }
    documents.save_record(&mut stored, new.clone()).await
}

pub async fn read_owner(scope: Scope<'_>, state_key: &str) -> Result<Reply> {
    Ok(remember_owner(scope, state_key, scope.context.documents.load(state_key, StateOwner::default).await?))
}

pub async fn set_owner(
    scope: Scope<'_>,
    state_key: &str,
    owner: &StateOwner,
    resource_version: Option<String>,
) -> Result<()> {
    let mut stored = Versioned::assumed(state_key, StateOwner::default(), resource_version);
    scope.context.documents.update(&mut stored, |stored| stored.clone_from(owner)).await?;
    remember_owner(scope, state_key, stored);
    Ok(())
}

/// Only an object's own ownership is cached, as nobody else takes that while the object holds it. An apply and a
/// deletion read it again all the same.
fn remember_owner(scope: Scope<'_>, state_key: &str, stored: Versioned<StateOwner>) -> Reply {
    let query = Query::Owner(state_key.to_owned());
    let owner =
        StoredOwner { resource_version: stored.resource_version().map(str::to_owned), owner: stored.value };
    if owner.owner.uid != scope.record.uid {
        scope.context.watch_index.unwatch(scope.key, &query);
        return owner.into();
    }
    scope.watch(&query, []);
    scope.remember(&query, owner, None)
}
