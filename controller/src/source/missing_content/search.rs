//! Follows a module's links and literal paths through an index.

use std::collections::{BTreeSet, VecDeque};
use std::path::{Path, PathBuf};

use belay_proto::clamp;

use super::index::{Index, Node};
use super::paths::Paths;
use crate::source::links::at_or_below;
use crate::source::scope::Scope;

/// A file's paths count again for each link to it, because they are relative to the link's directory.
const MAX_FOLLOWED: usize = 100_000;

/// The paths here have all links resolved. Each finding is a clause that names the first file of its kind.
pub struct Search<'i> {
    index: &'i Index,
    module: PathBuf,
    queue: VecDeque<PathBuf>,
    seen: BTreeSet<PathBuf>,
    followed: usize,
    /// Why the module could read everything.
    pub unknown_reads: Option<String>,
    pub computed_path: Option<String>,
    /// Why the module may run code whose paths are unknown.
    pub opaque_code: Option<String>,
}

impl<'i> Search<'i> {
    pub fn new(index: &'i Index, scope: &Scope) -> Self {
        let mut search = Self {
            index,
            module: index.links.resolve(&scope.module).unwrap_or_default(),
            queue: VecDeque::new(),
            seen: BTreeSet::new(),
            followed: 0,
            unknown_reads: None,
            computed_path: None,
            opaque_code: None,
        };
        search.add(search.module.clone());
        for file in &scope.var_files {
            search.add(index.links.resolve(file).unwrap_or_default());
        }
        search
    }

    pub fn first_missing(&mut self) -> Option<(&'i PathBuf, &'i Node)> {
        let index = self.index;
        while let Some(start) = self.queue.pop_front() {
            if let Some(submodule) = index.enclosing_submodule(&start) {
                return Some(submodule);
            }
            for (path, node) in at_or_below(&index.nodes, &start) {
                if node.is_missing() {
                    return Some((path, node));
                }
                self.read(path, node);
            }
            for (link, _) in at_or_below(&index.links.0, &start) {
                let Some(target) = index.links.resolve(link) else { continue };
                match index.nodes.get(&target).filter(|node| !node.is_missing()) {
                    // The paths in a linked file are relative to the link's directory.
                    Some(file) => self.read(link, file),
                    None => self.add(target),
                }
            }
        }
        None
    }

    fn add(&mut self, path: PathBuf) {
        if self.seen.insert(path.clone()) {
            self.queue.push_back(path);
        }
    }

    fn read(&mut self, file: &Path, node: &Node) {
        match node {
            Node::Text(paths) => self.read_paths(file, paths),
            Node::TooLong => note(&mut self.unknown_reads, file, "is too long to search for paths"),
            Node::Unsearched | Node::Pointer | Node::Submodule => {}
        }
    }

    fn read_paths(&mut self, file: &Path, paths: &Paths) {
        if paths.has_unknown_path {
            note(
                &mut self.unknown_reads,
                file,
                "may lead out of its directory by a path that is not written out",
            );
        }
        if paths.has_computed_path {
            note(&mut self.computed_path, file, "reads from a computed path");
        }
        if paths.calls_remote_module {
            note(&mut self.opaque_code, file, "may call a remote module, whose paths Belay does not see");
        }
        if paths.runs_program {
            note(&mut self.opaque_code, file, "may run a program, whose paths Belay does not see");
        }
        self.followed = self.followed.saturating_add(paths.sources.len() + paths.upward.len());
        if self.followed > MAX_FOLLOWED {
            self.unknown_reads.get_or_insert_with(|| {
                format!("it has more than the limit of {MAX_FOLLOWED} paths to follow")
            });
            return;
        }
        let directory = file.parent().unwrap_or(file);
        for source in &paths.sources {
            // The engine itself fails on a module that is not there.
            self.follow(&directory.join(source));
        }
        for path in &paths.upward {
            let found = [self.follow(&directory.join(path)), self.follow(&self.module.join(path))];
            if !found.contains(&true) {
                note(
                    &mut self.unknown_reads,
                    file,
                    "has a path with '..' that may start from another directory",
                );
            }
        }
    }

    /// Returns whether the path may exist. The engine resolves `..` before it follows links, and a script does so
    /// afterwards, so both interpretations are followed.
    fn follow(&mut self, path: &Path) -> bool {
        let index = self.index;
        let mut is_found = false;
        for interpretation in [&clamp(path), path] {
            if let Some(resolved) = index.links.resolve(interpretation).filter(|it| index.may_have(it)) {
                self.add(resolved);
                is_found = true;
            }
        }
        is_found
    }
}

fn note(first: &mut Option<String>, file: &Path, predicate: &str) {
    first.get_or_insert_with(|| format!("{file:?} {predicate}"));
}
