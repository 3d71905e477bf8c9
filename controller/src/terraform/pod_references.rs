//! Reads what a runner's pod refers to: to see whether it all exists, and to keep a copy for when it does not.

use std::collections::{BTreeMap, BTreeSet};

use belay_api::{DataKind, Reason, Terraform};
use belay_core::model::naming::{is_object_name, service_account_reference, sha256_hex};
use belay_core::model::{ConditionError, PodSnapshot, Result, invalid};
use belay_core::protocol::{PodCapture, Query, Reply};
use belay_core::run::identity::PodIdentity;
use belay_core::run::pod_source::PodReferences;
use belay_proto::limits::MIB;
use belay_store::compressed;
use belay_store::memory::MemoryReservation;
use bytes::Bytes;
use k8s_openapi::api::core::v1::{Pod, ServiceAccount};
use k8s_openapi::api::networking::v1::NetworkPolicy;
use kube::ResourceExt;
use kube::api::{ListParams, ObjectMeta};

use super::object::ObjectClient;
use super::reconciler::Scope;
use crate::cache::watch_index::{Kind, WatchKey};
use crate::pod::copy::PodCopy;
use crate::pod::references::{self, Reference};
use crate::pod::rescue::Policies;
use crate::pod::workload_identity::AdmittedPod;
use crate::pod::{self, identity};
use crate::source::fetch::{self, Data};

/// Each is in the record several times over.
const MAX_REFERENCES: usize = 100;
const MAX_COPY_BYTES: usize = 32 * MIB;

pub async fn read(scope: Scope<'_>) -> Result<Reply> {
    let (data_references, accounts) = wanted(scope);
    let namespace = &scope.key.namespace;
    let data_keys = data_references.iter().map(|it| WatchKey::new(Kind::Data(it.kind), namespace, &it.name));
    let account_keys = accounts.iter().map(|name| WatchKey::new(Kind::ServiceAccount, namespace, name));
    scope.watch(&Query::PodReferences, data_keys.chain(account_keys));
    Ok(scope.remember(&Query::PodReferences, find(scope).await?, None))
}

/// The pod's Secrets and ConfigMaps, and the names of service accounts.
fn wanted(scope: Scope<'_>) -> (Vec<Reference>, BTreeSet<&str>) {
    let Scope { object, record, .. } = scope;
    let mut data_references = template_references(object);
    data_references.truncate(MAX_REFERENCES);
    // A destroy or a recovery may need the account of an earlier pod, though nothing reports it as missing.
    let (account, _) = references::service_account(&object.spec);
    let earlier = record.last_applied_inputs.iter().chain(record.crashed_run().map(|run| &run.inputs));
    let earlier = earlier.filter_map(|inputs| inputs.pod.as_ref()?.service_account.as_deref());
    (data_references, earlier.chain([account]).collect())
}

/// Watches nothing and remembers nothing, so it also serves for another object than the one being reconciled.
pub async fn find(scope: Scope<'_>) -> Result<PodReferences> {
    let object = scope.object;
    let (data_references, accounts) = wanted(scope);
    let (account, is_optional) = references::service_account(&object.spec);
    let mut all = PodReferences { credentials: credentials_checksum(object), ..PodReferences::default() };
    for reference in &data_references {
        let sum = data(scope.client(), reference).await?.map(|data| checksum(&data));
        note(&mut all, reference.key(), sum, reference.optional);
    }
    for name in accounts {
        let may_be_absent = name == account && is_optional;
        let sum =
            service_account(scope, name, may_be_absent).await?.map(|found| checksum(&found.annotations));
        if sum.is_some() || name == account {
            note(&mut all, service_account_reference(name), sum, is_optional);
        }
    }
    Ok(all)
}

fn note(all: &mut PodReferences, key: String, checksum: Option<String>, is_optional: bool) {
    match checksum {
        Some(checksum) => drop(all.found.insert(key, checksum)),
        None if is_optional => drop(all.missing_optional.insert(key)),
        None => drop(all.missing.insert(key)),
    }
}

/// A compressed copy of the namespace's NetworkPolicies, if it has any.
pub async fn network_policies(scope: Scope<'_>) -> Result<Option<Bytes>> {
    let namespace = &scope.key.namespace;
    scope.watch(&Query::NetworkPolicies, [WatchKey::new(Kind::NetworkPolicies, namespace, "")]);
    let policies = match scope.context.watched.network_policies.list(namespace).filter(|_| scope.uses_caches)
    {
        Some(policies) => policies,
        None => {
            let policies = scope.client().api::<NetworkPolicy>().list(&ListParams::default()).await?;
            policies.into_iter().map(|policy| (policy.name_any(), policy.spec)).collect()
        }
    };
    if policies.is_empty() {
        return Ok(None);
    }
    compressed::encode(&Policies(policies.into_iter().collect())).await.map(Some)
}

