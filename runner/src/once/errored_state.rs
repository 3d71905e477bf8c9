//! The state that a backend refused. The engine leaves it in the module's directory, under one name for all jobs.

use std::fs;
use std::path::Path;

use anyhow::{Result, ensure};
use belay_tfstate::{State, StateFile};

use super::store::{self, Store};
use crate::data_dir;
use crate::journal::History;
use crate::plan::{Bundle, SavedPlan};
use crate::run::ERRORED_STATE_FILE;
use crate::state::lineage_of;
use crate::step::Action;
use belay_tfstate::Address;

/// Fails if the file exists. A file that no run of Belay's left would be mistaken for the next run's.
pub fn refuse(dir: &Path) -> Result<()> {
    let file = dir.join(ERRORED_STATE_FILE);
    ensure!(
        !file.exists(),
        "{} holds a state that was never saved. If another job left it, run that job again; else push or remove it first",
        file.display()
    );
    Ok(())
}

/// Moves the file into the journal directory if it is the crashed run's.
pub fn rescue(dir: &Path, store: &Store) -> Result<()> {
    let file = dir.join(ERRORED_STATE_FILE);
    let Some(bundle) = store.read(store::PLAN)? else { return Ok(()) };
    let Ok(state) = fs::read(&file) else { return Ok(()) };
    let planned = SavedPlan::read(&Bundle::read(bundle)?.plan).unwrap_or_default().prior_state;
    let history = History::read(store.journal()?.unwrap_or_default())?;
    let created = history
        .progress
        .iter()
        .filter(|((_, action), progress)| *action == Action::Create && progress.successes > 0);
    let created = created
        .filter_map(|((address, _), progress)| Some((address.as_str(), progress.final_id.as_deref()?)));
    // Jobs that run in parallel have their own data directories.
    let runs_alone = data_dir::of(dir) == dir.join(data_dir::DEFAULT);
    if belongs_to_crashed_run(&state, &planned, &created.collect::<Vec<_>>()).unwrap_or(runs_alone) {
        store.write(store::ERRORED_STATE, &state)?;
        fs::remove_file(file)?;
    }
    Ok(())
}

/// `created` has the address and the id of each object that the run created. Returns `None` if there is no evidence
/// either way.
fn belongs_to_crashed_run(state: &[u8], planned: &[u8], created: &[(&str, &str)]) -> Option<bool> {
    let Ok(found) = StateFile::parse(state) else { return Some(false) };
    let lineage = lineage_of(planned);
    let has_lineage = (!lineage.is_empty()).then(|| found.lineage == lineage);
    let objects = State::parse(state).ok().flatten().filter(|_| !found.is_encrypted() && !created.is_empty());
    let has_objects = objects.map(|objects| {
        created.iter().all(|(address, id)| {
            let there = Address::parse(address).map_or(&[][..], |address| objects.at(&address));
            there.iter().any(|object| object.id().as_deref() == Some(id))
        })
    });
    has_lineage.into_iter().chain(has_objects).reduce(|first, second| first && second)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn state(lineage: &str, id: &str) -> Vec<u8> {
        let instances = json!([{ "attributes": { "id": id } }]);
        let resource =
            json!({ "mode": "managed", "type": "t", "name": "n", "provider": "p", "instances": instances });
        json!({ "version": 4, "lineage": lineage, "serial": 1, "resources": [resource] }).to_string().into()
    }

    #[test]
    fn a_state_belongs_to_the_crashed_run_if_it_has_its_lineage_and_its_new_objects() {
        let planned = state("ours", "old");
        let created = [("t.n", "new")];
        assert_eq!(belongs_to_crashed_run(&state("ours", "new"), &planned, &created), Some(true));
        assert_eq!(belongs_to_crashed_run(&state("ours", "of a copy"), &planned, &created), Some(false));
        assert_eq!(belongs_to_crashed_run(&state("theirs", "new"), &planned, &[]), Some(false));
        assert_eq!(belongs_to_crashed_run(b"{\"version\": 4, \"resou", &planned, &[]), Some(false));
    }

    #[test]
    fn after_a_first_apply_only_the_objects_identify_the_state() {
        assert_eq!(belongs_to_crashed_run(&state("any", "new"), b"", &[("t.n", "new")]), Some(true));
        assert_eq!(belongs_to_crashed_run(&state("any", "other"), b"", &[("t.n", "new")]), Some(false));
        assert_eq!(belongs_to_crashed_run(&state("any", "new"), b"", &[]), None);
    }
}
