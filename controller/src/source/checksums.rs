//! A checksum of each kind of input, so that a superseded plan can name what changed.

use std::collections::BTreeMap;

use belay_api::TerraformSpec;
use belay_core::model::InputKind;
use belay_core::model::naming::short_checksum;
use belay_proto::RunSpec;
use belay_proto::file::Place;
use prost::Message;

use super::{Bundle, variables};

/// Leaves out the Git credentials and the engine's CLI configuration, which only fetch what a saved plan has pinned.
pub fn of(spec: &TerraformSpec, bundle: &Bundle, state_identity: &str) -> BTreeMap<InputKind, String> {
    let mut options = RunSpec {
        upgrade_on_init: spec.upgrade_on_init == Some(true),
        git_credentials: None,
        secrets: Vec::new(),
        ..bundle.spec.clone()
    };
    let mut files = RunSpec { files: std::mem::take(&mut options.files), ..RunSpec::default() };
    files.files.retain(|file| file.place() != Place::CliConfig);
    let backend = RunSpec {
        backend: options.backend.take(),
        workspace: std::mem::take(&mut options.workspace),
        ..RunSpec::default()
    };
    let contents = [
        (InputKind::Variables, [&bundle.variables[..], &variables::pod_sources(spec)].concat()),
        (InputKind::Files, files.encode_to_vec()),
        (InputKind::Backend, [&backend.encode_to_vec(), state_identity.as_bytes()].concat()),
        (InputKind::Options, options.encode_to_vec()),
    ];
    contents.map(|(kind, content)| (kind, short_checksum(content))).into()
}
