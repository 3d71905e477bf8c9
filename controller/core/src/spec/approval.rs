//! The parsed value of `spec.approvePlan`.

use belay_api::Reason;

use crate::model::ConditionError;

#[derive(Clone, Debug, PartialEq)]
pub enum Approval {
    Auto,
    NonDestructive,
    /// Holds the value of `approvePlan`, which may be empty.
    Manual(String),
}

impl Approval {
    pub fn parse(text: &str) -> Self {
        match text {
            "auto" => Self::Auto,
            "non-destructive" => Self::NonDestructive,
            other => Self::Manual(format!("{:.300}", other.trim())),
        }
    }

    /// True if a plan needs no manual approval.
    pub fn is_implied(&self, is_destructive: bool) -> bool {
        *self == Self::Auto || (*self == Self::NonDestructive && !is_destructive)
    }

    pub fn text(&self) -> &str {
        if let Self::Manual(text) = self { text } else { "" }
    }
}

/// An error if `text` is a keyword in another spelling. tofu-controller treats that as a plan id, so neither
/// interpretation is safe.
pub fn misspelling(text: &str) -> Option<ConditionError> {
    let right = belay_api::approval_keyword(text).filter(|keyword| *keyword != text)?;
    let message = format!(
        "spec.approvePlan is {:?}. Write {right:?} if that is meant, or remove it to approve each plan.",
        format!("{text:.300}")
    );
    Some(ConditionError::new(Reason::InvalidSpec, message))
}
