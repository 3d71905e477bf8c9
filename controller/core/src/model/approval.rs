//! What the record keeps about plans that must wait, and about plans that no longer do.

use serde::{Deserialize, Serialize};

/// An input other than the code. A pending plan is superseded if one of them changes. Credentials that only fetch
/// code are not among them, and neither is the chart's runner image.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum InputKind {
    Variables,
    Files,
    Backend,
    Options,
    Dependencies,
    ServiceAccount,
    Image,
    PodEnvironment,
    /// The hash of all the settings as 775f34c resolved them. The shell reports it, and no run keeps it.
    ReleasedSettings,
}

impl InputKind {
    pub fn description(self) -> &'static str {
        match self {
            Self::Variables => "the variables",
            Self::Files => "the files of spec.fileMappings",
            Self::Backend => "the backend or the workspace",
            Self::Options => "the engine's options, such as spec.path or spec.targets",
            Self::Dependencies => "the state of a dependency",
            Self::ServiceAccount => "the service account",
            Self::Image => "the pod's image",
            Self::PodEnvironment => "the pod's environment or volumes",
            Self::ReleasedSettings => "the settings",
        }
    }
}

/// A pending plan that was discarded.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct DiscardedPlan {
    pub id: String,
    /// Completes "it was superseded because ...".
    pub cause: String,
}

/// The latest value of `belay.dev/require-approval`. It is kept here, so that removing the annotation approves nothing.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ApprovalRequest {
    pub token: String,
    /// False once a plan that was made after the request has been approved.
    pub is_open: bool,
}

/// What may still differ from the runs of 775f34c, for an object that it has run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ReleaseCheck {
    InputsAndProviders,
    /// A plan without changes has shown that the inputs mean the same.
    Providers,
}
