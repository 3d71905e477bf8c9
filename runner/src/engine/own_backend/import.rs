//! Moves a state into the user's own backend, with its lineage.
//!
//! `state push` gives a new lineage to the first state of a remote backend, and keeps that of a later one if the
//! backend's has nothing in it. So an empty state goes first. A kill between the two pushes leaves only that.

use belay_proto::failure::Kind;
use belay_proto::{Failure, StateVersion};
use serde_json::json;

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

fn decide(given: &Snapshot<'_>, stored: &Snapshot<'_>) -> Import {
    let version = stored.version();
    let exists = !version.lineage.is_empty();
    if exists && version.descends_from(&given.version()) {
        return Import::AlreadyStored;
    }
    if !stored.is_empty() {
        return Import::Occupied(version);
    }
    if exists && stored.resources.is_empty() && stored.outputs.is_empty() {
        return Import::Write;
    }
    let lineage = if exists { version.lineage } else { "belay-placeholder".to_owned() };
    let empty = json!({ "version": 4, "lineage": lineage, "serial": version.serial.saturating_add(1), "resources": [] });
    Import::WriteAfter(empty.to_string())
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
                    "The backend already has the state {lineage}/{serial}, with resources, so nothing was written. \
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
    fn an_empty_state_goes_first_where_the_engine_would_change_or_refuse_the_lineage() {
        assert!(matches!(over(""), Import::WriteAfter(_)));
        let Import::WriteAfter(empty) = over(&state("other", 9, Some("data"))) else { panic!() };
        let version = Snapshot::of_pulled(&empty).unwrap().version();
        assert_eq!((version.lineage.as_str(), version.serial), ("other", 10));
        assert_eq!(over(&empty), Import::Write);
    }
}
