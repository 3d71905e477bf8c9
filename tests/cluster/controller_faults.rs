use belay_tests::api::{self, name_of, text};
use belay_tests::{Engine, TestNamespace, faults, stored, until};
use serde_json::json;

use crate::metrics;
use crate::pod_faults::{assert_recovered, lose_journal, mid_apply};

/// Longer than a lease and a takeover together.
const ABSENCE: std::time::Duration = std::time::Duration::from_secs(120);

#[tokio::test]
async fn an_apply_outlives_a_killed_a_rolled_and_an_absent_controller_and_an_api_server_restart() {
    let ns = TestNamespace::exclusive().await;
    let other = ns.neighbour().await;
    let tofu = mid_apply(&ns, Engine::Tofu, json!({})).await;
    let terraform = mid_apply(&other, Engine::Terraform, json!({})).await;
    let holder = async || {
        ns.controller().get(api::LEASE, "belay-controller").await.unwrap()["spec"]["holderIdentity"].clone()
    };

    for is_killed in [true, false] {
        let leader = faults::leader(&ns).await;
        let before = holder().await;
        if is_killed {
            faults::kill_container(&leader).await;
        } else {
            ns.controller().delete(api::POD, &name_of(&leader)).await;
        }
        until("a new leader", async || Some(holder().await).filter(|now| now.is_string() && *now != before))
            .await;
    }
    faults::restart_api_server(&ns).await;

    faults::scale_controller(&ns, 0).await;
    let absence = tokio::time::sleep(ABSENCE);
    ns.log_with(&tofu.1, "froze the engine").await;
    other.log_with(&terraform.1, "froze the engine").await;
    absence.await;
    faults::scale_controller(&ns, 2).await;

    for (ns, (gate, pod)) in [(&ns, tofu), (&other, terraform)] {
        ns.log_with(&pod, "thawed the engine").await;
        gate.open().await;
        assert_recovered(ns, &pod, &[]).await;
        assert_eq!(ns.runs("app").await.iter().map(name_of).collect::<Vec<_>>(), [name_of(&pod)]);
    }
}

#[tokio::test]
async fn a_controller_and_a_runner_killed_together_lose_no_change_and_no_metric() {
    let ns = TestNamespace::exclusive().await;
    ns.create("failing", Engine::Tofu, "variable \"needed\" {}", json!({"retryInterval": "1h"})).await;
    ns.reason("failing", "TFExecPlanFailed").await;
    let (_gate, pod) = mid_apply(&ns, Engine::Tofu, json!({})).await;
    let leader = faults::leader(&ns).await;
    tokio::join!(faults::kill_container(&leader), faults::kill_container(&pod));
    assert_recovered(&ns, &pod, &["local_file.gated"]).await;
    // The new leader has had no run of this object.
    metrics::positive(&ns, "belay_object_status", &metrics::labels_of(&ns, "failing")).await;
}

#[tokio::test]
async fn the_next_leader_refills_a_journal_that_the_store_has_lost() {
    let ns = TestNamespace::exclusive().await;
    let (_gate, pod) = mid_apply(&ns, Engine::Tofu, json!({})).await;
    let journal = lose_journal(&ns).await;
    ns.controller().delete(api::POD, &name_of(&faults::leader(&ns).await)).await;
    until("the journal to return", async || stored::chunks(&ns, &journal).await.pop()).await;
    faults::kill_container(&pod).await;
    assert_recovered(&ns, &pod, &["local_file.gated"]).await;
}

#[tokio::test]
async fn garbage_collection_skips_secrets_that_were_just_restored_from_a_backup() {
    let ns = TestNamespace::new().await;
    let own = ns.controller();
    // Too large to be stored in the record.
    let code: String = (0..1000).map(|_| format!("# {}\n", uuid::Uuid::new_v4())).collect();
    ns.create("app", Engine::Tofu, &code, json!({})).await;
    ns.ready("app").await;
    let uid = text(&ns.api.get(api::TERRAFORM, "app").await.unwrap()["metadata"]["uid"]);
    let record = format!("belay-record-{uid}");
    let source = stored::document(&ns, &record).await.unwrap()["kept"]["source"].take();
    let original = stored::chunks(&ns, &source).await.pop().unwrap();

    // The restore is partial: a blob without its document, and a record without its object.
    let blob = format!("belay-blob-{uid}-0");
    let stray = format!("belay-record-restored-{uid}");
    let mut backup =
        [own.get(api::SECRET, &original).await.unwrap(), own.get(api::SECRET, &record).await.unwrap()];
    backup[0]["metadata"]["labels"]["belay.dev/group"] = json!(uid);
    backup[1]["data"]["document"] = json!(k8s_openapi::ByteString(
        json!({"namespace": ns.name, "name": "later", "uid": "restored"}).to_string().into()
    ));
    for (name, secret) in [&blob, &stray].into_iter().zip(backup) {
        let annotations = json!({"belay.dev/written-at": "2020-01-01T00:00:00Z"});
        let metadata = json!({"labels": secret["metadata"]["labels"], "annotations": annotations});
        own.create(api::SECRET, name, json!({"metadata": metadata, "data": secret["data"]})).await;
    }

    ns.delete("app").await;
    own.gone(api::SECRET, &original).await;
    for name in [&blob, &stray] {
        assert!(own.get(api::SECRET, name).await.is_some(), "{name}");
        own.delete(api::SECRET, name).await;
    }
}
