//! Which of the collected Secrets become fixtures.

use std::collections::BTreeMap;

use belay_tests::api::text;
use k8s_openapi::api::core::v1::Secret;
use serde_json::Value;

use crate::secrets::{Secrets, json_in, label};

/// Records that are saved with all their blobs. Each is the first to meet its conditions.
const WITH_BLOBS: &[(&str, &[&str])] = &[
    ("killed-tofu", &["/name=killed-tofu", "/wreck/lastAttempt"]),
    ("killed-terraform", &["/name=killed-terraform", "/wreck/lastAttempt"]),
    ("waiting-tofu", &["/name=waiting-tofu", "/pending"]),
    ("waiting-terraform", &["/name=waiting-terraform", "/pending"]),
    ("settled", &["/name=settled", "/networkPolicies", "/health/failure", "/warm", "/overprivilegedAccount"]),
];

/// With those above, these have each field of a record, and every stage, run kind and run result.
const RECORDS: &[(&str, &[&str])] = &[
    ("launching", &["/current/stage=Launching", "/current/warm", "/current/requestedAt"]),
    ("started", &["/current/stage=Started", "/current/baseState"]),
    ("applying", &["/current/stage=Applying", "/restlessRuns", "/milestones/driftCorrectedAt"]),
    ("ended", &["/current/stage/Ended", "/current/halt"]),
    ("withdrawn", &["/current/stage/Ended/verdict=Withdrawn"]),
    ("locked", &["/last/stage/Ended/verdict/Locked"]),
    ("errored-state", &["/wreck/dead/stage/Ended/erroredState"]),
    ("taken-over", &["/current/takeoverMark"]),
    ("skipped", &["/skipped", "/milestones/unprotected"]),
    ("gone", &["/goneAt"]),
    ("moving", &["/keptState", "/pending/run/parked/stateVersion", "/pending/run/parked/approval"]),
    ("rival", &["/rival"]),
    ("recovered", &["/uncertain"]),
    ("writing", &["/desk/writing", "/desk/closed"]),
    ("answered", &["/desk/answered/0/answer/parcel", "/desk/answered/0/answer/finding"]),
    ("compared", &["/comparison/isSame"]),
    ("inherited", &["/inheritance/expectsState", "/inheritance/hasLeftovers"]),
    ("held", &["/current/purpose=Hold", "/glassTicket"]),
    ("plan-only", &["/last/purpose=Plan", "/last/inputs/destroy"]),
    ("drift-only", &["/last/purpose=Report"]),
    ("destroying-from-copy", &["/current/purpose=Destroy", "/current/placement=Copy"]),
    ("rescued", &["/current/placement=Rescue"]),
];

/// Returns the fixtures by their paths, or the names of those that are still missing.
pub fn choose(secrets: &Secrets) -> Result<BTreeMap<String, Secret>, Vec<String>> {
    let mut selection =
        Selection { versions: secrets.versions(), chosen: BTreeMap::new(), missing: Vec::new() };
    for (name, conditions) in RECORDS {
        selection.document(&format!("records/{name}"), "record", conditions);
    }
    for (name, conditions) in WITH_BLOBS {
        let record = selection.document(&format!("records/{name}"), "record", conditions);
        selection.blobs_of(&record);
        selection.group(&text(&record["wreck"]["dead"]["id"]));
    }
    for engine in ["tofu", "terraform"] {
        let suffix = format!("/location/suffix=killed-{engine}");
        let history =
            selection.document(&format!("states/killed-{engine}"), "state", &[&suffix, "/versions/1"]);
        selection.blobs_of(&history);
    }
    selection.document("states/missing", "state", &["/missingSince", "/location/labels"]);
    selection.document("owners/settled", "owner", &["/name=settled"]);
    for (name, retained_for) in [("rotated", "allBut"), ("retired", "only")] {
        selection.first(&format!("ca/{name}"), |secret| {
            let rotation = json_in(secret, "rotation").unwrap_or_default();
            let mut retired = rotation["retired"].as_array().into_iter().flatten();
            retired.any(|ca| meets(&ca["neededBy"], &format!("/{retained_for}")))
        });
    }
    if selection.missing.is_empty() { Ok(selection.chosen) } else { Err(selection.missing) }
}

struct Selection {
    versions: Vec<Secret>,
    chosen: BTreeMap<String, Secret>,
    missing: Vec<String>,
}

impl Selection {
    fn first(&mut self, path: &str, fits: impl Fn(&Secret) -> bool) -> Option<&Secret> {
        let found = self.versions.iter().find(|secret| fits(secret));
        match found {
            Some(secret) => _ = self.chosen.insert(path.to_owned(), secret.clone()),
            None => self.missing.push(path.to_owned()),
        }
        found
    }

    /// Returns null if there is none.
    fn document(&mut self, path: &str, kind: &str, conditions: &[&str]) -> Value {
        let meets_all = |document: Value| conditions.iter().all(|condition| meets(&document, condition));
        let fits = |secret: &Secret| {
            label(secret, "belay.dev/kind") == Some(kind)
                && json_in(secret, "document").is_some_and(meets_all)
        };
        self.first(path, fits).and_then(|secret| json_in(secret, "document")).unwrap_or_default()
    }

    fn blobs_of(&mut self, value: &Value) {
        match value {
            Value::Object(blob) if blob.contains_key("chunks") => self.group(&text(&blob["group"])),
            Value::Object(fields) => fields.values().for_each(|field| self.blobs_of(field)),
            Value::Array(items) => items.iter().for_each(|item| self.blobs_of(item)),
            _ => {}
        }
    }

    fn group(&mut self, group: &str) {
        for chunk in self.versions.iter().filter(|secret| label(secret, "belay.dev/group") == Some(group)) {
            self.chosen.insert(format!("blobs/{}", chunk.metadata.name.as_ref().unwrap()), chunk.clone());
        }
    }
}

/// A condition is `POINTER=TEXT`, or a JSON pointer to a value that is not empty, zero or false.
fn meets(document: &Value, condition: &str) -> bool {
    let at = |pointer| document.pointer(pointer).unwrap_or(&Value::Null);
    match condition.split_once('=') {
        Some((pointer, expected)) => at(pointer).to_string().trim_matches('"') == expected,
        None => !["null", "false", "0", "\"\"", "[]", "{}"].contains(&at(condition).to_string().as_str()),
    }
}
