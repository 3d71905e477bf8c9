//! `spec.module.git`: code that the controller fetches itself.
//!
//! ```text
//! pass -> polls (answers at once; asks in the background) -> download (a commit and its submodules)
//!      -> repository (git's commands) -> process (limits)
//! ```
//!
//! `way` asks the egress policy. `url`, `reference`, `credentials`, `gitmodules`, `freshness` and `diagnosis` are pure.

mod credentials;
mod diagnosis;
mod download;
mod freshness;
mod gitmodules;
mod polls;
mod process;
mod reference;
mod repository;
mod submodules;
mod turns;
mod url;
mod way;

use belay_api::{DataKind, GitModule, Reason};
use belay_core::model::naming::sha256_hex;
use belay_core::model::{BlobRef, ConditionError, invalid};
use belay_proto::GitCredentials;
use belay_store::blobs::GcPin;

use self::reference::Reference;
use self::url::{Scheme, Url};
use super::data::{Lookup, Referenced};
use super::scope::Scope;

pub use self::credentials::secrets;
pub use self::polls::{GitPollPending, GitPolls};

/// What to fetch and how, checked.
#[derive(Clone)]
struct Remote {
    url: Url,
    reference: Reference,
    credentials: Option<GitCredentials>,
}

/// A commit whose files are in the vault.
#[derive(Clone, Debug, PartialEq)]
pub struct Commit {
    pub revision: String,
    pub digest: String,
    pub archive: BlobRef,
    /// Absent if the poll found the archive in the object's record.
    pin: Option<GcPin>,
}

impl Remote {
    fn of(git: &GitModule, referenced: &Referenced) -> Result<Self, ConditionError> {
        let url = Url::parse(&git.url).map_err(|fault| invalid(format!("spec.module.git.url {fault}.")))?;
        let reference = Reference::parse(git.reference.as_ref())
            .map_err(|fault| invalid(format!("spec.module.git.ref{fault}.")))?;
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
                Some(credentials::read(&url, &entries).map_err(|fault| lookup.problem(&fault))?)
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

    /// It covers the URL, as another server's word for a commit is no proof that it has the same files.
    ///
    /// An archive that lacks content serves only the scope that it was checked for, which is `only_for`.
    fn digest(&self, commit_id: &str, only_for: Option<&Scope>) -> String {
        let scope = only_for.map(Scope::digest).unwrap_or_default();
        format!("git:{}", sha256_hex(format!("{}\n{commit_id}\n{scope}\n", self.url)))
    }
}

#[cfg(test)]
mod tests;
