//! Checks whether a module could read something that its archive lacks: a file that is only a Git LFS pointer, or a
//! submodule that was not fetched. The engine would read the pointer as the content, and the submodule as empty.
//!
//! A module reads its own directory and its variable files, and whatever their links and literal paths lead to. If there
//! is any other hint of a path to a parent directory, the module could read everything. Submodules can be fetched, so
//! the rule for them is stricter: any path that Belay cannot see makes the module need all of them.

mod comments;
pub mod heuristics;
mod index;
mod paths;
mod search;

use std::path::PathBuf;
use std::{fmt, io};

use self::index::Node;
pub use self::index::{Index, pointers};
use self::search::Search;
use super::pod_environment::PodOnlyValues;
use super::scope::Scope;

const INPUTS_MAY_ESCAPE: &str =
    "a variable, a mapped file or the pod's environment may hold a path out of its directory";
const POD_ONLY_VALUES: &str = "the pod's environment has values that Belay does not see";

#[derive(Debug, PartialEq)]
pub enum Completeness {
    Complete,
    OutOfReach,
    InReach(Missing),
}

/// Displays as a clause, to which the caller adds the fix.
#[derive(Debug, PartialEq)]
pub struct Missing {
    pub path: PathBuf,
    pub is_submodule: bool,
    /// Why the module's reads are unknown. Absent if the module is known to reach this path.
    reason: Option<String>,
}

impl fmt::Display for Missing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.is_submodule {
            write!(f, "The submodule {:?} cannot be fetched", self.path)?;
        } else {
            write!(f, "{:?} is a Git LFS pointer, whose content Belay does not fetch", self.path)?;
        }
        f.write_str(", and the module could read it")?;
        self.reason.iter().try_for_each(|reason| write!(f, ", as {reason}"))
    }
}

/// `submodules` are those that the archive lacks.
pub fn check(archive: &[u8], scope: &Scope, submodules: &[PathBuf]) -> io::Result<Completeness> {
    if submodules.is_empty() && pointers(archive)?.is_empty() {
        return Ok(Completeness::Complete);
    }
    let mut index = Index::default();
    index.add(archive, scope, submodules)?;
    Ok(classify(&index, scope))
}

/// Content that the module is known to reach is reported before content that it only might reach.
pub fn classify(index: &Index, scope: &Scope) -> Completeness {
    if !index.nodes.values().any(Node::is_missing) {
        return Completeness::Complete;
    }
    let mut search = Search::new(index, scope);
    if let Some((path, node)) = search.first_missing() {
        let is_submodule = matches!(node, Node::Submodule);
        return Completeness::InReach(Missing { path: path.clone(), is_submodule, reason: None });
    }
    let first = |is_submodule: bool, reason: String| {
        let is_of_kind = |node: &Node| node.is_missing() && matches!(node, Node::Submodule) == is_submodule;
        let (path, _) = index.nodes.iter().find(|(_, node)| is_of_kind(node))?;
        Some(Missing { path: path.clone(), is_submodule, reason: Some(reason) })
    };
    let pointer = reason_to_need_everything(&search, scope).and_then(|reason| first(false, reason));
    let missing = pointer.or_else(|| first(true, reason_to_need_submodules(&search, scope)?));
    missing.map_or(Completeness::OutOfReach, Completeness::InReach)
}

fn reason_to_need_everything(search: &Search<'_>, scope: &Scope) -> Option<String> {
    if scope.inputs_may_escape {
        return Some(INPUTS_MAY_ESCAPE.to_owned());
    }
    let computed =
        search.computed_path.as_ref().filter(|_| scope.pod_only_values == PodOnlyValues::Variables);
    search.unknown_reads.clone().or(computed.map(|computed| format!("{computed}, and {POD_ONLY_VALUES}")))
}

fn reason_to_need_submodules(search: &Search<'_>, scope: &Scope) -> Option<String> {
    if let Some(reason) = reason_to_need_everything(search, scope) {
        return Some(reason);
    }
    if let Some(reason) = search.computed_path.as_ref().or(search.opaque_code.as_ref()) {
        return Some(reason.clone());
    }
    (scope.pod_only_values != PodOnlyValues::Nothing).then(|| POD_ONLY_VALUES.to_owned())
}

#[cfg(test)]
mod tests;
