//! Everyday commands of the `belay` binary.

use belay_tests::api::{self, Kind, name_of, text};
use belay_tests::cli::{Belay, has};
use belay_tests::fake_cloud::{GATED, GATED_FILES, ONE_FILE};
use belay_tests::{Engine, TestNamespace, faults};
use serde_json::{Value, json};

const RBAC: &str = "rbac.authorization.k8s.io";

fn check<'a>(report: &'a Value, name: &str) -> &'a Value {
    report.as_array().unwrap().iter().find(|check| check["name"] == name).unwrap()
}

#[tokio::test]
async fn a_user_of_one_namespace_reviews_approves_inspects_and_deletes() {
    let ns = TestNamespace::new().await;
    let belay = Belay::as_tenant(&ns).await;
    has(&belay.exits(3, "status app").await, &["no Terraform object app"]);
    belay.exits(4, "get -A").await;
    let watch = belay.spawn("get -w");
    watch.prints("NAME").await;

    ns.api.create(api::SECRET, "vars", json!({"stringData": {"word": "canary-secret"}})).await;
    let code = format!(
        "{ONE_FILE}variable \"word\" {{}}\nresource \"terraform_data\" \"it\" {{ input = var.word }}"
    );
    let manual = json!({"approvePlan": null, "destroyResourcesOnDeletion": true, "varsFrom": [{"kind": "Secret", "name": "vars"}]});
    ns.create("app", Engine::Tofu, &code, manual).await;
    watch.prints("+3 ~0 -0").await;
    has(&belay.ok("get").await, &["app", "Planned", "TerraformPlannedWithChanges", "+3 ~0 -0"]);
    has(&belay.exits(7, "status app").await, &["Pending:", "Created", "belay approve app"]);
    let plan = belay.ok("show plan app").await;
    has(&plan, &["+ resource \"local_file\" \"it\"", "(redacted)", "Plan: 3 to add"]);
    assert!(!plan.contains("canary-secret"));

    let pending = async || text(&belay.json("get app -o json").await["status"]["plan"]["pending"]);
    let first = pending().await;
    has(&belay.ok("replan app").await, &["==> Planning", "+ resource \"local_file\""]);
    let id = pending().await;
    has(&belay.exits(1, &format!("approve app --yes --plan {first}")).await, &["the pending plan is", &id]);
    has(&belay.exits(2, "approve app").await, &["Plan: 3 to add", "--yes"]);
    let manifest = tempfile::NamedTempFile::new().unwrap();
    let yaml = |approval: &str| {
        format!("kind: Terraform # ours\nmetadata: {{name: app}}\nspec:\n  approvePlan: '{approval}' # why\n")
    };
    std::fs::write(&manifest, yaml("")).unwrap();
    belay.ok(&format!("approve app -f {}", manifest.path().display())).await;
    assert_eq!(std::fs::read_to_string(&manifest).unwrap(), yaml(&id));
    assert!(ns.fake_cloud.files().is_empty());

    has(
        &belay.ok("approve app --yes --wait").await,
        &["Approved", "local_file.it: Creation complete", "Ready"],
    );
    assert_eq!(ns.fake_cloud.texts(), ["first"]);
    has(
        &belay.ok("runs app").await,
        &["Approval", "Succeeded", "+3 ~0 -0", "TerraformPlannedWithChanges", "Created"],
    );
    assert_eq!(belay.json("show plan app -o json").await["plan"]["id"], id);
    has(&belay.ok("status app -o yaml").await, &["state: Ready"]);

    let report = belay.json("doctor -o json").await;
    assert_eq!(check(&report, "A runner can be reached")["level"], "ok");
    has(
        &check(&report, "tofu-controller is stopped")["details"].to_string(),
        &["You lack the right to list deployments"],
    );
    has(&belay.ok("version").await, &["client: 0.", "controller: not known"]);

    belay.ok("suspend app").await;
    has(&belay.exits(1, "reconcile app").await, &["belay resume app"]);
    has(&belay.ok("break-glass app -- tofu state list").await, &["local_file.it"]);
    belay.exits(1, "abandon app --yes").await;
    belay.exits(2, "delete app").await;
    has(
        &belay.exits(1, "delete app --yes --wait").await,
        &["Suspended", "belay resume app", "belay abandon app"],
    );
    let logs = belay.spawn("logs app -f");
    logs.prints("Finished: applied").await;
    belay.ok("resume --all").await;
    has(&logs.exits(0).await, &["Deletion", "app has been deleted"]);
    assert!(ns.fake_cloud.files().is_empty());
    watch.prints("Deleted").await;
}

