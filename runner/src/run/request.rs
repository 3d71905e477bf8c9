//! Validates a `RunSpec` and its inputs, and decides what kind of run they ask for.

use std::path::PathBuf;

use belay_proto::run_spec::{Backend, Readable, Review};
use belay_proto::{LockStatus, OwnBackend, Recovery, RunSpec};
use bytes::Bytes;

use super::kept_providers::UploadedProvider;
use super::{LockEvidence, Refused};
use crate::data_dir::DEFAULT_WORKSPACE;
use crate::schema_cache::RunCache;

#[derive(Clone)]
pub struct RunRequest {
    pub kind: RunKind,
    /// For the engine's settings. Only [`RunKind::of`] reads the fields that select the steps of a run.
    pub spec: RunSpec,
    pub inputs: Inputs,
}

#[derive(Clone, PartialEq)]
pub enum RunKind {
    /// Makes a plan or loads a saved one, and applies it if permitted.
    Plan(PlanOptions),
    /// Frees a crashed run's lock, and adds its changes to the state.
    Recovery(Recovery),
    /// Initializes, writes this file, and waits until a person removes it.
    BreakGlass { file: PathBuf },
    /// Reads the state of the user's backend.
    PullState,
    /// Writes the uploaded state to the user's backend.
    PushState,
}

#[derive(Clone, Copy, PartialEq)]
pub struct PlanOptions {
    pub source: PlanSource,
    pub readable: Readable,
    pub review: Review,
    pub offers_text: bool,
    pub may_apply: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum PlanSource {
    /// A portable plan can be applied in another pod.
    New { is_portable: bool },
    /// The plan of an earlier run. With `confirm`, a new plan must first show the same changes.
    Saved { confirm: bool },
}

#[derive(Clone)]
pub enum Source {
    Archive(Bytes),
    /// A root module that is used in place.
    Folder(PathBuf),
}

#[derive(Clone)]
pub struct Inputs {
    pub source: Source,
    pub variables: Option<Bytes>,
    pub state: Option<Bytes>,
    pub errored_state: Option<Bytes>,
    pub plan: Option<Bytes>,
    pub journal: Option<Bytes>,
    /// For the recovery of a `once` of release 775f34c, which stored no lock id.
    pub lock_evidence: Option<LockEvidence>,
    /// For the recovery of a run that did not record which state it used. The backend must then have that run's lock,
    /// or a state of this lineage. Empty if the run began without a state.
    pub lineage_to_confirm: Option<String>,
    pub schema_cache: RunCache,
    pub providers: Vec<UploadedProvider>,
}

impl RunKind {
    /// A recovery has the crashed run's spec, so `recovery` overrides all other fields.
    fn of(spec: &RunSpec) -> Self {
        if let Some(recovery) = &spec.recovery {
            return Self::Recovery(recovery.clone());
        }
        if !spec.hold_file.is_empty() {
            return Self::BreakGlass { file: spec.hold_file.clone().into() };
        }
        if spec.pull_state {
            return Self::PullState;
        }
        if spec.push_state {
            return Self::PushState;
        }
        let source = if spec.apply_saved {
            PlanSource::Saved { confirm: spec.confirm_saved }
        } else {
            PlanSource::New { is_portable: spec.portable_plan }
        };
        Self::Plan(PlanOptions {
            source,
            readable: spec.readable(),
            review: spec.review(),
            offers_text: spec.text_plan,
            may_apply: !spec.plan_only,
        })
    }

    pub fn is_recovery(&self) -> bool {
        matches!(self, Self::Recovery(_))
    }

    pub fn loads_saved_plan(&self) -> bool {
        matches!(self, Self::Plan(PlanOptions { source: PlanSource::Saved { .. }, .. }))
    }
}

impl RunRequest {
    pub fn parse(mut spec: RunSpec, inputs: Inputs) -> Result<Self, Refused> {
        if spec.workspace.is_empty() {
            spec.workspace = DEFAULT_WORKSPACE.to_owned();
        }
        let folder = &spec.source_folder;
        if folder.is_empty() || folder.starts_with(['.', '-']) || folder.contains(['/', '\0']) {
            return Err(Refused(format!("source_folder {folder:?} is not a plain name")));
        }
        // The engine checks the rest. A workspace's name becomes that of a directory.
        if [".", ".."].contains(&spec.workspace.as_str()) || spec.workspace.contains(['/', '\0']) {
            return Err(Refused(format!("workspace {:?} is not a plain name", spec.workspace)));
        }
        let request = Self { kind: RunKind::of(&spec), spec, inputs };
        let has_state = request.inputs.state.is_some();
        if request.kind == RunKind::PushState && !(request.user_backend().is_some() && has_state) {
            return Err(Refused("push_state needs the user's own backend and an uploaded state".to_owned()));
        }
        match &request.spec.backend {
            Some(Backend::Managed(managed)) if managed.has_state != has_state => {
                Err(Refused("has_state does not match what was uploaded".to_owned()))
            }
            Some(_) => Ok(request),
            None => Err(Refused("the run names no backend".to_owned())),
        }
    }

    /// Absent for managed state.
    pub fn user_backend(&self) -> Option<&OwnBackend> {
        match &self.spec.backend {
            Some(Backend::Own(backend)) => Some(backend),
            _ => None,
        }
    }

    pub fn initial_lock(&self) -> LockStatus {
        match &self.spec.backend {
            Some(Backend::Managed(managed)) => managed.lock.clone().unwrap_or_default(),
            _ => LockStatus::unknown("the backend has not been asked yet"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_recovery_ignores_what_the_crashed_run_was_asked_to_do() {
        let crashed =
            RunSpec { push_state: true, apply_saved: true, hold_file: "f".into(), ..RunSpec::default() };
        assert!(RunKind::of(&RunSpec { recovery: Some(Recovery::default()), ..crashed }).is_recovery());
    }

    #[test]
    fn a_saved_plan_is_loaded_only_by_a_run_that_plans() {
        let saved = RunSpec { apply_saved: true, ..RunSpec::default() };
        assert!(RunKind::of(&saved).loads_saved_plan());
        assert!(!RunKind::of(&RunSpec { pull_state: true, ..saved }).loads_saved_plan());
    }
}
