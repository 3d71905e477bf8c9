//! Whether a module could read something that its archive lacks: a file that is only a Git LFS pointer, or a submodule
//! that was not fetched. The engine would take the pointer for the content, and the submodule for an empty folder.
//!
//! A module reads its own folder and its variable files, and from there whatever a link or a written path leads to.
//! After any other sign of a path that leads upwards, it could read everything.

mod index;

use std::collections::{BTreeSet, VecDeque};
use std::path::{Path, PathBuf};
use std::{fmt, io};

use belay_proto::clamp;

use self::index::{Index, Node};
use super::links::at_or_below;
use super::scope::Scope;

#[derive(Clone, Debug, PartialEq)]
pub struct MissingSubmodule {
    pub path: PathBuf,
    /// Whole sentences, with the way out.
    pub cause: String,
}

#[derive(Debug, PartialEq)]
pub enum Verdict {
    Complete,
    OutOfReach,
    InReach(Missing),
}

/// Displays as a clause, without the way out.
#[derive(Debug, PartialEq)]
pub struct Missing {
    pub path: PathBuf,
    pub is_submodule: bool,
    /// Why it cannot be told what the module reads. Absent if the path is known to be within reach.
    doubt: Option<String>,
}

impl fmt::Display for Missing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.is_submodule {
            write!(f, "The submodule {:?} cannot be fetched", self.path)?;
        } else {
            write!(f, "{:?} is a Git LFS pointer, whose content Belay does not fetch", self.path)?;
        }
        f.write_str(", and the module could read it")?;
        self.doubt.iter().try_for_each(|doubt| write!(f, ", as {doubt}"))
    }
}

pub fn check(archive: &[u8], scope: &Scope, submodules: &[MissingSubmodule]) -> io::Result<Verdict> {
    if submodules.is_empty() && !index::has_pointer(archive)? {
        return Ok(Verdict::Complete);
    }
    let index = Index::of(archive, submodules)?;
    let module = index.links.resolve(&scope.module).unwrap_or_default();
    let mut search =
        Search { index: &index, module, queue: VecDeque::new(), seen: BTreeSet::new(), doubt: None };
    if scope.inputs_lead_out {
        search.doubt = Some("a variable or a mapped file may hold a path out of its folder".to_owned());
    }
    search.add(search.module.clone());
    for file in &scope.var_files {
        search.add(index.links.resolve(file).unwrap_or_default());
    }
    if let Some((path, node)) = search.first_missing() {
        return Ok(in_reach(path, node, None));
    }
    let any = index.nodes.iter().find(|(_, node)| node.is_missing());
    Ok(match (any, search.doubt) {
        (Some((path, node)), Some(doubt)) => in_reach(path, node, Some(doubt)),
        _ => Verdict::OutOfReach,
    })
}

fn in_reach(path: &Path, node: &Node, doubt: Option<String>) -> Verdict {
    Verdict::InReach(Missing { path: path.to_owned(), is_submodule: matches!(node, Node::Submodule), doubt })
}

/// Its paths have no links in them.
struct Search<'i> {
    index: &'i Index,
    module: PathBuf,
    queue: VecDeque<PathBuf>,
    seen: BTreeSet<PathBuf>,
    doubt: Option<String>,
}

impl<'i> Search<'i> {
    fn first_missing(&mut self) -> Option<(&'i PathBuf, &'i Node)> {
        let index = self.index;
        while let Some(start) = self.queue.pop_front() {
            if let Some(around) = index.submodule_around(&start) {
                return Some(around);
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
                    // The paths in a linked file start from the link's folder.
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
            Node::File(upward_paths) => upward_paths.iter().for_each(|path| self.follow(file, path)),
            Node::Unclear => {
                self.doubt_over(file, "may lead out of its folder by a path that is not written out")
            }
            Node::TooLong => self.doubt_over(file, "is too long to search for paths"),
            Node::Pointer | Node::Submodule => {}
        }
    }

    /// A path starts from its file's folder or from the root module's. The engine drops `..` before it follows links,
    /// and a script does so afterwards.
    fn follow(&mut self, file: &Path, path: &Path) {
        let joined = [file.parent().unwrap_or(file).join(path), self.module.join(path)];
        let readings = joined.into_iter().flat_map(|path| [clamp(&path), path]);
        let resolved = readings.filter_map(|path| self.index.links.resolve(&path));
        let existing: Vec<PathBuf> = resolved.filter(|path| self.index.may_have(path)).collect();
        if existing.is_empty() {
            self.doubt_over(file, "has a path with '..' that may start from another folder");
        }
        existing.into_iter().for_each(|path| self.add(path));
    }

    fn doubt_over(&mut self, file: &Path, predicate: &str) {
        self.doubt.get_or_insert_with(|| format!("{file:?} {predicate}"));
    }
}

#[cfg(test)]
mod tests;
