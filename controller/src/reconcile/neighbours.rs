//! Reads what `dependsOn` refers to.

use anyhow::Result;

use super::Pass;
use crate::decide::dependencies::{Name, Neighbourhood};
use crate::inputs::Desired;
use crate::naming::sha256_hex;
use crate::operator::interests::{Kind, Watched};
use crate::operator::peers;
use crate::store::record::Record;

impl Pass<'_> {
    pub(super) fn neighbours(&self) -> Neighbourhood {
        self.look_around(self.wishes.deleting)
    }

    pub(super) async fn with_dependants_resources(&self) -> Result<Neighbourhood> {
        let mut neighbours = self.look_around(true);
        for (_, node) in neighbours.dependants.iter_mut().filter(|(_, node)| !node.plan_only) {
            node.resources = self.context.documents.load(&node.uid, Record::default).await?.value.resources();
        }
        Ok(neighbours)
    }

    fn look_around(&self, with_dependants: bool) -> Neighbourhood {
        let look = || self.context.peers.around(&self.object, &self.context.options, with_dependants);
        // The first look only finds whom to watch, so that no change falls between the second and its watch.
        self.watch_peers(look().names());
        look()
    }

    pub(super) fn watch_peers<'n>(&self, names: impl IntoIterator<Item = &'n Name>) {
        let watched = names.into_iter().map(|it| Watched::new(Kind::Terraform, &it.namespace, &it.name));
        self.context.interests.add(&self.key, watched);
    }

    /// Makes the state of each dependency an input, since a module can read it by other ways than its outputs.
    pub(super) async fn with_dependencies(
        &self,
        mut desired: Desired,
        neighbours: &Neighbourhood,
    ) -> Result<Desired> {
        peers::check_dependencies(&self.object, &self.context.options)?;
        self.hurry_polls(neighbours, &desired.revision);
        for (_, node) in neighbours.dependencies() {
            let state = match node {
                Some(node) => {
                    self.context.documents.load(&node.uid, Record::default).await?.value.known_state
                }
                None => None,
            };
            let version = state.map(|state| state.version.to_string()).unwrap_or_default();
            for sum in [&mut desired.fingerprint, &mut desired.setting] {
                *sum = sha256_hex(format!("{sum}\n{version}"));
            }
        }
        Ok(desired)
    }

    /// Each object polls Git for itself, so either may be the one that has not heard of a commit.
    fn hurry_polls(&self, neighbours: &Neighbourhood, revision: &str) {
        let existing = neighbours.dependencies().filter_map(|(name, node)| Some((name, node?)));
        let others: Vec<_> = existing.filter(|(_, node)| neighbours.is_out_of_step(node, revision)).collect();
        for (name, _) in &others {
            self.context.polls.hurry(&peers::key_of(name), revision);
        }
        let theirs: String =
            others.iter().flat_map(|(_, node)| &node.revisions).map(String::as_str).collect();
        if !others.is_empty() {
            self.context.polls.hurry(&self.key, &theirs);
        }
    }
}
