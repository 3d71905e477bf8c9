//! Makes a run's pod with all that goes with it, and removes them again.

use std::time::Duration;

use anyhow::{Context, Result};
use belay_api::Reason;
use belay_api::names::{POD_FINALIZER, RUN_LABEL, TERRAFORM_UID_LABEL};
use belay_core::model::naming::{self, service_account_reference};
use belay_core::model::{ConditionError, PodSource, Run, RunResult, Wait, WarmRunner};
use belay_store::api::{NOT_FOUND, create_if_absent, refusal, tolerate};
use belay_store::compressed;
use k8s_openapi::api::core::v1::{Namespace, PersistentVolumeClaim, Pod, Secret, ServiceAccount};
use k8s_openapi::api::networking::v1::NetworkPolicy;
use kube::api::{Api, DeleteParams, ListParams, Patch, PatchParams, Preconditions};
use kube::{Resource, ResourceExt};
use tracing::info;

use super::report::Severity;
use super::{Next, Reconciler};
use crate::pod::copy::PodCopy;
use crate::pod::rescue::{self, Policies};
use crate::pod::{self, provider_cache, references};

/// With no grace at all the Pod would vanish, and a kubelet that was cut off would never learn of the hurry.
const SHORTEST_GRACE: u32 = 1;
/// A released runner exits at once, and a sidecar that ignores SIGTERM must not get the runner's minutes.
const SIDECAR_GRACE: u32 = 5;

