//! What the record keeps of the state's outputs, and of the Secret that is made from them.

use serde::{Deserialize, Serialize};

use super::blob::BlobRef;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Outputs {
    /// A gzipped copy of the outputs of the applied state, so that the Secret can be written without a run. For an
    /// encrypted state, it has only the values that the Secret has.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub values: Option<BlobRef>,
    /// What [`super::Record::state_seen`] was when the outputs were last read.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub state_seen: Option<String>,
    /// True if the state may have changed since `values` were read, and only a run can read it.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_outdated: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub secret: Option<WrittenSecret>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub problem: Option<OutputsProblem>,
}

/// What the spec asked for at the last write, so that what it no longer asks for can be removed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct WrittenSecret {
    pub name: String,
    /// Only the keys.
    pub labels: Vec<String>,
    pub annotations: Vec<String>,
}

/// Why the Secret lacks something.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct OutputsProblem {
    pub kind: OutputsProblemKind,
    pub message: String,
}

/// Of several problems, the last kind in this list is reported.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum OutputsProblemKind {
    /// An output has no usable key. Nothing can have relied on that output, so the object stays Ready.
    Skipped,
    Failed,
    /// Belay has no copy of a value, and a run would read it.
    NeedsRun,
}

impl Outputs {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    pub fn need_run(&self) -> bool {
        self.is_outdated || self.problem.as_ref().is_some_and(|it| it.kind == OutputsProblemKind::NeedsRun)
    }

    /// Why the object is not Ready, even if its last run has succeeded.
    pub fn failure(&self) -> Option<&str> {
        let problem = self.problem.as_ref().filter(|problem| problem.kind != OutputsProblemKind::Skipped);
        problem.map(|problem| problem.message.as_str())
    }
}
