//! Resolves an object's spec, and what it refers to, into the inputs of a run.
//!
//! `fetch` reads from the cluster, `artifact` and `git` download code, and `bundle` stores inputs. The rest is pure.

mod archive;
pub mod artifact;
mod backend;
mod bundle;
pub mod changes;
mod checksums;
mod cloud;
mod code;
mod data;
pub mod fetch;
mod files;
pub mod git;
mod links;
pub mod location;
mod missing_content;
pub mod non_sensitive;
mod pod_environment;
mod scope;
mod values;
mod variables;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use belay_api::{Engine, Terraform, TerraformSpec};
use belay_core::model::naming::{self, sha256_hex};
use belay_core::model::{ConditionError, InputKind, Location, invalid};
use belay_proto::{RunSpec, millis};
use kube::ResourceExt;
use prost::Message;

pub use self::backend::target;
pub use self::bundle::Bundle;
pub use self::code::Code;
use self::data::Referenced;
pub use self::data::missing_secret_keys;
pub use self::variables::from_pod as pod_variables;

/// The inputs that the object asks for now.
pub struct ResolvedInputs {
    pub fingerprint: String,
    /// Like the fingerprint, but without the code.
    pub config_hash: String,
    pub checksums: BTreeMap<InputKind, String>,
    pub revision: String,
    pub state_identity: String,
    pub location: Option<Location>,
    pub code: Code,
    pub bundle: Bundle,
    /// The Secrets, ConfigMaps and optional keys that the spec refers to, as [`data::presence`] names them.
    pub found: BTreeSet<String>,
    pub missing_optional: BTreeSet<String>,
}

impl ResolvedInputs {
    fn build(
        object: &Terraform,
        referenced: &Referenced,
        remote: Option<Code>,
    ) -> Result<Self, ConditionError> {
        let spec = &object.spec;
        let (code, revision) = code::resolve(spec, referenced, remote)?;
        let mut secrets = git::secrets(code.git_credentials());
        let variables = variables::resolve(spec, referenced, &mut secrets)?;
        let backend = backend::resolve(object, referenced, &mut secrets)?;
        let files = files::resolve(object, referenced, &mut secrets)?;
        let engine = match spec.engine {
            None => belay_proto::Engine::Unspecified,
            Some(Engine::Tofu) => belay_proto::Engine::Tofu,
            Some(Engine::Terraform) => belay_proto::Engine::Terraform,
        };
        let run = RunSpec {
            engine: engine.into(),
            source_folder: naming::source_folder(&object.namespace().unwrap_or_default(), &object.name_any()),
            path: spec.path.clone().unwrap_or_default(),
            workspace: backend.workspace,
            // Stored fingerprints cover this. What a run does is decided when it starts.
            upgrade_on_init: spec.upgrade_on_init.unwrap_or(true),
            backend: Some(backend.backend),
            secrets,
            tap: spec.tap.unwrap_or(true),
            git_credentials: code.git_credentials().cloned(),
            destroy: spec.destroy == Some(true),
            targets: spec.targets.clone().unwrap_or_default(),
            parallelism: spec.parallelism.and_then(|number| number.try_into().ok()).unwrap_or_default(),
            var_files: spec.tf_vars_files.clone().unwrap_or_default(),
            lock_timeout_millis: millis(lock_timeout(spec)?),
            files,
            ..RunSpec::default()
        };
        let bundle = Bundle { spec: run, variables, non_sensitive: Vec::new() };
        let settings_hash = settings_hash(spec, &bundle);
        let identity = &backend.identity;
        let fingerprint =
            sha256_hex(format!("{settings_hash}\n{}\n{revision}\n{identity}", code.content_digest()));
        let config_hash = sha256_hex(format!("{settings_hash}\n{identity}"));
        let presence = data::presence(spec, referenced);
        let released = data::with_empty_keys(spec, referenced)
            .and_then(|referenced| released_settings_hash(object, &referenced, &bundle).ok());
        let mut checksums = checksums::of(spec, &bundle, identity);
        checksums.insert(InputKind::ReleasedSettings, released.unwrap_or(settings_hash));
        Ok(Self {
            missing_optional: presence.missing,
            found: presence.found,
            fingerprint,
            config_hash,
            checksums,
            revision,
            state_identity: backend.identity,
            location: backend.location,
            code,
            bundle,
        })
    }
}

fn settings_hash(spec: &TerraformSpec, bundle: &Bundle) -> String {
    sha256_hex([bundle.encode_to_vec(), variables::pod_sources(spec)].concat())
}

/// Of `bundle` with the variables that `referenced` gives.
fn released_settings_hash(
    object: &Terraform,
    referenced: &Referenced,
    bundle: &Bundle,
) -> Result<String, ConditionError> {
    let mut secrets = git::secrets(bundle.spec.git_credentials.as_ref());
    let variables = variables::resolve(&object.spec, referenced, &mut secrets)?;
    backend::resolve(object, referenced, &mut secrets)?;
    files::resolve(object, referenced, &mut secrets)?;
    let spec = RunSpec { secrets, ..bundle.spec.clone() };
    Ok(settings_hash(&object.spec, &Bundle { spec, variables, non_sensitive: Vec::new() }))
}

fn lock_timeout(spec: &TerraformSpec) -> Result<Duration, ConditionError> {
    let text = spec
        .tfstate
        .as_ref()
        .and_then(|tfstate| tfstate.lock_timeout.as_deref())
        .filter(|text| !text.is_empty());
    let Some(text) = text else { return Ok(Duration::ZERO) };
    let parsed = text.parse::<kube::core::Duration>().ok().filter(|duration| !duration.is_negative());
    let refusal = || {
        invalid(format!("spec.tfstate.lockTimeout must be a duration such as 0s, 30s or 5m, not {text:?}."))
    };
    parsed.map(Duration::from).ok_or_else(refusal)
}

/// Parses an entry of `varsKeys` or `outputs`, which is `key` or `key:alias`.
pub fn key_and_alias(entry: &str) -> Option<(&str, &str)> {
    let (key, alias) = entry.split_once(':').unwrap_or((entry, entry));
    (!key.is_empty() && !alias.is_empty() && !alias.contains(':')).then_some((key, alias))
}

#[cfg(test)]
mod testing;
#[cfg(test)]
mod tests;
