//! Creates a run's pod, with its Secrets and, if needed, its rescue namespace.

use belay_api::names::RUN_LABEL;
use belay_api::{Reason, RunnerPodTemplate, Trigger};
use belay_core::model::api_error::has_reason;
use belay_core::model::naming::{self, service_account_reference};
use belay_core::model::{Error, PodSource, Result, Run};
use belay_core::status::events::ObjectEvent;
use belay_store::api::create_if_absent;
use belay_store::compressed;
use k8s_openapi::api::core::v1::{PersistentVolumeClaim, Pod, Secret, ServiceAccount};
use k8s_openapi::api::networking::v1::NetworkPolicy;
use kube::api::Api;
use tracing::info;

use super::api_for;
use crate::pod::copy::PodCopy;
use crate::pod::rescue::{self, Policies};
use crate::pod::{self, provider_cache, references};
use crate::terraform::reconciler::Scope;
use crate::terraform::{events, pod_references};

/// Returns false while a rescue namespace is not ready for the pod.
pub async fn create(scope: Scope<'_>, created: &mut Option<Box<Pod>>) -> Result<bool> {
    let run = scope.run()?;
    let (mut pod, mut secrets) = match run.pod_source {
        PodSource::Live => (live_pod(scope, run).await?, Vec::new()),
        PodSource::Copy | PodSource::Rescue => copied_pod(scope, run).await?,
    };
    if let Some(image) = &run.pinned_image {
        pod::image::keep_pull_policy(&mut pod, image);
    }
    secrets.push(Secret {
        metadata: pod::owned_by(scope.object, &run.name),
        type_: Some("kubernetes.io/tls".to_owned()),
        immutable: Some(true),
        data: Some(scope.context.authority.runner_files(&run.id).await.map_err(Error::other)?),
        ..Secret::default()
    });
    if run.pod_source == PodSource::Rescue {
        if !prepare_rescue(scope, run).await? {
            return Ok(false);
        }
        let emptied_volumes = rescue::confine(&mut pod, &scope.key.namespace);
        info!(
            namespace = naming::rescue_namespace(&run.id),
            ?emptied_volumes,
            "running in a rescue namespace"
        );
        let all = secrets.iter_mut().map(|secret| &mut secret.metadata).chain([&mut pod.metadata]);
        all.for_each(|metadata| rescue::relocate(metadata, scope.record, run));
    }
    for secret in &secrets {
        create_if_absent(&api_for(scope, run), secret).await?;
    }
    match belay_store::api::create(&api_for(scope, run), &pod).await {
        Err(error) if has_reason(&error, kube::core::response::reason::ALREADY_EXISTS) => {}
        pod => *created = Some(Box::new(pod?)),
    }
    Ok(true)
}

async fn live_pod(scope: Scope<'_>, run: &Run) -> Result<Pod> {
    let (account, is_optional) = references::service_account(&scope.object.spec);
    // The account may have been applied together with the object, and the watch may not have it yet.
    let is_routine = matches!(run.trigger, Trigger::DriftCheck | Trigger::Interval | Trigger::PlanCheck);
    // An account that has gone since the run was created must fail the pod, and not be left out in silence.
    let is_used = !is_optional
        || run.observed.references.contains_key(&service_account_reference(account))
        || pod_references::service_account(scope, account, is_routine).await?.is_some();
    let mut template = pod::template(&scope.object.spec);
    choose_image(scope, run, &mut template);
    if let Some(volume) = provider_cache_volume(scope).await? {
        provider_cache::mount(&mut template, &volume);
    }
    Ok(pod::build(
        scope.object,
        &run.name,
        template,
        is_used.then(|| account.to_owned()),
        &scope.context.options,
    ))
}

/// An earlier image becomes a custom one, and so gets the current runner.
fn choose_image(scope: Scope<'_>, run: &Run, template: &mut RunnerPodTemplate) {
    let image = match &run.pinned_image {
        Some(image) => Some(image.to_string()),
        // A copy of the pod names the image that this attempt is to go without.
        None if scope.record.crashed_run().is_some_and(|crashed_run| crashed_run.image.is_some()) => {
            pod::template(&scope.object.spec).spec.and_then(|spec| spec.image)
        }
        None => return,
    };
    template.spec.get_or_insert_default().image = image;
}

/// A PVC can be mounted only in its own namespace, which is what keeps tenants' caches apart.
async fn provider_cache_volume(scope: Scope<'_>) -> Result<Option<provider_cache::CacheVolume>> {
    let Some(name) = &scope.context.options.provider_cache_claim else { return Ok(None) };
    let Some(claim) = scope.client().api::<PersistentVolumeClaim>().get_opt(name).await? else {
        return Ok(None);
    };
    match provider_cache::CacheVolume::of(&claim, scope.record) {
        Ok(volume) => Ok(Some(volume)),
        Err(why) => {
            let message = format!("This run goes without the provider cache, as the claim {name} {why}.");
            events::publish(scope, &ObjectEvent::warning(Reason::ProviderCacheUnused, message)).await;
            Ok(None)
        }
    }
}

async fn copied_pod(scope: Scope<'_>, run: &Run) -> Result<(Pod, Vec<Secret>)> {
    let snapshot = run.inputs.pod.as_ref().ok_or_else(|| Error::other("the run has no copy of a pod"))?;
    let copy: PodCopy = compressed::load(&scope.context.blobs, &snapshot.blob).await?;
    let exists = |name: &String| run.observed.references.contains_key(&service_account_reference(name));
    let account = snapshot.service_account.clone().filter(exists);
    let mut template = copy.template(&run.name).map_err(Error::other)?;
    choose_image(scope, run, &mut template);
    let mut pod = pod::build(scope.object, &run.name, template, account, &scope.context.options);
    copy.complete(&mut pod, &run.name);
    let mut metadata = pod::owned_by(scope.object, &run.name);
    metadata.labels.get_or_insert_default().insert(RUN_LABEL.to_owned(), run.name.clone());
    Ok((pod, copy.secrets(&run.name, &metadata)))
}

/// Returns whether the namespace is ready for the pod.
async fn prepare_rescue(scope: Scope<'_>, run: &Run) -> Result<bool> {
    let namespace = rescue::namespace(scope.record, run, &scope.client().namespace().await?);
    create_if_absent(&Api::all(scope.context.client.clone()), &namespace).await?;
    let policies = match &scope.record.network_policies {
        Some(blob) => compressed::load(&scope.context.blobs, blob).await?,
        None => Policies::default(),
    };
    for policy in policies.copies() {
        create_if_absent(&api_for::<NetworkPolicy>(scope, run), &policy).await?;
    }
    // The cluster admits no pod until it has made this account, though the pod gets no token of it.
    Ok(api_for::<ServiceAccount>(scope, run).get_metadata_opt("default").await?.is_some())
}
