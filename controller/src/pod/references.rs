//! The Secrets, ConfigMaps and service account that a runner's pod refers to.

use std::collections::BTreeMap;

use belay_api::names::DEFAULT_SERVICE_ACCOUNT;
use belay_api::{DataKind, RunnerPodSpec, TerraformSpec};
use belay_core::model::naming::{self, is_object_name};
use serde_json::{Map, Value};

use super::SCRATCH_VOLUMES;

#[derive(Clone, Debug, PartialEq)]
pub struct Reference {
    pub kind: DataKind,
    pub name: String,
    pub optional: bool,
}

impl Reference {
    /// The reference as a record names it.
    pub fn key(&self) -> String {
        naming::reference(self.kind, &self.name)
    }
}

/// The fields that hold a reference, anywhere in a pod. Each has its kind, and the equivalent field for a Secret.
const FIELDS: [(&str, DataKind, &str); 7] = [
    ("configMap", DataKind::ConfigMap, "secret"),
    ("configMapKeyRef", DataKind::ConfigMap, "secretKeyRef"),
    ("configMapRef", DataKind::ConfigMap, "secretRef"),
    ("nodePublishSecretRef", DataKind::Secret, "nodePublishSecretRef"),
    ("secret", DataKind::Secret, "secret"),
    ("secretKeyRef", DataKind::Secret, "secretKeyRef"),
    ("secretRef", DataKind::Secret, "secretRef"),
];

/// Returns the service account's name, and whether it is optional.
pub fn service_account(spec: &TerraformSpec) -> (&str, bool) {
    let given = spec.service_account_name.as_deref().filter(|name| !name.is_empty());
    (given.unwrap_or(DEFAULT_SERVICE_ACCOUNT), given.is_none())
}

/// Lists each reference once. An invalid name is left for the API server to refuse, with the pod.
pub fn of(pod: &RunnerPodSpec) -> Vec<Reference> {
    let mut all: BTreeMap<String, Reference> = BTreeMap::new();
    let init_mounts = pod.init_containers.iter().flatten().map(|init| &init.volume_mounts);
    let mounted: Vec<_> = init_mounts
        .chain([&pod.volume_mounts])
        .flatten()
        .flatten()
        .map(|mount| mount.name.as_str())
        .collect();
    let mut pod = pod.clone();
    // The kubelet does not look at a volume that nothing mounts.
    pod.volumes.iter_mut().for_each(|all| {
        all.retain(|it| mounted.contains(&it.name.as_str()) || SCRATCH_VOLUMES.contains(&it.name.as_str()))
    });
    visit(&mut serde_json::json!(pod), &mut |reference| {
        all.entry(reference.key()).and_modify(|it| it.optional &= reference.optional).or_insert(reference);
        None
    });
    all.into_values().filter(|reference| is_object_name(&reference.name)).collect()
}

/// Points each reference at the Secret that `copy_of` names.
pub fn redirect(
    pod: &RunnerPodSpec,
    copy_of: impl Fn(&Reference) -> String,
) -> serde_json::Result<RunnerPodSpec> {
    let mut pod = serde_json::to_value(pod)?;
    visit(&mut pod, &mut |reference| Some(copy_of(&reference)));
    serde_json::from_value(pod)
}

fn visit(value: &mut Value, redirect: &mut impl FnMut(Reference) -> Option<String>) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(|item| visit(item, redirect)),
        Value::Object(fields) => {
            fields.values_mut().for_each(|field| visit(field, redirect));
            let present: Vec<_> =
                FIELDS.into_iter().filter(|(field, ..)| fields.contains_key(*field)).collect();
            for (field, kind, secret_field) in present {
                let Some(Value::Object(target)) = fields.get(field) else { continue };
                let Some(copy) = reference_in(target, kind).and_then(&mut *redirect) else { continue };
                let mut target = target.clone();
                target.retain(|key, _| key != "name" && key != "secretName");
                // A volume, which has a name of its own, is the one place where the field is not "name".
                let is_volume = secret_field == "secret" && fields.contains_key("name");
                target.insert(if is_volume { "secretName" } else { "name" }.to_owned(), copy.into());
                fields.remove(field);
                fields.insert(secret_field.to_owned(), target.into());
            }
        }
        _ => {}
    }
}

fn reference_in(target: &Map<String, Value>, kind: DataKind) -> Option<Reference> {
    let name = target.get("secretName").or(target.get("name"))?.as_str()?.to_owned();
    Some(Reference { kind, name, optional: target.get("optional") == Some(&Value::Bool(true)) })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn pod() -> RunnerPodSpec {
        serde_json::from_value(json!({
            "env": [{"name": "A", "valueFrom": {"configMapKeyRef": {"name": "a", "key": "k"}}}],
            "envFrom": [{"secretRef": {"name": "a", "optional": true}}, {"secretRef": {"name": "b", "optional": true}}],
            "initContainers": [{"name": "first", "envFrom": [{"secretRef": {"name": "b"}}]}],
            "nodeSelector": {"secret": "not-a-reference"},
            "volumes": [
                {"name": "one", "configMap": {"name": "c", "defaultMode": 256}},
                {"name": "two", "projected": {"sources": [{"configMap": {"name": "c"}}]}},
                {"name": "three", "secret": {"secretName": "d"}},
                {"name": "unused", "secret": {"secretName": "e"}},
            ],
            "volumeMounts": (["one", "two", "three"].map(|name| json!({"name": name, "mountPath": name}))),
        }))
        .unwrap()
    }

    #[test]
    fn each_reference_is_found_once_and_is_optional_only_if_every_use_is() {
        let found: Vec<_> = of(&pod())
            .iter()
            .map(|it| format!("{}{}", it.key(), if it.optional { "?" } else { "" }))
            .collect();
        assert_eq!(found, ["ConfigMap/a", "ConfigMap/c", "Secret/a?", "Secret/b", "Secret/d"]);
    }

    #[test]
    fn every_reference_can_be_pointed_at_a_secret() {
        let redirected = redirect(&pod(), |it| it.key().to_lowercase().replace('/', "-")).unwrap();
        let found: Vec<_> = of(&redirected).iter().map(Reference::key).collect();
        let copies = ["configmap-a", "configmap-c", "secret-a", "secret-b", "secret-d"];
        assert_eq!(found, copies.map(|name| format!("Secret/{name}")));
        let volumes = json!(redirected.volumes);
        assert_eq!(volumes[0]["secret"], json!({"secretName": "configmap-c", "defaultMode": 256}));
        assert_eq!(volumes[1]["projected"]["sources"], json!([{"secret": {"name": "configmap-c"}}]));
    }
}
