//! The texts to search for, given a secret.

use std::collections::BTreeSet;
use std::io::Read;

use aws_lc_rs::digest::{SHA1_FOR_LEGACY_USE_ONLY, SHA256, SHA512, digest};
use base64::prelude::{BASE64_STANDARD, Engine};
use flate2::read::GzDecoder;
use md5::{Digest, Md5};
use serde_json::Value;

use crate::{MIN_SECRET_BYTES, decoders, is_known_setting};

/// A shorter form that Belay has worked out itself is too likely to be an ordinary word.
const MIN_DERIVED_BYTES: usize = 6;
/// Longer values are keys and documents, whose case nobody changes.
const MAX_RECASED_BYTES: usize = 256;
const MAX_GUNZIPPED_BYTES: u64 = 1 << 20;
/// A line of a configuration file holds a credential if its key has one of these words.
const CREDENTIAL_WORDS: [&str; 6] = ["credential", "key", "pass", "pwd", "secret", "token"];

/// Each line of a secret, because output arrives line by line, and each string within a JSON secret, because the
/// engine may show those separately.
pub fn literal(secrets: &[String]) -> BTreeSet<String> {
    let documents = secrets.iter().filter_map(|secret| serde_json::from_str(secret).ok());
    let members: Vec<String> = documents.flat_map(strings_in).collect();
    let lines = secrets.iter().chain(&members).flat_map(|secret| secret.lines()).map(str::trim);
    lines.filter(|line| line.len() >= MIN_SECRET_BYTES).map(str::to_owned).collect()
}

/// What the engine's functions make of a secret: its decoded content, the credentials within it, its other cases,
/// and its hashes.
pub fn derived(secret: &str) -> Vec<String> {
    if secret.trim().len() < MIN_SECRET_BYTES {
        return Vec::new();
    }
    let mut contents = decoded(secret.trim());
    contents.push(secret.to_owned());
    let lines = literal(&contents);
    let credentials = lines.iter().flat_map(|line| [assigned_credential(line), url_password(line)]).flatten();
    let mut forms: Vec<String> = credentials.flat_map(|it| [percent_decoded(it), it.to_owned()]).collect();
    forms.extend(lines);
    forms.extend(recased(secret.trim()));
    forms.retain(|form| form.len() >= MIN_DERIVED_BYTES);
    forms.extend(hashes(secret));
    if secret.trim() != secret {
        forms.extend(hashes(secret.trim()));
    }
    forms
}

fn strings_in(value: Value) -> Vec<String> {
    match value {
        Value::String(text) => vec![text],
        Value::Array(items) => items.into_iter().flat_map(strings_in).collect(),
        Value::Object(mut fields) => {
            fields.retain(|name, field| !field.as_str().is_some_and(|text| is_known_setting(name, text)));
            fields.into_values().flat_map(strings_in).collect()
        }
        _ => Vec::new(),
    }
}

/// The results of `base64decode`, `base64gunzip` and `urldecode`, where they are text.
fn decoded(secret: &str) -> Vec<String> {
    let bytes = BASE64_STANDARD.decode(secret.replace(['\r', '\n'], "")).unwrap_or_default();
    let mut gunzipped = Vec::new();
    // Most secrets are not compressed, and then nothing is read.
    let _ = GzDecoder::new(bytes.as_slice()).take(MAX_GUNZIPPED_BYTES).read_to_end(&mut gunzipped);
    let texts = [bytes, gunzipped].into_iter().filter_map(|bytes| String::from_utf8(bytes).ok());
    texts.chain(secret.contains('%').then(|| percent_decoded(secret))).collect()
}

fn percent_decoded(text: &str) -> String {
    let mut bytes = Vec::new();
    decoders::url_query(text.as_bytes(), &mut |byte, _| bytes.push(byte));
    String::from_utf8_lossy(&bytes).into_owned()
}

/// The value in a line of YAML, an INI file or an environment file, such as `password: VALUE`.
fn assigned_credential(line: &str) -> Option<&str> {
    let (key, value) = line.split_once([':', '='])?;
    let key = key.to_lowercase();
    let value = value.trim_matches([' ', '\t', '"', '\'', ',']);
    CREDENTIAL_WORDS.iter().any(|word| key.contains(word)).then_some(value)
}

fn url_password(line: &str) -> Option<&str> {
    let authority = line.split_once("://")?.1.split(['/', ' ']).next()?;
    let (user, password) = authority.rsplit_once('@')?.0.split_once(':')?;
    // A password such as `postgres` is also the name of other things.
    (user != password).then_some(password)
}

/// The results of `upper`, `lower`, `title` and `strrev`.
fn recased(secret: &str) -> Vec<String> {
    if secret.len() > MAX_RECASED_BYTES || secret.contains('\n') {
        return Vec::new();
    }
    let mut title = String::new();
    let mut begins_word = true;
    for character in secret.chars() {
        if begins_word {
            title.extend(character.to_uppercase());
        } else {
            title.push(character);
        }
        begins_word = character.is_ascii() && !character.is_ascii_alphanumeric() && character != '_';
    }
    vec![secret.to_uppercase(), secret.to_lowercase(), title, secret.chars().rev().collect()]
}

/// Anyone who sees the hash of a password can test guesses against it.
fn hashes(secret: &str) -> Vec<String> {
    let [sha1, sha256, sha512] =
        [&SHA1_FOR_LEGACY_USE_ONLY, &SHA256, &SHA512].map(|algorithm| digest(algorithm, secret.as_bytes()));
    vec![
        hex::encode(Md5::digest(secret)),
        hex::encode(sha1),
        hex::encode(sha256),
        hex::encode(sha512),
        BASE64_STANDARD.encode(sha256),
        BASE64_STANDARD.encode(sha512),
    ]
}

#[cfg(test)]
mod tests {
    use crate::redact;

    #[test]
    fn a_credential_within_a_file_or_a_url_is_masked_and_the_settings_beside_it_are_not() {
        let secrets = [
            "[default]\r\nregion = eu-west-1\r\naws_secret_access_key = in-an-ini-file\r\n",
            "users:\n- name: production\n  token: \"in-a-yaml-file\"\n",
            "postgres://app:in%2Fa-url@db.example/app",
            "postgres://postgres:postgres@db.example/app",
        ];
        assert_eq!(
            redact(
                "in-an-ini-file in-a-yaml-file in/a-url eu-west-1 production postgres",
                &secrets.map(String::from)
            ),
            "(redacted) (redacted) (redacted) eu-west-1 production postgres"
        );
    }

    #[test]
    fn the_settings_in_a_service_account_key_are_not_masked() {
        let key = r#"{"type": "service_account", "project_id": "shop-prod", "private_key_id": "0a1b2c3d"}"#;
        assert_eq!(
            redact("google_service_account.it: projects/shop-prod 0a1b2c3d", &[key.to_owned()]),
            "google_service_account.it: projects/shop-prod (redacted)"
        );
    }

    #[test]
    fn a_short_secret_is_masked_only_in_its_own_case() {
        assert_eq!(redact("admin Admin", &["admin".to_owned()]), "(redacted) Admin");
    }
}
