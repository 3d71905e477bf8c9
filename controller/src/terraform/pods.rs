//! Reads, changes and deletes runner pods.

pub mod busy;
mod create;
mod node;

use std::collections::BTreeMap;

use belay_api::Terraform;
use belay_api::names::{POD_FINALIZER, RUN_LABEL, TERRAFORM_UID_LABEL};
use belay_core::model::api_error::has_reason;
use belay_core::model::naming::{self, sha256_hex};
use belay_core::model::{PodSource, Result, Run, Stage};
use belay_core::object::lock_holder::HolderPod;
use belay_core::object::migration;
use belay_core::protocol::{SHORTEST_GRACE_SECONDS, SIDECAR_GRACE_SECONDS};
use belay_core::run::active::{PodObservation, PodState};
use belay_store::api::{NOT_FOUND, ignore_status};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Event, Namespace, Pod, Secret};
use kube::api::{Api, DeleteParams, ListParams, Patch, PatchParams, Preconditions};
use kube::core::NamespaceResourceScope;
use kube::{Resource, ResourceExt};
use tracing::info;

use super::object::ObjectClient;
use super::reconciler::Scope;
use super::runner;
use crate::cache::watch_cache::CachedPod;
use crate::options::Options;
use crate::pod::{self, pod_status};

pub use self::create::create;

/// Every version of tofu-controller has set one of these on its runners.
const TOFU_CONTROLLER_LABELS: [&str; 2] =
    ["infra.contrib.fluxcd.io/terraform", "tf.weave.works/tls-secret-name"];

/// For the namespace that the pod of `run` is in.
fn api_for<K: Resource<Scope = NamespaceResourceScope, DynamicType = ()>>(
    scope: Scope<'_>,
    run: &Run,
) -> Api<K> {
    Api::namespaced(scope.context.client.clone(), &run.pod_namespace(&scope.key.namespace))
}

/// The pod of the current run. It comes from the watch while the run goes well, so a watch that lags never ends a run.
pub async fn read(scope: Scope<'_>, created: &mut Option<Box<Pod>>) -> Result<Option<Pod>> {
    let run = scope.run()?;
    let watched = scope.context.watched.pods.get(&run.pod_namespace(&scope.key.namespace), run.pod());
    let watched = watched.flatten().and_then(|pod| pod.running);
    created.take_if(|pod| watched.is_some() || pod.name_any() != run.pod());
    let cached = watched.as_deref().or(created.as_deref());
    let now = scope.context.environment.clock.now();
    let is_going_well = |pod: &&Pod| runner::connected(scope).is_ok() || !pod_status::is_slow(pod, now);
    match cached.filter(|_| scope.uses_caches).filter(is_going_well) {
        Some(pod) => Ok(Some(pod.clone())),
        None => Ok(api_for(scope, run).get_opt(run.pod()).await?),
    }
}

pub async fn observe(scope: Scope<'_>, pod: Option<&Pod>, now: Timestamp) -> Result<PodObservation> {
    let mut observation = pod_status::observation(pod, now);
    if observation.looks_released {
        // A node can also lose its containers in a reboot.
        let has_followed = scope.context.sessions.log(scope.key, &scope.run()?.id, |log| log.next > 0);
        observation.looks_released = has_followed != Some(true);
    }
    let Some(pod) = pod.filter(|pod| pod_status::is_slow(pod, now)) else { return Ok(observation) };
    let is_awaited = scope.run()?.stage == Stage::Launching
        && !matches!(observation.state, PodState::Ended(_) | PodState::PendingFatal(_))
        && runner::connected(scope).is_err()
        // A warm runner is older than its run, and is replaced if it does not answer.
        && scope.run()?.warm.is_none();
    if is_awaited && let Some(failure) = node::failure(&scope.context.client, pod).await? {
        observation.state = failure;
    } else if observation.state == PodState::Starting {
        let about_it = ListParams::default().fields(&format!("involvedObject.name={}", pod.name_any()));
        let events = api_for::<Event>(scope, scope.run()?).list(&about_it).await?;
        observation.state = pod_status::explain_slow_start(pod, &events.items);
    }
    Ok(observation)
}

/// The object's pods that are not the current run's, and that are not already on their way out.
pub async fn others(scope: Scope<'_>) -> Result<Vec<String>> {
    let uid = &scope.record.uid;
    let mut names: Vec<String> =
        match scope.context.watched.pods.list(&scope.key.namespace).filter(|_| scope.uses_caches) {
            Some(pods) => {
                let is_left =
                    |pod: &CachedPod| pod.owner_uid == *uid && (pod.running.is_some() || !pod.is_deleted);
                pods.into_iter().filter(|(_, pod)| is_left(pod)).map(|(name, _)| name).collect()
            }
            None => {
                let selector = ListParams::default().labels(&format!("{TERRAFORM_UID_LABEL}={uid}"));
                scope
                    .client()
                    .api::<Pod>()
                    .list_metadata(&selector)
                    .await?
                    .iter()
                    .map(ResourceExt::name_any)
                    .collect()
            }
        };
    let current = scope.run()?.pod();
    names.retain(|name| name != current);
    Ok(names)
}

