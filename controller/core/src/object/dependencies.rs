//! What `dependsOn` holds up: a run, until its dependencies are Ready, and a deletion, until its dependants are gone.
//!
//! Nothing is stored. Every answer is computed from the objects as they are now.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet, VecDeque};

use belay_api::{GitRef, Reason, SourceKind};

use crate::model::{ConditionError, NamespacedName, Resources};

/// A longer list says no more.
const MAX_NAMED: usize = 10;

#[derive(Clone, Debug, PartialEq)]
pub enum SourceKey {
    Flux(SourceKind, NamespacedName),
    Git(String, Option<GitRef>),
}

#[derive(Clone, Debug, Default)]
pub struct DependencyInfo {
    pub uid: String,
    /// Only those that the object may refer to.
    pub depends_on: Vec<NamespacedName>,
    pub deleting: bool,
    /// On deletion.
    pub destroys: bool,
    /// Whether it has `spec.destroy`, and applies.
    pub applies_destroy: bool,
    /// Filled in only for the dependants of an object that has a destroy pending.
    pub resources: Resources,
    pub plan_only: bool,
    /// Ready's reason, unless that is True for the present generation.
    pub unready: Option<String>,
    pub source: Option<SourceKey>,
    /// Those that it last planned and applied.
    pub revisions: Vec<String>,
}

/// One object and the part of the graph around it.
#[derive(Clone, Debug, Default)]
pub struct DependencyGraph {
    pub name: NamespacedName,
    pub node: DependencyInfo,
    /// What it depends on, directly or not, each with an object that leads there. Those that do not exist have no node.
    upstream: BTreeMap<NamespacedName, (Option<DependencyInfo>, NamespacedName)>,
    /// What depends on it, directly or not.
    pub dependants: Vec<(NamespacedName, DependencyInfo)>,
}

impl DependencyGraph {
    pub fn explore(
        name: NamespacedName,
        node: DependencyInfo,
        look_up: impl Fn(&NamespacedName) -> Option<DependencyInfo>,
    ) -> Self {
        let mut upstream = BTreeMap::new();
        let mut next: VecDeque<_> = node.depends_on.iter().map(|to| (to.clone(), name.clone())).collect();
        while let Some((to, from)) = next.pop_front() {
            let Entry::Vacant(new) = upstream.entry(to.clone()) else { continue };
            let found = if to == name { Some(node.clone()) } else { look_up(&to) };
            next.extend(found.iter().flat_map(|it| &it.depends_on).map(|on| (on.clone(), to.clone())));
            new.insert((found, from));
        }
        Self { name, node, upstream, dependants: Vec::new() }
    }

    /// `edges` are those of all objects, each as a dependant and its dependency.
    pub fn find_dependants(
        &mut self,
        edges: impl Iterator<Item = (NamespacedName, NamespacedName)>,
        look_up: impl Fn(&NamespacedName) -> Option<DependencyInfo>,
    ) {
        let mut by_dependency: BTreeMap<NamespacedName, Vec<NamespacedName>> = BTreeMap::new();
        for (dependant, dependency) in edges {
            by_dependency.entry(dependency).or_default().push(dependant);
        }
        let mut found = BTreeSet::new();
        let mut next = vec![self.name.clone()];
        while let Some(name) = next.pop() {
            let direct = by_dependency.remove(&name).unwrap_or_default();
            found.extend(direct.iter().cloned());
            next.extend(direct);
        }
        found.remove(&self.name);
        self.dependants =
            found.into_iter().filter_map(|name| look_up(&name).map(|node| (name, node))).collect();
    }

    /// A change to any of these can change an answer.
    pub fn names(&self) -> impl Iterator<Item = &NamespacedName> {
        self.upstream.keys().chain(self.dependants.iter().map(|(name, _)| name))
    }