impl Reconciler<'_> {
    /// For the namespace that the pod of `run` is in.
    pub(super) fn api_for<K>(&self, run: &Run) -> Api<K>
    where
        K: Resource<Scope = kube::core::NamespaceResourceScope, DynamicType = ()>,
    {
        match run.pod_source {
            PodSource::Rescue => {
                Api::namespaced(self.context.client.clone(), &naming::rescue_namespace(&run.id))
            }
            _ => self.api(),
        }
    }

    pub(super) async fn create_pod(&mut self) -> Result<Next> {
        let run = self.current()?;
        let created = self.try_to_create_pod(&run).await;
        self.open_history(&run).await;
        let Some(cause) = created.as_ref().err().and_then(|error| refusal(error.downcast_ref()?)) else {
            return created;
        };
        let message = format!("The cluster refused the runner's pod: {cause}");
        self.end(RunResult::Failed(ConditionError::new(Reason::RunnerNotStarted, message))).await?;
        Ok(Next::Observe)
    }

    async fn try_to_create_pod(&self, run: &Run) -> Result<Next> {
        let (mut pod, mut secrets) = match run.pod_source {
            PodSource::Live => (self.live_pod(run).await?, Vec::new()),
            PodSource::Copy | PodSource::Rescue => self.copied_pod(run).await?,
        };
        secrets.push(Secret {
            metadata: pod::owned_by(&self.object, &run.name),
            type_: Some("kubernetes.io/tls".to_owned()),
            immutable: Some(true),
            data: Some(self.context.authority.runner_files(&run.id).await?),
            ..Secret::default()
        });
        if run.pod_source == PodSource::Rescue {
            if !self.prepare_rescue(run).await? {
                return Ok(Next::Wait(Wait::Progressing("Deletion in progress")));
            }
            let emptied_volumes = rescue::confine(&mut pod, &self.record.value.namespace);
            info!(
                namespace = naming::rescue_namespace(&run.id),
                ?emptied_volumes,
                "running in a rescue namespace"
            );
            let all = secrets.iter_mut().map(|secret| &mut secret.metadata).chain([&mut pod.metadata]);
            all.for_each(|metadata| rescue::relocate(metadata, &self.record.value, run));
        }
        for secret in &secrets {
            create_if_absent(&self.api_for(run), secret).await?;
        }
        create_if_absent(&self.api_for(run), &pod).await?;
        Ok(Next::Observe)
    }

    async fn live_pod(&self, run: &Run) -> Result<Pod> {
        let (name, optional) = references::service_account(&self.object.spec);
        // One that has gone since the run was decided on must fail the pod, and not be left out in silence.
        let is_used = !optional
            || run.observed.references.contains_key(&service_account_reference(name))
            || self.service_account(name).await?.is_some();
        let mut template = pod::template(&self.object.spec);
        if let Some(claim) = self.provider_cache().await? {
            provider_cache::mount(&mut template, &claim);
        }
        Ok(pod::build(
            &self.object,
            &run.name,
            template,
            is_used.then(|| name.to_owned()),
            &self.context.options,
        ))
    }

    /// A claim can be mounted only in its own namespace, which is what keeps tenants' caches apart.
    async fn provider_cache(&self) -> Result<Option<provider_cache::CacheVolume>> {
        let Some(name) = &self.context.options.provider_cache_claim else { return Ok(None) };
        let Some(claim) = self.api::<PersistentVolumeClaim>().get_opt(name).await? else { return Ok(None) };
        match provider_cache::CacheVolume::of(&claim, &self.record.value) {
            Ok(claim) => return Ok(Some(claim)),
            Err(why) => {
                let message = format!("This run goes without the provider cache, as the claim {name} {why}.");
                self.emit(Severity::Warning, Reason::ProviderCacheUnused, &message).await;
            }
        }
        Ok(None)
    }

    async fn copied_pod(&self, run: &Run) -> Result<(Pod, Vec<Secret>)> {
        let kept = run.inputs.pod.as_ref().context("the run has no copy of a pod")?;
        let copy: PodCopy = compressed::load(&self.context.blobs, &kept.blob).await?;
        let was_there =
            |name: &String| run.observed.references.contains_key(&service_account_reference(name));
        let account = kept.service_account.clone().filter(was_there);
        let mut pod =
            pod::build(&self.object, &run.name, copy.template(&run.name)?, account, &self.context.options);
        copy.complete(&mut pod, &run.name);
        let mut metadata = pod::owned_by(&self.object, &run.name);
        metadata.labels.get_or_insert_default().insert(RUN_LABEL.to_owned(), run.name.clone());
        Ok((pod, copy.secrets(&run.name, &metadata)))
    }

    /// Returns whether the namespace is ready for the pod.
    async fn prepare_rescue(&self, run: &Run) -> Result<bool> {
        let record = &self.record.value;
        let namespace = rescue::namespace(record, run, &self.namespace().await?);
        create_if_absent(&Api::all(self.context.client.clone()), &namespace).await?;
        let policies = match &record.network_policies {
            Some(blob) => compressed::load(&self.context.blobs, blob).await?,
            None => Policies::default(),
        };
        for policy in policies.copies() {
            create_if_absent(&self.api_for::<NetworkPolicy>(run), &policy).await?;
        }
        // The cluster admits no pod until it has made this, though ours gets no token of it.
        Ok(self.api_for::<ServiceAccount>(run).get_metadata_opt("default").await?.is_some())
    }

    pub(super) async fn kill_pod(&self) -> Result<()> {
        let (run, params) = (self.current()?, DeleteParams::default().grace_period(SHORTEST_GRACE));
        Ok(tolerate(NOT_FOUND, self.api_for::<Pod>(&run).delete(run.pod(), &params).await)?)
    }

    /// Removes the run's pod, unless it stays warm or is kept for its log, and any that was kept before.
    pub(super) async fn remove_pods(&mut self, run: &Run) -> Result<Option<WarmRunner>> {
        let warm = self.keep_warm(run).await?;
        if warm.is_none() {
            self.remove_own_pod(run).await?;
            self.remove_belongings(run).await?;
        }
        // A warm runner's first run has seen to the others.
        if warm.is_none() || run.warm.is_none() {
            let ours =
                ListParams::default().labels(&format!("{TERRAFORM_UID_LABEL}={}", self.record.value.uid));
            let names = self.api::<Pod>().list_metadata(&ours).await?.into_iter().map(|pod| pod.name_any());
            for name in names.filter(|name| name != run.pod()) {
                self.confirm_record().await?;
                self.remove_idle_pod(&name).await?;
            }
        }
        Ok(warm)
    }

    async fn remove_own_pod(&mut self, run: &Run) -> Result<()> {
        let released = match self.runner() {
            Ok(runner) => runner.release(Duration::ZERO).await.is_ok_and(|stays| !stays),
            Err(_) => false,
        };
        let pods = self.api_for::<Pod>(run);
        let Some(pod) = pods.get_metadata_opt(run.pod()).await? else { return Ok(()) };
        let grace = match (released, &pod.metadata.deletion_timestamp) {
            // An unreleased runner would wait out its grace period, frozen or holding a result that nobody needs.
            (false, _) => Some(SHORTEST_GRACE),
            // A kubelet does not shorten a wait that it has begun, and a drain would sit it out for a sidecar.
            (true, Some(_)) => Some(0),
            (true, None) => (!self.desired.keeps_runner).then_some(SIDECAR_GRACE),
        };
        let mut params = DeleteParams::default();
        // It may have stayed, and be at work for a later run.
        if !released && run.pod_spec_hash.is_some() {
            self.confirm_record().await?;
            params.preconditions =
                Some(Preconditions { resource_version: pod.resource_version(), uid: None });
        }
        if let Some(grace) = grace {
            tolerate(NOT_FOUND, pods.delete(run.pod(), &params.grace_period(grace)).await)?;
            self.context.discarded_pods.with(|all| all.extend(pod.uid()));
        }
        Ok(tolerate(NOT_FOUND, remove_pod_finalizer(&pods, run.pod()).await)?)
    }

    /// For one that has no run.
    pub(super) async fn remove_idle_pod(&self, name: &str) -> Result<()> {
        let (pods, params) = (self.api::<Pod>(), DeleteParams::default());
        tolerate(NOT_FOUND, remove_pod_finalizer(&pods, name).await)?;
        tolerate(NOT_FOUND, pods.delete(name, &params.clone().grace_period(SIDECAR_GRACE)).await)?;
        // Anyone can give a pod our label, and the name of a Secret that is none of ours.
        let secret = self.api::<Secret>().get_metadata_opt(name).await?;
        if secret.is_some_and(|it| self.owns(&it)) {
            tolerate(NOT_FOUND, self.api::<Secret>().delete(name, &params).await)?;
        }
        Ok(())
    }

    async fn remove_belongings(&self, run: &Run) -> Result<()> {
        let (secrets, params) = (self.api::<Secret>(), DeleteParams::default());
        let mut names = vec![run.pod().to_owned()];
        match run.pod_source {
            PodSource::Live => {}
            PodSource::Copy => {
                let copies = ListParams::default().labels(&format!("{RUN_LABEL}={}", run.name));
                names.extend(secrets.list_metadata(&copies).await?.iter().map(ResourceExt::name_any));
            }
            PodSource::Rescue => {
                let namespaces = Api::<Namespace>::all(self.context.client.clone());
                let name = naming::rescue_namespace(&run.id);
                // Looked for first: a cluster that refused to make it would refuse this too.
                if namespaces.get_metadata_opt(&name).await?.is_some() {
                    tolerate(NOT_FOUND, namespaces.delete(&name, &params).await)?;
                }
            }
        }
        for name in names {
            tolerate(NOT_FOUND, secrets.delete(&name, &params).await)?;
        }
        Ok(())
    }
}

/// A strategic patch, which needs no resource version and so does not race the kubelet's status updates.
pub async fn remove_pod_finalizer(pods: &Api<Pod>, name: &str) -> kube::Result<Pod> {
    let patch = serde_json::json!({ "metadata": { "$deleteFromPrimitiveList/finalizers": [POD_FINALIZER] } });
    pods.patch(name, &PatchParams::default(), &Patch::Strategic(patch)).await
}
