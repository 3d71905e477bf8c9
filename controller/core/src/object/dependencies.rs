//! What `dependsOn` blocks: a run until everything upstream is Ready, and a deletion until its dependants are deleted.
//!
//! Nothing is stored. Every result is computed from the current objects.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet, VecDeque};

use belay_api::{GitRef, Reason, SourceKind};

use crate::model::{ConditionError, NamespacedName, Resources};

/// A message names at most this many objects.
const MAX_NAMED: usize = 10;

#[derive(Clone, Debug, PartialEq)]
pub enum SourceKey {
    Flux(SourceKind, NamespacedName),
    Git(String, Option<GitRef>),
}

#[derive(Clone, Debug, Default)]
pub struct DependencyInfo {
    pub uid: String,
    /// Only the dependencies that the object is allowed to refer to.
    pub depends_on: Vec<NamespacedName>,
    pub deleting: bool,
    /// True if the object destroys its resources on deletion.
    pub destroys: bool,
    /// True if the object has `spec.destroy`, and applies its plans.
    pub applies_destroy: bool,
    /// Filled in only for the dependants of an object that has a destroy pending.
    pub resources: Resources,
    pub plan_only: bool,
    pub suspended: bool,
    /// The reason of the Ready condition, unless that is True for the current generation.
    pub unready: Option<String>,
    pub source: Option<SourceKey>,
    /// The revisions that the object last planned and applied.
    pub revisions: Vec<String>,
}

/// Why a run must wait for an object upstream.
#[derive(Clone, Debug, PartialEq)]
pub enum Lag {
    Missing,
    Deleting,
    Destroying,
    Suspended,
    /// With the reason of its Ready condition.
    Unready(String),
    /// It has not run this revision of the source that the two share.
    Revision(String),
    /// It has a change to run, which its status may not show yet.
    Pending,
}

/// One object, with its transitive dependencies and dependants.
#[derive(Clone, Debug, Default)]
pub struct DependencyGraph {
    pub name: NamespacedName,
    pub info: DependencyInfo,
    /// The transitive dependencies. Each has its info, or `None` if it does not exist, and an object that depends on
    /// it.
    upstream: BTreeMap<NamespacedName, (Option<DependencyInfo>, NamespacedName)>,
    /// The transitive dependants.
    pub dependants: Vec<(NamespacedName, DependencyInfo)>,
}

impl DependencyGraph {
    pub fn explore(
        name: NamespacedName,
        info: DependencyInfo,
        look_up: impl Fn(&NamespacedName) -> Option<DependencyInfo>,
    ) -> Self {
        let mut upstream = BTreeMap::new();
        let mut next: VecDeque<_> = info.depends_on.iter().map(|to| (to.clone(), name.clone())).collect();
        while let Some((to, from)) = next.pop_front() {
            let Entry::Vacant(new) = upstream.entry(to.clone()) else { continue };
            let found = if to == name { Some(info.clone()) } else { look_up(&to) };
            next.extend(found.iter().flat_map(|it| &it.depends_on).map(|on| (on.clone(), to.clone())));
            new.insert((found, from));
        }
        Self { name, info, upstream, dependants: Vec::new() }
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
            found.into_iter().filter_map(|name| look_up(&name).map(|info| (name, info))).collect();
    }

    /// The other objects in the graph. A change to any of them can change a result.
    pub fn names(&self) -> impl Iterator<Item = &NamespacedName> {
        self.upstream.keys().chain(self.dependants.iter().map(|(name, _)| name))
    }

    pub fn dependencies(&self) -> impl Iterator<Item = (&NamespacedName, Option<&DependencyInfo>)> {
        let info_of = |name| self.upstream.get(name).and_then(|(info, _)| info.as_ref());
        self.info.depends_on.iter().map(move |name| (name, info_of(name)))
    }