    pub fn dependencies(&self) -> impl Iterator<Item = (&NamespacedName, Option<&DependencyInfo>)> {
        let node_of = |name| self.upstream.get(name).and_then(|(node, _)| node.as_ref());
        self.node.depends_on.iter().map(move |name| (name, node_of(name)))
    }

    pub fn cycle(&self) -> Option<ConditionError> {
        let before = |name: &&NamespacedName| self.upstream.get(name).map(|(_, from)| from);
        let back = std::iter::successors(Some(before(&&self.name)?), before);
        let mut path: Vec<String> =
            back.take_while(|name| **name != self.name).map(NamespacedName::to_string).collect();
        path.push(self.name.to_string());
        path.reverse();
        let message = format!(
            "spec.dependsOn leads in a circle: {} -> {}. Remove one of these dependencies.",
            path.join(" -> "),
            self.name
        );
        Some(ConditionError::new(Reason::DependencyCycle, message))
    }

    /// `revision` is what this object is about to run, if that is known.
    pub fn unready_dependency(&self, revision: Option<&str>) -> Option<ConditionError> {
        self.dependencies().find_map(|(name, node)| {
            let predicate = match node {
                None => "does not exist. Create it, or correct spec.dependsOn".to_owned(),
                Some(node) if node.deleting => {
                    "is being deleted. Delete this object too, or take that one out of spec.dependsOn"
                        .to_owned()
                }
                Some(node) if node.applies_destroy => {
                    "has spec.destroy set. Set it on this object too, or take that one out of spec.dependsOn"
                        .to_owned()
                }
                Some(DependencyInfo { unready: Some(reason), .. }) => {
                    format!("is not ready ({reason}). This object runs as soon as it is")
                }
                Some(node) => {
                    let ahead = revision.filter(|revision| self.is_out_of_step(node, revision))?;
                    format!(
                        "has not yet run revision {ahead} of their source. This object runs as soon as it has"
                    )
                }
            };
            Some(ConditionError::new(
                Reason::DependencyNotReady,
                format!("The dependency {name} {predicate}."),
            ))
        })
    }

    pub fn has_destroyed_dependency(&self) -> bool {
        self.dependencies().any(|(_, node)| node.is_some_and(|node| node.applies_destroy))
    }

    /// Whether a dependency that is otherwise ready has run another revision of the same source.
    pub fn is_out_of_step(&self, dependency: &DependencyInfo, revision: &str) -> bool {
        dependency.unready.is_none()
            && dependency.source.is_some()
            && dependency.source == self.node.source
            && dependency.revisions.iter().all(|theirs| theirs != revision)
    }

    /// Why this object, which is being deleted, may not go yet.
    pub fn blocking_dependants(&self, has_something_to_destroy: bool) -> Option<ConditionError> {
        // Were it to go, nothing would tell what it depends on to wait for what depends on it.
        let is_a_link = self.upstream.values().any(|(node, _)| node.as_ref().is_some_and(|it| it.destroys));
        let blocks = |(name, node): &&(NamespacedName, DependencyInfo)| {
            let waits_for_us = node.deleting && self.upstream.contains_key(name);
            !node.plan_only && !waits_for_us
        };
        let names: Vec<String> =
            self.dependants.iter().filter(blocks).map(|(name, _)| name.to_string()).collect();
        (!names.is_empty() && (has_something_to_destroy || is_a_link)).then(|| {
            let message = format!(
                "The deletion waits until the objects that depend on this one are gone: {}. Delete them, or take this \
                 object out of their spec.dependsOn.",
                list(&names)
            );
            ConditionError::new(Reason::DeletionBlockedByDependantsReason, message)
        })
    }
}

/// The first few of `names`, for a message.
pub fn list(names: &[String]) -> String {
    match names.split_at_checked(MAX_NAMED) {
        Some((named, rest)) if !rest.is_empty() => format!("{} and {} more", named.join(", "), rest.len()),
        _ => names.join(", "),
    }
}
