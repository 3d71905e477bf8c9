//! Many objects, many root modules in one source, and many edits. Only `make test-scale` uses the full sizes.

use std::collections::{BTreeMap, HashSet};

use belay_tests::api::{self, merged, name_of, text};
use belay_tests::fleet::{self, Fleet};
use belay_tests::flux::{self, ArtifactServer, archive};
use belay_tests::watch::Watch;
use belay_tests::{Engine, TestNamespace, condition, faults, sized, until, usage};
use serde_json::{Value, json};

use crate::sources::{GIT, from};

#[tokio::test]
async fn a_restart_runs_nothing_and_a_shared_change_runs_all_in_a_fair_queue() {
    const CAP: usize = 3;
    let ns = TestNamespace::exclusive().await;
    let count = sized(1000);
    let fleet = Fleet::seed(&ns, json!({})).await;
    let neighbour = ns.neighbour().await;
    let usual = faults::controller_with(&ns, &[]).await;
    let capped = faults::controller_with(&ns, &["--concurrent=3"]).await;
    faults::scale_controller(&ns, 0).await;
    fleet.grow(1..count).await;
    let versions = fleet.versions().await;
    faults::restart_controller_as(&ns, &capped).await;
    fleet::caught_up(&ns).await;
    assert_eq!(fleet.versions().await, versions);
    assert_eq!(ns.api.list_names(api::RUN, "").await.len(), 1);

    let mut pods = Watch::open(&ns.api, api::POD).await;
    let mut objects = Watch::open(&ns.api, api::TERRAFORM).await;
    ns.api.patch(api::CONFIG_MAP, fleet::SHARED_INPUT, json!({"data": {"text": "second"}})).await;
    let is_queued = |object: &Value| condition(&object["status"], "Queued")["status"] == "True";
    objects
        .until_count(count, |it| is_queued(it) || !condition(&it["status"], "Reconciling").is_null())
        .await;
    let queued: Vec<_> = ns.api.list(api::TERRAFORM, "").await.into_iter().filter(is_queued).collect();
    let message = text(&condition(&queued[0]["status"], "Queued")["message"]);
    assert!(message.contains("queue"), "{message}");

    neighbour.create("late", Engine::Tofu, "", json!({})).await;
    neighbour.ready("late").await;
    let still_queued = ns.api.list(api::TERRAFORM, "").await.into_iter().filter(is_queued).count();
    assert!(still_queued > queued.len() / 2, "{still_queued} of {} are left", queued.len());

    // The finalizer is on a pod for as long as its run holds a slot.
    let mut busy = HashSet::new();
    let mut most = 0;
    let mut ended = 0;
    while ended < 2 * CAP {
        let pod = pods.next().await;
        if pod["metadata"]["finalizers"].is_array() {
            busy.insert(name_of(&pod));
        } else if busy.remove(&name_of(&pod)) {
            ended += 1;
        }
        most = most.max(busy.len());
    }
    assert_eq!(most, CAP);

    ns.cluster.delete(api::NAMESPACE, &ns.name).await;
    ns.cluster.gone(api::NAMESPACE, &ns.name).await;
    faults::restart_controller_as(&ns, &usual).await;
}

