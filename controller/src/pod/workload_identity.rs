//! The workload identities that clouds give a pod through its service account, and whether the pod has got them.

use std::collections::BTreeSet;

use belay_api::names::RUNNER_CONTAINER;
use belay_core::run::identity::MissedInjection;
use k8s_openapi::api::core::v1::{EnvVar, Pod};
use kube::ResourceExt;
use kube::api::ObjectMeta;

const AWS_ROLE: MissedInjection =
    MissedInjection { key: "eks.amazonaws.com/role-arn", variable: "AWS_WEB_IDENTITY_TOKEN_FILE" };
/// EKS Pod Identity. It has no annotation, and the webhook prefers it to one.
const AWS_POD_IDENTITY: &str = "AWS_CONTAINER_CREDENTIALS_FULL_URI";
const AWS_SKIPPED_CONTAINERS: &str = "eks.amazonaws.com/skip-containers";
/// A label of the pod, so an edit of the template can remove this identity.
const AZURE: MissedInjection =
    MissedInjection { key: "azure.workload.identity/use", variable: "AZURE_FEDERATED_TOKEN_FILE" };
const AZURE_SKIPPED_CONTAINERS: &str = "azure.workload.identity/skip-containers";
/// The variables that a webhook injects because of the service account, by cloud.
const VARIABLES: [(&str, &str); 3] = [
    ("AWS", AWS_ROLE.variable),
    ("AWS", AWS_POD_IDENTITY),
    ("Alibaba Cloud", "ALIBABA_CLOUD_OIDC_TOKEN_FILE"),
];
/// The annotations of a service account that need no change to the pod, by cloud.
const ANNOTATIONS: [(&str, &str); 2] = [
    ("Google Cloud", "iam.gke.io/gcp-service-account"),
    ("Google Cloud", "iam.gke.io/return-principal-id-as-email"),
];

/// A pod as the cluster admitted it, with its service account.
#[derive(Clone, Copy)]
pub struct AdmittedPod<'a> {
    pub pod: &'a Pod,
    pub account: Option<&'a ObjectMeta>,
}

impl AdmittedPod<'_> {
    /// The clouds in which the pod has an identity, apart from those that it has by the variables in `ignored`.
    pub fn clouds(self, ignored: &[EnvVar]) -> BTreeSet<String> {
        let is_injected = |name: &str| self.has_variable(name) && ignored.iter().all(|own| own.name != name);
        let by_variable = VARIABLES.into_iter().filter(|(_, name)| is_injected(name));
        let by_annotation = ANNOTATIONS.into_iter().filter(|(_, key)| self.account_has(key));
        by_variable.chain(by_annotation).map(|(cloud, _)| cloud.to_owned()).collect()
    }

    pub fn missed_injection(self) -> Option<MissedInjection> {
        let wants_aws = self.account_has(AWS_ROLE.key)
            && !self.has_variable(AWS_POD_IDENTITY)
            && !self.skips_runner(AWS_SKIPPED_CONTAINERS);
        let wants_azure = self.pod.labels().get(AZURE.key).is_some_and(|value| value == "true")
            && !self.skips_runner(AZURE_SKIPPED_CONTAINERS);
        let wanted = [wants_aws.then_some(AWS_ROLE), wants_azure.then_some(AZURE)];
        wanted.into_iter().flatten().find(|wanted| !self.has_variable(wanted.variable))
    }

    fn has_variable(self, name: &str) -> bool {
        let containers = self.pod.spec.iter().flat_map(|spec| &spec.containers);
        let runner = containers.filter(|container| container.name == RUNNER_CONTAINER);
        runner.flat_map(|runner| runner.env.iter().flatten()).any(|variable| variable.name == name)
    }

    fn account_has(self, annotation: &str) -> bool {
        let value = self.account.and_then(|account| account.annotations.as_ref()?.get(annotation));
        value.is_some_and(|value| !value.is_empty())
    }

    /// AWS separates the names by commas, and Azure by semicolons.
    fn skips_runner(self, annotation: &str) -> bool {
        let names = self.pod.annotations().get(annotation);
        names.is_some_and(|names| names.split([',', ';']).any(|name| name.trim() == RUNNER_CONTAINER))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn pod(metadata: Value, variables: &[&str]) -> Pod {
        let env: Vec<_> = variables.iter().map(|name| json!({"name": name})).collect();
        let runner = json!({"name": RUNNER_CONTAINER, "env": env});
        serde_json::from_value(json!({"metadata": metadata, "spec": {"containers": [runner]}})).unwrap()
    }

    #[test]
    fn a_role_needs_a_token_of_either_kind_unless_the_runner_is_skipped() {
        let account = serde_json::from_value(json!({"annotations": {AWS_ROLE.key: "arn"}})).unwrap();
        let missed = |pod: Pod| AdmittedPod { pod: &pod, account: Some(&account) }.missed_injection();
        let skipping = |names| json!({"annotations": {AWS_SKIPPED_CONTAINERS: names}});
        assert_eq!(missed(pod(skipping("sidecar"), &[])), Some(AWS_ROLE));
        assert_eq!(missed(pod(skipping("sidecar, tf-runner"), &[])), None);
        assert_eq!(missed(pod(json!({}), &[AWS_ROLE.variable])), None);
        assert_eq!(missed(pod(json!({}), &[AWS_POD_IDENTITY])), None);
    }

    #[test]
    fn azures_label_needs_its_token() {
        let missed = |value, variables: &[&str]| {
            let pod = pod(json!({"labels": {AZURE.key: value}}), variables);
            AdmittedPod { pod: &pod, account: None }.missed_injection()
        };
        assert_eq!(missed("true", &[]), Some(AZURE));
        assert_eq!([missed("true", &[AZURE.variable]), missed("false", &[])], [None, None]);
    }

    #[test]
    fn a_variable_from_the_template_is_not_the_accounts_identity() {
        let pod = pod(json!({}), &[AWS_ROLE.variable]);
        let admitted = AdmittedPod { pod: &pod, account: None };
        let own = EnvVar { name: AWS_ROLE.variable.to_owned(), ..EnvVar::default() };
        assert_eq!(admitted.clouds(&[]), BTreeSet::from(["AWS".to_owned()]));
        assert_eq!(admitted.clouds(&[own]), BTreeSet::new());
    }
}
