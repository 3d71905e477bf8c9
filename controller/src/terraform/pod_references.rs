//! Reads what a runner's pod refers to: to see whether it is all there, and to keep a copy for when it is not.

use std::collections::BTreeMap;

use anyhow::Result;
use belay_api::{DataKind, Reason};
use belay_core::model::naming::{is_object_name, service_account_reference, sha256_hex};
use belay_core::model::{ConditionError, PodSnapshot, Run, invalid};
use belay_core::run::pod_source::{self, PodReferences};
use belay_proto::limits::MIB;
use belay_store::compressed;
use belay_store::memory::MemoryReservation;
use k8s_openapi::api::core::v1::{Namespace, Pod, ServiceAccount};
use kube::Api;
use kube::api::ObjectMeta;

use super::Reconciler;
use crate::cache::watch_index::{Kind, WatchKey};
use crate::pod::copy::PodCopy;
use crate::pod::references::{self, Reference};
use crate::pod::{self, identity};
use crate::source::fetch::{self, Data};

/// Each is in the record several times over.
const MAX_REFERENCES: usize = 100;
const MAX_COPY_BYTES: usize = 32 * MIB;

impl Reconciler<'_> {
    /// All but whether the namespace is terminating, which is asked last.
    pub(super) async fn pod_references(&self) -> Result<PodReferences> {
        let (record, mut pod_references) = (&self.record.value, PodReferences::default());
        let mut note =
            |key: String, content: Option<String>, optional: Option<bool>| match (content, optional) {
                (Some(sum), _) => drop(pod_references.found.insert(key, sum)),
                (None, Some(true)) => drop(pod_references.missing_optional.insert(key)),
                (None, Some(false)) => drop(pod_references.missing.insert(key)),
                (None, None) => {}
            };
        let watch = |kind, name: &str| {
            self.context.watch_index.add(&self.key, [WatchKey::new(kind, &record.namespace, name)]);
        };
        for reference in self.template_references().into_iter().take(MAX_REFERENCES) {
            watch(Kind::Data(reference.kind), &reference.name);
            note(
                reference.key(),
                self.data(&reference).await?.map(|data| checksum(&data)),
                Some(reference.optional),
            );
        }
        let (account, optional) = references::service_account(&self.object.spec);
        let kept = record
            .last_applied_inputs
            .iter()
            .chain(record.pending_recovery.iter().map(|recovery| &recovery.crashed_run.inputs));
        let earlier = kept.filter_map(|inputs| inputs.pod.as_ref()?.service_account.as_deref());
        let others = earlier.filter(|name| *name != account).map(|name| (name, None));
        for (name, optional) in others.chain([(account, Some(optional))]).collect::<Vec<_>>() {
            watch(Kind::ServiceAccount, name);
            let found = self.service_account(name).await?.map(|account| checksum(&account.annotations));
            note(service_account_reference(name), found, optional);
        }
        Ok(PodReferences { credentials: self.credentials(), ..pod_references })
    }

    /// As in [`PodReferences::external_volumes`].
    pub(super) async fn external_volumes(&self) -> Result<BTreeMap<String, Vec<String>>> {
        let record = &self.record.value;
        let inputs = record
            .last_applied_inputs
            .iter()
            .chain(record.pending_recovery.iter().map(|recovery| &recovery.crashed_run.inputs));
        let mut volumes = BTreeMap::new();
        for PodSnapshot { blob, .. } in inputs.filter_map(|inputs| inputs.pod.as_ref()).collect::<Vec<_>>() {
            let copy: PodCopy = compressed::load(&self.context.blobs, blob).await?;
            volumes.insert(blob.sha256.clone(), copy.external_volumes());
        }
        Ok(volumes)
    }

    /// Gives `run`, whose runner has answered, a copy of its pod. Fails with a [`ConditionError`] if a part has gone.
    pub(super) async fn keep_pod(&self, run: &mut Run, pod: &Pod) -> Result<()> {
        let mut copy = PodCopy::of(pod::template(&self.object.spec), pod);
        let pull_secret =
            |name: &String| Reference { kind: DataKind::Secret, name: name.clone(), optional: true };
        let mut all = self.template_references();
        all.extend(copy.image_pull_secrets.iter().filter(|name| is_object_name(name)).map(pull_secret));
        let (mut bytes, mut charge) = (0, MemoryReservation::default());
        for reference in &all {
            let key = reference.key();
            let Some(data) = self.data(reference).await? else {
                match reference.optional && !run.observed.references.contains_key(&key) {
                    true => continue,
                    false => return Err(gone(&key).into()),
                }
            };
            let size = data.entries.values().map(|value| value.0.len()).sum();
            charge.add(size)?;
            bytes += size;
            if bytes > MAX_COPY_BYTES || all.len() > MAX_REFERENCES {
                return Err(too_much().into());
            }
            run.observed.references.insert(key.clone(), checksum(&data));
            run.inputs.references.insert(key.clone());
            copy.data.insert(key, data);
        }

        let (service_account, cloud_identity) = self.identity_of(pod).await?;
        run.inputs.references.extend(service_account.as_deref().map(service_account_reference));
        let known = self.record.value.last_applied_inputs.as_ref().and_then(|kept| kept.pod.as_ref());
        run.inputs.pod = Some(PodSnapshot {
            blob: compressed::store(&self.context.blobs, &copy, known.map(|known| &known.blob)).await?,
            credentials: self.credentials(),
            service_account,
            cloud_identity,
        });
        Ok(())
    }

    /// Fails with a [`ConditionError`] if a destroy would run without the cloud identity that applied.
    pub(super) async fn check_identity(&self, pod: &Pod) -> Result<()> {
        let kept = self.record.value.last_applied_inputs.as_ref().and_then(|kept| kept.pod.as_ref());
        let Some(kept) = kept.filter(|kept| kept.cloud_identity.is_some()) else { return Ok(()) };
        let (account, sign) = self.identity_of(pod).await?;
        Ok(pod_source::stripped_identity(kept, account.as_deref(), sign.as_deref()).map_or(Ok(()), Err)?)
    }

    /// The service account that we gave the pod, if any, and what shows that the pod has a cloud identity.
    async fn identity_of(&self, pod: &Pod) -> Result<(Option<String>, Option<String>)> {
        let name = pod.spec.as_ref().and_then(|spec| spec.service_account_name.clone()).unwrap_or_default();
        let account = self.service_account(&name).await?;
        let given = Some(name)
            .filter(|name| name != "default" || references::service_account(&self.object.spec).0 == name);
        if let Some(name) = given.as_ref().filter(|_| account.is_none()) {
            return Err(gone(&service_account_reference(name)).into());
        }
        Ok((given, identity::sign(pod, account.as_ref())))
    }

    fn credentials(&self) -> String {
        let template = pod::template(&self.object.spec);
        let spec = template.spec.unwrap_or_default();
        checksum(&(
            template.metadata,
            spec.env,
            spec.env_from,
            spec.volumes,
            spec.volume_mounts,
            spec.init_containers,
        ))
    }

    pub(super) async fn namespace(&self) -> Result<ObjectMeta> {
        let namespaces = Api::<Namespace>::all(self.context.client.clone());
        Ok(namespaces.get_metadata(&self.record.value.namespace).await?.metadata)
    }

    pub(super) async fn namespace_is_terminating(&self) -> Result<bool> {
        Ok(self.namespace().await?.deletion_timestamp.is_some())
    }

    pub(super) async fn service_account(&self, name: &str) -> Result<Option<ObjectMeta>> {
        if !is_object_name(name) {
            return Ok(None);
        }
        Ok(self.api::<ServiceAccount>().get_metadata_opt(name).await?.map(|account| account.metadata))
    }

    fn template_references(&self) -> Vec<Reference> {
        let template = self.object.spec.runner_pod_template.as_ref();
        template.and_then(|template| template.spec.as_ref()).map(references::of).unwrap_or_default()
    }

    async fn data(&self, Reference { kind, name, .. }: &Reference) -> Result<Option<Data>> {
        Ok(fetch::data(&self.context.client, &self.record.value.namespace, *kind, name).await?)
    }
}

fn checksum(content: &impl serde::Serialize) -> String {
    format!("{:.16}", sha256_hex(serde_json::json!(content).to_string()))
}

fn gone(reference: &str) -> ConditionError {
    ConditionError::new(
        Reason::RunnerNotStarted,
        format!("The {reference} of the runner's pod was deleted as that started."),
    )
}

fn too_much() -> ConditionError {
    invalid(format!(
        "spec.runnerPodTemplate refers to more than the limit of {MAX_REFERENCES} Secrets and ConfigMaps, or of {} MiB in them.",
        MAX_COPY_BYTES / MIB
    ))
}
