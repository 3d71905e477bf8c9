//! Resolves where the state is stored: in Belay's managed backend, or in the user's own backend.

use belay_api::{BackendConfig, Reason, Terraform, TerraformSpec};
use belay_core::model::naming::{self, sha256_hex};
use belay_core::model::{ConditionError, Location, invalid};
use belay_core::object::handover::StateTarget;
use belay_core::object::ownership;
use belay_proto::run_spec::Backend;
use belay_proto::{BackendSetting, ManagedBackend, OwnBackend};
use kube::ResourceExt;

use super::cloud;
use super::data::{Lookup, Referenced};

pub const DEFAULT_WORKSPACE: &str = "default";
const REASON: Reason = Reason::BackendConfigFailed;
/// The settings reach the engine in one environment variable, which Linux limits to 128 KiB.
const MAX_SETTINGS_BYTES: usize = 64 << 10;
/// The settings that identify a state. The others, such as credentials, can change without moving the state.
const IDENTITY_SETTINGS: [&str; 14] = [
    "address",
    "bucket",
    "container_name",
    "key",
    "namespace",
    "organization",
    "path",
    "prefix",
    "schema_name",
    "secret_suffix",
    "storage_account_name",
    "table_name",
    "workspace_key_prefix",
    "workspaces",
];

pub struct ResolvedBackend {
    pub backend: Backend,
    pub workspace: String,
    pub location: Option<Location>,
    pub identity: String,
}

pub fn resolve(
    object: &Terraform,
    referenced: &Referenced,
    secrets: &mut Vec<String>,
) -> Result<ResolvedBackend, ConditionError> {
    if let Some(cloud) = &object.spec.cloud {
        return cloud::resolve(&object.spec, cloud, secrets);
    }
    let config = object.spec.backend_config.clone().unwrap_or_default();
    let workspace = non_blank(&object.spec.workspace).unwrap_or(DEFAULT_WORKSPACE).to_owned();
    check_workspace(&workspace)?;
    let mut settings = settings(&object.spec, referenced, secrets)?;
    let configuration = if config.disable == Some(true) {
        String::new()
    } else if let Some(custom) = non_blank(&config.custom_configuration) {
        custom.to_owned()
    } else if let Some(kubeconfig) =
        non_blank(&config.config_path).filter(|_| config.in_cluster_config != Some(true))
    {
        settings.splice(0..0, kubernetes_settings(&location(object, &config, &workspace, &[])?, kubeconfig));
        "backend \"kubernetes\" {}".to_owned()
    } else {
        let location = location(object, &config, &naming::name_part(&workspace), &settings)?;
        let may_override = non_blank(&config.secret_suffix).is_some();
        let backend = Backend::Managed(ManagedBackend { may_override, ..ManagedBackend::default() });
        return Ok(ResolvedBackend {
            backend,
            workspace,
            identity: location.identity(),
            location: Some(location),
        });
    };
    let identity_settings: Vec<_> = settings
        .iter()
        .filter(|it| IDENTITY_SETTINGS.contains(&it.key.as_str()))
        .map(|it| [&it.key, &it.value])
        .collect();
    let identity = sha256_hex(serde_json::json!([workspace, configuration, identity_settings]).to_string());
    Ok(ResolvedBackend {
        backend: Backend::Own(OwnBackend { configuration, settings, ..OwnBackend::default() }),
        workspace,
        location: None,
        identity,
    })
}

/// The state that `object` uses, as far as that is known without reading its Secrets and ConfigMaps.
pub fn target(object: &Terraform) -> StateTarget {
    let has_references = object.spec.backend_configs_from.as_ref().is_some_and(|all| !all.is_empty());
    let mut without_references = object.clone();
    without_references.spec.backend_configs_from = None;
    match resolve(&without_references, &Referenced::default(), &mut Vec::new())
        .map(|resolved| resolved.location)
    {
        Ok(Some(location)) if !has_references => {
            StateTarget::Managed(Some(ownership::managed_key(&location)))
        }
        Ok(None) => StateTarget::OwnBackend,
        Ok(Some(_)) | Err(_) => StateTarget::Managed(None),
    }
}

/// The engines accept the characters that need no escape in a URL's path.
pub fn check_workspace(workspace: &str) -> Result<(), ConditionError> {
    let is_legal = |c: char| c.is_ascii_alphanumeric() || "-_.~$&+=:@".contains(c);
    if [".", ".."].contains(&workspace) || !workspace.chars().all(is_legal) {
        return Err(invalid(format!(
            "spec.workspace {workspace:?} must be ASCII letters, digits and the characters - _ . ~ $ & + = : @, and \
             not \".\" or \"..\"."
        )));
    }
    Ok(())
}

pub fn non_blank(text: &Option<String>) -> Option<&str> {
    text.as_deref().filter(|text| !text.trim().is_empty())
}

