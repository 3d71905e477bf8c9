//! Reads what `dependsOn` refers to.

use anyhow::Result;
use belay_core::model::naming::sha256_hex;
use belay_core::model::{NamespacedName, Record};
use belay_core::object::dependencies::DependencyGraph;

use super::Reconciler;
use crate::cache::terraforms;
use crate::cache::watch_index::{Kind, WatchKey};
use crate::source::ResolvedInputs;

impl Reconciler<'_> {
    pub(super) fn graph(&self) -> DependencyGraph {
        self.look_around(self.desired.deleting)
    }

    pub(super) async fn with_dependants_resources(&self) -> Result<DependencyGraph> {
        let mut graph = self.look_around(true);
        for (_, node) in graph.dependants.iter_mut().filter(|(_, node)| !node.plan_only) {
            node.resources = self.context.documents.load(&node.uid, Record::default).await?.value.resources();
        }
        Ok(graph)
    }

    fn look_around(&self, with_dependants: bool) -> DependencyGraph {
        let look = || self.context.terraforms.around(&self.object, &self.context.options, with_dependants);
        // The first look only finds whom to watch, so that no change falls between the second and its watch.
        self.watch_peers(look().names());
        look()
    }

    pub(super) fn watch_peers<'n>(&self, names: impl IntoIterator<Item = &'n NamespacedName>) {
        let watched = names.into_iter().map(|it| WatchKey::new(Kind::Terraform, &it.namespace, &it.name));
        self.context.watch_index.add(&self.key, watched);
    }

    /// Makes the state of each dependency an input, since a module can read it by other ways than its outputs.
    pub(super) async fn with_dependencies(
        &self,
        mut resolved: ResolvedInputs,
        graph: &DependencyGraph,
    ) -> Result<ResolvedInputs> {
        terraforms::check_dependencies(&self.object, &self.context.options)?;
        self.hurry_polls(graph, &resolved.revision);
        for (_, node) in graph.dependencies() {
            let state = match node {
                Some(node) => {
                    self.context.documents.load(&node.uid, Record::default).await?.value.known_state
                }
                None => None,
            };
            let version = state.map(|state| state.version.to_string()).unwrap_or_default();
            for sum in [&mut resolved.fingerprint, &mut resolved.config_hash] {
                *sum = sha256_hex(format!("{sum}\n{version}"));
            }
        }
        Ok(resolved)
    }

    /// Each object polls Git for itself, so either may be the one that has not heard of a commit.
    fn hurry_polls(&self, graph: &DependencyGraph, revision: &str) {
        let existing = graph.dependencies().filter_map(|(name, node)| Some((name, node?)));
        let others: Vec<_> = existing.filter(|(_, node)| graph.is_out_of_step(node, revision)).collect();
        for (name, _) in &others {
            self.context.sources.polls.hurry(name, revision);
        }
        let theirs: String =
            others.iter().flat_map(|(_, node)| &node.revisions).map(String::as_str).collect();
        if !others.is_empty() {
            self.context.sources.polls.hurry(&self.key, &theirs);
        }
    }
}
