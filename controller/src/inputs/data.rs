//! The Secrets and ConfigMaps that a spec refers to.

use std::collections::{BTreeMap, HashMap};

use belay_api::{DataKind, Reason, TerraformSpec};
use serde::de::DeserializeOwned;

use crate::problem::Problem;

pub type Entries = BTreeMap<String, Vec<u8>>;

/// Those that exist.
#[derive(Default)]
pub struct Referenced(pub HashMap<(DataKind, String), Entries>);

pub fn references(spec: &TerraformSpec) -> Vec<(DataKind, &str)> {
    let mut all: Vec<(DataKind, &str)> = Vec::new();
    let code = spec.module.iter().filter_map(|module| module.config_map_ref.as_ref());
    all.extend(code.map(|reference| (DataKind::ConfigMap, reference.name.as_str())));
    let git = spec.module.iter().filter_map(|module| module.git.as_ref()?.secret_ref.as_ref());
    all.extend(git.map(|reference| (DataKind::Secret, reference.name.as_str())));
    all.extend(spec.vars_from.iter().flatten().map(|reference| (reference.kind, reference.name.as_str())));
    all.extend(
        spec.backend_configs_from.iter().flatten().map(|reference| (reference.kind, reference.name.as_str())),
    );
    all.extend(
        spec.file_mappings.iter().flatten().map(|file| (DataKind::Secret, file.secret_ref.name.as_str())),
    );
    all.extend(
        spec.read_inputs_from_secrets.iter().flatten().map(|input| (DataKind::Secret, input.name.as_str())),
    );
    for source in spec.vars.iter().flatten().filter_map(|variable| variable.value_from.as_ref()) {
        all.extend(source.secret_key_ref.iter().map(|key| (DataKind::Secret, key.name.as_str())));
        all.extend(source.config_map_key_ref.iter().map(|key| (DataKind::ConfigMap, key.name.as_str())));
    }
    all
}

/// One reference, with what its errors should say.
pub struct Lookup<'a> {
    pub kind: DataKind,
    pub name: &'a str,
    pub optional: bool,
    pub field: &'a str,
    pub reason: Reason,
}

impl Lookup<'_> {
    pub fn entries<'r>(&self, referenced: &'r Referenced) -> Result<Option<&'r Entries>, Problem> {
        match referenced.0.get(&(self.kind, self.name.to_owned())) {
            None if !self.optional => Err(self.problem("does not exist. Create it, or correct the name")),
            found => Ok(found),
        }
    }

    /// The values of `keys`, or of all keys if there are none, as text. Those of a Secret are added to `secrets`.
    ///
    /// As in tofu-controller, a listed key that is absent is empty in a Secret and skipped in a ConfigMap.
    pub fn texts(
        &self,
        referenced: &Referenced,
        keys: &[&str],
        secrets: &mut Vec<String>,
    ) -> Result<BTreeMap<String, String>, Problem> {
        let entries = self.entries(referenced)?;
        let all_keys: Vec<&str> = entries.into_iter().flat_map(Entries::keys).map(String::as_str).collect();
        let mut texts = BTreeMap::new();
        for &key in if keys.is_empty() { all_keys.as_slice() } else { keys } {
            let bytes = match entries.and_then(|entries| entries.get(key)) {
                Some(bytes) => bytes.clone(),
                None if self.kind == DataKind::Secret => Vec::new(),
                None => continue,
            };
            let text = String::from_utf8(bytes).map_err(|_| {
                self.problem(&format!("has a key {key:?} that is not UTF-8 text. Encode it, or leave it out"))
            })?;
            secrets.extend((self.kind == DataKind::Secret).then(|| text.clone()));
            texts.insert(key.to_owned(), text);
        }
        Ok(texts)
    }

    /// The value of a key that has a type beside it.
    pub fn typed<T: DeserializeOwned>(&self, key: &str, text: &str) -> Result<T, Problem> {
        serde_json::from_str(text.trim_start_matches('\u{feff}')).map_err(|_| {
            self.problem(&format!(
                "has a type for the key {key:?}, whose value is not JSON. Correct it, or remove the type"
            ))
        })
    }

    pub fn problem(&self, predicate: &str) -> Problem {
        Problem::new(
            self.reason,
            format!("The {:?} {:?} of spec.{} {predicate}.", self.kind, self.name, self.field),
        )
    }
}
