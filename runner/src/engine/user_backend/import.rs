//! Moves a state into the user's own backend, with its lineage.
//!
//! `state push` gives a new lineage to the first state of a remote backend. It keeps the lineage of a later state if
//! the stored one is empty. So an empty state is pushed first, and a kill between the two pushes leaves only that
//! one.

use belay_proto::failure::Kind;
use belay_proto::{Failure, StateVersion};
use belay_tfstate::{Instance, Resource, StateFile};
use serde_json::json;

use super::push::{in_plain_text, push};
use crate::engine::Engine;
use crate::failure;
use crate::state::{parse_pulled, version};

#[derive(Debug, PartialEq)]
enum Import {
    AlreadyStored,
    Write,
    /// Write this empty state first.
    WriteAfter(String),
    Occupied(StateVersion),
}

/// A copy of a state keeps its lineage and may get a higher serial, so only the content shows that it is the same.
fn decide(given: &StateFile<'_>, stored: &StateFile<'_>) -> Import {
    let found = version(stored);
    let exists = !found.lineage.is_empty();
    if exists && found.descends_from(&version(given)) && have_same_resources(given, stored) {
        return Import::AlreadyStored;
    }
    let has_foreign_outputs = !stored.outputs.is_empty() && found.lineage != version(given).lineage;
    if !stored.is_empty() || has_foreign_outputs {
        return Import::Occupied(found);
    }
    if exists && stored.resources.is_empty() && stored.outputs.is_empty() {
        return Import::Write;
    }
    let lineage = if exists { found.lineage } else { "belay-placeholder".to_owned() };
    Import::WriteAfter(belay_tfstate::empty(&lineage, found.serial.saturating_add(1)))
}

/// The engine reorders a state and adds fields as it writes it, so only the types, names and attributes are compared.
fn have_same_resources(one: &StateFile<'_>, other: &StateFile<'_>) -> bool {
    let objects = |state: &StateFile<'_>| {
        let describe = |(resource, instance): (&Resource<'_>, &Instance<'_>)| {
            json!([resource.type_name, resource.name, instance.comparable_attributes()]).to_string()
        };
        let mut objects: Vec<_> = state.instances().map(describe).collect();
        objects.sort();
        objects
    };
    objects(one) == objects(other)
}

/// Returns the version that the backend's state must then descend from.
pub async fn import_state(engine: &Engine, state: &[u8]) -> Result<StateVersion, Failure> {
    let state = in_plain_text(engine, state).await?;
    let given = StateFile::parse(&state).ok().filter(|given| !version(given).lineage.is_empty());
    let given = given.ok_or_else(|| {
        failure(Kind::Apply, "The state to push is not a state file with a lineage and a serial.")
    })?;
    let stored = engine.pull().await?;
    let stored = parse_pulled(&stored).map_err(|cause| failure(Kind::Apply, cause))?;
    match decide(&given, &stored) {
        Import::AlreadyStored => {
            engine.log.notice("The backend already has this state");
            return Ok(version(&given));
        }
        Import::Occupied(StateVersion { lineage, serial }) => {
            let message = format!(
                "The backend already has the state {lineage}/{serial}, with resources or outputs, so nothing was written. \
                 Choose another place for the state, or remove that one."
            );
            return Err(failure(Kind::StateMismatch, message));
        }
        Import::WriteAfter(empty) => push(engine, empty.as_bytes(), false).await?,
        Import::Write => {}
    }
    // A cloud server refuses a change of lineage without `-force`, even over an empty state.
    push(engine, &state, engine.commands.cloud.is_some()).await?;
    engine.log.notice("Wrote the state to the backend");
    Ok(version(&given))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn state(lineage: &str, serial: u64, mode: Option<&str>) -> String {
        let resource = mode.map(|mode| json!({ "mode": mode, "type": "t", "name": "n", "instances": [{}] }));
        json!({ "lineage": lineage, "serial": serial, "resources": resource.as_slice() }).to_string()
    }

    fn over(stored: &str) -> Import {
        let given = state("ours", 5, Some("managed"));
        decide(&parse_pulled(&given).unwrap(), &parse_pulled(stored).unwrap())
    }

    #[test]
    fn only_a_state_without_resources_is_overwritten() {
        assert_eq!(over(&state("other", 9, None)), Import::Write);
        assert_eq!(over(&state("ours", 6, Some("managed"))), Import::AlreadyStored);
        assert!(matches!(over(&state("other", 9, Some("managed"))), Import::Occupied(_)));
        assert!(matches!(over(&state("ours", 4, Some("managed"))), Import::Occupied(_)));
    }

    #[test]
    fn a_later_copy_that_was_emptied_or_has_diverged_is_not_the_state() {
        assert_eq!(over(&state("ours", 6, None)), Import::Write);
        assert!(matches!(
            over(&state("ours", 6, Some("managed")).replace("\"n\"", "\"other\"")),
            Import::Occupied(_)
        ));
    }

    #[test]
    fn another_state_that_has_only_outputs_is_not_overwritten() {
        let globals =
            json!({ "lineage": "other", "serial": 9, "outputs": { "region": { "value": "north" } } });
        assert!(matches!(over(&globals.to_string()), Import::Occupied(_)));
    }

    #[test]
    fn an_empty_state_goes_first_where_the_engine_would_change_or_refuse_the_lineage() {
        assert!(matches!(over(""), Import::WriteAfter(_)));
        let Import::WriteAfter(empty) = over(&state("other", 9, Some("data"))) else { panic!() };
        let version = version(&parse_pulled(&empty).unwrap());
        assert_eq!((version.lineage.as_str(), version.serial), ("other", 10));
        assert_eq!(over(&empty), Import::Write);
    }
}