pub async fn holder_pod(client: ObjectClient<'_>, name: &str) -> Result<Option<HolderPod>> {
    Ok(client.api::<Pod>().get_opt(name).await?.map(|pod| HolderPod {
        created_at: pod.creation_timestamp().map(|at| at.0),
        has_ended: matches!(
            pod.status.and_then(|status| status.phase).as_deref(),
            Some("Succeeded" | "Failed")
        ),
    }))
}

/// It covers the checksums of what the pod refers to, because a container reads its environment only once.
pub fn spec_hash(object: &Terraform, references: &BTreeMap<String, String>, options: &Options) -> String {
    let pod = pod::build(
        object,
        "",
        pod::template(&object.spec),
        object.spec.service_account_name.clone(),
        options,
    );
    sha256_hex(serde_json::json!((pod, references, &options.provider_cache_claim)).to_string())
}

/// Fails with a conflict if the pod has changed since it was observed, as for another run.
pub async fn set_busy(client: ObjectClient<'_>, pod: &Pod, is_busy: bool) -> Result<()> {
    let patch = Patch::Strategic(pod::busy_patch(&client.object.spec, is_busy, pod.resource_version()));
    client.api::<Pod>().patch_metadata(&pod.name_any(), &PatchParams::default(), &patch).await?;
    Ok(())
}

pub async fn kill(scope: Scope<'_>) -> Result<()> {
    let run = scope.run()?;
    let params = DeleteParams::default().grace_period(SHORTEST_GRACE_SECONDS);
    Ok(ignore_status(NOT_FOUND, api_for::<Pod>(scope, run).delete(run.pod(), &params).await)?)
}

pub async fn remove(
    scope: Scope<'_>,
    pod: &Pod,
    grace_seconds: Option<u32>,
    only_if_unchanged: bool,
) -> Result<()> {
    let pods = api_for::<Pod>(scope, scope.run()?);
    if let Some(seconds) = grace_seconds {
        let mut params = DeleteParams::default().grace_period(seconds);
        if only_if_unchanged {
            params.preconditions =
                Some(Preconditions { resource_version: pod.resource_version(), uid: None });
        }
        match pods.delete(&pod.name_any(), &params).await {
            Err(error) if has_reason(&error, NOT_FOUND) => return Ok(()),
            deleted => drop(deleted?),
        }
        scope.context.discarded_pods.lock().extend(pod.uid());
    }
    Ok(ignore_status(NOT_FOUND, remove_pod_finalizer(&pods, &pod.name_any()).await)?)
}

pub async fn delete_secrets(scope: Scope<'_>) -> Result<()> {
    let run = scope.run()?;
    let secrets = scope.client().api::<Secret>();
    let params = DeleteParams::default();
    let mut names = vec![run.pod().to_owned()];
    match run.pod_source {
        PodSource::Live => {}
        PodSource::Copy => {
            let copies = ListParams::default().labels(&format!("{RUN_LABEL}={}", run.name));
            names.extend(secrets.list_metadata(&copies).await?.iter().map(ResourceExt::name_any));
        }
        PodSource::Rescue => {
            let namespaces = Api::<Namespace>::all(scope.context.client.clone());
            let name = naming::rescue_namespace(&run.id);
            // A cluster that refused to create it would refuse to delete it too.
            if namespaces.get_metadata_opt(&name).await?.is_some() {
                ignore_status(NOT_FOUND, namespaces.delete(&name, &params).await)?;
            }
        }
    }
    for name in names {
        ignore_status(NOT_FOUND, secrets.delete(&name, &params).await)?;
    }
    Ok(())
}

pub async fn delete_idle(client: ObjectClient<'_>, name: &str) -> Result<()> {
    info!(pod = name, "deleting a pod that has no run");
    let pods = client.api::<Pod>();
    ignore_status(
        NOT_FOUND,
        pods.delete(name, &DeleteParams::default().grace_period(SIDECAR_GRACE_SECONDS)).await,
    )?;
    // The finalizer goes last, because a pod whose removal is cut short is found again by it.
    ignore_status(NOT_FOUND, remove_pod_finalizer(&pods, name).await)?;
    // Anyone can give a pod Belay's label, and the name of a Secret that is not Belay's.
    let secrets = client.api::<Secret>();
    if secrets.get_metadata_opt(name).await?.is_some_and(|secret| client.owns(&secret)) {
        ignore_status(NOT_FOUND, secrets.delete(name, &DeleteParams::default()).await)?;
    }
    Ok(())
}

pub async fn delete_tofu_controller_pod(client: ObjectClient<'_>) -> Result<()> {
    let pods = client.api::<Pod>();
    let name = migration::old_runner(&client.object.name_any());
    let found = pods.get_metadata_opt(&name).await?;
    if found.is_some_and(|pod| TOFU_CONTROLLER_LABELS.iter().any(|label| pod.labels().contains_key(*label))) {
        ignore_status(NOT_FOUND, pods.delete(&name, &DeleteParams::default()).await)?;
        info!(pod = name, "removed tofu-controller's runner");
    }
    Ok(())
}

/// A strategic patch, which needs no resource version and so does not race the kubelet's status updates.
pub async fn remove_pod_finalizer(pods: &Api<Pod>, name: &str) -> kube::Result<Pod> {
    let patch = serde_json::json!({ "metadata": { "$deleteFromPrimitiveList/finalizers": [POD_FINALIZER] } });
    pods.patch(name, &PatchParams::default(), &Patch::Strategic(patch)).await
}
