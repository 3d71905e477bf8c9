//! What each entry of an archive is, and which paths it names.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};

use belay_proto::lfs::{MAX_POINTER_BYTES, is_pointer};
use belay_proto::limits::MIB;

use super::paths::Paths;
use crate::source::archive::{self, Entry};
use crate::source::links::{Links, NameBudget, at_or_below};
use crate::source::scope::Scope;

/// A longer text is not searched, and so may read anything.
const MAX_TEXT_BYTES: u64 = MIB as u64;

pub enum Node {
    Text(Paths),
    /// A file that names no paths, such as a binary one.
    Unsearched,
    /// A text that is too long to search.
    TooLong,
    Pointer,
    /// A submodule that was not fetched.
    Submodule,
}

impl Node {
    pub fn is_missing(&self) -> bool {
        matches!(self, Node::Pointer | Node::Submodule)
    }

    fn of(entry: &mut Entry<'_>, scope: &Scope) -> io::Result<Self> {
        let beginning = entry.read_up_to(MAX_TEXT_BYTES)?;
        Ok(if entry.size <= MAX_POINTER_BYTES && is_pointer(&beginning) {
            Node::Pointer
        } else if !is_searched(&entry.path, &beginning) {
            Node::Unsearched
        } else if entry.size > MAX_TEXT_BYTES {
            Node::TooLong
        } else {
            Node::Text(Paths::of(&entry.path, &String::from_utf8_lossy(&beginning), &scope.source_folder))
        })
    }
}

#[derive(Default)]
pub struct Index {
    pub nodes: BTreeMap<PathBuf, Node>,
    pub links: Links,
    budget: NameBudget,
}

impl Index {
    /// `submodules` are those that this archive lacks.
    pub fn add(&mut self, archive: &[u8], scope: &Scope, submodules: &[PathBuf]) -> io::Result<()> {
        _ = archive::walk(archive, |mut entry| {
            self.budget.reserve([&entry.path].into_iter().chain(&entry.target))?;
            if let Some(target) = entry.target.take() {
                self.links.0.insert(entry.path, target);
                return Ok(ControlFlow::Continue(()));
            }
            let node = Node::of(&mut entry, scope)?;
            if let Node::Text(paths) = &node {
                self.budget.reserve(paths.sources.iter().chain(&paths.upward))?;
            }
            self.nodes.insert(entry.path, node);
            Ok(ControlFlow::Continue(()))
        })?;
        self.nodes.extend(submodules.iter().map(|path| (path.clone(), Node::Submodule)));
        Ok(())
    }

    /// The missing submodule that `path` is, or lies in.
    pub fn enclosing_submodule(&self, path: &Path) -> Option<(&PathBuf, &Node)> {
        let mut ancestors = path.ancestors().filter_map(|directory| self.nodes.get_key_value(directory));
        ancestors.find(|(_, node)| matches!(node, Node::Submodule))
    }

    /// Whether a full checkout may have such a file or directory.
    pub fn may_have(&self, path: &Path) -> bool {
        at_or_below(&self.nodes, path).next().is_some()
            || at_or_below(&self.links.0, path).next().is_some()
            || self.enclosing_submodule(path).is_some()
    }
}

/// Reads only the short files, so that an archive without a pointer costs little.
pub fn pointers(archive: &[u8]) -> io::Result<BTreeSet<PathBuf>> {
    let (mut pointers, mut budget) = (BTreeSet::new(), NameBudget::default());
    _ = archive::walk(archive, |mut entry| {
        if entry.size <= MAX_POINTER_BYTES && is_pointer(&entry.read_up_to(MAX_POINTER_BYTES)?) {
            budget.reserve([&entry.path])?;
            pointers.insert(entry.path);
        }
        Ok(ControlFlow::Continue(()))
    })?;
    Ok(pointers)
}

/// Markdown and binary files read nothing, and the `..` in `.gitmodules` is part of a URL.
fn is_searched(path: &Path, beginning: &[u8]) -> bool {
    let is_markdown = path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("md"));
    !is_markdown && !path.ends_with(".gitmodules") && !beginning.contains(&0)
}
