//! The redacted plan, which may be stored and shown.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::value::{Path, Value};

/// The version of the serialized form. A new field with a default needs no new version.
pub const FORMAT: u32 = 1;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Plan {
    pub format: u32,
    pub counts: Counts,
    /// True if the engine gave no JSON. The plan then has only counts and warnings, and may remove anything.
    pub has_counts_only: bool,
    /// True if all values before and after were left out, for their size.
    pub omits_values: bool,
    /// True if the plan covers only some of the module's resources.
    pub is_targeted: bool,
    /// Sorted by address. It leaves out what stays as it is, and the data sources of `check` blocks.
    pub resources: Vec<ResourceChange>,
    pub invocations: Vec<Invocation>,
    pub outputs: Vec<OutputChange>,
    /// What the refresh found to have changed outside the engine.
    pub drift: Vec<ResourceChange>,
    pub checks: Vec<Check>,
    pub warnings: Vec<Warning>,
}

/// A replacement counts as one addition, and as one object that is destroyed or forgotten.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Counts {
    pub add: u32,
    pub change: u32,
    pub destroy: u32,
    pub import: u32,
    pub r#move: u32,
    pub forget: u32,
    pub outputs: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Action {
    /// The object itself stays as it is, though it may be imported or moved.
    Keep,
    Create,
    /// A data source that is read during the apply.
    Read,
    Update,
    Delete,
    DeleteThenCreate,
    CreateThenDelete,
    /// The object leaves the state, and is not destroyed.
    Forget,
    CreateAndForget,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Change {
    pub action: Action,
    pub before: Value,
    pub after: Value,
    /// Where `before` and `after` differ, if the change has both. It is the only sign that a hidden value changes.
    pub changed: Vec<Path>,
    /// The attributes that force a replacement.
    pub forces_replacement: Vec<Path>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ResourceChange {
    pub address: String,
    /// The key of an object that an unfinished replacement has left behind.
    pub deposed: Option<String>,
    pub moved_from: Option<String>,
    pub import: Option<Import>,
    pub is_data_source: bool,
    #[serde(rename = "type")]
    pub type_name: String,
    pub provider: String,
    /// The engine's name for why it chose the action, such as `replace_because_tainted`.
    pub reason: Option<String>,
    #[serde(flatten)]
    pub change: Change,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Import {
    /// Absent if the object is imported by its identity.
    pub id: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct OutputChange {
    pub name: String,
    #[serde(flatten)]
    pub change: Change,
}

/// One of Terraform's `action` blocks, which the apply runs.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Invocation {
    pub address: String,
}

/// The result of a `check` block, or of the conditions of a resource, an output or a variable.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Check {
    pub address: String,
    pub status: CheckStatus,
    pub problems: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum CheckStatus {
    Pass,
    Fail,
    Error,
    #[serde(other)]
    Unknown,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Warning {
    pub summary: String,
    pub detail: String,
    /// What it is about, such as `main.tf line 9`. It may be empty.
    pub place: String,
    /// False for a warning of the engine or a provider.
    pub is_from_belay: bool,
}

impl Plan {
    pub fn of_counts(counts: Counts) -> Self {
        Self { format: FORMAT, counts, has_counts_only: true, ..Self::default() }
    }

    pub fn omit_values(&mut self) {
        let resources = self.resources.iter_mut().chain(&mut self.drift).map(|it| &mut it.change);
        for change in resources.chain(self.outputs.iter_mut().map(|it| &mut it.change)) {
            change.before = Value::Null;
            change.after = Value::Null;
        }
        self.omits_values = true;
    }
}

impl ResourceChange {
    /// True if the apply leaves the real object alone.
    pub fn changes_only_the_state(&self) -> bool {
        matches!(self.change.action, Action::Keep | Action::Forget | Action::Read)
    }
}

/// As on a terminal.
impl fmt::Display for Warning {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Warning: {}", self.summary)?;
        if !self.place.is_empty() {
            write!(f, "\n\n  at {}", self.place)?;
        }
        if !self.detail.is_empty() {
            write!(f, "\n\n{}", self.detail)?;
        }
        Ok(())
    }
}
