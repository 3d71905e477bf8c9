//! Whether a crashed run's state may replace the one in the backend.
//!
//! Serials alone cannot decide this. A push raises the serial, a push to an empty backend creates a new lineage, and
//! someone who continued from the older state uses the same serials. So the contents are compared too.

use std::collections::HashSet;

use belay_tfstate::{Instance, State, StateFile};
use serde_json::{Value, json};

#[derive(Debug, PartialEq, Eq)]
pub enum Comparison {
    Newer,
    /// The backend has this state, or a descendant of it.
    AlreadyStored,
    Conflicts(String),
}

/// `stored` is the output of `state pull`. A lower stored serial passes, because the rebuild has checked for external
/// writes.
pub fn compare(ours: &[u8], stored: &[u8]) -> Result<Comparison, String> {
    let has_same_objects = || match (State::parse(ours), State::parse(stored)) {
        (Ok(Some(ours)), Ok(Some(stored))) => ours.has_same_objects(&stored),
        _ => false,
    };
    let ours =
        StateFile::parse(ours).map_err(|error| format!("The crashed run's state is unreadable: {error}."))?;
    let stored = StateFile::parse_pulled(stored)
        .map_err(|error| format!("The backend's state is unreadable: {error}."))?;
    let conflict = |cause: String| {
        Comparison::Conflicts(format!(
            "Someone else wrote the state after the crashed run read it, so nothing was written: {cause}."
        ))
    };
    Ok(if stored.lineage.is_empty() && stored.is_empty() {
        Comparison::Newer
    } else if contents(&stored) == contents(&ours) {
        // A run can also change only dependencies, sensitive paths or how an object is destroyed.
        let is_later = stored.lineage == ours.lineage && stored.serial < ours.serial;
        if is_later && !has_same_objects() { Comparison::Newer } else { Comparison::AlreadyStored }
    } else if stored.lineage != ours.lineage {
        conflict(format!("the backend has lineage {}, and the crashed run {}", stored.lineage, ours.lineage))
    } else if stored.serial < ours.serial {
        Comparison::Newer
    } else if stored.serial > ours.serial && objects(&ours).is_subset(&objects(&stored)) {
        Comparison::AlreadyStored
    } else {
        conflict(format!(
            "serial {} in the backend has diverged from the crashed run's serial {}",
            stored.serial, ours.serial
        ))
    })
}

/// The managed instances and the outputs, without their order and the fields that the engine fills in when it writes.
/// Data sources are left out, because the next plan reads them again.
fn contents(state: &StateFile<'_>) -> HashSet<Value> {
    let instances = state.managed_instances().map(|(resource, instance)| {
        let Instance { index_key, deposed, status, .. } = instance;
        let attributes = instance.comparable_attributes();
        json!([resource.module, resource.type_name, resource.name, index_key, deposed, status, attributes])
    });
    let outputs = state.outputs.iter().map(|(name, output)| json!([name, output.comparable_value()]));
    instances.chain(outputs).collect()
}

/// Identifies each managed object. An object with an id stays the same object when its other attributes change.
fn objects(state: &StateFile<'_>) -> HashSet<Value> {
    let objects = state.managed_instances().map(|(resource, instance)| {
        let attributes = instance.comparable_attributes();
        let identity = attributes.get("id").filter(|id| !id.is_null()).unwrap_or(&attributes);
        json!([resource.module, resource.type_name, resource.name, instance.index_key, identity])
    });
    objects.collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn state(lineage: &str, serial: u64, ids: &[&str]) -> Vec<u8> {
        let resource = |(index, id)| json!({ "mode": "managed", "type": "t", "name": format!("r{index}"), "instances": [{ "attributes": { "id": id } }] });
        let resources: Vec<_> = ids.iter().enumerate().map(resource).collect();
        json!({ "version": 4, "lineage": lineage, "serial": serial, "resources": resources })
            .to_string()
            .into()
    }

    fn against(stored: &[u8]) -> Comparison {
        compare(&state("x", 5, &["a", "b"]), stored).unwrap()
    }

    #[test]
    fn a_state_is_newer_than_a_lower_serial_or_a_missing_state() {
        for stored in [state("x", 4, &["a"]), state("", 0, &[]), b"\n".to_vec()] {
            assert_eq!(against(&stored), Comparison::Newer);
        }
    }

    #[test]
    fn a_later_state_is_newer_if_it_differs_in_any_field() {
        let stored = state("x", 4, &["a", "b"]);
        assert_eq!(against(&stored), Comparison::AlreadyStored);
        let ours = String::from_utf8(state("x", 5, &["a", "b"])).unwrap();
        let ours = ours.replacen(r#""attributes""#, r#""skip_destroy":true,"attributes""#, 1);
        assert_eq!(compare(ours.as_bytes(), &stored).unwrap(), Comparison::Newer);
    }

    #[test]
    fn a_state_that_was_pushed_or_continued_is_not_pushed_again() {
        for stored in
            [state("x", 6, &["a", "b"]), state("new", 1, &["a", "b"]), state("x", 9, &["a", "b", "c"])]
        {
            assert_eq!(against(&stored), Comparison::AlreadyStored);
        }
    }

    #[test]
    fn a_foreign_or_diverged_state_conflicts_whatever_its_serial() {
        for stored in [
            state("y", 1, &["a"]),
            state("x", 5, &["a", "c"]),
            state("x", 9, &["a", "c"]),
            state("x", 9, &[]),
        ] {
            assert!(matches!(against(&stored), Comparison::Conflicts(_)));
        }
    }

    #[test]
    fn an_unreadable_state_is_an_error_that_quotes_nothing() {
        assert!(!compare(br#"{"serial": "secret"}"#, b"").unwrap_err().contains("secret"));
    }
}
