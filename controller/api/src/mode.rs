//! Whether an object applies its plans. The controller and the CLI both take the answer from here.

use crate::TerraformSpec;

/// What an object's runs do, apart from a recovery or a destroy on deletion.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RunMode {
    /// Runs plan, and apply a plan once it is approved.
    Apply,
    /// `planOnly`: runs plan, and never apply or destroy.
    PlanOnly,
    /// `approvePlan: disable`: runs only report drift.
    DriftOnly,
}

/// The three fields of the spec that decide the [`RunMode`]. A reader that holds only part of an object fills them
/// in itself.
#[derive(Clone, Copy, Debug, Default)]
pub struct ModeFields<'a> {
    pub plan_only: bool,
    pub force: bool,
    /// Empty if the field is unset.
    pub approve_plan: &'a str,
}

impl<'a> ModeFields<'a> {
    pub fn of(spec: &'a TerraformSpec) -> Self {
        Self {
            plan_only: spec.plan_only == Some(true),
            force: spec.force == Some(true),
            approve_plan: spec.approve_plan.as_deref().unwrap_or_default(),
        }
    }

    /// `force` overrides `planOnly`, but not `approvePlan: disable`.
    pub fn mode(self) -> RunMode {
        if self.plan_only && !self.force {
            RunMode::PlanOnly
        } else if approval_keyword(self.approve_plan) == Some("disable") {
            RunMode::DriftOnly
        } else {
            RunMode::Apply
        }
    }

    /// True if `force` approves every plan, whatever id or keyword `approvePlan` has.
    pub fn forces_approval(self) -> bool {
        self.force && self.mode() == RunMode::Apply
    }
}

/// The keyword of `approvePlan` that `text` stands for, ignoring case, spaces and punctuation.
pub fn approval_keyword(text: &str) -> Option<&'static str> {
    let letters: String = text.chars().filter(|it| it.is_alphanumeric()).collect();
    match letters.to_lowercase().as_str() {
        "auto" => Some("auto"),
        "nondestructive" => Some("non-destructive"),
        "disable" | "disabled" => Some("disable"),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn force_overrides_plan_only_but_not_disable() {
        for (plan_only, force, approve_plan, mode, forces_approval) in [
            (false, false, "", RunMode::Apply, false),
            (false, true, "plan-1", RunMode::Apply, true),
            (true, false, "auto", RunMode::PlanOnly, false),
            (true, false, "disable", RunMode::PlanOnly, false),
            (true, true, "", RunMode::Apply, true),
            (true, true, "disable", RunMode::DriftOnly, false),
            (false, true, " Disabled", RunMode::DriftOnly, false),
        ] {
            let fields = ModeFields { plan_only, force, approve_plan };
            assert_eq!(fields.mode(), mode, "{fields:?}");
            assert_eq!(fields.forces_approval(), forces_approval, "{fields:?}");
        }
    }

    #[test]
    fn a_keyword_is_recognised_in_any_spelling_and_a_plan_id_is_not_one() {
        assert_eq!(approval_keyword("Non_Destructive "), Some("non-destructive"));
        assert_eq!(approval_keyword("plan-auto"), None);
    }
}
