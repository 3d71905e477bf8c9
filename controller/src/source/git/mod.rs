//! `spec.module.git`: code that the controller fetches itself.
//!
//! ```text
//! reconcile -> polls (returns at once, and polls in the background) -> download (a commit and its submodules)
//!           -> repository (git commands) -> process (resource limits)
//! ```
//!
//! `pinned_route` applies the egress policy. `url`, `reference`, `credentials`, `gitmodules`, `poll_schedule` and
//! `errors` are pure.

mod credentials;
mod differences;
mod download;
mod errors;
mod gitmodules;
mod limiter;
mod pinned_route;
mod poll_schedule;
mod polls;
mod process;
mod reference;
mod repository;
mod submodules;
mod url;

use belay_api::{DataKind, GitModule, Reason};
use belay_core::model::naming::sha256_hex;
use belay_core::model::{BlobRef, ConditionError, invalid};
use belay_proto::GitCredentials;
use belay_store::blobs::GcPin;

pub use self::credentials::secrets;
pub use self::polls::GitPolls;
use self::reference::Reference;
use self::url::{Scheme, Url};
use super::data::{Lookup, Referenced};
use super::scope::Scope;

/// A validated repository URL and reference, with the credentials for them.
#[derive(Clone)]
struct Remote {
    url: Url,
    reference: Reference,
    credentials: Option<GitCredentials>,
}

/// A commit whose files are in the blob store.
#[derive(Clone, Debug, PartialEq)]
pub struct Commit {
    pub revision: String,
    pub digest: String,
    pub archive: BlobRef,
    /// Absent if the poll found the archive in the object's record.
    pin: Option<GcPin>,
}

impl Commit {
    /// As in [`belay_core::object::idle::InputsSummary::release_differences`].
    pub fn release_differences(&self) -> Vec<String> {
        differences::sentences(&self.digest)
    }
}

impl Remote {
    fn of(git: &GitModule, referenced: &Referenced) -> Result<Self, ConditionError> {
        let url = Url::parse(&git.url).map_err(|error| invalid(format!("spec.module.git.url {error}.")))?;
        let reference = Reference::parse(git.reference.as_ref())
            .map_err(|error| invalid(format!("spec.module.git.ref{error}.")))?;
        let credentials = match &git.secret_ref {
            Some(secret) => {
                let lookup = Lookup {
                    kind: DataKind::Secret,
                    name: &secret.name,
                    optional: false,
                    field: "module.git.secretRef",
                    reason: Reason::ArtifactFailed,
                };
                let entries = lookup.entries(referenced)?.cloned().unwrap_or_default();
                Some(credentials::read(&url, &entries).map_err(|error| lookup.error(&error))?)
            }
            None if url.scheme == Scheme::Ssh => {
                return Err(invalid(
                    "An SSH URL needs spec.module.git.secretRef, naming a Secret with identity and known_hosts.",
                ));
            }
            None => None,
        };
        Ok(Self { url, reference, credentials })
    }

    /// The digest includes the URL, because another server could serve different files under the same commit ID.
    ///
    /// An archive with missing content is valid only for the scope that it was checked against, which is `only_for`.
    fn digest(&self, commit_id: &str, only_for: Option<&Scope>) -> String {
        let scope = only_for.map(Scope::digest).unwrap_or_default();
        format!("git:{}", sha256_hex(format!("{}\n{commit_id}\n{scope}\n", self.url)))
    }
}

#[cfg(test)]
mod tests;
