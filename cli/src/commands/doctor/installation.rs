//! Checks that Belay is installed correctly.

use serde_json::Value;

use super::{CheckResult, Level, full_name};
use crate::cluster::{items, text};
use crate::commands::version::version_of;
use crate::object::Object;

const APPLY_CRDS: &str = "Apply deploy/chart/crds with `kubectl apply --server-side --force-conflicts`.";

pub fn is_belay(deployment: &Value) -> bool {
    text(deployment, "/metadata/labels/app.kubernetes.io~1name") == "belay"
}

pub fn crds(crds: &[Value]) -> Vec<CheckResult> {
    let check = |(plural, newest_field): (&str, &str)| {
        let Some(crd) = crds.iter().find(|crd| text(crd, "/spec/names/plural") == plural) else {
            return Some(format!("The CRD of {plural} is missing. {APPLY_CRDS}"));
        };
        let has = |field: &str| {
            let pointer = format!("/schema/openAPIV3Schema/properties/{field}");
            items(crd, "/spec/versions").iter().any(|version| version.pointer(&pointer).is_some())
        };
        if plural == "terraforms" && !has("spec/properties/module") {
            return Some(format!(
                "The CRD of {plural} is tofu-controller's, which drops Belay's fields. {APPLY_CRDS}"
            ));
        }
        if !has(newest_field) {
            return Some(format!("The CRD of {plural} is of an older release. {APPLY_CRDS}"));
        }
        None
    };
    let wanted = [("terraforms", "status/properties/answers"), ("terraformruns", "status/properties/pod")];
    wanted.into_iter().filter_map(check).map(|detail| (Level::Problem, detail)).collect()
}

pub fn controller(deployments: &[Value]) -> Vec<CheckResult> {
    let check = |deployment: &Value| {
        let name = full_name(deployment);
        let version = version_of(deployment);
        match deployment.pointer("/status/availableReplicas").and_then(Value::as_i64).unwrap_or_default() {
            0 => (
                Level::Problem,
                format!("The Deployment {name} has no pod that is ready. Look at its pods and Events."),
            ),
            _ if version != env!("CARGO_PKG_VERSION") => (
                Level::Warning,
                format!(
                    "{name} is {version}, and this CLI {}. Use the same release.",
                    env!("CARGO_PKG_VERSION")
                ),
            ),
            _ => (Level::Ok, format!("{name} is {version}.")),
        }
    };
    let found: Vec<_> = deployments.iter().filter(|it| is_belay(it)).map(check).collect();
    if found.is_empty() {
        vec![(Level::Problem, "No Deployment of Belay exists. Install the chart.".to_owned())]
    } else {
        found
    }
}

pub fn objects_in_system_namespace(objects: &[Value]) -> Vec<CheckResult> {
    let refuse = |object| {
        format!(
            "{} is refused there. Install Belay in a namespace of its own, or move the object and its state.",
            full_name(object)
        )
    };
    objects.iter().map(|object| (Level::Problem, refuse(object))).collect()
}

pub fn accounts(objects: &[Object], accounts: &[Value]) -> Vec<CheckResult> {
    let check = |object: &Object| {
        let name = Some(object.text("/spec/serviceAccountName")).filter(|name| !name.is_empty());
        let wanted = format!("{}/{}", object.namespace, name.unwrap_or("tf-runner"));
        let object = object.full_name();
        match accounts.iter().find(|account| full_name(account) == wanted) {
            None if name.is_none() => None,
            None => Some((
                Level::Problem,
                format!(
                    "{object} needs the service account {wanted}. Create it, or unset serviceAccountName."
                ),
            )),
            Some(account) => super::migration::tofu_controller_release(account).map(|release| {
                (
                    Level::Warning,
                    format!(
                        "{object} runs as {wanted}, which is deleted with the Helm release {release}. {}",
                        super::migration::KEEP
                    ),
                )
            }),
        }
    };
    objects.iter().filter_map(check).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::object::tests::object;

    #[test]
    fn the_shipped_crds_pass_and_a_missing_one_or_tofu_controllers_fails() {
        let shipped = [
            include_str!("../../../../deploy/chart/crds/terraforms.infra.contrib.fluxcd.io.yaml"),
            include_str!("../../../../deploy/chart/crds/terraformruns.belay.dev.yaml"),
        ];
        assert_eq!(crds(&shipped.map(|yaml| serde_saphyr::from_str(yaml).unwrap())), []);
        let found = crds(&[json!({"spec": {"names": {"plural": "terraforms"}, "versions": [{}]}})]);
        assert!(found[0].1.contains("tofu-controller's") && found[1].1.contains("terraformruns is missing"));
    }

    #[test]
    fn a_service_account_that_is_missing_or_owned_by_tofu_controllers_release_is_reported() {
        let running_as = |name: &str| [object(json!({"serviceAccountName": name}), "True", "", &[])];
        assert_eq!(accounts(&running_as("tf-runner"), &[])[0].0, Level::Problem);
        assert_eq!(accounts(&running_as(""), &[]), []);
        let metadata = json!({"namespace": "team", "name": "tf-runner", "annotations": {"meta.helm.sh/release-name": "tofu-controller"}});
        assert_eq!(accounts(&running_as(""), &[json!({"metadata": metadata})])[0].0, Level::Warning);
    }
}
