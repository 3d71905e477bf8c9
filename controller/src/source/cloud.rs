//! `spec.cloud`, as a user's backend whose configuration is a `cloud` block.

use std::collections::BTreeSet;
use std::fmt::Write;

use belay_api::{Cloud, Reason, TerraformSpec};
use belay_core::model::naming::sha256_hex;
use belay_core::model::{ConditionError, invalid};
use belay_proto::OwnBackend;
use belay_proto::run_spec::Backend;
use serde_json::json;

use super::backend::{DEFAULT_WORKSPACE, ResolvedBackend, check_workspace, non_blank};

pub fn resolve(
    spec: &TerraformSpec,
    cloud: &Cloud,
    secrets: &mut Vec<String>,
) -> Result<ResolvedBackend, ConditionError> {
    if spec.backend_configs_from.as_ref().is_some_and(|references| !references.is_empty()) {
        let message = "The engines take no backend settings for a cloud block, so spec.backendConfigsFrom cannot stand \
                       beside spec.cloud. Remove it, and give the token through spec.cliConfigSecretRef.";
        return Err(ConditionError::new(Reason::UnsupportedField, message));
    }
    if cloud.organization.trim().is_empty() {
        return Err(invalid("spec.cloud.organization must not be empty."));
    }
    let workspace = non_blank(&spec.workspace).unwrap_or(DEFAULT_WORKSPACE);
    check_workspace(workspace)?;
    let tags: BTreeSet<&str> = cloud.workspaces.tags.iter().flatten().map(String::as_str).collect();
    let name = non_blank(&cloud.workspaces.name);
    let mapping = mapping(name, &tags, workspace)?;
    let hostname = non_blank(&cloud.hostname);
    let token = non_blank(&cloud.token);
    if let Some(token) = token {
        // The engine quotes the block's lines in its errors.
        secrets.extend(BTreeSet::from([token.to_owned(), escaped(token)]));
    }
    let settings =
        [("organization", Some(cloud.organization.as_str())), ("hostname", hostname), ("token", token)];
    let lines = settings.map(|(key, value)| value.map(|value| format!("  {key} = \"{}\"\n", escaped(value))));
    let lines: String = lines.into_iter().flatten().collect();
    let configuration = format!("cloud {{\n{lines}  workspaces {{\n    {mapping}\n  }}\n}}");

    // A workspace has the same identity whether it was selected by name or by tags. With only tags, the engine picks it.
    let picked = name.or(Some(workspace).filter(|name| *name != DEFAULT_WORKSPACE));
    let selector = picked.map_or_else(|| json!(tags), |name| json!(name));
    let identity = json!(["cloud", hostname.map(str::to_lowercase), cloud.organization, selector]);
    Ok(ResolvedBackend {
        backend: Backend::Own(OwnBackend { configuration, ..OwnBackend::default() }),
        workspace: workspace.to_owned(),
        location: None,
        identity: sha256_hex(identity.to_string()),
    })
}

/// The inside of the `workspaces` block.
fn mapping(name: Option<&str>, tags: &BTreeSet<&str>, workspace: &str) -> Result<String, ConditionError> {
    match (name, tags.is_empty()) {
        (Some(name), true) if [DEFAULT_WORKSPACE, name].contains(&workspace) => {
            Ok(format!("name = \"{}\"", escaped(name)))
        }
        (Some(name), true) => Err(invalid(format!(
            "spec.workspace is {workspace:?}, but spec.cloud.workspaces.name is {name:?}. Leave spec.workspace out, \
             or use spec.cloud.workspaces.tags."
        ))),
        (None, false) if tags.iter().any(|tag| tag.trim().is_empty()) => {
            Err(invalid("spec.cloud.workspaces.tags must not hold an empty tag."))
        }
        (None, false) => {
            let tags: Vec<_> = tags.iter().map(|tag| format!("\"{}\"", escaped(tag))).collect();
            Ok(format!("tags = [{}]", tags.join(", ")))
        }
        _ => Err(invalid("spec.cloud.workspaces must have exactly one of name and tags.")),
    }
}

