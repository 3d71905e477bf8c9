//! Checks for problems in a migration from tofu-controller.

use std::collections::BTreeSet;

use belay_api::Reason;
use belay_api::names::{CONFIRM_DESTROY_ANNOTATION, TERRAFORM_UID_LABEL, condition};
use serde_json::Value;

use super::{CheckResult, Level, full_name};
use crate::cluster::{items, text};
use crate::object::{Object, State};
use crate::output::summarize;

pub const KEEP: &str = "Annotate it with helm.sh/resource-policy=keep before you uninstall that release.";

fn names_tofu_controller(name: &str) -> bool {
    name.contains("tofu-controller") || name.contains("tf-controller")
}

/// The Helm release whose uninstall would delete the item.
fn release(item: &Value) -> Option<&str> {
    let has_keep_policy = text(item, "/metadata/annotations/helm.sh~1resource-policy") == "keep";
    Some(text(item, "/metadata/annotations/meta.helm.sh~1release-name"))
        .filter(|name| !name.is_empty() && !has_keep_policy)
}

pub fn tofu_controller_release(item: &Value) -> Option<&str> {
    release(item).filter(|name| {
        names_tofu_controller(name) || names_tofu_controller(text(item, "/metadata/labels/helm.sh~1chart"))
    })
}

pub fn running_tofu_controller(deployments: &[Value]) -> Vec<CheckResult> {
    let is_running = |it: &&Value| {
        ["/spec/replicas", "/status/replicas"]
            .iter()
            .any(|count| it.pointer(count).and_then(Value::as_i64) > Some(0))
    };
    let is_tofu_controller = |it: &&Value| {
        let image = |container| text(container, "/image").rsplit('/').next().unwrap_or_default();
        items(it, "/spec/template/spec/containers")
            .iter()
            .any(|container| names_tofu_controller(image(container)))
    };
    let warn = |it| {
        format!(
            "The Deployment {} runs, and would apply the same objects. Let its runs end, and scale it to 0.",
            full_name(it)
        )
    };
    deployments
        .iter()
        .filter(is_running)
        .filter(is_tofu_controller)
        .map(|it| (Level::Problem, warn(it)))
        .collect()
}

pub fn helm_owned_crds(crds: &[Value]) -> Vec<CheckResult> {
    let check = |crd: &Value| {
        let name = text(crd, "/metadata/name");
        let detail =
            format!("{name} and all its objects are deleted with the Helm release {}. {KEEP}", release(crd)?);
        Some((Level::Problem, detail))
    };
    crds.iter().filter_map(check).collect()
}

/// `access` has the cluster's roles and bindings, and those of Belay's namespace.
pub fn bindings(access: &[Value], objects: &[Object]) -> Vec<CheckResult> {
    let account_of = |it: &Object| format!("{}/{}", it.namespace, it.text("/spec/serviceAccountName"));
    let accounts: BTreeSet<_> = objects.iter().map(account_of).collect();
    let runner = |subject: &Value| match (text(subject, "/kind"), text(subject, "/name")) {
        ("ServiceAccount", name) => Some(format!("{}/{name}", text(subject, "/namespace")))
            .filter(|full| name == "tf-runner" || accounts.contains(full)),
        ("Group", name) => {
            let of_objects = |namespace| objects.iter().any(|it| it.namespace == namespace);
            let holds_runners = ["system:serviceaccounts", "system:authenticated"].contains(&name)
                || name.strip_prefix("system:serviceaccounts:").is_some_and(of_objects);
            holds_runners.then(|| format!("the group {name}"))
        }
        _ => None,
    };
    let check = |binding: &Value| {
        let resource = format!("{}s", text(binding, "/roleRef/kind").to_lowercase());
        let is_its_role = |role: &&Value| {
            text(role, "/resource") == resource
                && text(role, "/metadata/name") == text(binding, "/roleRef/name")
        };
        let runners: Vec<_> = items(binding, "/subjects").iter().filter_map(runner).collect();
        (!runners.is_empty() && access.iter().find(is_its_role).is_some_and(reads_secrets)).then(|| {
            let kind = text(binding, "/resource").trim_end_matches('s');
            let name = text(binding, "/metadata/name");
            let detail = format!("The {kind} {name} lets {} read Belay's keys and every state. Remove it: runners need no rights.", runners.join(", "));
            (Level::Problem, detail)
        })
    };
    access.iter().filter_map(check).collect()
}

