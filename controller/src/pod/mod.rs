//! Builds a runner's Pod from the object's template.

pub mod copy;
pub mod identity;
pub mod image;
pub mod pod_status;
pub mod provider_cache;
pub mod references;
pub mod rescue;
pub mod workload_identity;

use std::collections::BTreeMap;

use belay_api::names::{POD_FINALIZER, RUNNER_CONTAINER, TERRAFORM_LABEL, TERRAFORM_UID_LABEL};
use belay_api::{RunnerPodSpec, RunnerPodTemplate, Terraform, TerraformSpec};
use belay_core::model::naming;
use k8s_openapi::api::core::v1::{
    Capabilities, Container, ContainerPort, EmptyDirVolumeSource, EnvVar, EnvVarSource, ObjectFieldSelector,
    Pod, PodSpec, SeccompProfile, SecretVolumeSource, SecurityContext, Volume, VolumeMount,
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, OwnerReference};
use kube::{Resource, ResourceExt};

use crate::options::Options;

/// Always mounted. A template may replace them.
pub const SCRATCH_VOLUMES: [&str; 2] = ["temp", "home"];
/// Tells the runner which `TF_VAR_name` come from `spec.vars`, and so override the module's files.
pub const POD_VARIABLES: &str = "BELAY_POD_VARIABLES";
const DEFAULT_GRACE_SECONDS: i64 = 600;
const USER: i64 = 65532;
const HOME: &str = "/home/runner";
const IMAGE_BINARY: &str = "/usr/local/bin/belay-runner";
const INSTALLED_BINARY: &str = "/belay/bin/belay-runner";
const TLS_DIR: &str = "/belay/tls";
/// The annotations that tell autoscalers whether they may remove the pod's node, with their values during a run and
/// between runs.
const DISRUPTION_ANNOTATIONS: [(&str, &str, Option<&str>); 2] = [
    ("cluster-autoscaler.kubernetes.io/safe-to-evict", "false", Some("true")),
    ("karpenter.sh/do-not-disrupt", "true", None),
];

/// The metadata of a resource that `object` owns, and that is deleted with it.
pub fn owned_by(object: &Terraform, name: &str) -> ObjectMeta {
    let labels = [
        (TERRAFORM_LABEL, naming::label_value(&object.name_any())),
        (TERRAFORM_UID_LABEL, object.uid().unwrap_or_default()),
    ];
    // `blockOwnerDeletion` stays unset, because Belay's finalizer orders the deletion.
    let owner = object.owner_ref(&()).map(|owner| OwnerReference { controller: Some(true), ..owner });
    ObjectMeta {
        name: Some(name.to_owned()),
        namespace: object.namespace(),
        labels: Some(labels.map(|(key, value)| (key.to_owned(), value)).into()),
        owner_references: Some(owner.into_iter().collect()),
        ..ObjectMeta::default()
    }
}

/// The object's pod template, with the input variables that the kubelet fills in, so that a copy of the pod keeps them.
pub fn template(spec: &TerraformSpec) -> RunnerPodTemplate {
    let mut template = spec.runner_pod_template.clone().unwrap_or_default();
    let variables = crate::source::pod_variables(spec);
    if !variables.is_empty() {
        let env = template.spec.get_or_insert_default().env.get_or_insert_default();
        env.retain(|own| variables.iter().all(|variable| variable.name != own.name));
        let names: Vec<_> = variables.iter().filter_map(|it| it.name.strip_prefix("TF_VAR_")).collect();
        env.push(EnvVar { name: POD_VARIABLES.to_owned(), value: Some(names.join(",")), value_from: None });
        env.splice(..0, variables);
    }
    template
}