/// Escapes text for an HCL string. `$` and `%` become Unicode escapes, so that no sequence of them starts a template.
fn escaped(text: &str) -> String {
    let mut escaped = String::new();
    for character in text.chars() {
        if character.is_control() || "\"\\$%".contains(character) {
            let _ = write!(escaped, "\\u{:04x}", u32::from(character));
        } else {
            escaped.push(character);
        }
    }
    escaped
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;
    use crate::source::backend;
    use crate::source::data::Referenced;
    use crate::testing::object;

    fn resolve_spec(spec: Value) -> Result<(ResolvedBackend, Vec<String>), ConditionError> {
        let mut secrets = Vec::new();
        backend::resolve(&object(spec), &Referenced([].into()), &mut secrets)
            .map(|resolved| (resolved, secrets))
    }

    fn block(resolved: &ResolvedBackend) -> &str {
        let Backend::Own(backend) = &resolved.backend else { panic!("not an own backend") };
        &backend.configuration
    }

    fn with_workspaces(workspaces: Value, workspace: &str) -> Value {
        json!({"workspace": workspace, "cloud": {"organization": "acme", "workspaces": workspaces}})
    }

    #[test]
    fn the_block_wins_over_backend_config_and_leaves_out_what_is_empty() {
        for config in [json!({"disable": true}), json!({"customConfiguration": "backend \"s3\" {}"})] {
            let cloud =
                json!({"organization": "acme", "hostname": "", "token": "", "workspaces": {"name": "net"}});
            let (resolved, secrets) = resolve_spec(json!({"backendConfig": config, "cloud": cloud})).unwrap();
            assert_eq!(
                block(&resolved),
                "cloud {\n  organization = \"acme\"\n  workspaces {\n    name = \"net\"\n  }\n}"
            );
            assert!(resolved.location.is_none() && secrets.is_empty());
        }
    }

    #[test]
    fn values_are_escaped_and_the_token_is_redacted_in_both_forms() {
        let cloud =
            json!({"organization": "a\"\n}", "token": "t\\1", "workspaces": {"tags": ["${x}", "%{y}"]}});
        let (resolved, secrets) = resolve_spec(json!({"cloud": cloud})).unwrap();
        for line in [
            r#"organization = "a\u0022\u000a}""#,
            r#"tags = ["\u0024{x}", "\u0025{y}"]"#,
            r#"token = "t\u005c1""#,
        ] {
            assert!(block(&resolved).contains(line), "{}", block(&resolved));
        }
        assert_eq!(secrets, [r"t\1", r"t\u005c1"]);
    }

    #[test]
    fn a_state_is_its_host_organization_and_workspace() {
        let identity = |spec| resolve_spec(spec).unwrap().0.identity;
        let named = with_workspaces(json!({"name": "net"}), "");
        let with = |key: &str| {
            let mut spec = named.clone();
            spec["cloud"][key] = "other".into();
            identity(spec)
        };
        let net = identity(named.clone());
        assert_eq!(with("token"), net);
        assert_eq!(identity(with_workspaces(json!({"tags": ["a"]}), "net")), net);
        let other_workspace = identity(with_workspaces(json!({"tags": ["a"]}), "web"));
        assert!(![with("hostname"), with("organization"), other_workspace].contains(&net));
    }

    #[test]
    fn a_spec_that_the_engines_would_refuse_is_invalid() {
        for (workspaces, workspace, words) in [
            (json!({}), "", "exactly one of name and tags"),
            (json!({"name": "", "tags": []}), "", "exactly one of name and tags"),
            (json!({"name": "net", "tags": ["a"]}), "", "exactly one of name and tags"),
            (json!({"tags": [""]}), "net", "empty tag"),
            (json!({"name": "net"}), "web", "Leave spec.workspace out"),
            (json!({"tags": ["a"]}), "a b", "must be ASCII letters"),
        ] {
            let error = resolve_spec(with_workspaces(workspaces, workspace)).err().unwrap();
            assert!(
                error.reason == Reason::InvalidSpec && error.message.contains(words),
                "{}",
                error.message
            );
        }
    }

    #[test]
    fn backend_settings_cannot_be_combined_with_a_cloud_block() {
        let mut spec = with_workspaces(json!({"name": "net"}), "");
        spec["backendConfigsFrom"] = json!([{"kind": "Secret", "name": "settings"}]);
        assert_eq!(resolve_spec(spec).err().unwrap().reason, Reason::UnsupportedField);
    }
}