#[tokio::test]
async fn a_commit_runs_only_the_objects_whose_files_it_has_changed() {
    let ns = TestNamespace::new().await;
    let server = ArtifactServer::start().await;
    flux::install_crd(&ns, GIT).await;
    ns.api.create(GIT, "code", json!({})).await;
    let mut runs: BTreeMap<_, _> = (0..sized(50)).map(|number| (format!("root{number}"), 1)).collect();
    let mut files = BTreeMap::from([("module/main.tf".to_owned(), ""), ("shared.txt".to_owned(), "")]);
    for name in runs.keys() {
        let calls = ["root1", "root2"].contains(&name.as_str());
        let code = if calls { "module \"it\" {\n  source = \"../module\"\n}" } else { "locals {}" };
        let reads = "output \"it\" { value = [file(\"../shared.txt\"), fileexists(\"../later\")] }";
        files.insert(format!("{name}/main.tf"), if name == "root0" { reads } else { code });
        ns.create(name, Engine::Tofu, "", merged(from(GIT, "code"), json!({ "path": name }))).await;
    }
    for (edited, touched) in [
        ("LICENSE", &[][..]),
        ("README.md", &[]),
        ("root0/more.tf", &["root0"]),
        ("shared.txt", &["root0"]),
        ("later", &["root0"]),
        ("module/more.tf", &["root1", "root2"]),
    ] {
        files.insert(edited.to_owned(), "# new");
        let all: Vec<_> = files.iter().map(|(name, text)| (name.as_str(), text.as_bytes())).collect();
        let revision = edited.replace('/', "-");
        ns.api.patch_status(GIT, "code", server.publish(&revision, archive(&all))).await;
        for (name, runs) in &mut runs {
            *runs += usize::from(touched.contains(&name.as_str()));
            let is_done = |status: &Value| {
                status["lastPlannedRevision"] == revision && condition(status, "Ready")["status"] == "True"
            };
            let status = ns.status_when(name, edited, is_done).await;
            if touched.contains(&name.as_str()) {
                assert!(status["lastRunCause"].as_str().unwrap().contains(edited), "{status}");
            }
            assert_eq!(ns.runs(name).await.len(), *runs, "{name}, {edited}");
        }
    }
}

#[tokio::test]
async fn endless_edits_and_a_huge_error_leave_memory_status_and_storage_bounded() {
    const CODE: &str = r#"
        variable "edit" {}
        resource "terraform_data" "it" {
          lifecycle {
            precondition {
              condition     = var.edit == "never"
              error_message = join(" ", [for _ in range(1024) : format("%099d", 0)])
            }
          }
        }"#;
    let ns = TestNamespace::exclusive().await;
    let edit = |number: usize| json!({"vars": [{"name": "edit", "value": number}], "retryInterval": "1h"});
    ns.create("app", Engine::Tofu, CODE, edit(0)).await;
    ns.reason_with("app", "TFExecPlanFailed", "0000").await;
    let leader = fleet::caught_up(&ns).await;
    let stored = async || ns.controller().list_names(api::SECRET, "").await.len();
    let memory = usage::memory(&leader, "1").await.now;
    let stored_before = stored().await;

    fleet::add_unrelated_secrets(&ns, sized(10_000)).await;
    for number in 1..sized(10_000) {
        ns.edit("app", edit(number)).await;
    }
    let status = ns.reason_with("app", "TFExecPlanFailed", "0000").await;

    let growth = usage::memory(&leader, "1").await.now - memory;
    assert!(growth < 16.0, "the controller has grown by {growth} MiB");
    let longest = |objects: &[Value], pointer| {
        objects.iter().filter_map(|it| Some(it.pointer(pointer)?.as_str()?.len())).max().unwrap()
    };
    let runs = ns.runs("app").await;
    let events = ns.api.list(api::EVENT, "").await;
    assert!(status.to_string().len() < 64 << 10);
    assert!(longest(status["conditions"].as_array().unwrap(), "/message") < 21_000);
    assert!(longest(&runs, "/status/message") < 21_000 && longest(&events, "/note") <= 1024);
    let logs = ns.api.list_names(api::CONFIG_MAP, "belay.dev/terraform").await;
    assert!(runs.len() <= 5 && logs.len() <= 5, "{} runs, {} logs", runs.len(), logs.len());
    until("the pods to be deleted", async || ns.api.list_names(api::POD, "").await.is_empty().then_some(()))
        .await;

    // Garbage collection runs every few minutes, and whenever an object is deleted.
    ns.create("passing", Engine::Tofu, "", json!({"suspend": true})).await;
    ns.status_when("passing", "a status", |_| true).await;
    ns.delete("passing").await;
    until("the old inputs to be deleted", async || (stored().await <= stored_before + 2).then_some(())).await;
}
