//! What tofu-controller leaves behind: its pod, and a service account that can read every Secret.

use anyhow::Result;
use belay_core::object::migration;
use belay_store::api::{NOT_FOUND, tolerate};
use k8s_openapi::api::authorization::v1::{ResourceAttributes, SubjectAccessReview, SubjectAccessReviewSpec};
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use kube::api::{Api, DeleteParams, PostParams};
use tracing::{info, warn};

use super::Reconciler;

/// Every version has set one of these on its runners.
const OLD_RUNNER_LABELS: [&str; 2] = ["infra.contrib.fluxcd.io/terraform", "tf.weave.works/tls-secret-name"];

impl Reconciler<'_> {
    /// For when a run has had the lock, so that this pod is not applying, or the object goes. It would idle for ever.
    pub(super) async fn remove_old_runner(&self) -> Result<()> {
        let (pods, name) = (self.api::<Pod>(), migration::old_runner(&self.key.name));
        let found = pods.get_metadata_opt(&name).await?;
        if found.is_some_and(|pod| OLD_RUNNER_LABELS.iter().any(|label| pod.labels().contains_key(*label))) {
            tolerate(NOT_FOUND, pods.delete(&name, &DeleteParams::default()).await)?;
            info!(pod = name, "removed tofu-controller's runner");
        }
        Ok(())
    }

    /// The service account of `pod`, if its token is in the pod and opens Belay's own Secrets.
    pub(super) async fn overprivileged_account(&self, pod: &Pod) -> Option<String> {
        let spec = pod.spec.as_ref().filter(|spec| spec.automount_service_account_token != Some(false))?;
        let (namespace, account) = (pod.namespace()?, spec.service_account_name.as_ref()?);
        let groups = [
            "system:authenticated",
            "system:serviceaccounts",
            &format!("system:serviceaccounts:{namespace}"),
        ];
        for verb in ["get", "list"] {
            let spec = SubjectAccessReviewSpec {
                user: Some(format!("system:serviceaccount:{namespace}:{account}")),
                groups: Some(groups.map(str::to_owned).into()),
                resource_attributes: Some(ResourceAttributes {
                    namespace: Some(self.context.options.namespace.clone()),
                    resource: Some("secrets".to_owned()),
                    verb: Some(verb.to_owned()),
                    ..ResourceAttributes::default()
                }),
                ..SubjectAccessReviewSpec::default()
            };
            let review = SubjectAccessReview { spec, ..SubjectAccessReview::default() };
            match Api::all(self.context.client.clone()).create(&PostParams::default(), &review).await {
                Ok(review) if review.status.as_ref().is_some_and(|status| status.allowed) => {
                    return Some(account.clone());
                }
                Ok(_) => {}
                Err(error) => warn!(%error, "cannot ask what the runner's service account may read"),
            }
        }
        None
    }
}
