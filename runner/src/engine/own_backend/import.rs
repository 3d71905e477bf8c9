//! Moves a state into the user's own backend, with its lineage.
//!
//! `state push` gives a new lineage to the first state of a remote backend, and keeps that of a later one if the
//! backend's has nothing in it. So an empty state goes first. A kill between the two pushes leaves only that.

use belay_proto::failure::Kind;
use belay_proto::{Failure, StateVersion};
use serde_json::{Value, json};

use crate::engine::Engine;
use crate::failure;
use crate::snapshot::Snapshot;

#[derive(Debug, PartialEq)]
enum Import {
    AlreadyStored,
    Write,
    /// Write this empty state first.
    WriteAfter(String),
    Occupied(StateVersion),
}

/// A copy of a state keeps its lineage and may get a higher serial, so only the content shows that it is the same.
fn decide(given: &Snapshot<'_>, stored: &Snapshot<'_>) -> Import {
    let version = stored.version();
    let exists = !version.lineage.is_empty();
    if exists && version.descends_from(&given.version()) && have_same_resources(given, stored) {
        return Import::AlreadyStored;
    }
    let has_foreign_outputs = !stored.outputs.is_empty() && version.lineage != given.version().lineage;
    if !stored.is_empty() || has_foreign_outputs {
        return Import::Occupied(version);
    }
    if exists && stored.resources.is_empty() && stored.outputs.is_empty() {
        return Import::Write;
    }
    let lineage = if exists { version.lineage } else { "belay-placeholder".to_owned() };
    let empty = json!({ "version": 4, "lineage": lineage, "serial": version.serial.saturating_add(1), "resources": [] });
    Import::WriteAfter(empty.to_string())
}

/// The engine reorders a state and adds fields as it writes it, so only the types, names and attributes are compared.
fn have_same_resources(one: &Snapshot<'_>, other: &Snapshot<'_>) -> bool {
    let objects = |state: &Snapshot<'_>| {
        let mut objects = Vec::new();
        for resource in &state.resources {
            for instance in &resource.instances {
                let mut attributes: Value = instance
                    .attributes
                    .and_then(|it| serde_json::from_str(it.get()).ok())
                    .unwrap_or_default();
                attributes.sort_all_objects();
                objects.push(json!([resource.kind, resource.name, attributes]).to_string());
            }
        }
        objects.sort();
        objects
    };
    objects(one) == objects(other)
}

impl Engine {
    /// Returns the version that the backend's state must then descend from.
    pub async fn import_state(&self, state: &[u8]) -> Result<StateVersion, Failure> {
        let state = self.in_plain_text(state).await?;
        let given = Snapshot::parse(&state).filter(|given| !given.version().lineage.is_empty());
        let given = given.ok_or_else(|| {
            failure(Kind::Apply, "The state to push is not a state file with a lineage and a serial.")
        })?;
        let stored = self.pull(&self.commands.workspace).await?;
        let stored = Snapshot::of_pulled(&stored).map_err(|cause| failure(Kind::Apply, cause))?;
        match decide(&given, &stored) {
            Import::AlreadyStored => {
                self.log.notice("The backend already has this state");
                return Ok(given.version());
            }
            Import::Occupied(StateVersion { lineage, serial }) => {
                let message = format!(
                    "The backend already has the state {lineage}/{serial}, with resources or outputs, so nothing was written. \
                     Choose another place for the state, or remove that one."
                );
                return Err(failure(Kind::StateMismatch, message));
            }
            Import::WriteAfter(empty) => self.push(empty.as_bytes(), false).await?,
            Import::Write => {}
        }
        // A server refuses a change of lineage by itself, even over an empty state.
        self.push(&state, self.commands.cloud.is_some()).await?;
        self.log.notice("Wrote the state to the backend");
        Ok(given.version())
    }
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
        decide(&Snapshot::of_pulled(&given).unwrap(), &Snapshot::of_pulled(stored).unwrap())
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
        let version = Snapshot::of_pulled(&empty).unwrap().version();
        assert_eq!((version.lineage.as_str(), version.serial), ("other", 10));
        assert_eq!(over(&empty), Import::Write);
    }
}
