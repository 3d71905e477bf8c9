//! Reads what a spec refers to. Nothing is cached, so the controller holds no Secret that is not in use.

use std::collections::{BTreeMap, BTreeSet};

use belay_api::{DataKind, Reason, SourceKind, SourceRef, Terraform};
use belay_core::model::api_error::has_reason;
use belay_core::model::naming::is_object_name;
use belay_core::model::{ConditionError, NamespacedName, Record, Result, invalid};
use belay_store::api::NOT_FOUND;
use belay_store::blobs::BlobStore;
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::api::{Api, ApiResource, DynamicObject, GroupVersionKind};
use kube::{Client, ResourceExt};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::artifact::{Artifact, Downloader};
use super::code::Code;
use super::data::{self, Entries, Referenced};
use super::git::GitPolls;
use super::non_sensitive::{self, SecretValues};
use super::scope::Scope;
use super::{ResolvedInputs, files};
use crate::cache::watch_index::{Kind, WatchKey};
use crate::egress::Egress;
use crate::options::Options;
use crate::scheduling::trigger::ReconcileTrigger;

/// The dependencies for resolving an object's inputs and storing its code.
pub struct Sources {
    client: Client,
    options: Options,
    pub(super) blobs: BlobStore,
    pub(super) downloader: Downloader,
    pub polls: GitPolls,
}

impl Sources {
    pub fn new(
        client: Client,
        options: Options,
        blobs: BlobStore,
        egress: &Egress,
        trigger: ReconcileTrigger,
    ) -> Self {
        let polls = GitPolls::new(blobs.clone(), egress.clone(), trigger);
        Self { downloader: Downloader::new(&options, egress), client, options, blobs, polls }
    }
}

/// The content of a Secret or a ConfigMap.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Data {
    #[serde(rename = "type")]
    pub secret_type: Option<String>,
    pub entries: BTreeMap<String, ByteString>,
    /// As [`non_sensitive::declared_keys`] finds them. They are no part of a checksum of the content.
    #[serde(skip)]
    pub non_sensitive_keys: BTreeSet<String>,
}

pub const SOURCE_KINDS: [SourceKind; 4] =
    [SourceKind::GitRepository, SourceKind::OciRepository, SourceKind::Bucket, SourceKind::ExternalArtifact];

pub fn source_resource(kind: SourceKind) -> ApiResource {
    let (kind, plural) = match kind {
        SourceKind::GitRepository => ("GitRepository", "gitrepositories"),
        SourceKind::OciRepository => ("OCIRepository", "ocirepositories"),
        SourceKind::Bucket => ("Bucket", "buckets"),
        SourceKind::ExternalArtifact => ("ExternalArtifact", "externalartifacts"),
    };
    ApiResource::from_gvk_with_plural(&GroupVersionKind::gvk("source.toolkit.fluxcd.io", "v1", kind), plural)
}

/// The objects that [`resolved`] reads. A change to any of them triggers a reconcile.
pub fn watched(object: &Terraform) -> Vec<WatchKey> {
    let namespace = object.namespace().unwrap_or_default();
    let data = data::references(&object.spec)
        .into_iter()
        .map(|(kind, name)| WatchKey::new(Kind::Data(kind), &namespace, name));
    let source = object.spec.source_ref.iter();
    let config = files::cli_config_secret(object);
    let config =
        config.map(|(namespace, name)| WatchKey::new(Kind::Data(DataKind::Secret), &namespace, name));
    data.chain(config)
        .chain(source.map(|source| {
            WatchKey::new(Kind::Source(source.kind), namespace_of(source, &namespace), &source.name)
        }))
        .collect()
}

/// Fails with a [`ConditionError`] if the user must fix something, or with a retry while a Git poll is pending.
pub async fn resolved(
    sources: &Sources,
    key: &NamespacedName,
    object: &Terraform,
    record: &Record,
) -> Result<ResolvedInputs> {
    let Sources { client, options, .. } = sources;
    if let Some(bad) =
        watched(object).iter().flat_map(|it| [&it.namespace, &it.name]).find(|name| !is_object_name(name))
    {
        return Err(
            invalid(format!("The spec refers to {bad:?}, which is not a legal name in Kubernetes.")).into()
        );
    }
    let namespace = object.namespace().unwrap_or_default();
    let artifact = match &object.spec.source_ref {
        Some(source) => Some(artifact(client, options, source, &namespace).await?),
        None => None,
    };
    let mut referenced = Referenced::default();
    let mut values = SecretValues::default();
    for (kind, name) in data::references(&object.spec) {
        let key = (kind, name.to_owned());
        if !referenced.0.contains_key(&key) {
            let found = entries(client, &namespace, kind, name, &mut values).await?;
            referenced.0.extend(found.map(|entries| (key, entries)));
        }
    }
    if let Some((secret_namespace, name)) = files::cli_config_secret(object) {
        let qualified_name = files::qualified(&secret_namespace, name);
        options.check_reference(
            &namespace,
            &secret_namespace,
            &format!("Secret {qualified_name} of spec.cliConfigSecretRef"),
        )?;
        let found = entries(client, &secret_namespace, DataKind::Secret, name, &mut values).await?;
        referenced.0.extend(found.map(|entries| ((DataKind::Secret, qualified_name), entries)));
    }
    let artifact =
        artifact.map(|it| Code::Artifact(Artifact { scope: Scope::of(object, &referenced), ..it }));
    let commit = sources.polls.code(key, object, &referenced, record)?;
    let mut inputs = ResolvedInputs::build(object, &referenced, artifact.or(commit))?;
    inputs.bundle.non_sensitive = values.remove_non_sensitive(&mut inputs.bundle.spec.secrets);
    Ok(inputs)
}

