//! The image that a runner's container ran.

use std::fmt;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Image {
    /// As in the pod's spec. Its tag may have moved since.
    pub name: String,
    /// Such as `sha256:...`, if the node has reported one that can be pulled from the repository in `name`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub digest: Option<String>,
    /// True if the pull policy was `Never`. The name may then be someone else's in a public registry.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_never_pulled: bool,
}

/// The most exact reference that a pod can be given.
impl fmt::Display for Image {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)?;
        self.digest.iter().try_for_each(|digest| write!(f, "@{digest}"))
    }
}

/// Says that a pending plan is taken up in the image that made it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PlanImage {
    /// The id of the run that made the plan.
    pub planned_by: String,
    /// True once a pod with that image has failed to start.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_gone: bool,
}
