//! Whether a module could read something that its archive lacks: a file that is only a Git LFS pointer, or a submodule
//! that was not fetched. The engine would take the pointer for the content, and the submodule for an empty folder.
//!
//! A module reads its own folder and its variable files, and from there whatever a link or a written path leads to.
//! After any other sign of a path that leads upwards, it could read everything. Submodules can be fetched, so a path
//! that cannot be seen is enough for it to need them all.

mod comments;
mod index;
mod paths;
mod search;
pub mod signs;

use std::path::PathBuf;
use std::{fmt, io};

use self::index::Node;
pub use self::index::{Index, pointers};
use self::search::Search;
use super::pod_environment::Unseen;
use super::scope::Scope;

const INPUTS_LEAD_OUT: &str =
    "a variable, a mapped file or the pod's environment may hold a path out of its folder";
const UNSEEN_VALUES: &str = "the pod's environment has values that Belay does not see";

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

/// `submodules` are those that the archive lacks.
pub fn check(archive: &[u8], scope: &Scope, submodules: &[PathBuf]) -> io::Result<Verdict> {
    if submodules.is_empty() && pointers(archive)?.is_empty() {
        return Ok(Verdict::Complete);
    }
    let mut index = Index::default();
    index.add(archive, scope, submodules)?;
    Ok(verdict(&index, scope))
}

/// What is known to be within reach comes before what only may be.
pub fn verdict(index: &Index, scope: &Scope) -> Verdict {
    if !index.nodes.values().any(Node::is_missing) {
        return Verdict::Complete;
    }
    let mut search = Search::new(index, scope);
    if let Some((path, node)) = search.first_missing() {
        let is_submodule = matches!(node, Node::Submodule);
        return Verdict::InReach(Missing { path: path.clone(), is_submodule, doubt: None });
    }
    let first = |is_submodule: bool, doubt: String| {
        let is_of_kind = |node: &Node| node.is_missing() && matches!(node, Node::Submodule) == is_submodule;
        let (path, _) = index.nodes.iter().find(|(_, node)| is_of_kind(node))?;
        Some(Missing { path: path.clone(), is_submodule, doubt: Some(doubt) })
    };
    let pointer = doubt_over_everything(&search, scope).and_then(|doubt| first(false, doubt));
    let missing = pointer.or_else(|| first(true, doubt_over_submodules(&search, scope)?));
    missing.map_or(Verdict::OutOfReach, Verdict::InReach)
}

fn doubt_over_everything(search: &Search<'_>, scope: &Scope) -> Option<String> {
    if scope.inputs_lead_out {
        return Some(INPUTS_LEAD_OUT.to_owned());
    }
    let computed = search.computed_path.as_ref().filter(|_| scope.unseen == Unseen::Variables);
    search.doubt.clone().or(computed.map(|computed| format!("{computed}, and {UNSEEN_VALUES}")))
}

fn doubt_over_submodules(search: &Search<'_>, scope: &Scope) -> Option<String> {
    doubt_over_everything(search, scope)
        .or(search.computed_path.clone())
        .or(search.other_code.clone())
        .or((scope.unseen != Unseen::Nothing).then(|| UNSEEN_VALUES.to_owned()))
}

#[cfg(test)]
mod tests;
