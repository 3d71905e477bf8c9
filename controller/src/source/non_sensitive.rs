//! Which values of a Secret need no redaction. All others are redacted.
//!
//! Belay marks a key of an outputs Secret with a checksum of its value, so the mark is void once someone else writes
//! another value there.

use std::collections::{BTreeMap, BTreeSet};

use belay_api::names::{
    NON_SENSITIVE_KEYS_ANNOTATION, NON_SENSITIVE_OUTPUTS_ANNOTATION, TERRAFORM_UID_LABEL,
};
use belay_core::model::naming::sha256_hex;
use belay_redact::is_known_setting;
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;
use kube::ResourceExt;
use serde_json::Value;

/// They take a quarter of the room that an object has for annotations.
const MAX_MARKS: usize = 2000;

/// The value of [`NON_SENSITIVE_OUTPUTS_ANNOTATION`] for these keys and values.
pub fn marks<'a>(entries: impl Iterator<Item = (&'a String, &'a ByteString)>) -> String {
    entries.take(MAX_MARKS).map(|(key, value)| mark(key, value)).collect::<Vec<_>>().join(",")
}

fn mark(key: &str, value: &ByteString) -> String {
    format!("{:.32}", sha256_hex([key.as_bytes(), b"=", &value.0].concat()))
}

/// The keys that Belay has marked, that the Secret's owner has named, or that hold a known setting. The name of an
/// output says nothing, because its module may have made it sensitive.
pub fn declared_keys(secret: &Secret) -> BTreeSet<String> {
    let list = |annotation| -> BTreeSet<&str> {
        let text = secret.annotations().get(annotation).map_or("", String::as_str);
        text.split(|it: char| it == ',' || it.is_whitespace()).filter(|item| !item.is_empty()).collect()
    };
    let (named, marks) = (list(NON_SENSITIVE_KEYS_ANNOTATION), list(NON_SENSITIVE_OUTPUTS_ANNOTATION));
    let has_outputs = secret.labels().contains_key(TERRAFORM_UID_LABEL);
    let is_declared = |(key, value): &(&String, &ByteString)| {
        named.contains(key.as_str())
            || (!marks.is_empty() && marks.contains(mark(key, value).as_str()))
            || (!has_outputs && str::from_utf8(&value.0).is_ok_and(|text| is_known_setting(key, text)))
    };
    secret.data.iter().flatten().filter(is_declared).map(|(key, _)| key.clone()).collect()
}

/// The texts in some Secrets, sorted by whether they need redaction.
#[derive(Default)]
pub struct SecretValues {
    non_sensitive: BTreeSet<String>,
    sensitive: BTreeSet<String>,
}

impl SecretValues {
    pub fn add(&mut self, entries: &BTreeMap<String, ByteString>, declared_keys: &BTreeSet<String>) {
        for (key, value) in entries {
            let Ok(text) = str::from_utf8(&value.0) else { continue };
            if declared_keys.contains(key) {
                self.non_sensitive.insert(text.to_owned());
            } else {
                self.sensitive.insert(text.to_owned());
            }
        }
    }

    /// Removes the values that need no redaction from `secrets`, and returns them. That includes the members of a
    /// JSON value, which a template can print alone. A value that any other key has too stays.
    pub fn remove_non_sensitive(&self, secrets: &mut Vec<String>) -> Vec<String> {
        if self.non_sensitive.is_empty() {
            return Vec::new();
        }
        let (shown, hidden) = (with_members(&self.non_sensitive), with_members(&self.sensitive));
        secrets.extract_if(.., |text| shown.contains(text) && !hidden.contains(text)).collect()
    }

    pub fn into_parts(self) -> (BTreeSet<String>, BTreeSet<String>) {
        (self.sensitive, self.non_sensitive)
    }
}

fn with_members(texts: &BTreeSet<String>) -> BTreeSet<String> {
    let mut all = texts.clone();
    let mut ahead: Vec<Value> = texts.iter().filter_map(|text| serde_json::from_str(text).ok()).collect();
    while let Some(value) = ahead.pop() {
        match value {
            Value::Array(items) => ahead.extend(items),
            Value::Object(fields) => ahead.extend(fields.into_values()),
            Value::String(text) => _ = all.insert(text),
            scalar => _ = all.insert(scalar.to_string()),
        }
    }
    all
}

#[cfg(test)]
mod tests {
    use super::*;

    fn secret(entries: &[(&str, &str)]) -> Secret {
        let data = entries.iter().map(|(key, text)| ((*key).to_owned(), ByteString(text.as_bytes().into())));
        Secret { data: Some(data.collect()), ..Secret::default() }
    }

    fn redacted(secret: &Secret, texts: &[&str]) -> Vec<String> {
        let mut values = SecretValues::default();
        values.add(secret.data.as_ref().unwrap(), &declared_keys(secret));
        let mut secrets = texts.iter().map(ToString::to_string).collect();
        values.remove_non_sensitive(&mut secrets);
        secrets
    }

    #[test]
    fn a_mark_holds_only_for_the_key_and_the_value_that_it_was_made_for() {
        let written = secret(&[("stage", "prod"), ("zones", r#"["north"]"#), ("host", "db.test")]);
        let mut edited = secret(&[("stage", "hunter2"), ("zones", r#"["north"]"#), ("renamed", "db.test")]);
        let marks = marks(written.data.iter().flatten());
        edited.annotations_mut().insert(NON_SENSITIVE_OUTPUTS_ANNOTATION.to_owned(), marks);
        assert_eq!(
            redacted(&edited, &["hunter2", r#"["north"]"#, "north", "db.test"]),
            ["hunter2", "db.test"]
        );
    }

    #[test]
    fn a_sensitive_output_is_redacted_even_under_the_name_of_a_known_setting() {
        let mut outputs = secret(&[("project_id", "merger-2027"), ("region", "eu-west-1")]);
        let marks = marks(outputs.data.iter().flatten().filter(|(key, _)| *key == "region"));
        outputs.annotations_mut().insert(NON_SENSITIVE_OUTPUTS_ANNOTATION.to_owned(), marks);
        outputs.labels_mut().insert(TERRAFORM_UID_LABEL.to_owned(), "uid".into());
        assert_eq!(redacted(&outputs, &["merger-2027", "eu-west-1"]), ["merger-2027"]);
    }

    #[test]
    fn known_settings_and_named_keys_are_shown_unless_another_key_has_the_same_value() {
        let entries = [
            ("AWS_REGION", "eu-west-1"),
            ("tenant", "shop"),
            ("user", "admin"),
            ("password", "admin"),
            ("id", "AKIA"),
        ];
        let mut secret = secret(&entries);
        secret
            .annotations_mut()
            .insert(NON_SENSITIVE_KEYS_ANNOTATION.to_owned(), " tenant,\r\nuser,absent".into());
        assert_eq!(redacted(&secret, &["eu-west-1", "shop", "admin", "AKIA"]), ["admin", "AKIA"]);
    }
}