/// With no `service_account`, the pod gets no token at all.
pub fn build(
    object: &Terraform,
    name: &str,
    template: RunnerPodTemplate,
    service_account: Option<String>,
    options: &Options,
) -> Pod {
    let spec = template.spec.unwrap_or_default();
    let grace = object
        .spec
        .runner_termination_grace_period_seconds
        .unwrap_or(DEFAULT_GRACE_SECONDS)
        .clamp(0, u32::MAX.into());
    let runner = runner_container(&spec, grace, options);
    let installer = custom_image(&spec, options).map(|_| installer_container(&runner, options));
    let pod_spec = PodSpec {
        // The engine's locks carry the hostname, so it must identify this one process.
        hostname: Some(name.to_owned()),
        restart_policy: Some("Never".to_owned()),
        termination_grace_period_seconds: Some(grace),
        automount_service_account_token: service_account.is_none().then_some(false),
        service_account_name: service_account,
        init_containers: Some(
            installer.into_iter().chain(spec.init_containers.into_iter().flatten()).collect(),
        ),
        containers: vec![runner],
        volumes: Some(volumes(name, spec.volumes.unwrap_or_default())),
        node_selector: spec.node_selector,
        affinity: spec.affinity,
        tolerations: spec.tolerations,
        host_aliases: spec.host_aliases,
        priority_class_name: spec.priority_class_name,
        ..PodSpec::default()
    };
    Pod {
        metadata: metadata(object, name, template.metadata.unwrap_or_default()),
        spec: Some(pod_spec),
        status: None,
    }
}

fn metadata(object: &Terraform, name: &str, template: belay_api::RunnerPodMetadata) -> ObjectMeta {
    let namespace = object.namespace().unwrap_or_default();
    // The last two are tofu-controller's, which users' NetworkPolicies select.
    let mut labels = strings([
        ("app.kubernetes.io/created-by", "belay"),
        ("app.kubernetes.io/name", RUNNER_CONTAINER),
        ("infra.contrib.fluxcd.io/terraform", &namespace),
    ]);
    let port = belay_proto::PORT.to_string();
    let mut annotations = strings([
        // A mesh's proxy may exit first on SIGTERM, and the runner must still be able to hand over its state.
        ("traffic.sidecar.istio.io/excludeInboundPorts", &port),
        ("config.linkerd.io/skip-inbound-ports", &port),
        ("kubectl.kubernetes.io/default-container", RUNNER_CONTAINER),
    ]);
    annotations.extend(DISRUPTION_ANNOTATIONS.map(|(key, busy, _)| (key.to_owned(), busy.to_owned())));
    let owned = owned_by(object, name);
    labels.extend(template.labels.into_iter().chain(owned.labels.clone()).flatten());
    annotations.extend(template.annotations.into_iter().flatten());
    ObjectMeta {
        labels: Some(labels),
        annotations: Some(annotations),
        finalizers: Some(vec![POD_FINALIZER.to_owned()]),
        ..owned
    }
}

/// The strategic patch for a warm runner's pod as a run begins or ends in it. An idle pod blocks no deletion or scale-down.
pub fn busy_patch(spec: &TerraformSpec, is_busy: bool, version: Option<String>) -> serde_json::Value {
    let from_template =
        spec.runner_pod_template.as_ref().and_then(|it| it.metadata.as_ref()?.annotations.as_ref());
    let builtin = DISRUPTION_ANNOTATIONS
        .into_iter()
        .filter(|(key, ..)| from_template.is_none_or(|from_template| !from_template.contains_key(*key)));
    let annotations: BTreeMap<_, _> =
        builtin.map(|(key, busy, idle)| (key, if is_busy { Some(busy) } else { idle })).collect();
    let finalizers = if is_busy { "finalizers" } else { "$deleteFromPrimitiveList/finalizers" };
    serde_json::json!({ "metadata": { "resourceVersion": version, "annotations": annotations, finalizers: [POD_FINALIZER] } })
}

fn custom_image<'a>(spec: &'a RunnerPodSpec, options: &Options) -> Option<&'a str> {
    spec.image.as_deref().filter(|image| !image.is_empty() && *image != options.runner_image)
}

