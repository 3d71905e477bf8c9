//! What the `-json` stream says of a plan: enough to tell whether it has changes without `show`, and its warnings,
//! which are nowhere else.

use belay_plan::{READ_FOR_CHECK, Warning};

use super::ui::Message;

/// A provider can warn of every resource.
pub const MAX_WARNINGS: usize = 1000;
const NO_ACTION: &str = "noop";
/// The engines' names for an action that removes an object from the state without destroying it.
const FORGET_ACTIONS: [&str; 2] = ["remove", "forget"];

#[derive(Default)]
pub struct PlanStream {
    pub warnings: Vec<Warning>,
    pub forgets: u32,
    pub moves: u32,
    pub outputs: u32,
    reads_for_checks: bool,
    has_actions: bool,
    has_drift: bool,
}

impl PlanStream {
    pub fn read(&mut self, message: &Message) {
        if self.warnings.len() < MAX_WARNINGS {
            self.warnings.extend(message.warning());
        }
        match (message.kind.as_str(), &message.hook) {
            ("planned_change", Some(change)) if change.reason.as_deref() == Some(READ_FOR_CHECK) => {
                self.reads_for_checks = true
            }
            ("planned_change", Some(change)) => {
                self.has_actions = true;
                self.forgets += u32::from(FORGET_ACTIONS.iter().any(|name| change.action == *name));
                self.moves += u32::from(change.previous_resource.is_some());
            }
            ("resource_drift", _) => self.has_drift = true,
            ("outputs", _) => {
                let outputs = message.outputs.iter().flat_map(|outputs| outputs.values());
                let changed = outputs.filter(|output| output.action.as_deref() != Some(NO_ACTION));
                self.outputs = changed.count().try_into().unwrap_or(u32::MAX);
            }
            (kind, _) => self.has_actions |= kind.starts_with("planned_") || kind.starts_with("deferred_"),
        }
    }

    /// True if the engine reports changes only because the data sources of `check` blocks are in every plan.
    pub fn only_reads_for_checks(&self, is_refresh_only: bool) -> bool {
        self.reads_for_checks
            && !self.has_actions
            && self.outputs == 0
            && !(is_refresh_only && self.has_drift)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn only_reads(other: Value, is_refresh_only: bool) -> bool {
        let read = json!({"type": "planned_change", "change": {"action": "read", "reason": READ_FOR_CHECK}});
        let mut stream = PlanStream::default();
        for mut message in [read, other] {
            message["@message"] = json!("");
            stream.read(&Message::parse(&message.to_string()).unwrap());
        }
        stream.only_reads_for_checks(is_refresh_only)
    }

    #[test]
    fn anything_beside_the_reads_of_checks_is_a_change() {
        let output = |action| json!({"type": "outputs", "outputs": {"o": {"action": action}}});
        let drift = json!({"type": "resource_drift", "change": {"action": "update"}});
        assert!(only_reads(output("noop"), false) && only_reads(drift.clone(), false));
        assert!(!only_reads(output("delete"), false) && !only_reads(drift, true));
        assert!(!only_reads(json!({"type": "planned_change", "change": {"action": "move"}}), false));
        assert!(!only_reads(json!({"type": "planned_action_invocation"}), false));
    }
}
