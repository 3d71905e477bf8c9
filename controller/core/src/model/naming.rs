//! Names derived from an object's name, which may have dots and be 253 characters long.

use sha2::{Digest, Sha256};

const LABEL_LENGTH: usize = 63;
const FILE_NAME_LENGTH: usize = 255;

pub fn sha256_hex(bytes: impl AsRef<[u8]>) -> String {
    hex::encode(Sha256::digest(bytes))
}

/// Long enough to tell whether an input has changed.
pub fn short_checksum(content: impl AsRef<[u8]>) -> String {
    format!("{:.24}", sha256_hex(content))
}

pub fn label_value(name: &str) -> String {
    fit(name, LABEL_LENGTH)
}

/// The directory name that tofu-controller uses. It must match, because `path.cwd` can end up in the state.
pub fn source_folder(namespace: &str, name: &str) -> String {
    fit(&format!("{namespace}-{name}"), FILE_NAME_LENGTH)
}

/// The name of a run, its pod and its host. The id makes it unique, which ties a lock's `Who` to one pod.
pub fn run_name(name: &str, run_id: &str) -> String {
    let unique: String = run_id.chars().filter(char::is_ascii_alphanumeric).take(12).collect();
    format!("{}-{unique}", prefix(name, LABEL_LENGTH - 1 - unique.len()).replace('.', "-"))
}

/// The name of one part of a readable plan. `name` may end in ".json".
pub fn plan_name(workspace: &str, name: &str, chunk: Option<usize>) -> String {
    let lower = workspace.to_lowercase().replace('_', "-");
    let is_legal = format!("a-{lower}-a").split('.').all(has_legal_characters);
    let workspace = if is_legal { lower } else { name_part(workspace) };
    let whole = fit(&format!("tfplan-{workspace}-{name}"), 253 - "-99".len());
    chunk.map_or(whole.clone(), |chunk| format!("{whole}-{chunk}"))
}

/// Shortens a label value as tofu-controller does, because its tools select by that value.
pub fn plan_label(text: &str) -> String {
    let label = if text.len() <= LABEL_LENGTH {
        text.to_owned()
    } else {
        format!("{text:.46}-{:.16}", sha256_hex(text))
    };
    if has_legal_characters(&label.to_lowercase().replace(['_', '.'], "-")) { label } else { name_part(text) }
}

/// `text` if [`is_name_part`] holds for it. Otherwise its letters and digits, and a hash that keeps it distinct.
pub fn name_part(text: &str) -> String {
    if is_name_part(text) {
        return text.to_owned();
    }
    let hash = format!("h{:.16}", sha256_hex(text));
    let words = text.to_lowercase().replace(|c: char| !c.is_ascii_alphanumeric(), "-");
    match prefix(words.trim_start_matches('-'), LABEL_LENGTH - 1 - hash.len()) {
        "" => hash,
        words => format!("{words}-{hash}"),
    }
}

pub const RESCUE_PREFIX: &str = "belay-rescue-";

/// The name is unique to one run, so that nobody can create the namespace in advance.
pub fn rescue_namespace(run_id: &str) -> String {
    format!("{RESCUE_PREFIX}{:.12}", run_id.replace('-', ""))
}

/// The KIND/NAME under which a record lists something that an object refers to.
pub fn reference(kind: impl std::fmt::Debug, name: &str) -> String {
    format!("{kind:?}/{name}")
}

pub fn service_account_reference(name: &str) -> String {
    format!("ServiceAccount/{name}")
}

/// The hash starts with a letter, because Terraform refuses a state suffix that ends in `-<number>`.
fn fit(name: &str, length: usize) -> String {
    if name.len() <= length {
        return name.to_owned();
    }
    let hash = format!("-h{:.16}", sha256_hex(name));
    format!("{}{hash}", prefix(name, length - hash.len()))
}

fn prefix(name: &str, length: usize) -> &str {
    name.get(..length).unwrap_or(name).trim_end_matches(['.', '-'])
}

/// Whether `text` can be a label's value and also a part of a Secret's name.
pub fn is_name_part(text: &str) -> bool {
    text.len() <= LABEL_LENGTH && text.split('.').all(has_legal_characters)
}

/// For the text between two dots of a name.
fn has_legal_characters(label: &str) -> bool {
    let legal = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-';
    !label.is_empty() && label.chars().all(legal) && !label.starts_with('-') && !label.ends_with('-')
}

/// Whether `text` can name an object. Anything else could change the path of a request.
pub fn is_object_name(text: &str) -> bool {
    let legal = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-' || c == '.';
    text.len() <= 253 && text.starts_with(|c: char| c.is_ascii_alphanumeric()) && text.chars().all(legal)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    const ID: &str = "0f8fad5b-d9cb-469f-a165-70867728950e";

    #[test]
    fn short_names_are_kept() {
        assert_eq!(label_value("zone.example"), "zone.example");
        assert_eq!(run_name("zone.example", ID), "zone-example-0f8fad5bd9cb");
        assert_eq!(source_folder("team", "env-390"), "team-env-390");
    }

    #[test]
    fn a_plan_has_a_legal_name_and_label_in_every_workspace() {
        assert_eq!(plan_name("Team_A", "app", None), "tfplan-team-a-app");
        assert_eq!(plan_label("Team_A"), "Team_A");
        for workspace in ["_shared", "pr@12", "a_.b", "a.", "~"] {
            let name = plan_name(workspace, "app.json", Some(1));
            assert!(is_name_part(&name), "{name}");
        }
        assert!(["_shared", "pr@12", "a.", "~"].iter().all(|workspace| is_name_part(&plan_label(workspace))));
    }

    #[test]
    fn invalid_object_names_are_recognised() {
        for text in ["", "..", "../../kube-system/secrets/x", "a?watch=1", "a b", "Upper"] {
            assert!(!is_object_name(text), "{text}");
        }
    }

    proptest! {
            #![proptest_config(seeded(512))]
            #[test]
            fn every_legal_name_gives_legal_distinct_names(stem in "([a-z0-9]{1,5}(\\.|-|--)){0,36}") {
                let one = format!("{stem}a");
    let other = format!("{stem}b");
                prop_assert!(is_object_name(&one));
                prop_assert!(is_name_part(&label_value(&one)));
                prop_assert_ne!(label_value(&one), label_value(&other));
                let host = run_name(&one, ID);
                prop_assert!(is_name_part(&host) && !host.contains('.'));
                prop_assert!(source_folder(&"n".repeat(63), &one).len() <= 255);
            }
        }
}
