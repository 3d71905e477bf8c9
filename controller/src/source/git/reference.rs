//! Resolves `spec.module.git.ref` to a commit, and formats its revision.

use belay_api::GitRef;

const MAX_NAME_BYTES: usize = 255;
const SHA1_DIGITS: usize = 40;
const SHA256_DIGITS: usize = 64;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Reference {
    Head,
    Branch(String),
    Tag(String),
    Commit(String),
}

/// Where a reference points.
#[derive(Debug, PartialEq, Eq)]
pub struct Tip {
    /// Absent for a commit that was asked for by its id.
    pub name: Option<String>,
    pub id: String,
}

impl Reference {
    /// The error is meant to be appended directly to the field's name.
    pub fn parse(reference: Option<&GitRef>) -> Result<Self, String> {
        let Some(GitRef { branch, tag, commit }) = reference else { return Ok(Self::Head) };
        let name = |field: &str, name: &String| {
            if !is_name(name) {
                return Err(format!(".{field} must be a name that git allows, such as main or v1.2.0"));
            }
            Ok(name.clone())
        };
        match (branch, tag, commit) {
            (Some(branch), None, None) => name("branch", branch).map(Self::Branch),
            (None, Some(tag), None) => name("tag", tag).map(Self::Tag),
            (None, None, Some(id)) if is_id(id) => Ok(Self::Commit(id.to_ascii_lowercase())),
            (None, None, Some(_)) => Err(".commit must be a whole id, of 40 or 64 hex digits".to_owned()),
            _ => Err(" must have exactly one of branch, tag and commit".to_owned()),
        }
    }

    /// What to ask the server for. It is never ambiguous, and never looks like an option.
    pub fn full_name(&self) -> String {
        match self {
            Self::Head => "HEAD".to_owned(),
            Self::Branch(name) => format!("refs/heads/{name}"),
            Self::Tag(name) => format!("refs/tags/{name}"),
            Self::Commit(id) => id.clone(),
        }
    }

    /// Reads the output of `git ls-remote --symref`, which also lists other names with the same suffix.
    pub fn find_in(&self, listing: &str) -> Result<Tip, String> {
        let values = |name: String| {
            let lines = listing.lines().filter_map(|line| line.split_once('\t'));
            lines.filter(move |(_, listed)| *listed == name).map(|(value, _)| value)
        };
        let full_name = self.full_name();
        let (name, description) = match self {
            Self::Commit(id) => return Ok(Tip { name: None, id: id.clone() }),
            Self::Branch(name) => (name.as_str(), format!("branch {name:?}")),
            Self::Tag(name) => (name.as_str(), format!("tag {name:?}")),
            Self::Head => {
                let branch =
                    values(full_name.clone()).find_map(|value| value.strip_prefix("ref: refs/heads/"));
                (branch.filter(|name| is_name(name)).unwrap_or("HEAD"), "default branch".to_owned())
            }
        };
        // An annotated tag is an object of its own, and its commit is listed beside it.
        match values(format!("{full_name}^{{}}")).chain(values(full_name)).find(|value| is_id(value)) {
            Some(id) => Ok(Tip { name: Some(name.to_owned()), id: id.to_owned() }),
            None => Err(format!("It has no {description}. Push it, or correct spec.module.git.ref.")),
        }
    }
}

impl Tip {
    pub fn algorithm(&self) -> &'static str {
        if self.id.len() == SHA256_DIGITS { "sha256" } else { "sha1" }
    }

    /// The revision in Flux's format.
    pub fn revision(&self) -> String {
        let name = self.name.as_ref().map(|name| format!("{name}@")).unwrap_or_default();
        format!("{name}{}:{}", self.algorithm(), self.id)
    }
}

fn is_id(text: &str) -> bool {
    matches!(text.len(), SHA1_DIGITS | SHA256_DIGITS) && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

/// The rules of git-check-ref-format, which exclude everything that has a special meaning in a refspec or a pattern.
fn is_name(name: &str) -> bool {
    let is_part = |part: &str| !part.is_empty() && !part.starts_with('.') && !part.ends_with(".lock");
    name.len() <= MAX_NAME_BYTES
        && name.split('/').all(is_part)
        && !name.contains(|c: char| c.is_control() || " ~^:?*[\\".contains(c))
        && !["..", "@{"].iter().any(|sequence| name.contains(sequence))
        && !name.starts_with('-')
        && !name.ends_with('.')
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn parse(reference: Value) -> Result<Reference, String> {
        Reference::parse(serde_json::from_value::<Option<GitRef>>(reference).unwrap().as_ref())
    }

    #[test]
    fn options_refspecs_patterns_and_short_ids_are_refused() {
        for name in
            ["", "--upload-pack=true", "a:b", "a*", "a b", "a\nb", "../a", "a^{}", "a@{1}", "a/", "a.lock"]
        {
            assert!(
                parse(json!({"branch": name})).is_err() && parse(json!({"tag": name})).is_err(),
                "{name}"
            );
        }
        for reference in [json!({"commit": "abc1234"}), json!({}), json!({"branch": "a", "tag": "b"})] {
            assert!(parse(reference).is_err());
        }
        assert_eq!(parse(json!({"tag": "größe/v1.0+x"})), Ok(Reference::Tag("größe/v1.0+x".into())));
    }

    #[test]
    fn each_kind_of_reference_finds_its_own_commit() {
        let [a, b, c, d] = ["a", "b", "c", "d"].map(|digit| digit.repeat(40));
        let listing = format!(
            "{d}\trefs/heads/x/refs/heads/v1\nref: refs/heads/trunk\tHEAD\n{a}\tHEAD\n{b}\trefs/heads/v1\n\
             {d}\trefs/tags/v1\n{c}\trefs/tags/v1^{{}}\n{d}\trefs/tags/light\n"
        );
        let revision = |reference| parse(reference).unwrap().find_in(&listing).map(|tip| tip.revision());
        assert_eq!(revision(Value::Null), Ok(format!("trunk@sha1:{a}")));
        assert_eq!(revision(json!({"branch": "v1"})), Ok(format!("v1@sha1:{b}")));
        assert_eq!(revision(json!({"tag": "v1"})), Ok(format!("v1@sha1:{c}")));
        assert_eq!(revision(json!({"tag": "light"})), Ok(format!("light@sha1:{d}")));
        assert_eq!(revision(json!({"commit": "E".repeat(64)})), Ok(format!("sha256:{}", "e".repeat(64))));
        assert!(revision(json!({"branch": "light"})).unwrap_err().contains("no branch \"light\""));
        assert!(Reference::Head.find_in("").unwrap_err().contains("no default branch"));
    }
}
