//! A snapshot of a runner's pod and everything that it refers to, from which the pod can be recreated after those are deleted.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use belay_api::names::RUNNER_CONTAINER;
use belay_api::{DataKind, RunnerPodTemplate};
use belay_core::model::naming::{self, sha256_hex};
use belay_redact::is_known_setting;
use belay_store::compressed::CompressedDocument;
use k8s_openapi::api::core::v1::{LocalObjectReference, Pod, Secret, Volume};
use kube::api::ObjectMeta;
use serde::{Deserialize, Serialize};

use super::{provider_cache, references, rescue};
use crate::source::fetch::Data;
use crate::source::non_sensitive::SecretValues;

/// Linux's limit on one variable of the environment.
const MAX_VARIABLE_BYTES: usize = 128 << 10;

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PodCopy {
    template: RunnerPodTemplate,
    runtime_class_name: Option<String>,
    pub image_pull_secrets: Vec<String>,
    /// By KIND/NAME.
    pub data: BTreeMap<String, Data>,
    /// By KIND/NAME, for the Secrets that have any.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    non_sensitive_keys: BTreeMap<String, BTreeSet<String>>,
}

impl CompressedDocument for PodCopy {
    const FORMAT: u32 = 1;
}

impl PodCopy {
    /// Copies from `admitted` the fields that admission policies may have set, so that the recreated pod has them too.
    pub fn of(mut template: RunnerPodTemplate, admitted: &Pod) -> Self {
        let admitted = admitted.spec.clone().unwrap_or_default();
        let spec = template.spec.get_or_insert_default();
        let runner = admitted.containers.into_iter().find(|container| container.name == RUNNER_CONTAINER);
        spec.resources = runner.and_then(|runner| runner.resources);
        spec.node_selector = admitted.node_selector;
        spec.affinity = admitted.affinity;
        spec.tolerations = admitted.tolerations;
        Self {
            template,
            runtime_class_name: admitted.runtime_class_name,
            image_pull_secrets: admitted.image_pull_secrets.into_iter().flatten().map(|it| it.name).collect(),
            ..Self::default()
        }
    }

    /// `key` is KIND/NAME.
    pub fn add(&mut self, key: String, mut data: Data) {
        if !data.non_sensitive_keys.is_empty() {
            self.non_sensitive_keys.insert(key.clone(), std::mem::take(&mut data.non_sensitive_keys));
        }
        self.data.insert(key, data);
    }

    /// The template, with every reference redirected to [`Self::secrets`]. A reference that was missing stays missing.
    pub fn template(&self, run_name: &str) -> Result<RunnerPodTemplate> {
        let redirect = |spec| references::redirect(spec, |reference| copy_name(run_name, &reference.key()));
        let spec = self.template.spec.as_ref().map(redirect).transpose()?;
        Ok(RunnerPodTemplate { metadata: self.template.metadata.clone(), spec })
    }

    /// The names of the volumes whose content a pod in another namespace cannot have, and that a run may need.
    pub fn external_volumes(&self) -> Vec<String> {
        let Some(spec) = &self.template.spec else { return Vec::new() };
        let is_needed = |volume: &&Volume| {
            let starts_empty =
                volume.ephemeral.as_ref().and_then(|it| it.volume_claim_template.as_ref()).is_some_and(
                    |claim| {
                        claim.spec.data_source.is_none()
                            && claim.spec.data_source_ref.is_none()
                            && claim.spec.volume_name.is_none()
                    },
                );
            !rescue::is_self_contained(volume)
                && !starts_empty
                && !provider_cache::is_only_cache(&self.template, &volume.name)
        };
        spec.volumes.iter().flatten().filter(is_needed).map(|volume| volume.name.clone()).collect()
    }

    /// Sets the pod's fields that a template cannot express.
    pub fn complete(&self, pod: &mut Pod, run_name: &str) {
        let spec = pod.spec.get_or_insert_default();
        let copy = |name: &String| copy_name(run_name, &naming::reference(DataKind::Secret, name));
        spec.runtime_class_name.clone_from(&self.runtime_class_name);
        spec.image_pull_secrets = Some(
            self.image_pull_secrets.iter().map(|name| LocalObjectReference { name: copy(name) }).collect(),
        );
    }

    /// The values of its Secrets, other than files too large to be a variable.
    pub fn secret_values(mut self) -> SecretValues {
        // A known setting may come from a key of any name.
        for variable in self.template.spec.iter().flat_map(|spec| spec.env.iter().flatten()) {
            let Some(from) = variable.value_from.as_ref().and_then(|it| it.secret_key_ref.as_ref()) else {
                continue;
            };
            let secret = naming::reference(DataKind::Secret, &from.name);
            let value = self.data.get(&secret).and_then(|data| data.entries.get(&from.key));
            if value.is_some_and(|value| is_known_setting(&variable.name, &String::from_utf8_lossy(&value.0)))
            {
                self.non_sensitive_keys.entry(secret).or_default().insert(from.key.clone());
            }
        }
        let mut values = SecretValues::default();
        let secrets = naming::reference(DataKind::Secret, "");
        for (key, mut data) in self.data.into_iter().filter(|(key, _)| key.starts_with(&secrets)) {
            data.entries.retain(|_, value| value.0.len() <= MAX_VARIABLE_BYTES);
            values.add(&data.entries, &self.non_sensitive_keys.remove(&key).unwrap_or_default());
        }
        values
    }

    /// Each Secret gets `metadata`, with its own name.
    pub fn secrets(&self, run_name: &str, metadata: &ObjectMeta) -> Vec<Secret> {
        let secret = |(key, data): (&String, &Data)| Secret {
            metadata: ObjectMeta { name: Some(copy_name(run_name, key)), ..metadata.clone() },
            // The kubelet needs the type of pull secrets. Other types would make the cluster fill in or validate the content.
            type_: data.secret_type.clone().filter(|it| it.starts_with("kubernetes.io/docker")),
            immutable: Some(true),
            data: Some(data.entries.clone()),
            ..Secret::default()
        };
        self.data.iter().map(secret).collect()
    }
}

fn copy_name(run_name: &str, reference: &str) -> String {
    format!("{run_name}-{:.12}", sha256_hex(reference))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn pvcs_and_host_paths_are_external_unless_they_hold_only_the_provider_cache() {
        let mount = |name, path| json!({"name": name, "mountPath": path});
        let claim = |name| json!({"name": name, "persistentVolumeClaim": {"claimName": name}});
        let template = json!({"spec": {
            "env": [{"name": "BELAY_PROVIDER_CACHE", "value": "/cache/"}],
            "volumeMounts": [mount("cache", "/cache"), mount("data", "/data"), mount("host", "/")],
            "volumes": [
                claim("cache"),
                claim("data"),
                {"name": "host", "hostPath": {"path": "/srv"}},
                {"name": "settings", "configMap": {"name": "settings"}},
                {"name": "scratch", "ephemeral": {"volumeClaimTemplate": {"spec": {}}}},
            ],
        }});
        let copy = PodCopy::of(serde_json::from_value(template).unwrap(), &Pod::default());
        assert_eq!(copy.external_volumes(), ["data", "host"]);
    }
}
