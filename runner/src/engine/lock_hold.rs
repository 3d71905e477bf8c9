//! Tells from a command and its output whether it is certain to hold the state lock.

use std::process::Command;

use belay_proto::Level;

use super::ui::Message;
use crate::environment::{FOR_APPLY, FOR_PLAN, split_options};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Operation {
    Plan,
    Apply,
}

impl Operation {
    /// Absent for any other command, and for one that runs with `-lock=false`.
    pub fn under_lock(command: &Command) -> Option<Self> {
        let (operation, variable) = match command.get_args().next()?.to_str()? {
            "plan" => (Self::Plan, FOR_PLAN),
            "apply" => (Self::Apply, FOR_APPLY),
            _ => return None,
        };
        let options = command.get_envs().find(|(name, _)| *name == variable).and_then(|(_, value)| value);
        let is_off = command.get_args().any(|argument| argument == "-lock=false")
            || turns_lock_off(&options.unwrap_or_default().to_string_lossy());
        (!is_off).then_some(operation)
    }
}

/// `options` is the value of a `TF_CLI_ARGS` variable.
pub fn turns_lock_off(options: &str) -> bool {
    let options = split_options(options).unwrap_or_default();
    options.iter().rfind(|option| option.name == "lock").is_some_and(|option| !option.is_on())
}

/// The engine reports progress only under the lock. A plan prints its summary or its errors before it releases the
/// lock. An apply prints its summary afterwards, so there only an unfinished step is proof.
#[derive(Clone, Copy, Default)]
pub struct LockHold {
    is_in_progress: bool,
    open_steps: usize,
}

impl LockHold {
    pub fn read(&mut self, message: &Message) {
        match message.kind.as_str() {
            "apply_start" => self.open_steps += 1,
            "apply_complete" | "apply_errored" => self.open_steps = self.open_steps.saturating_sub(1),
            _ => {}
        }
        if message.changes.is_some() || (message.diagnostic.is_some() && message.level() == Level::Error) {
            self.is_in_progress = false;
        } else if message.hook.is_some() {
            self.is_in_progress = true;
        }
    }

    pub fn is_certain(self, operation: Operation) -> bool {
        self.is_in_progress && (operation == Operation::Plan || self.open_steps > 0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_output_that_precedes_the_release_proves_the_lock() {
        let mut hold = LockHold::default();
        for (fields, in_plan, in_apply) in [
            (r#""type": "state_lock_acquire""#, false, false),
            (r#""type": "refresh_start", "hook": {}"#, true, false),
            (r#""type": "apply_start", "hook": {}"#, true, true),
            (r#""type": "apply_complete", "hook": {}"#, true, false),
            (r#""type": "change_summary", "changes": {}"#, false, false),
            (r#""type": "apply_start", "hook": {}"#, true, true),
            (r#""@level": "error", "diagnostic": {"severity": "error", "summary": ""}"#, false, false),
        ] {
            hold.read(&Message::parse(&format!(r#"{{"@message": "", {fields}}}"#)).unwrap());
            let certain = [Operation::Plan, Operation::Apply].map(|operation| hold.is_certain(operation));
            assert_eq!(certain, [in_plan, in_apply], "{fields}");
        }
    }

    #[test]
    fn the_last_lock_option_counts() {
        assert!(turns_lock_off("-lock --lock='F'") && turns_lock_off("-var a=1 -lock=false"));
        assert!(!turns_lock_off("-lock=false -lock") && !turns_lock_off("-var '-lock=false' -lock=1"));
    }
}
