//! A terminating namespace admits no pod, so the run uses a rescue namespace. This module builds that namespace and
//! restricts its pod, so that the run gets no access that the object did not have.

use std::collections::BTreeMap;

use belay_api::names::{RESCUE_ANNOTATION, RUN_LABEL, TERRAFORM_UID_LABEL};
use belay_core::model::{Record, Run, naming};
use belay_store::compressed::CompressedDocument;
use k8s_openapi::api::core::v1::{Container, EmptyDirVolumeSource, Namespace, Pod, SecurityContext, Volume};
use k8s_openapi::api::networking::v1::{NetworkPolicy, NetworkPolicySpec};
use kube::api::ObjectMeta;
use serde::{Deserialize, Serialize};

use super::restricted;

/// Labels in these domains say who manages a namespace or what it may run, so they are not copied.
const MANAGER_DOMAINS: [&str; 5] = ["argoproj.io", "fluxcd.io", "helm.sh", "k8s.io", "kubernetes.io"];

/// A namespace's NetworkPolicies, by name.
#[derive(Default, Serialize, Deserialize)]
pub struct Policies(pub BTreeMap<String, Option<NetworkPolicySpec>>);

impl CompressedDocument for Policies {
    const FORMAT: u32 = 1;
}

impl Policies {
    pub fn copies(self) -> impl Iterator<Item = NetworkPolicy> {
        let named = |name| ObjectMeta { name: Some(name), ..ObjectMeta::default() };
        self.0.into_iter().map(move |(name, spec)| NetworkPolicy { metadata: named(name), spec })
    }
}

/// The rescue namespace copies the labels of `home`, the object's namespace, so that cluster-wide policies still apply.
pub fn namespace(record: &Record, run: &Run, home: &ObjectMeta) -> Namespace {
    let is_manager_label = |key: &str| {
        key.split_once('/')
            .is_some_and(|(domain, _)| MANAGER_DOMAINS.iter().any(|manager| domain.ends_with(manager)))
    };
    let mut labels = home.labels.clone().unwrap_or_default();
    labels.retain(|key, _| !is_manager_label(key));
    let belay_labels = [
        ("pod-security.kubernetes.io/enforce", "restricted"),
        (TERRAFORM_UID_LABEL, &record.uid),
        (RUN_LABEL, &run.name),
    ];
    labels.extend(belay_labels.map(|(key, value)| (key.to_owned(), value.to_owned())));
    let metadata = ObjectMeta {
        name: Some(naming::rescue_namespace(&run.id)),
        labels: Some(labels),
        annotations: Some([rescue_annotation(record)].into()),
        ..ObjectMeta::default()
    };
    Namespace { metadata, ..Namespace::default() }
}

/// Moves a resource to the rescue namespace. The garbage collector would treat an owner in another namespace as deleted.
pub fn relocate(metadata: &mut ObjectMeta, record: &Record, run: &Run) {
    metadata.namespace = Some(naming::rescue_namespace(&run.id));
    metadata.owner_references = None;
    metadata.annotations.get_or_insert_default().extend([rescue_annotation(record)]);
}

fn rescue_annotation(record: &Record) -> (String, String) {
    (RESCUE_ANNOTATION.to_owned(), format!("{}/{}", record.namespace, record.name))
}

/// Removes the pod's identity and privileges. Returns the names of the volumes that were replaced with empty ones.
pub fn confine(pod: &mut Pod, home: &str) -> Vec<String> {
    let spec = pod.spec.get_or_insert_default();
    spec.service_account_name = None;
    spec.automount_service_account_token = Some(false);
    // Quotas grant priority classes per namespace, and the pods that an affinity selects are in another namespace.
    spec.priority_class_name = None;
    if let Some(affinity) = &mut spec.affinity {
        affinity.pod_affinity = None;
        affinity.pod_anti_affinity = None;
    }
    let containers = spec.init_containers.iter_mut().flatten().chain(&mut spec.containers);
    containers.for_each(|container| confine_container(container, home));
    for sources in
        spec.volumes.iter_mut().flatten().filter_map(|volume| volume.projected.as_mut()?.sources.as_mut())
    {
        sources.retain(|source| source.secret.is_some() || source.downward_api.is_some());
    }
    let external = spec.volumes.iter_mut().flatten().filter(|volume| !is_self_contained(volume));
    let empty = |volume: &mut Volume| {
        let empty_dir = Some(EmptyDirVolumeSource::default());
        *volume = Volume { name: volume.name.clone(), empty_dir, ..Volume::default() };
        volume.name.clone()
    };
    external.map(empty).collect()
}

