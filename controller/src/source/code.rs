//! The code of a run: a Flux artifact, a commit, or files from the spec or a ConfigMap.

use std::io;

use belay_api::{DataKind, Reason, TerraformSpec};
use belay_core::model::{BlobRef, ConditionError, Error, invalid};
use belay_proto::GitCredentials;
use belay_store::gzip;
use sha2::{Digest, Sha256};

use super::artifact::Artifact;
use super::data::{Entries, Lookup, Referenced};
use super::fetch::Sources;
use super::git::Commit;
use crate::key_limits::server_of;

pub enum Code {
    Artifact(Artifact),
    /// A commit, and the credentials that it was fetched with.
    Commit(Commit, Option<GitCredentials>),
    Files(Entries),
}

/// Returns the code and its revision. `remote` is the code from a Flux source or a Git server, if the spec names one.
pub fn resolve(
    spec: &TerraformSpec,
    referenced: &Referenced,
    remote: Option<Code>,
) -> Result<(Code, String), ConditionError> {
    let module = spec.module.as_ref().map(|module| (&module.files, &module.config_map_ref));
    let files: Entries = match (remote, module) {
        (Some(code), None | Some((None, None))) => return Ok(code.with_revision()),
        (None, Some((Some(files), None))) => {
            files.iter().map(|(name, text)| (name.clone(), text.clone().into_bytes())).collect()
        }
        (None, Some((None, Some(reference)))) => {
            let field = "module.configMapRef";
            let lookup = Lookup {
                kind: DataKind::ConfigMap,
                name: &reference.name,
                optional: false,
                field,
                reason: Reason::ArtifactFailed,
            };
            lookup.entries(referenced)?.cloned().unwrap_or_default()
        }
        _ => {
            return Err(invalid(
                "Set exactly one of spec.sourceRef, spec.module.files, spec.module.configMapRef and spec.module.git.",
            ));
        }
    };
    if let Some(name) = files.keys().find(|name| !is_relative_file(name)) {
        return Err(invalid(format!(
            "The file name {name:?} in spec.module must be a relative path with '/' and without '..'."
        )));
    }
    if let Some(name) =
        files.keys().filter_map(|name| name.strip_prefix("./")).find(|it| files.contains_key(*it))
    {
        return Err(invalid(format!(
            "The names {:?} and {name:?} in spec.module are the same file. Remove or rename one.",
            format!("./{name}")
        )));
    }
    Ok(Code::Files(files).with_revision())
}

fn is_relative_file(name: &str) -> bool {
    let name = name.strip_prefix("./").unwrap_or(name);
    !name.contains(['\0', '\\']) && name.split('/').all(|part| !matches!(part, "" | "." | ".."))
}

impl Code {
    fn with_revision(self) -> (Self, String) {
        let revision = match &self {
            Code::Artifact(artifact) => artifact.revision.clone(),
            Code::Commit(commit, _) => commit.revision.clone(),
            Code::Files(_) => self.digest(),
        };
        (self, revision)
    }

    pub fn git_credentials(&self) -> Option<&GitCredentials> {
        match self {
            Code::Commit(_, credentials) => credentials.as_ref(),
            Code::Artifact(_) | Code::Files(_) => None,
        }
    }

    pub fn release_differences(&self) -> Vec<String> {
        match self {
            Code::Commit(commit, _) => commit.release_differences(),
            Code::Artifact(_) | Code::Files(_) => Vec::new(),
        }
    }

    /// The server that [`Self::store`] downloads from. Empty if it downloads nothing.
    pub fn server(&self) -> String {
        match self {
            Code::Artifact(artifact) => server_of(&artifact.url),
            Code::Commit(..) | Code::Files(_) => String::new(),
        }
    }

    /// A run may reuse the stored code of another run with the same digest. [`Self::store`] checks an artifact for
    /// one scope, so the digest includes the scope.
    pub fn digest(&self) -> String {
        match self {
            Code::Artifact(artifact) => format!("{}/{}", artifact.digest, artifact.scope.digest()),
            Code::Commit(..) | Code::Files(_) => self.content_digest(),
        }
    }

    pub(super) fn content_digest(&self) -> String {
        match self {
            Code::Artifact(artifact) => artifact.digest.clone(),
            Code::Commit(commit, _) => commit.digest.clone(),
            Code::Files(files) => {
                let mut hash = Sha256::new();
                for part in files.iter().flat_map(|(name, content)| [name.as_bytes(), content]) {
                    hash.update((part.len() as u64).to_be_bytes());
                    hash.update(part);
                }
                format!("sha256:{}", hex::encode(hash.finalize()))
            }
        }
    }

    /// Stores the code as a gzipped tar archive.
    pub async fn store(&self, sources: &Sources) -> Result<BlobRef, Error> {
        let blobs = &sources.blobs;
        match self {
            Code::Artifact(artifact) => {
                blobs.put_for_record(&artifact.download(&sources.downloader).await?).await
            }
            Code::Commit(commit, _) => {
                blobs.touch(&commit.archive).await?;
                Ok(commit.archive.clone())
            }
            Code::Files(files) => blobs.put_for_record(&gzip::compress(tar(files)?.into()).await?).await,
        }
    }
}

fn tar(files: &Entries) -> io::Result<Vec<u8>> {
    let mut archive = tar::Builder::new(Vec::new());
    for (name, content) in files {
        let mut header = tar::Header::new_gnu();
        header.set_size(content.len() as u64);
        // The spec has no field for a file's mode, so scripts are made executable.
        header.set_mode(if content.starts_with(b"#!") { 0o755 } else { 0o644 });
        archive.append_data(&mut header, name, content.as_slice())?;
    }
    archive.into_inner()
}
