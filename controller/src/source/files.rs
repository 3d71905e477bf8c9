//! The files that a run gets from Secrets: `fileMappings`, and the engine's CLI configuration.

use belay_api::{DataKind, FileLocation, FileMapping, Reason, Terraform};
use belay_core::model::{ConditionError, invalid};
use belay_proto::File;
use belay_proto::file::Place;
use belay_proto::limits::MIB;
use kube::ResourceExt;

use super::data::{Entries, Lookup, Referenced};

const REASON: Reason = Reason::TFExecNewFailed;
/// The run's spec holds each file twice, once as a file and once as a value to redact.
const MAX_BYTES: usize = 8 * MIB;

/// The namespace and the name of the Secret that `cliConfigSecretRef` names.
pub fn cli_config_secret(object: &Terraform) -> Option<(String, &str)> {
    let reference = object.spec.cli_config_secret_ref.as_ref()?;
    let namespace = reference.namespace.clone().filter(|it| !it.is_empty()).or_else(|| object.namespace());
    Some((namespace.unwrap_or_default(), reference.name.as_deref().filter(|name| !name.is_empty())?))
}

/// How [`Referenced`] names that Secret, which may be in another namespace.
pub fn qualified(namespace: &str, name: &str) -> String {
    format!("{namespace}/{name}")
}

pub fn resolve(
    object: &Terraform,
    referenced: &Referenced,
    secrets: &mut Vec<String>,
) -> Result<Vec<File>, ConditionError> {
    let mappings = object.spec.file_mappings.iter().flatten().map(|mapping| mapped(mapping, referenced));
    let config = cli_config_secret(object)
        .map(|(namespace, name)| cli_config(&qualified(&namespace, name), referenced));
    let mut files = Vec::new();
    let mut bytes = 0;
    for file in mappings.chain(config) {
        let file = file?;
        bytes += file.content.len();
        if bytes > MAX_BYTES {
            return Err(invalid(format!(
                "The files of spec.fileMappings are larger than the limit of {} MiB.",
                MAX_BYTES / MIB
            )));
        }
        secrets.extend(String::from_utf8(file.content.to_vec()).ok());
        files.push(file);
    }
    Ok(files)
}

fn lookup<'a>(name: &'a str, field: &'a str) -> Lookup<'a> {
    Lookup { kind: DataKind::Secret, name, optional: false, field, reason: REASON }
}

fn mapped(mapping: &FileMapping, referenced: &Referenced) -> Result<File, ConditionError> {
    let parts: Vec<&str> = mapping.path.split('/').filter(|part| !matches!(*part, "" | ".")).collect();
    if parts.is_empty() || parts.contains(&"..") || mapping.path.contains('\0') {
        return Err(invalid(format!(
            "The path {:?} in spec.fileMappings must name a file, without '..'.",
            mapping.path
        )));
    }
    let Some(key) = &mapping.secret_ref.key else {
        return Err(invalid(format!(
            "The file {:?} in spec.fileMappings needs secretRef.key. Name the key that holds its content.",
            mapping.path
        )));
    };
    let lookup = lookup(&mapping.secret_ref.name, "fileMappings");
    let content = lookup.entries(referenced)?.and_then(|entries| entries.get(key));
    let content = content.ok_or_else(|| lookup.missing_key(key))?;
    let place = match mapping.location {
        FileLocation::Home => Place::Home,
        FileLocation::Workspace => Place::Module,
    };
    Ok(File { place: place.into(), path: parts.join("/"), content: content.clone().into() })
}

fn cli_config(name: &str, referenced: &Referenced) -> Result<File, ConditionError> {
    let lookup = lookup(name, "cliConfigSecretRef");
    let mut entries = lookup.entries(referenced)?.into_iter().flat_map(Entries::iter);
    match (entries.next(), entries.next()) {
        (Some((key, text)), None) if key.to_lowercase().ends_with(".tfrc") => {
            // This file is in HCL 1, which does not allow a byte-order mark.
            let content = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text).to_vec();
            Ok(File { place: Place::CliConfig.into(), path: String::new(), content: content.into() })
        }
        _ => Err(lookup.error("must have exactly one key, whose name ends in .tfrc")),
    }
}
