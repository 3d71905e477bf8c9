//! The code of a run: a Flux artifact, or files from the spec or a ConfigMap.

use std::io;

use belay_api::{DataKind, Reason, TerraformSpec};
use bytes::Bytes;
use sha2::{Digest, Sha256};

use super::artifact::Artifact;
use super::data::{Entries, Lookup, Referenced};
use super::invalid;
use crate::gzip;
use crate::problem::Problem;

pub enum Code {
    Artifact(Artifact),
    Files(Entries),
}

/// Returns the code and its revision.
pub fn resolve(
    spec: &TerraformSpec,
    referenced: &Referenced,
    artifact: Option<Artifact>,
) -> Result<(Code, String), Problem> {
    let module = spec.module.as_ref().map(|module| (&module.files, &module.config_map_ref));
    let files: Entries = match (artifact, module) {
        (Some(artifact), None) => return Ok((Code::Artifact(artifact.clone()), artifact.revision)),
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
                "Set exactly one of spec.sourceRef, spec.module.files and spec.module.configMapRef.",
            ));
        }
    };
    if let Some(name) = files.keys().find(|name| !is_relative_file(name)) {
        return Err(invalid(format!(
            "The file name {name:?} in spec.module must be a relative path with '/' and without '..'."
        )));
    }
    let code = Code::Files(files);
    let revision = code.digest();
    Ok((code, revision))
}

fn is_relative_file(name: &str) -> bool {
    let name = name.strip_prefix("./").unwrap_or(name);
    !name.contains(['\0', '\\']) && name.split('/').all(|part| !matches!(part, "" | "." | ".."))
}

impl Code {
    pub fn digest(&self) -> String {
        match self {
            Code::Artifact(artifact) => artifact.digest.clone(),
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

    /// As a gzipped tar archive.
    pub async fn archive(&self) -> anyhow::Result<Bytes> {
        match self {
            Code::Artifact(artifact) => Ok(artifact.download().await?),
            Code::Files(files) => Ok(gzip::compress(tar(files)?.into()).await?),
        }
    }
}

fn tar(files: &Entries) -> io::Result<Vec<u8>> {
    let mut archive = tar::Builder::new(Vec::new());
    for (name, content) in files {
        let mut header = tar::Header::new_gnu();
        header.set_size(content.len() as u64);
        // There is nowhere to give a mode, and a script should run.
        header.set_mode(if content.starts_with(b"#!") { 0o755 } else { 0o644 });
        archive.append_data(&mut header, name, content.as_slice())?;
    }
    archive.into_inner()
}