/// Stores a copy of the current run's pod, with all that it refers to. Fails with a condition if a part has gone.
pub async fn snapshot(scope: Scope<'_>, admitted: &Pod) -> Result<PodCapture> {
    let mut copy = PodCopy::of(pod::template(&scope.object.spec), admitted);
    let pull_secret =
        |name: &String| Reference { kind: DataKind::Secret, name: name.clone(), optional: true };
    let mut all = template_references(scope.object);
    all.extend(copy.image_pull_secrets.iter().filter(|name| is_object_name(name)).map(pull_secret));
    let mut checksums = BTreeMap::new();
    let mut bytes = 0;
    let mut reservation = MemoryReservation::default();
    for reference in &all {
        let key = reference.key();
        let Some(data) = data(scope.client(), reference).await? else {
            if reference.optional && !scope.run()?.observed.references.contains_key(&key) {
                continue;
            }
            return Err(gone(&key).into());
        };
        let size = data.entries.values().map(|value| value.0.len()).sum();
        reservation.add(size)?;
        bytes += size;
        if bytes > MAX_COPY_BYTES || all.len() > MAX_REFERENCES {
            return Err(too_much().into());
        }
        checksums.insert(key.clone(), checksum(&data));
        copy.add(key, data);
    }

    let PodIdentity { service_account, cloud_identity, account_clouds, .. } =
        identity(scope, admitted).await?;
    let content = compressed::encode(&copy).await?;
    let applied = scope.record.last_applied_inputs.as_ref().and_then(|inputs| inputs.pod.as_ref());
    let blob = match applied.filter(|applied| applied.blob.sha256 == sha256_hex(&content)) {
        Some(same) => same.blob.clone(),
        None => scope.context.blobs.put_for_record(&content).await?,
    };
    let snapshot = PodSnapshot {
        blob,
        credentials: credentials_checksum(scope.object),
        service_account,
        cloud_identity,
        account_clouds,
    };
    Ok(PodCapture { snapshot, checksums })
}

pub async fn identity(scope: Scope<'_>, pod: &Pod) -> Result<PodIdentity> {
    let name = pod.spec.as_ref().and_then(|spec| spec.service_account_name.clone()).unwrap_or_default();
    // Kubernetes names the account `default` in a pod that was given none.
    let was_given = name != "default" || references::service_account(&scope.object.spec).0 == name;
    let account = service_account(scope, &name, !was_given).await?;
    if was_given && account.is_none() {
        return Err(gone(&service_account_reference(&name)).into());
    }
    let cloud_identity = identity::detect_cloud_identity(pod, account.as_ref());
    let admitted = AdmittedPod { pod, account: account.as_ref() };
    let own_variables = pod::template(&scope.object.spec).spec.and_then(|spec| spec.env).unwrap_or_default();
    Ok(PodIdentity {
        service_account: was_given.then_some(name),
        cloud_identity,
        clouds: admitted.clouds(&[]),
        account_clouds: admitted.clouds(&own_variables),
        missed_injection: admitted.missed_injection(),
    })
}

/// From the watch. The absence of an account that is needed is confirmed by a read.
pub async fn service_account(
    scope: Scope<'_>,
    name: &str,
    may_be_absent: bool,
) -> Result<Option<ObjectMeta>> {
    if !is_object_name(name) {
        return Ok(None);
    }
    let cached = scope.context.watched.service_accounts.get(&scope.key.namespace, name);
    if let Some(account) = cached.filter(|account| scope.uses_caches && (account.is_some() || may_be_absent))
    {
        return Ok(account);
    }
    Ok(scope.client().api::<ServiceAccount>().get_metadata_opt(name).await?.map(|account| account.metadata))
}

/// As in [`PodSnapshot::credentials`].
fn credentials_checksum(object: &Terraform) -> String {
    let template = pod::template(&object.spec);
    let mut spec = template.spec.unwrap_or_default();
    // It follows from the other variables, and stored checksums do not cover it.
    spec.env.iter_mut().for_each(|env| env.retain(|variable| variable.name != pod::POD_VARIABLES));
    checksum(&(
        template.metadata,
        spec.env,
        spec.env_from,
        spec.volumes,
        spec.volume_mounts,
        spec.init_containers,
    ))
}

fn template_references(object: &Terraform) -> Vec<Reference> {
    let template = object.spec.runner_pod_template.as_ref();
    template.and_then(|template| template.spec.as_ref()).map(references::of).unwrap_or_default()
}

async fn data(client: ObjectClient<'_>, reference: &Reference) -> Result<Option<Data>> {
    Ok(fetch::data(client.client, client.namespace_name(), reference.kind, &reference.name).await?)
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

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::testing::object;

    #[test]
    fn the_checksum_of_a_variable_from_the_pod_is_that_of_its_environment_variable() {
        let from = json!({"fieldRef": {"fieldPath": "metadata.name"}});
        let variable = object(json!({"vars": [{"name": "a", "valueFrom": from}]}));
        let env = json!([{"name": "TF_VAR_a", "valueFrom": from}]);
        let environment = object(json!({"runnerPodTemplate": {"spec": {"env": env}}}));
        assert_eq!(credentials_checksum(&variable), credentials_checksum(&environment));
    }
}
