//! Whether a dead run's state may replace the one in the backend.
//!
//! Serials alone cannot say. A push raises the serial, a push to an empty backend draws a new lineage, and
//! someone who went on from the older state counts through the same numbers. So the contents decide too.

use std::collections::HashSet;

use serde::Deserialize;
use serde_json::{Map, Value, json};

#[derive(Debug, PartialEq, Eq)]
pub enum Succession {
    Follows,
    /// The backend has this state, or a descendant of it.
    AlreadyStored,
    Conflicts(String),
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct State {
    lineage: String,
    serial: u64,
    outputs: Option<Map<String, Value>>,
    resources: Option<Vec<Resource>>,
    encrypted_data: Option<serde::de::IgnoredAny>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Resource {
    module: String,
    mode: String,
    #[serde(rename = "type")]
    kind: String,
    name: String,
    instances: Vec<Instance>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Instance {
    index_key: Value,
    deposed: Value,
    status: Value,
    attributes: Value,
}

pub fn is_encrypted(state: &[u8]) -> bool {
    parse(state, "").is_ok_and(|state| state.encrypted_data.is_some())
}

/// `stored` is what `state pull` printed. A lower serial passes here: the rebuild has looked for foreign writes.
pub fn compare(ours: &[u8], stored: &[u8]) -> Result<Succession, String> {
    let ours = parse(ours, "dead run's")?;
    let stored = if stored.trim_ascii().is_empty() { State::default() } else { parse(stored, "backend's")? };
    let conflict = |cause: String| {
        Succession::Conflicts(format!(
            "Someone else wrote the state after the dead run read it, so nothing was written: {cause}."
        ))
    };
    Ok(if stored.lineage.is_empty() && stored.instances().next().is_none() {
        Succession::Follows
    } else if stored.contents() == ours.contents() {
        Succession::AlreadyStored
    } else if stored.lineage != ours.lineage {
        conflict(format!("the backend has lineage {}, and the dead run {}", stored.lineage, ours.lineage))
    } else if stored.serial < ours.serial {
        Succession::Follows
    } else if stored.serial > ours.serial && ours.objects().is_subset(&stored.objects()) {
        Succession::AlreadyStored
    } else {
        conflict(format!(
            "serial {} in the backend has diverged from the dead run's serial {}",
            stored.serial, ours.serial
        ))
    })
}

/// The parser's own message could quote a sensitive value.
fn parse(state: &[u8], whose: &str) -> Result<State, String> {
    serde_json::from_slice(state)
        .map_err(|error| format!("The {whose} state is not a valid state file (line {}).", error.line()))
}

impl State {
    /// Data sources are left out: the next plan reads them again.
    fn instances(&self) -> impl Iterator<Item = (&Resource, &Instance)> {
        let managed = self.resources.iter().flatten().filter(|resource| resource.mode != "data");
        managed.flat_map(|resource| resource.instances.iter().map(move |instance| (resource, instance)))
    }

    /// What the state says, apart from order and from fields that the engine fills in when it writes.
    fn contents(&self) -> HashSet<Value> {
        let instances = self.instances().map(|(resource, instance)| {
            let Instance { index_key, deposed, status, attributes } = instance;
            json!([resource.module, resource.kind, resource.name, index_key, deposed, status, attributes])
        });
        let outputs = self.outputs.iter().flatten().map(|(name, output)| json!([name, output.get("value")]));
        instances.chain(outputs).collect()
    }

    /// The objects that it knows of. One with an id stays the same object when its attributes change.
    fn objects(&self) -> HashSet<Value> {
        let objects = self.instances().map(|(resource, Instance { index_key, attributes, .. })| {
            let identity = attributes.get("id").filter(|id| !id.is_null()).unwrap_or(attributes);
            json!([resource.module, resource.kind, resource.name, index_key, identity])
        });
        objects.collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn state(lineage: &str, serial: u64, ids: &[&str]) -> Vec<u8> {
        let resource = |(index, id)| json!({ "type": "t", "name": format!("r{index}"), "instances": [{ "attributes": { "id": id } }] });
        let resources: Vec<_> = ids.iter().enumerate().map(resource).collect();
        json!({ "lineage": lineage, "serial": serial, "resources": resources }).to_string().into()
    }

    fn against(stored: &[u8]) -> Succession {
        compare(&state("x", 5, &["a", "b"]), stored).unwrap()
    }

    #[test]
    fn a_state_follows_an_earlier_one_or_none() {
        for stored in [state("x", 4, &["a"]), state("", 0, &[]), b"\n".to_vec()] {
            assert_eq!(against(&stored), Succession::Follows);
        }
    }

    #[test]
    fn a_state_that_was_pushed_or_continued_is_not_pushed_again() {
        for stored in
            [state("x", 6, &["a", "b"]), state("new", 1, &["a", "b"]), state("x", 9, &["a", "b", "c"])]
        {
            assert_eq!(against(&stored), Succession::AlreadyStored);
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
            assert!(matches!(against(&stored), Succession::Conflicts(_)));
        }
    }

    #[test]
    fn an_unreadable_state_is_an_error_that_quotes_nothing() {
        assert!(!compare(br#"{"serial": "secret"}"#, b"").unwrap_err().contains("secret"));
    }
}