fn reads_secrets(role: &Value) -> bool {
    items(role, "/rules").iter().any(|rule| {
        let has = |field, wanted: &[&str]| {
            items(rule, field).iter().filter_map(Value::as_str).any(|it| it == "*" || wanted.contains(&it))
        };
        has("/apiGroups", &[""])
            && has("/resources", &["secrets"])
            && has("/verbs", &["get", "list", "watch"])
            && items(rule, "/resourceNames").is_empty()
    })
}

pub fn tofu_controller_pods(pods: &[Value]) -> Vec<CheckResult> {
    let is_left = |pod: &&Value| {
        text(pod, "/metadata/name").ends_with("-tf-runner")
            && pod.pointer("/metadata/labels").and_then(|it| it.get(TERRAFORM_UID_LABEL)).is_none()
    };
    let warn = |pod| {
        format!(
            "The pod {} may still be applying. Delete it once its log shows that it is idle.",
            full_name(pod)
        )
    };
    pods.iter().filter(is_left).map(|pod| (Level::Warning, warn(pod))).collect()
}

pub fn locks(leases: &[Value]) -> Vec<CheckResult> {
    let check = |lease: &Value| {
        let info: Value =
            serde_json::from_str(text(lease, "/metadata/annotations/app.terraform.io~1lock-info"))
                .unwrap_or_default();
        let who = Some(text(&info, "/Who")).filter(|who| !who.is_empty()).unwrap_or("someone");
        (!text(lease, "/spec/holderIdentity").is_empty() && !who.starts_with("belay@")).then(|| {
            (
                Level::Warning,
                format!(
                    "{who} holds {}. Belay waits for it; `belay force-unlock` frees it.",
                    full_name(lease)
                ),
            )
        })
    };
    leases.iter().filter_map(check).collect()
}

pub fn destroys(objects: &[Object]) -> Vec<CheckResult> {
    let needs_confirmation = |it: &&Object| {
        let has_user_backend = it.is_set("/spec/backendConfig/disable")
            || it.raw.pointer("/spec/cloud").is_some_and(|it| !it.is_null());
        it.destroys_on_deletion() && has_user_backend && it.annotation(CONFIRM_DESTROY_ANNOTATION).is_none()
    };
    let warn = |it: &Object| {
        format!(
            "Deleting {} destroys its resources, which tofu-controller may not have. Unset destroyResourcesOnDeletion, or \
             annotate it with {CONFIRM_DESTROY_ANNOTATION}=true.",
            it.full_name()
        )
    };
    objects.iter().filter(needs_confirmation).map(|it| (Level::Warning, warn(it))).collect()
}

/// tofu-controller's CRD stores `upgradeOnInit: true` in every object that does not set it.
pub fn ignored_lock_files(objects: &[Object]) -> Vec<CheckResult> {
    let check = |object: &Object| {
        let has_planned = object.status.last_run.is_some() && object.status.last_plan_at.is_some();
        let finding = match object.condition(condition::LOCK_FILE_IGNORED) {
            Some(_) => (Level::Warning, "ignores its dependency lock file"),
            None if !has_planned => (
                Level::Skipped,
                "would ignore a dependency lock file, and its first run shows whether it has one",
            ),
            None => return None,
        };
        let advice =
            "To use the lock file, update it with `init -upgrade`, and then set upgradeOnInit: false.";
        Some((
            finding.0,
            format!("{} has upgradeOnInit: true, so it {}. {advice}", object.full_name(), finding.1),
        ))
    };
    objects.iter().filter(|object| object.is_set("/spec/upgradeOnInit")).filter_map(check).collect()
}

