//! Finds the pods that have the finalizer of a run, for an object whose record has no run.

use belay_api::names::{POD_FINALIZER, TERRAFORM_UID_LABEL};
use belay_core::model::{Error, Record, Result};
use belay_core::protocol::{BusyPod, BusyPods};
use belay_core::run::active::PodState;
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use kube::api::ListParams;
use tokio::time::Instant;

use crate::pod::pod_status;
use crate::terraform::reconciler::Scope;

/// Only the watch can say that there are none without a request. The garbage collector finds what it has missed.
pub async fn list(scope: Scope<'_>) -> Result<Vec<Pod>> {
    let uid = &scope.record.uid;
    let watched = scope.context.watched.pods.list(&scope.key.namespace);
    if watched.is_some_and(|pods| pods.iter().all(|(_, pod)| pod.owner_uid != *uid || pod.running.is_none()))
    {
        return Ok(Vec::new());
    }
    let selector = ListParams::default().labels(&format!("{TERRAFORM_UID_LABEL}={uid}"));
    let mut pods = scope.client().api::<Pod>().list(&selector).await?.items;
    pods.retain(|pod| pod.finalizers().iter().any(|name| name == POD_FINALIZER));
    Ok(pods)
}

/// `missing_since` is when this process first found such a pod without a record.
pub async fn observe(
    scope: Scope<'_>,
    pods: &[Pod],
    has_record: bool,
    missing_since: &mut Option<Instant>,
) -> Result<BusyPods> {
    if has_record || pods.is_empty() {
        *missing_since = None;
    } else if scope
        .context
        .documents
        .load(&scope.record.uid, Record::default)
        .await?
        .resource_version()
        .is_some()
    {
        // Another controller has begun the object's first run.
        return Err(Error::Conflict);
    } else {
        missing_since.get_or_insert_with(Instant::now);
    }
    let now = scope.context.environment.clock.now();
    let describe = |pod: &Pod| {
        let observation = pod_status::observation(Some(pod), now);
        BusyPod {
            name: pod.name_any(),
            is_deleted: observation.is_deleted,
            has_started: matches!(observation.state, PodState::Running | PodState::Ended(_)),
        }
    };
    Ok(BusyPods {
        pods: pods.iter().map(describe).collect(),
        record_missing_for: missing_since.map(|since| since.elapsed()),
    })
}