fn runner_container(spec: &RunnerPodSpec, grace_seconds: i64, options: &Options) -> Container {
    let image = custom_image(spec, options);
    let binary = if image.is_some() { INSTALLED_BINARY } else { IMAGE_BINARY };
    let own_mounts = spec.volume_mounts.clone().unwrap_or_default();
    let default_mounts = [
        mount("temp", "/tmp"),
        mount("home", HOME),
        mount("belay-bin", "/belay/bin"),
        mount("belay-tls", TLS_DIR),
    ];
    let mut mounts: Vec<_> = default_mounts
        .into_iter()
        .filter(|builtin| own_mounts.iter().all(|own| own.mount_path != builtin.mount_path))
        .collect();
    mounts.extend(own_mounts);
    Container {
        name: RUNNER_CONTAINER.to_owned(),
        image: Some(image.unwrap_or(&options.runner_image).to_owned()),
        image_pull_policy: Some(
            if image.is_some() { "IfNotPresent" } else { &options.runner_image_pull_policy }.to_owned(),
        ),
        command: Some(
            [binary, "serve", "--tls-dir", TLS_DIR, "--grace-seconds", &grace_seconds.to_string()]
                .map(str::to_owned)
                .into(),
        ),
        ports: Some(vec![ContainerPort {
            name: Some("grpc".to_owned()),
            container_port: belay_proto::PORT.into(),
            ..ContainerPort::default()
        }]),
        env: Some(environment(options.runner_environment(spec.env.clone().unwrap_or_default()))),
        env_from: spec.env_from.clone(),
        volume_mounts: Some(mounts),
        resources: spec.resources.clone(),
        security_context: Some(spec.security_context.clone().unwrap_or_else(restricted)),
        termination_message_policy: Some("FallbackToLogsOnError".to_owned()),
        ..Container::default()
    }
}

/// Copies the runner's binary into a pod with a custom image. It requests the same resources as the runner, which adds
/// nothing to the pod's total and satisfies a quota that requires requests.
fn installer_container(runner: &Container, options: &Options) -> Container {
    Container {
        name: "belay-install".to_owned(),
        image: Some(options.runner_image.clone()),
        image_pull_policy: Some(options.runner_image_pull_policy.clone()),
        command: Some([IMAGE_BINARY, "install", INSTALLED_BINARY].map(str::to_owned).into()),
        volume_mounts: Some(vec![mount("belay-bin", "/belay/bin")]),
        resources: runner.resources.clone(),
        security_context: runner.security_context.clone(),
        termination_message_policy: runner.termination_message_policy.clone(),
        ..Container::default()
    }
}

/// The template's variables keep their order, after Belay's, so that `$(NAME)` can refer to any earlier one.
fn environment(own: Vec<EnvVar>) -> Vec<EnvVar> {
    let from_field = |name: &str, path: &str| {
        let field_ref = Some(ObjectFieldSelector { field_path: path.to_owned(), api_version: None });
        EnvVar {
            name: name.to_owned(),
            value: None,
            value_from: Some(EnvVarSource { field_ref, ..EnvVarSource::default() }),
        }
    };
    let home = EnvVar { name: "HOME".to_owned(), value: Some(HOME.to_owned()), value_from: None };
    let builtin =
        [from_field("POD_NAME", "metadata.name"), from_field("POD_NAMESPACE", "metadata.namespace"), home];
    let mut all: Vec<_> =
        builtin.into_iter().filter(|builtin| own.iter().all(|own| own.name != builtin.name)).collect();
    all.extend(own);
    all
}

fn volumes(tls_secret: &str, own: Vec<Volume>) -> Vec<Volume> {
    let scratch = |name: &str| Volume {
        name: name.to_owned(),
        empty_dir: Some(EmptyDirVolumeSource::default()),
        ..Volume::default()
    };
    let secret = Some(SecretVolumeSource {
        secret_name: Some(tls_secret.to_owned()),
        ..SecretVolumeSource::default()
    });
    let mut all: Vec<_> = SCRATCH_VOLUMES
        .into_iter()
        .filter(|name| own.iter().all(|own| own.name != *name))
        .map(scratch)
        .collect();
    all.extend([scratch("belay-bin"), Volume { name: "belay-tls".to_owned(), secret, ..Volume::default() }]);
    all.extend(own);
    all
}

fn mount(name: &str, path: &str) -> VolumeMount {
    VolumeMount { name: name.to_owned(), mount_path: path.to_owned(), ..VolumeMount::default() }
}

pub fn restricted() -> SecurityContext {
    SecurityContext {
        run_as_user: Some(USER),
        run_as_group: Some(USER),
        run_as_non_root: Some(true),
        allow_privilege_escalation: Some(false),
        read_only_root_filesystem: Some(true),
        capabilities: Some(Capabilities { drop: Some(vec!["ALL".to_owned()]), add: None }),
        seccomp_profile: Some(SeccompProfile { type_: "RuntimeDefault".to_owned(), localhost_profile: None }),
        ..SecurityContext::default()
    }
}

fn strings<const N: usize>(pairs: [(&str, &str); N]) -> BTreeMap<String, String> {
    pairs.map(|(key, value)| (key.to_owned(), value.to_owned())).into()
}