#[tokio::test]
async fn logs_follow_a_killed_run_across_pods_and_its_uncertain_change_is_acknowledged() {
    let ns = TestNamespace::new().await;
    let belay = Belay::as_tenant(&ns).await;
    let mut gate = ns.fake_cloud.gate();
    ns.create("app", Engine::Tofu, GATED, json!({"destroyResourcesOnDeletion": true})).await;
    let logs = belay.spawn("logs app -f");
    gate.reached().await;
    logs.prints("local_file.gated: Creating").await;
    let pod = ns.pod("app").await;
    let progress = json!({"done": 6, "failed": 0, "inFlight": ["local_file.gated"]});
    belay_tests::until("the progress", async || {
        (ns.runs("app").await[0]["status"]["progress"] == progress).then_some(())
    })
    .await;
    has(&belay.exits(7, "status app").await, &["Running", "Applying", "6/9 local_file.gated"]);
    has(
        &belay.exits(1, "force-unlock app --yes --force").await,
        &[&name_of(&pod), "belay cancel", "only Belay frees it"],
    );
    belay.exits(6, "reconcile app --wait --timeout 1s").await;

    let waiting = belay.spawn("reconcile app --wait");
    waiting.prints("local_file.gated: Creating").await;
    faults::kill_container(&pod).await;
    has(
        &waiting.exits(0).await,
        &["RunnerLost", "Recovery", "local_file.late: Creation complete", "belay uncertain app"],
    );
    assert_eq!(ns.fake_cloud.resources(), GATED_FILES);
    let followed = logs.prints("Finished: applied").await;
    has(&followed, &["local_file.gated: Creating", "Finished: recovered", "local_file.gated: Creating"]);
    assert_eq!(followed.matches("random_id.early[0]: Creating").count(), 1);
    logs.interrupt();
    logs.exits(130).await;
    ns.api.gone(api::POD, &name_of(&pod)).await;
    has(
        &belay.ok(&format!("logs app --run {}", name_of(&pod))).await,
        &["==> Applying", "local_file.gated: Creating"],
    );

    has(&belay.ok("uncertain app").await, &["local_file.gated", "create", &name_of(&pod)]);
    has(&belay.ok("uncertain app --imports").await, &["import {\n  to = local_file.gated\n"]);
    belay.ok("uncertain app --acknowledge --yes").await;
    ns.status_when("app", "no uncertain changes", |status| status["uncertain"].is_null()).await;
    assert_eq!(belay.json("uncertain app -o json").await, json!([]));

    belay.ok("suspend app").await;
    belay.ok("delete app --yes").await;
    has(&belay.ok("abandon app --yes --wait").await, &["has gone"]);
    assert_eq!(ns.fake_cloud.resources(), GATED_FILES);
}

