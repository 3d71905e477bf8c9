//! Which resource blocks depend on which, from the output of `graph -type=plan`. The JSON form of a plan is not
//! enough, because it leaves out local values.

use std::borrow::Cow;
use std::collections::{BTreeSet, HashMap, HashSet};

use belay_tfstate::Address;

use crate::plan::SavedPlan;
use crate::version::Version;

#[derive(Clone, Default)]
pub struct Graph {
    needs: HashMap<String, Vec<String>>,
}

impl Graph {
    /// Reads the edges, which look like `"[root] a.b (expand)" -> "[root] local.c (expand)"`.
    pub fn parse(dot: &str) -> Self {
        let mut needs = HashMap::<_, Vec<_>>::new();
        for line in dot.lines() {
            let edge = line.trim().strip_prefix("\"[root] ").and_then(|line| line.strip_suffix('"'));
            if let Some((from, to)) = edge.and_then(|edge| edge.split_once("\" -> \"[root] ")) {
                needs.entry(from.to_owned()).or_default().push(to.to_owned());
            }
        }
        Self { needs }
    }

    /// The order that `engine` is certain to keep while it applies `plan`.
    pub fn during_apply(&self, plan: &SavedPlan, engine: Option<Version>) -> Cow<'_, Self> {
        if engine.is_none_or(Version::orders_across_unchanged_resources) {
            return Cow::Borrowed(self);
        }
        let changes = plan.changes.values().flatten().filter(|change| change.creates_or_updates());
        let changed: HashSet<_> =
            changes.map(|it| it.address.block()).chain(plan.deferred_reads.clone()).collect();
        let mut graph = self.clone();
        graph.needs.retain(|node, _| block_of(node).is_none_or(|block| changed.contains(block)));
        Cow::Owned(graph)
    }

    pub fn is_empty(&self) -> bool {
        self.needs.is_empty()
    }

    /// Every resource block that one of `blocks` needs, directly or not.
    pub fn dependencies<'a>(&self, blocks: impl IntoIterator<Item = &'a str>) -> BTreeSet<String> {
        let needs_of = |node: &str| self.needs.get(node).into_iter().flatten();
        let mut pending: Vec<_> =
            blocks.into_iter().flat_map(|block| needs_of(&format!("{block} (expand)"))).collect();
        let mut seen = HashSet::new();
        while let Some(node) = pending.pop() {
            if seen.insert(node) {
                pending.extend(needs_of(node));
            }
        }
        seen.into_iter().filter_map(|node| block_of(node)).map(str::to_owned).collect()
    }
}

fn block_of(node: &str) -> Option<&str> {
    node.strip_suffix(" (expand)").filter(|name| Address::parse(name).is_some())
}
