//! The Secrets and ConfigMaps that a spec refers to.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use belay_api::{DataKind, Reason, TerraformSpec};
use belay_core::model::{ConditionError, naming};
use serde::de::DeserializeOwned;

use super::key_and_alias;

pub type Entries = BTreeMap<String, Vec<u8>>;

/// The referenced Secrets and ConfigMaps that exist.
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

/// Which of a spec's references exist, by the names that a run's record gives them.
#[derive(Default)]
pub struct Presence {
    pub found: BTreeSet<String>,
    pub missing: BTreeSet<String>,
}

/// A Secret or a ConfigMap is KIND/NAME. An optional key is key/KIND/NAME/KEY, which sorts after those, so that a
/// record that is full drops keys first.
pub fn presence(spec: &TerraformSpec, referenced: &Referenced) -> Presence {
    let mut presence = Presence::default();
    presence.found.extend(referenced.0.keys().map(|(kind, name)| naming::reference(kind, name)));
    for (kind, name) in references(spec) {
        if !referenced.0.contains_key(&(kind, name.to_owned())) {
            presence.missing.insert(naming::reference(kind, name));
        }
    }
    for (kind, name, key) in optional_keys(spec) {
        let reference = key_reference(kind, name, key);
        if referenced.0.get(&(kind, name.to_owned())).is_some_and(|entries| entries.contains_key(key)) {
            presence.found.insert(reference);
        } else {
            presence.missing.insert(reference);
        }
    }
    presence
}

fn key_reference(kind: DataKind, name: &str, key: &str) -> String {
    format!("key/{}/{key}", naming::reference(kind, name))
}

/// The keys that `varsFrom` lists from Secrets and that are among the `missing` references, as SECRET/KEY.
pub fn missing_secret_keys(spec: &TerraformSpec, missing: &BTreeSet<String>) -> Vec<String> {
    let mut all = Vec::new();
    for from in spec.vars_from.iter().flatten().filter(|from| from.kind == DataKind::Secret) {
        for (key, _) in from.vars_keys.iter().flatten().filter_map(|entry| key_and_alias(entry)) {
            if missing.contains(&key_reference(from.kind, &from.name, key)) {
                all.push(format!("{}/{key}", from.name));
            }
        }
    }
    all
}

/// `referenced` with an empty value for each such key, as 775f34c read it. Absent if none is missing.
pub fn with_empty_keys(spec: &TerraformSpec, referenced: &Referenced) -> Option<Referenced> {
    let missing = missing_secret_keys(spec, &presence(spec, referenced).missing);
    let mut all = (!missing.is_empty()).then(|| referenced.0.clone())?;
    for (name, key) in missing.iter().filter_map(|it| it.split_once('/')) {
        all.entry((DataKind::Secret, name.to_owned())).or_default().insert(key.to_owned(), Vec::new());
    }
    Some(Referenced(all))
}

/// Each is a kind, a name and a key.
fn optional_keys(spec: &TerraformSpec) -> Vec<(DataKind, &str, &str)> {
    let mut all = Vec::new();
    for from in spec.vars_from.iter().flatten().filter(|from| from.optional == Some(true)) {
        let keys = from.vars_keys.iter().flatten().filter_map(|entry| key_and_alias(entry));
        all.extend(keys.map(|(key, _)| (from.kind, from.name.as_str(), key)));
    }
    for from in spec.backend_configs_from.iter().flatten().filter(|from| from.optional == Some(true)) {
        all.extend(from.keys.iter().flatten().map(|key| (from.kind, from.name.as_str(), key.as_str())));
    }
    for source in spec.vars.iter().flatten().filter_map(|variable| variable.value_from.as_ref()) {
        if let Some(secret) = source.secret_key_ref.as_ref().filter(|it| it.optional == Some(true)) {
            all.push((DataKind::Secret, &secret.name, &secret.key));
        }
        if let Some(map) = source.config_map_key_ref.as_ref().filter(|it| it.optional == Some(true)) {
            all.push((DataKind::ConfigMap, &map.name, &map.key));
        }
    }
    all
}

/// One reference, with the field and the reason to name in its errors.
pub struct Lookup<'a> {
    pub kind: DataKind,
    pub name: &'a str,
    pub optional: bool,
    pub field: &'a str,
    pub reason: Reason,
}

impl Lookup<'_> {
    pub fn entries<'r>(&self, referenced: &'r Referenced) -> Result<Option<&'r Entries>, ConditionError> {
        match referenced.0.get(&(self.kind, self.name.to_owned())) {
            None if !self.optional => Err(self.error("does not exist. Create it, or correct the name")),
            found => Ok(found),
        }
    }

    /// The values of `keys`, or of all keys if there are none, as text. Those of a Secret are added to `secrets`.
    ///
    /// An optional key that is missing is left out.
    pub fn texts(
        &self,
        referenced: &Referenced,
        keys: &[&str],
        secrets: &mut Vec<String>,
    ) -> Result<BTreeMap<String, String>, ConditionError> {
        let entries = self.entries(referenced)?;
        let all_keys: Vec<&str> = entries.into_iter().flat_map(Entries::keys).map(String::as_str).collect();
        let mut texts = BTreeMap::new();
        for &key in if keys.is_empty() { all_keys.as_slice() } else { keys } {
            let bytes = match entries.and_then(|entries| entries.get(key)) {
                Some(bytes) => bytes.clone(),
                None if self.optional => continue,
                None => return Err(self.missing_key(key)),
            };
            let text = String::from_utf8(bytes).map_err(|_| {
                self.error(&format!("has a key {key:?} that is not UTF-8 text. Encode it, or leave it out"))
            })?;
            if self.kind == DataKind::Secret {
                secrets.push(text.clone());
            }
            texts.insert(key.to_owned(), text);
        }
        Ok(texts)
    }

    /// Parses the JSON value of a key that has a matching `__type` key.
    pub fn typed<T: DeserializeOwned>(&self, key: &str, text: &str) -> Result<T, ConditionError> {
        serde_json::from_str(text.trim_start_matches('\u{feff}')).map_err(|_| {
            self.error(&format!(
                "has a type for the key {key:?}, whose value is not JSON. Correct it, or remove the type"
            ))
        })
    }

    pub fn missing_key(&self, key: &str) -> ConditionError {
        self.error(&format!("has no key {key:?}. Add the key, or correct its name in the spec"))
    }

    pub fn error(&self, predicate: &str) -> ConditionError {
        ConditionError::new(
            self.reason,
            format!("The {:?} {:?} of spec.{} {predicate}.", self.kind, self.name, self.field),
        )
    }
}