pub fn objects(objects: &[Object]) -> Vec<CheckResult> {
    let mut results = Vec::new();
    for object in objects {
        let mut note =
            |level, detail: String| results.push((level, format!("{}: {detail}", object.full_name())));
        let is_refused = [Reason::UnsupportedField, Reason::AccessDenied, Reason::InvalidSpec]
            .iter()
            .any(|it| object.has_reason(*it));
        match object.state() {
            State::Stalled if is_refused => note(Level::Problem, summarize(object.message(), 300)),
            State::Stalled => {
                note(Level::Warning, format!("{}. See `{}`.", object.reason(), object.command("status")))
            }
            _ => {}
        }
        if object.text("/spec/tfstate/forceUnlock") == "auto" {
            note(
                Level::Warning,
                "forceUnlock: auto frees only the locks of Belay's own crashed runs.".to_owned(),
            );
        }
        if let Some(flag) = object.condition(condition::RUNNER_OVERPRIVILEGED) {
            note(Level::Problem, summarize(&flag.message, 300));
        }
        if object.pending_plan().is_some()
            && object.pending_changes().is_none()
            && object.status.last_run.is_none()
        {
            note(
                Level::Warning,
                "Its pending plan is tofu-controller's. Belay plans again, under a new id.".to_owned(),
            );
        }
    }
    results
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::object::tests::object;

    #[test]
    fn tofu_controller_is_reported_until_its_last_pod_is_deleted() {
        let deployment = |image: &str, wanted: i64, present: i64| json!({"spec": {"replicas": wanted, "template": {"spec": {"containers": [{"image": image}]}}}, "status": {"replicas": present}});
        let found =
            |image, wanted, present| running_tofu_controller(&[deployment(image, wanted, present)]).len();
        let image = "example.test/flux-iac/tofu-controller:v0.16.0";
        assert_eq!([found(image, 1, 0), found(image, 0, 1), found(image, 0, 0)], [1, 1, 0]);
        assert_eq!(found("example.test/tofu-controller/other:1", 1, 1), 0);
    }

    #[test]
    fn a_crd_is_safe_from_helm_only_with_the_keep_policy() {
        let crd = |policy: &str| json!({"metadata": {"annotations": {"meta.helm.sh/release-name": "old", "helm.sh/resource-policy": policy}}});
        assert_eq!([crd(""), crd("keep"), json!({})].map(|crd| helm_owned_crds(&[crd]).len()), [1, 0, 0]);
    }

    #[test]
    fn a_binding_is_reported_if_it_gives_a_runner_every_secret() {
        let objects = [object(json!({"serviceAccountName": "deployer"}), "True", "", &[])];
        let found = |rule: Value, subject: Value| {
            let role = json!({"resource": "clusterroles", "metadata": {"name": "role"}, "rules": [rule]});
            let binding = json!({"resource": "clusterrolebindings", "roleRef": {"kind": "ClusterRole", "name": "role"}, "subjects": [subject]});
            bindings(&[role, binding], &objects).len()
        };
        let all = || json!({"apiGroups": ["*"], "resources": ["secrets"], "verbs": ["list"]});
        let account = |name: &str| json!({"kind": "ServiceAccount", "namespace": "team", "name": name});
        assert_eq!(["tf-runner", "deployer", "other"].map(|name| found(all(), account(name))), [1, 1, 0]);
        assert_eq!(found(all(), json!({"kind": "Group", "name": "system:serviceaccounts:team"})), 1);
        let one =
            json!({"apiGroups": [""], "resources": ["secrets"], "verbs": ["get"], "resourceNames": ["x"]});
        assert_eq!(found(one, account("tf-runner")), 0);
    }

    #[test]
    fn an_object_that_upgrades_past_its_lock_file_is_named() {
        let levels = |spec: Value, conditions: &[&str], has_run: bool| {
            let mut object = object(spec, "True", "", conditions);
            object.status.last_run = has_run.then(|| "app-1".to_owned());
            object.status.last_plan_at =
                Some(k8s_openapi::apimachinery::pkg::apis::meta::v1::Time(jiff::Timestamp::UNIX_EPOCH));
            ignored_lock_files(&[object]).into_iter().map(|(level, _)| level).collect::<Vec<_>>()
        };
        let upgrades = || json!({"upgradeOnInit": true});
        assert_eq!(levels(upgrades(), &[condition::LOCK_FILE_IGNORED], true), [Level::Warning]);
        assert_eq!(levels(upgrades(), &[], false), [Level::Skipped]);
        assert_eq!([levels(upgrades(), &[], true), levels(json!({}), &[], false)], [[], []]);
    }

    #[test]
    fn a_destroy_on_a_user_backend_is_reported_until_it_is_confirmed() {
        let spec = json!({"destroyResourcesOnDeletion": true, "backendConfig": {"disable": true}});
        let mut objects = [object(spec, "True", "", &[])];
        assert_eq!(destroys(&objects).len(), 1);
        objects[0].raw["metadata"]["annotations"] = json!({CONFIRM_DESTROY_ANNOTATION: "true"});
        assert_eq!(destroys(&objects), []);
    }
}
