//! Many objects, many commits' worth of roots, and many edits. The numbers are those of `make test-scale`.

use std::collections::{BTreeMap, HashSet};

use belay_tests::api::{self, merged, name_of, text};
use belay_tests::fleet::{self, Fleet};
use belay_tests::flux::{self, ArtifactServer, archive};
use belay_tests::watch::Watch;
use belay_tests::{Engine, Site, condition, faults, sized, until, usage};
use serde_json::{Value, json};

use crate::sources::{GIT, from};

#[tokio::test]
async fn a_restart_runs_nothing_and_a_shared_change_runs_all_in_a_fair_queue() {
    const CAP: usize = 3;
    let (site, count) = (Site::alone().await, sized(1000));
    let (fleet, neighbour) = (Fleet::seed(&site, json!({})).await, site.neighbour().await);
    let (usual, capped) = (
        faults::controller_with(&site, &[]).await,
        faults::controller_with(&site, &["--concurrent=3"]).await,
    );
    faults::scale_controller(&site, 0).await;
    fleet.grow(1..count).await;
    let versions = fleet.versions().await;
    faults::restart_controller_as(&site, &capped).await;
    fleet::caught_up(&site).await;
    assert_eq!(fleet.versions().await, versions);
    assert_eq!(site.api.list_names(api::RUN, "").await.len(), 1);

    let (mut pods, mut objects) =
        (Watch::open(&site.api, api::POD).await, Watch::open(&site.api, api::TERRAFORM).await);
    site.api.patch(api::CONFIG_MAP, fleet::SHARED_INPUT, json!({"data": {"text": "second"}})).await;
    let is_queued = |object: &Value| condition(&object["status"], "Queued")["status"] == "True";
    objects
        .until_count(count, |it| is_queued(it) || !condition(&it["status"], "Reconciling").is_null())
        .await;
    let queued: Vec<_> = site.api.list(api::TERRAFORM, "").await.into_iter().filter(is_queued).collect();
    let message = text(&condition(&queued[0]["status"], "Queued")["message"]);
    assert!(message.contains("queue"), "{message}");

    neighbour.create("late", Engine::Tofu, "", json!({})).await;
    neighbour.ready("late").await;
    let still_queued = site.api.list(api::TERRAFORM, "").await.into_iter().filter(is_queued).count();
    assert!(still_queued > queued.len() / 2, "{still_queued} of {} are left", queued.len());

    // The finalizer is on a pod for as long as its run holds a slot.
    let (mut busy, mut most, mut ended) = (HashSet::new(), 0, 0);
    while ended < 2 * CAP {
        let pod = pods.next().await;
        match pod["metadata"]["finalizers"].is_array() {
            true => drop(busy.insert(name_of(&pod))),
            false => ended += usize::from(busy.remove(&name_of(&pod))),
        }
        most = most.max(busy.len());
    }
    assert_eq!(most, CAP);

    site.cluster.delete(api::NAMESPACE, &site.namespace).await;
    site.cluster.gone(api::NAMESPACE, &site.namespace).await;
    faults::restart_controller_as(&site, &usual).await;
}

#[tokio::test]
async fn a_commit_runs_only_the_objects_whose_files_it_has_changed() {
    let (site, server) = (Site::new().await, ArtifactServer::start().await);
    flux::install_crd(&site, GIT).await;
    site.api.create(GIT, "code", json!({})).await;
    let mut runs: BTreeMap<_, _> = (0..sized(50)).map(|number| (format!("root{number}"), 1)).collect();
    let mut files = BTreeMap::from([("module/main.tf".to_owned(), "")]);
    for name in runs.keys() {
        let calls = ["root1", "root2"].contains(&name.as_str());
        let code = if calls { "module \"it\" {\n  source = \"../module\"\n}" } else { "locals {}" };
        files.insert(format!("{name}/main.tf"), code);
        site.create(name, Engine::Tofu, "", merged(from(GIT, "code"), json!({ "path": name }))).await;
    }
    for (edited, touched) in [
        ("LICENSE", &[][..]),
        ("README.md", &[]),
        ("root0/more.tf", &["root0"]),
        ("module/more.tf", &["root1", "root2"]),
    ] {
        files.insert(edited.to_owned(), "# new");
        let all: Vec<_> = files.iter().map(|(name, text)| (name.as_str(), text.as_bytes())).collect();
        let revision = edited.replace('/', "-");
        site.api.patch_status(GIT, "code", server.publish(&revision, archive(&all))).await;
        for (name, runs) in &mut runs {
            *runs += usize::from(touched.contains(&name.as_str()));
            let is_done = |status: &Value| {
                status["lastPlannedRevision"] == revision && condition(status, "Ready")["status"] == "True"
            };
            site.status_when(name, edited, is_done).await;
            assert_eq!(site.runs(name).await.len(), *runs, "{name}, {edited}");
        }
    }
}

#[tokio::test]
async fn endless_edits_and_a_huge_error_leave_all_bounded() {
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
    let site = Site::alone().await;
    let edit = |number: usize| json!({"vars": [{"name": "edit", "value": number}], "retryInterval": "1h"});
    site.create("app", Engine::Tofu, CODE, edit(0)).await;
    site.trouble("app", "TFExecPlanFailed", "0000").await;
    let leader = fleet::caught_up(&site).await;
    let stored = async || site.controller().list_names(api::SECRET, "").await.len();
    let (memory, stored_before) = (usage::memory(&leader, "1").await.now, stored().await);

    fleet::add_unrelated_secrets(&site, sized(10_000)).await;
    for number in 1..sized(10_000) {
        site.edit("app", edit(number)).await;
    }
    let status = site.trouble("app", "TFExecPlanFailed", "0000").await;

    let growth = usage::memory(&leader, "1").await.now - memory;
    assert!(growth < 16.0, "the controller has grown by {growth} MiB");
    let longest = |objects: &[Value], pointer| {
        objects.iter().filter_map(|it| Some(it.pointer(pointer)?.as_str()?.len())).max().unwrap()
    };
    let (runs, events) = (site.runs("app").await, site.api.list(api::EVENT, "").await);
    assert!(status.to_string().len() < 64 << 10);
    assert!(longest(status["conditions"].as_array().unwrap(), "/message") < 21_000);
    assert!(longest(&runs, "/status/message") < 21_000 && longest(&events, "/note") <= 1024);
    let logs = site.api.list_names(api::CONFIG_MAP, "belay.dev/terraform").await;
    assert!(runs.len() <= 5 && logs.len() <= 5, "{} runs, {} logs", runs.len(), logs.len());
    until("the pods to go", async || site.api.list_names(api::POD, "").await.is_empty().then_some(())).await;

    // The store is swept every few minutes, and when an object goes.
    site.create("passing", Engine::Tofu, "", json!({"suspend": true})).await;
    site.status_when("passing", "a status", |_| true).await;
    site.delete("passing").await;
    until("the old inputs to go", async || (stored().await <= stored_before + 2).then_some(())).await;
}
