//! Finds a runner's service account that can read Belay's own Secrets, as tofu-controller's can.

use std::time::Duration;

use belay_core::model::NamespacedName;
use k8s_openapi::api::authorization::v1::{ResourceAttributes, SubjectAccessReview, SubjectAccessReviewSpec};
use k8s_openapi::api::core::v1::Pod;
use kube::api::{Api, PostParams};
use kube::{Client, ResourceExt};
use tokio::time::Instant;
use tracing::warn;

use super::reconciler::Scope;

/// For how long an account that was found harmless is not checked again for routine runs.
const CHECK_TTL: Duration = Duration::from_hours(1);

pub fn was_checked(scope: Scope<'_>, pod: &Pod) -> bool {
    let checked = scope.context.checked_accounts.lock();
    account_with_token(pod)
        .is_none_or(|account| checked.get(&account).is_some_and(|at| at.elapsed() < CHECK_TTL))
}

/// The service account of `pod`, if its token is in the pod and opens Belay's own Secrets.
pub async fn overprivileged_account(scope: Scope<'_>, pod: &Pod) -> Option<String> {
    let context = scope.context;
    let account = account_with_token(pod)?;
    context.checked_accounts.lock().retain(|other, at| *other != account && at.elapsed() < CHECK_TTL);
    let ask = |verb| may_use_secrets(&context.client, &account, verb, &context.options.namespace);
    match tokio::join!(ask("get"), ask("list")) {
        (Ok(true), _) | (_, Ok(true)) => return Some(account.name),
        (Ok(false), Ok(false)) => drop(context.checked_accounts.lock().insert(account, Instant::now())),
        (Err(error), _) | (_, Err(error)) => {
            warn!(%error, "cannot ask what the runner's service account may read")
        }
    }
    None
}

fn account_with_token(pod: &Pod) -> Option<NamespacedName> {
    let spec = pod.spec.as_ref().filter(|spec| spec.automount_service_account_token != Some(false))?;
    Some(NamespacedName::new(&pod.namespace()?, spec.service_account_name.as_ref()?))
}

async fn may_use_secrets(
    client: &Client,
    account: &NamespacedName,
    verb: &str,
    namespace: &str,
) -> kube::Result<bool> {
    let groups = [
        "system:authenticated",
        "system:serviceaccounts",
        &format!("system:serviceaccounts:{}", account.namespace),
    ];
    let spec = SubjectAccessReviewSpec {
        user: Some(format!("system:serviceaccount:{}:{}", account.namespace, account.name)),
        groups: Some(groups.map(str::to_owned).into()),
        resource_attributes: Some(ResourceAttributes {
            namespace: Some(namespace.to_owned()),
            resource: Some("secrets".to_owned()),
            verb: Some(verb.to_owned()),
            ..ResourceAttributes::default()
        }),
        ..SubjectAccessReviewSpec::default()
    };
    let review = SubjectAccessReview { spec, ..SubjectAccessReview::default() };
    let review = Api::all(client.clone()).create(&PostParams::default(), &review).await?;
    Ok(review.status.is_some_and(|status| status.allowed))
}