async fn entries(
    client: &Client,
    namespace: &str,
    kind: DataKind,
    name: &str,
    values: &mut SecretValues,
) -> kube::Result<Option<Entries>> {
    let found = data(client, namespace, kind, name).await?;
    if let Some(secret) = found.as_ref().filter(|_| kind == DataKind::Secret) {
        values.add(&secret.entries, &secret.non_sensitive_keys);
    }
    Ok(found.map(|data| data.entries.into_iter().map(|(key, bytes)| (key, bytes.0)).collect()))
}

pub async fn data(
    client: &Client,
    namespace: &str,
    kind: DataKind,
    name: &str,
) -> kube::Result<Option<Data>> {
    Ok(match kind {
        DataKind::Secret => {
            let secret = Api::<Secret>::namespaced(client.clone(), namespace).get_opt(name).await?;
            secret.map(|secret| Data {
                non_sensitive_keys: non_sensitive::declared_keys(&secret),
                secret_type: secret.type_,
                entries: secret.data.unwrap_or_default(),
            })
        }
        DataKind::ConfigMap => {
            let map = Api::<ConfigMap>::namespaced(client.clone(), namespace).get_opt(name).await?;
            map.map(|map| {
                let texts =
                    map.data.into_iter().flatten().map(|(key, text)| (key, ByteString(text.into_bytes())));
                Data {
                    secret_type: None,
                    non_sensitive_keys: BTreeSet::new(),
                    entries: texts.chain(map.binary_data.into_iter().flatten()).collect(),
                }
            })
        }
    })
}

fn namespace_of<'a>(source: &'a SourceRef, own: &'a str) -> &'a str {
    source.namespace.as_deref().filter(|namespace| !namespace.is_empty()).unwrap_or(own)
}

async fn artifact(
    client: &Client,
    options: &Options,
    source: &SourceRef,
    own_namespace: &str,
) -> Result<Artifact> {
    let namespace = namespace_of(source, own_namespace);
    let resource = source_resource(source.kind);
    let source_error = |reason, predicate: &str| {
        ConditionError::new(
            reason,
            format!("The source {} {namespace}/{} {predicate}", resource.kind, source.name),
        )
    };
    options.check_reference(
        own_namespace,
        namespace,
        &format!("source {} {namespace}/{}", resource.kind, source.name),
    )?;
    let found = match Api::<DynamicObject>::namespaced_with(client.clone(), namespace, &resource)
        .get(&source.name)
        .await
    {
        Err(error) if belay_store::api::is_kind_missing(&error) => {
            let predicate = "cannot exist, as the cluster does not serve that kind in source.toolkit.fluxcd.io/v1. Install or upgrade Flux.";
            return Err(source_error(Reason::ArtifactFailed, predicate).into());
        }
        Err(error) if has_reason(&error, NOT_FOUND) => {
            let predicate = "does not exist. Create it, or correct spec.sourceRef.";
            return Err(source_error(Reason::ArtifactFailed, predicate).into());
        }
        other => other?,
    };
    let artifact = found
        .data
        .pointer("/status/artifact")
        .and_then(|artifact| serde_json::from_value(artifact.clone()).ok());
    Ok(artifact.ok_or_else(|| {
        source_error(Reason::ArtifactFailed, &format!("has no artifact yet. {}", ready_message(&found.data)))
    })?)
}

fn ready_message(source: &Value) -> &str {
    let conditions = source.pointer("/status/conditions").and_then(Value::as_array);
    let ready = conditions
        .into_iter()
        .flatten()
        .find(|condition| condition.get("type").is_some_and(|kind| kind == "Ready"));
    ready
        .and_then(|ready| ready.get("message")?.as_str())
        .unwrap_or("Check that source-controller is running.")
}
