//! Refuses a plan that makes a resource of a file which Belay has added to the module's directory.

use belay_proto::Failure;
use belay_proto::failure::Kind;

use crate::failure;
use crate::plan::{self, SavedPlan};
use crate::tap::install;

/// The engine takes a backend only from that directory, so some files cannot lie anywhere else.
pub fn refuse_listed(added_files: &[String], plan: &SavedPlan) -> Result<(), Failure> {
    let names = added_files.iter().map(String::as_str).chain(install::ADDED_FILES);
    let mut created = plan.changes.values().flatten().filter(|change| change.kind == plan::Kind::Create);
    let found = created.find_map(|change| {
        let address = &change.address_text;
        Some((address, names.clone().find(|name| address.contains(name))?))
    });
    let Some((address, name)) = found else { return Ok(()) };
    let message = format!(
        "The plan would create {address}, because the module lists its own directory, where Belay needs {name} during \
         a run. Narrow the pattern, or move the listed files to a directory of their own. Nothing was applied."
    );
    Err(failure(Kind::Source, message))
}
