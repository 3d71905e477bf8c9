//! The state that a backend refused. The engine leaves it in the module's folder, under one name for all jobs.

use std::fs;
use std::path::Path;

use anyhow::{Result, ensure};
use belay_tfstate::{State, StateFile};

use super::store::{self, Store};
use crate::engine::data_dir;
use crate::journal::{Action, History};
use crate::plan::{Address, Bundle, SavedPlan};
use crate::run::ERRORED_STATE_FILE;
use crate::state::lineage_of;

/// One that no run of ours left would be taken for the next run's.
pub fn refuse(dir: &Path) -> Result<()> {
    let file = dir.join(ERRORED_STATE_FILE);
    ensure!(
        !file.exists(),
        "{} holds a state that was never saved. If another job left it, run that job again; else push or remove it first",
        file.display()
    );
    Ok(())
}

/// Moves the file into the journal folder if it is the dead run's.
pub fn rescue(dir: &Path, store: &Store) -> Result<()> {
    let file = dir.join(ERRORED_STATE_FILE);
    let (Ok(state), Some(bundle)) = (fs::read(&file), store.read(store::PLAN)?) else { return Ok(()) };
    let planned = SavedPlan::read(&Bundle::read(bundle)?.plan).unwrap_or_default().prior_state;
    let history = History::read(store.journal()?.unwrap_or_default())?;
    let created = history
        .progress
        .iter()
        .filter(|((_, action), progress)| *action == Action::Create && progress.successes > 0);
    let created = created
        .filter_map(|((address, _), progress)| Some((address.as_str(), progress.final_id.as_deref()?)));
    // Jobs that run beside each other have data directories of their own.
    let runs_alone = data_dir::of(dir) == dir.join(data_dir::DEFAULT);
    if is_dead_runs(&state, &planned, &created.collect::<Vec<_>>()).unwrap_or(runs_alone) {
        store.write(store::ERRORED_STATE, &state)?;
        fs::remove_file(file)?;
    }
    Ok(())
}

/// `created` has the address and the id of each object that the run made. Absent where nothing tells.
fn is_dead_runs(state: &[u8], planned: &[u8], created: &[(&str, &str)]) -> Option<bool> {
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
    fn a_state_is_the_dead_runs_by_its_lineage_and_the_objects_that_the_run_made() {
        let (planned, created) = (state("ours", "old"), [("t.n", "new")]);
        assert_eq!(is_dead_runs(&state("ours", "new"), &planned, &created), Some(true));
        assert_eq!(is_dead_runs(&state("ours", "of a copy"), &planned, &created), Some(false));
        assert_eq!(is_dead_runs(&state("theirs", "new"), &planned, &[]), Some(false));
        assert_eq!(is_dead_runs(b"{\"version\": 4, \"resou", &planned, &[]), Some(false));
    }

    #[test]
    fn after_a_first_apply_only_the_objects_tell() {
        assert_eq!(is_dead_runs(&state("any", "new"), b"", &[("t.n", "new")]), Some(true));
        assert_eq!(is_dead_runs(&state("any", "other"), b"", &[("t.n", "new")]), Some(false));
        assert_eq!(is_dead_runs(&state("any", "new"), b"", &[]), None);
    }
}