fn confine_container(container: &mut Container, home: &str) {
    let own = container.security_context.take().unwrap_or_default();
    let base = restricted();
    container.security_context = Some(SecurityContext {
        run_as_user: own.run_as_user.filter(|user| *user != 0).or(base.run_as_user),
        run_as_group: own.run_as_group.or(base.run_as_group),
        read_only_root_filesystem: own.read_only_root_filesystem,
        ..base
    });
    container.volume_devices = None;
    // A module may name things after its namespace.
    for variable in container.env.iter_mut().flatten() {
        let field = variable.value_from.as_ref().and_then(|source| source.field_ref.as_ref());
        if field.is_some_and(|field| field.field_path == "metadata.namespace") {
            variable.value = Some(home.to_owned());
            variable.value_from = None;
        }
    }
}

/// Whether the volume can be recreated in a rescue namespace. A ConfigMap is copied as a Secret.
pub fn is_self_contained(volume: &Volume) -> bool {
    volume.secret.is_some()
        || volume.config_map.is_some()
        || volume.projected.is_some()
        || volume.empty_dir.is_some()
        || volume.downward_api.is_some()
}

#[cfg(test)]
mod tests {
    use belay_core::model::Stage;
    use serde_json::json;

    use super::*;
    use crate::testing::run;

    #[test]
    fn a_rescue_pod_has_no_identity_privilege_or_outside_volume() {
        let root = json!({"runAsUser": 0, "privileged": true, "capabilities": {"add": ["SYS_ADMIN"]}});
        let mut pod = serde_json::from_value(json!({"spec": {
            "serviceAccountName": "admin",
            "initContainers": [{"name": "first", "securityContext": root}],
            "containers": [{"name": "runner", "securityContext": {"runAsUser": 7}}],
            "volumes": [
                {"name": "host", "hostPath": {"path": "/"}},
                {"name": "claim", "persistentVolumeClaim": {"claimName": "c"}},
                {"name": "token", "projected": {"sources": [{"secret": {"name": "s"}}, {"serviceAccountToken": {"path": "t"}}]}},
                {"name": "copy", "secret": {"secretName": "s"}},
            ],
        }}))
        .unwrap();
        assert_eq!(confine(&mut pod, "team"), ["host", "claim"]);
        let spec = pod.spec.unwrap();
        assert_eq!((spec.service_account_name, spec.automount_service_account_token), (None, Some(false)));
        let writable = SecurityContext { read_only_root_filesystem: None, ..restricted() };
        assert_eq!(spec.init_containers.unwrap()[0].security_context, Some(writable.clone()));
        assert_eq!(
            spec.containers[0].security_context,
            Some(SecurityContext { run_as_user: Some(7), ..writable })
        );
        let volumes = json!(spec.volumes);
        assert_eq!(volumes[0], json!({"name": "host", "emptyDir": {}}));
        assert_eq!(volumes[2]["projected"]["sources"], json!([{"secret": {"name": "s"}}]));
    }

    #[test]
    fn a_rescue_namespace_keeps_the_labels_that_policies_select_and_is_restricted() {
        let labels = json!({"egress": "none", "pod-security.kubernetes.io/enforce": "privileged", "kustomize.toolkit.fluxcd.io/name": "x"});
        let home = serde_json::from_value(json!({ "labels": labels })).unwrap();
        let record = Record { uid: "u".into(), ..Record::default() };
        assert_eq!(
            json!(namespace(&record, &run(Stage::Launching), &home).metadata.labels),
            json!({"egress": "none", "pod-security.kubernetes.io/enforce": "restricted", RUN_LABEL: "app-1", TERRAFORM_UID_LABEL: "u"})
        );
    }
}