/// No runner starts here.
#[tokio::test]
async fn objects_that_cannot_run_are_created_graphed_cancelled_and_diagnosed() {
    let ns = TestNamespace::new().await;
    let belay = Belay::as_admin(&ns);
    has(
        &belay.ok("create base --source GitRepository/infra --export").await,
        &["kind: Terraform", "kind: GitRepository"],
    );
    belay.ok("create base --source GitRepository/infra --path ./base").await;
    has(&belay.exits(1, "reconcile base --wait").await, &["ArtifactFailed"]);
    has(&belay.exits(1, "break-glass base").await, &["no runner is held"]);
    let risky = json!({
        "dependsOn": [{"name": "base"}], "serviceAccountName": "gone",
        "destroyResourcesOnDeletion": true, "backendConfig": {"disable": true},
    });
    ns.create("app", Engine::Tofu, ONE_FILE, risky).await;
    ns.reason("app", "DependencyNotReady").await;
    has(&belay.ok("graph").await, &["/base  Failing", "└── ", "/app  Failing  DependencyNotReady"]);
    has(&belay.ok("graph -o dot").await, &["digraph", "/base\" -> \""]);

    let nowhere = json!({"nodeSelector": {"belay.test/no": "node"}});
    ns.create("stuck", Engine::Tofu, ONE_FILE, json!({"runnerPodTemplate": {"spec": nowhere}})).await;
    ns.pod("stuck").await;
    has(&belay.exits(3, "logs stuck").await, &["has not started"]);
    has(&belay.exits(0, "cancel stuck --wait").await, &["Cancelled"]);
    belay.exits(1, "cancel stuck").await;

    let mut pod = nowhere;
    pod["containers"] = json!([{"name": "old", "image": "belay.test/tofu-controller:old"}]);
    let labels = json!({"app.kubernetes.io/name": "tf-runner"});
    let deployment = json!({"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": pod}});
    ns.api.create(api::DEPLOYMENT, "old", json!({ "spec": deployment })).await;
    ns.api.create(api::POD, "app-tf-runner", json!({"metadata": {"labels": labels}, "spec": pod})).await;
    let lock = json!({"metadata": {"labels": {"tfstate": "true"}}, "spec": {"holderIdentity": "old"}});
    ns.api.create(api::LEASE, "lock-tfstate-default-app", lock).await;
    let binding = json!({
        "roleRef": {"apiGroup": RBAC, "kind": "ClusterRole", "name": "belay-controller"},
        "subjects": [{"kind": "ServiceAccount", "name": "tf-runner", "namespace": ns.name}],
    });
    let binding_kind = Kind(RBAC, "v1", "ClusterRoleBinding");
    ns.cluster.create(binding_kind, &ns.name, binding).await;
    let (code, report) = belay.attempt("doctor -o json").await;
    ns.cluster.delete(binding_kind, &ns.name).await;
    let report: Value = serde_json::from_str(&report).unwrap();
    assert_eq!(code, Some(1));
    for (name, level, words) in [
        ("The CRDs are Belay's", "ok", ""),
        ("The controller runs", "ok", "belay-system/belay-controller"),
        ("tofu-controller is stopped", "problem", &format!("{}/old", ns.name)),
        ("No runner can read Belay's Secrets", "problem", &format!("{}/tf-runner", ns.name)),
        ("No pod of tofu-controller is left", "warning", "app-tf-runner"),
        ("Nobody else holds a lock", "warning", "lock-tfstate-default-app"),
        ("The service accounts exist", "problem", "/gone"),
        ("No deletion destroys by surprise", "warning", "belay.dev/confirm-destroy"),
    ] {
        let check = check(&report, name);
        assert!(check["level"] == level && check["details"].to_string().contains(words), "{check}");
    }

    has(&belay.ok("version").await, &["client: 0.", "controller: 0."]);
    has(&belay.ok("completion bash").await, &["force-unlock"]);
    has(&belay.ok("delete stuck --wait").await, &["has gone"]);
    // A shell makes the pipe, as another test's child could inherit one of ours and keep it open.
    let piped = belay.command("get -w");
    let mut shell = tokio::process::Command::new("sh");
    shell.arg("-c").arg(r#"{ yes 2>&-; "$0" "$@"; echo "exit $?" >&2; } | true"#);
    let closed =
        shell.arg(piped.as_std().get_program()).args(piped.as_std().get_args()).output().await.unwrap();
    assert_eq!(String::from_utf8_lossy(&closed.stderr), "exit 141\n");
}
