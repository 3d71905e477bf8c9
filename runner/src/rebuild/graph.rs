//! Which resource blocks depend on which, from the output of `graph -type=plan`. The JSON form of a plan is not
//! enough, because it leaves out local values.

use std::collections::{BTreeSet, HashMap, HashSet};

use belay_tfstate::Address;

#[derive(Default)]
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
        let expanded = seen.into_iter().filter_map(|node| node.strip_suffix(" (expand)"));
        expanded.filter(|name| Address::parse(name).is_some()).map(str::to_owned).collect()
    }
}