    /// The direct dependencies, and then the indirect ones.
    pub fn upstream(&self) -> impl Iterator<Item = (&NamespacedName, Option<&DependencyInfo>)> {
        let indirect =
            self.upstream.iter().filter(|(name, (_, from))| **name != self.name && *from != self.name);
        self.dependencies().chain(indirect.map(|(name, (info, _))| (name, info.as_ref())))
    }

    pub fn cycle(&self) -> Option<ConditionError> {
        let before = |name: &&NamespacedName| self.upstream.get(name).map(|(_, from)| from);
        let back = std::iter::successors(Some(before(&&self.name)?), before);
        let mut path: Vec<String> =
            back.take_while(|name| **name != self.name).map(NamespacedName::to_string).collect();
        path.push(self.name.to_string());
        path.reverse();
        let message = format!(
            "spec.dependsOn forms a cycle: {} -> {}. Remove one of these dependencies.",
            path.join(" -> "),
            self.name
        );
        Some(ConditionError::new(Reason::DependencyCycle, message))
    }

    /// `revision` is what this object is about to run, if that is known.
    pub fn unready_dependency(&self, revision: Option<&str>) -> Option<ConditionError> {
        self.upstream().find_map(|(name, info)| {
            let lag = match info {
                None => Lag::Missing,
                Some(info) if info.deleting => Lag::Deleting,
                Some(info) if info.applies_destroy => Lag::Destroying,
                Some(info) => {
                    let ahead = revision.filter(|revision| self.is_out_of_step(info, revision));
                    let lag = info
                        .unready
                        .clone()
                        .map(Lag::Unready)
                        .or(ahead.map(|it| Lag::Revision(it.to_owned())))?;
                    if info.suspended { Lag::Suspended } else { lag }
                }
            };
            Some(self.waiting_for(name, &lag))
        })
    }

    pub fn waiting_for(&self, name: &NamespacedName, lag: &Lag) -> ConditionError {
        let predicate = match lag {
            Lag::Missing => "does not exist. Create it, or correct spec.dependsOn".to_owned(),
            Lag::Deleting => {
                "is being deleted. Delete this object too, or take that one out of spec.dependsOn".to_owned()
            }
            Lag::Destroying => {
                "has spec.destroy set. Set it on this object too, or take that one out of spec.dependsOn".to_owned()
            }
            Lag::Suspended => {
                "is suspended, and has not run its present spec and inputs. Resume it, and this object runs after it"
                    .to_owned()
            }
            Lag::Unready(reason) => format!("is not ready ({reason}). This object runs as soon as it is"),
            Lag::Revision(revision) => {
                format!("has not yet run revision {revision} of their source. This object runs as soon as it has")
            }
            Lag::Pending => {
                "has not yet run its present spec and inputs. This object runs as soon as it has".to_owned()
            }
        };
        let through = self.upstream.get(name).map(|(_, from)| from).filter(|from| **from != self.name);
        let through = through.map(|from| format!(" of {from}")).unwrap_or_default();
        ConditionError::new(
            Reason::DependencyNotReady,
            format!("The dependency {name}{through} {predicate}."),
        )
    }

    /// Whether a dependency that is otherwise ready has run another revision of the same source.
    pub fn is_out_of_step(&self, dependency: &DependencyInfo, revision: &str) -> bool {
        dependency.unready.is_none()
            && dependency.source.is_some()
            && dependency.source == self.info.source
            && dependency.revisions.iter().all(|theirs| theirs != revision)
    }

    /// Why the deletion of this object must wait.
    pub fn blocking_dependants(&self, has_something_to_destroy: bool) -> Option<ConditionError> {
        // If this object were removed, its dependencies would no longer wait for its dependants.
        let is_a_link = self.upstream.values().any(|(info, _)| info.as_ref().is_some_and(|it| it.destroys));
        let blocks = |(name, info): &&(NamespacedName, DependencyInfo)| {
            let waits_for_this = info.deleting && self.upstream.contains_key(name);
            !info.plan_only && !waits_for_this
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
