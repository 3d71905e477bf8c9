//! The size limits that both ends enforce.

use crate::Blob;

pub const MIB: usize = 1 << 20;

/// The largest gRPC message. Bulk data travels in chunks; this leaves room for a spec with many secrets.
pub const MESSAGE: usize = 32 * MIB;

/// Every run is sent its namespace's whole schema cache.
pub const SCHEMA_CACHE: usize = 4 * MIB;

/// The remedy for every limit on a source.
pub const TRIM_THE_SOURCE: &str =
    "Leave out what the module does not need, with .sourceignore or the source's spec.ignore";

impl Blob {
    /// The most bytes that this blob may hold.
    pub fn limit(self) -> usize {
        match self {
            Blob::Unspecified => 0,
            Blob::ReadablePlan | Blob::JsonPlan => 64 * MIB,
            Blob::Source | Blob::State | Blob::ErroredState | Blob::PulledState | Blob::Plan => 256 * MIB,
            Blob::Journal => 512 * MIB,
            Blob::Variables | Blob::Outputs | Blob::TextPlan | Blob::PlanModel => 16 * MIB,
        }
    }

    /// A message for users with this blob's limit and the remedy.
    pub fn too_large(self) -> String {
        const SPLIT: &str = "Split the module over several Terraform objects";
        let (subject, remedy) = match self {
            Blob::Unspecified => ("The data is", "Report this as a bug"),
            Blob::Source => ("The source archive is", TRIM_THE_SOURCE),
            Blob::Variables => {
                ("The variables are", "Put large values in files of the source or of a volume")
            }
            Blob::Outputs => ("The outputs are", "Remove or shorten the large ones"),
            Blob::ReadablePlan => ("The readable plan is", "Set spec.storeReadablePlan to none"),
            Blob::JsonPlan => ("The plan for the webhooks is", SPLIT),
            Blob::Plan => ("The saved plan is", SPLIT),
            Blob::TextPlan => ("The text of the plan is", SPLIT),
            Blob::PlanModel => ("The list of the plan's changes is", SPLIT),
            Blob::State | Blob::ErroredState | Blob::PulledState => ("The state is", SPLIT),
            Blob::Journal => ("The journal is", SPLIT),
        };
        format!("{subject} larger than the limit of {} MiB. {remedy}.", self.limit() / MIB)
    }
}