fn settings(
    spec: &TerraformSpec,
    referenced: &Referenced,
    secrets: &mut Vec<String>,
) -> Result<Vec<BackendSetting>, ConditionError> {
    let mut settings = Vec::new();
    for reference in spec.backend_configs_from.iter().flatten() {
        let optional = reference.optional.unwrap_or(false);
        let lookup = Lookup {
            kind: reference.kind,
            name: &reference.name,
            optional,
            field: "backendConfigsFrom",
            reason: REASON,
        };
        if lookup.entries(referenced)?.is_some() {
            let keys: Vec<&str> = reference.keys.iter().flatten().map(String::as_str).collect();
            settings.extend(
                lookup
                    .texts(referenced, &keys, secrets)?
                    .into_iter()
                    .map(|(key, value)| BackendSetting { key, value }),
            );
        }
    }
    if settings.iter().map(|setting| setting.key.len() + setting.value.len()).sum::<usize>()
        > MAX_SETTINGS_BYTES
    {
        let message = format!(
            "The settings of spec.backendConfigsFrom are larger than the limit of {} KiB. List the keys that the backend needs.",
            MAX_SETTINGS_BYTES >> 10
        );
        return Err(ConditionError::new(REASON, message));
    }
    Ok(settings)
}

fn location(
    object: &Terraform,
    config: &BackendConfig,
    workspace: &str,
    settings: &[BackendSetting],
) -> Result<Location, ConditionError> {
    let mut suffix = non_blank(&config.secret_suffix)
        .map_or_else(|| naming::label_value(&object.name_any()), str::to_owned);
    for setting in settings {
        if setting.key != "secret_suffix" {
            let message = format!(
                "spec.backendConfigsFrom sets {:?}, but the state that Belay keeps has only the setting \"secret_suffix\". To use \
                 a backend of your own, set spec.backendConfig.disable or spec.backendConfig.customConfiguration.",
                setting.key
            );
            return Err(ConditionError::new(REASON, message));
        }
        setting.value.trim().clone_into(&mut suffix);
    }
    for (what, text) in [("spec.workspace", workspace), ("The state's secret suffix", &suffix)] {
        if !naming::is_name_part(text) {
            return Err(invalid(format!(
                "{what} becomes part of a Secret's name, so it must be at most 63 lower-case letters, digits, '-' and '.', \
                 and start and end with a letter or digit."
            )));
        }
    }
    let labels = config.labels.clone().unwrap_or_default();
    Ok(Location {
        namespace: object.namespace().unwrap_or_default(),
        workspace: workspace.to_owned(),
        suffix,
        labels,
    })
}

fn kubernetes_settings(location: &Location, kubeconfig: &str) -> [BackendSetting; 4] {
    // The engine reads this one value as HCL, where these two sequences would start a template.
    let labels = serde_json::json!(location.labels).to_string().replace("${", "$${").replace("%{", "%%{");
    [
        ("secret_suffix", location.suffix.as_str()),
        ("namespace", &location.namespace),
        ("config_path", kubeconfig),
        ("labels", &labels),
    ]
    .map(|(key, value)| BackendSetting { key: key.to_owned(), value: value.to_owned() })
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::testing::object;

    fn resolve_in(workspace: &str, backend: Value) -> Result<ResolvedBackend, ConditionError> {
        let object = object(json!({"workspace": workspace, "backendConfig": backend}));
        resolve(&object, &Referenced::default(), &mut Vec::new())
    }

    #[test]
    fn every_workspace_that_the_engine_accepts_has_a_state_of_its_own() {
        let names = ["_shared", "shared", "pr@12", "pr-12", "PR-12", "-x", ".a", "$&+=:~", &"a".repeat(64)];
        let mut secrets = std::collections::BTreeSet::new();
        for name in names {
            assert_eq!(resolve_in(name, json!({"disable": true})).ok().unwrap().workspace, name);
            let managed = resolve_in(name, json!({})).ok().unwrap();
            let location = managed.location.unwrap();
            assert!(managed.workspace == name && naming::is_name_part(&location.workspace), "{location:?}");
            secrets.insert(location.secret_name());
        }
        assert!(secrets.len() == names.len() && secrets.contains("tfstate-pr-12-app"), "{secrets:?}");
    }

    #[test]
    fn a_workspace_that_the_engine_or_its_backend_refuses_is_refused() {
        let refused = ["a b", "a/b", "..", "gr\u{f6}\u{df}e"].map(|name| (name, json!({})));
        for (name, backend) in refused.into_iter().chain([("pr@12", json!({"configPath": "/kubeconfig"}))]) {
            assert!(resolve_in(name, backend).err().unwrap().message.contains("spec.workspace"), "{name}");
        }
    }
}
