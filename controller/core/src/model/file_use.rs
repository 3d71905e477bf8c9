//! What a run has read of its source, beyond the directories of its modules.

use belay_proto::{RunStatus, shorten};
use serde::{Deserialize, Serialize};

/// For each list. A record holds several runs.
const MAX_LIST_BYTES: usize = 12 << 10;
const MAX_TEXT_BYTES: usize = 300;

/// The fields are those of [`belay_proto::FileUse`].
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct FileUse {
    pub unobserved: Option<String>,
    pub opened: Vec<String>,
    /// Includes those of earlier applies, because a run without changes does not open them. The latest come first.
    pub opened_by_apply: Vec<String>,
    pub searched: Vec<String>,
    pub has_provisioners: bool,
    pub plan_has_provisioners: bool,
    pub branch_module: Option<String>,
}

impl FileUse {
    /// Absent if the runner has not planned, or is too old to tell.
    pub fn reported(status: &RunStatus) -> Option<Self> {
        let report = status.file_use.clone()?;
        let text = |text: String| (!text.is_empty()).then(|| shorten(text, MAX_TEXT_BYTES));
        Some(Self {
            unobserved: text(report.unobserved),
            opened: bounded(report.opened),
            opened_by_apply: bounded(report.opened_by_apply),
            searched: bounded(report.searched),
            has_provisioners: report.has_provisioners,
            plan_has_provisioners: report.plan_has_provisioners,
            branch_module: text(report.branch_module),
        })
    }

    /// For the run that applies an approved plan, which does not read again what planning has read.
    pub fn with_planning(self, planning: &Self) -> Self {
        Self {
            unobserved: self.unobserved.clone().or(planning.unobserved.clone()),
            opened: bounded(union(&self.opened, &planning.opened)),
            searched: bounded(union(&self.searched, &planning.searched)),
            branch_module: planning.branch_module.clone(),
            ..self
        }
        .with_earlier_applies(&planning.opened_by_apply)
    }

    /// The oldest are dropped once the list is full.
    pub fn with_earlier_applies(mut self, earlier: &[String]) -> Self {
        self.opened_by_apply = union(&self.opened_by_apply, earlier);
        let mut bytes = 0;
        self.opened_by_apply.retain(|path| {
            bytes += path.len() + 1;
            bytes <= MAX_LIST_BYTES
        });
        self
    }
}

fn union(first: &[String], second: &[String]) -> Vec<String> {
    first.iter().chain(second.iter().filter(|path| !first.contains(path))).cloned().collect()
}

/// The empty path stands for the whole source.
fn bounded(paths: Vec<String>) -> Vec<String> {
    let bytes: usize = paths.iter().map(|path| path.len() + 1).sum();
    if bytes <= MAX_LIST_BYTES { paths } else { vec![String::new()] }
}
