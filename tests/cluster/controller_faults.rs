use belay_tests::api::{self, name_of, text};
use belay_tests::{Engine, Site, faults, kept, until};
use serde_json::json;

use crate::pod_faults::{assert_mended, lose_journal, mid_apply};

/// Longer than a lease and a takeover together.
const ABSENCE: std::time::Duration = std::time::Duration::from_secs(120);

#[tokio::test]
async fn an_apply_outlives_a_killed_a_rolled_and_an_absent_controller_and_an_api_server_restart() {
    let site = Site::alone().await;
    let other = site.neighbour().await;
    let (tofu, terraform) = (
        mid_apply(&site, Engine::Tofu, json!({})).await,
        mid_apply(&other, Engine::Terraform, json!({})).await,
    );
    let holder = async || {
        site.controller().get(api::LEASE, "belay-controller").await.unwrap()["spec"]["holderIdentity"].clone()
    };

    for is_killed in [true, false] {
        let (leader, before) = (faults::leader(&site).await, holder().await);
        if is_killed {
            faults::kill_container(&leader).await;
        } else {
            site.controller().delete(api::POD, &name_of(&leader)).await;
        }
        until("a new leader", async || Some(holder().await).filter(|now| now.is_string() && *now != before))
            .await;
    }
    faults::restart_api_server(&site).await;

    faults::scale_controller(&site, 0).await;
    let absence = tokio::time::sleep(ABSENCE);
    site.log_with(&tofu.1, "froze the engine").await;
    other.log_with(&terraform.1, "froze the engine").await;
    absence.await;
    faults::scale_controller(&site, 2).await;

    for (site, (gate, pod)) in [(&site, tofu), (&other, terraform)] {
        site.log_with(&pod, "thawed the engine").await;
        gate.open().await;
        assert_mended(site, &pod, &[]).await;
        assert_eq!(site.runs("app").await.iter().map(name_of).collect::<Vec<_>>(), [name_of(&pod)]);
    }
}

#[tokio::test]
async fn a_controller_and_a_runner_killed_together_forget_nothing() {
    let site = Site::alone().await;
    let (_gate, pod) = mid_apply(&site, Engine::Tofu, json!({})).await;
    let leader = faults::leader(&site).await;
    tokio::join!(faults::kill_container(&leader), faults::kill_container(&pod));
    assert_mended(&site, &pod, &["local_file.gated"]).await;
}

#[tokio::test]
async fn the_next_leader_refills_a_journal_that_the_store_has_lost() {
    let site = Site::alone().await;
    let (_gate, pod) = mid_apply(&site, Engine::Tofu, json!({})).await;
    let journal = lose_journal(&site).await;
    site.controller().delete(api::POD, &name_of(&faults::leader(&site).await)).await;
    until("the journal to return", async || kept::chunks(&site, &journal).await.pop()).await;
    faults::kill_container(&pod).await;
    assert_mended(&site, &pod, &["local_file.gated"]).await;
}

#[tokio::test]
async fn a_sweep_spares_what_a_backup_has_just_restored() {
    let site = Site::new().await;
    let own = site.controller();
    let code = format!("# {}", site.namespace);
    site.create("app", Engine::Tofu, &code, json!({})).await;
    site.ready("app").await;
    let uid = text(&site.api.get(api::TERRAFORM, "app").await.unwrap()["metadata"]["uid"]);
    let record = format!("belay-record-{uid}");
    let source = kept::document(&site, &record).await.unwrap()["kept"]["source"].take();
    let original = kept::chunks(&site, &source).await.pop().unwrap();

    // A blob whose document has not arrived, and a record whose object has not.
    let (blob, stray) = (format!("belay-blob-{uid}-0"), format!("belay-record-restored-{uid}"));
    let mut backup =
        [own.get(api::SECRET, &original).await.unwrap(), own.get(api::SECRET, &record).await.unwrap()];
    backup[0]["metadata"]["labels"]["belay.dev/group"] = json!(uid);
    backup[1]["data"]["document"] = json!(k8s_openapi::ByteString(
        json!({"namespace": site.namespace, "name": "later", "uid": "restored"}).to_string().into()
    ));
    for (name, secret) in [&blob, &stray].into_iter().zip(backup) {
        let annotations = json!({"belay.dev/written-at": "2020-01-01T00:00:00Z"});
        let metadata = json!({"labels": secret["metadata"]["labels"], "annotations": annotations});
        own.create(api::SECRET, name, json!({"metadata": metadata, "data": secret["data"]})).await;
    }

    site.delete("app").await;
    own.gone(api::SECRET, &original).await;
    for name in [&blob, &stray] {
        assert!(own.get(api::SECRET, name).await.is_some(), "{name}");
        own.delete(api::SECRET, name).await;
    }
}

#[tokio::test]
async fn a_large_plan_that_a_killed_controller_half_stored_is_never_used_and_is_collected() {
    let site = Site::alone().await;
    let mut noise = vec![0; 6 << 20];
    std::io::Read::read_exact(&mut std::fs::File::open("/dev/urandom").unwrap(), &mut noise).unwrap();
    std::fs::write(site.world.path().join("noise"), noise).unwrap();
    let chunks = async || site.controller().list_names(api::SECRET, "belay.dev/kind=blob-v1").await;
    let before = chunks().await;

    // The API server refuses the plan's fourth chunk, which holds the writer exactly halfway.
    let rule =
        json!({"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["secrets"]});
    let policy = json!({"matchConstraints": {"resourceRules": [rule]}, "validations": [{"expression": "!object.metadata.name.matches('^belay-blob-.*-3$')"}]});
    site.cluster.create(api::POLICY, "halfway", json!({ "spec": policy })).await;
    site.cluster
        .create(
            api::POLICY_BINDING,
            "halfway",
            json!({"spec": {"policyName": "halfway", "validationActions": ["Deny"]}}),
        )
        .await;
    until("the policy to be in force", async || {
        let refused = site
            .api
            .try_create(api::SECRET, &format!("belay-blob-{}-3", uuid::Uuid::new_v4()), json!({}))
            .await;
        refused.err()
    })
    .await;
    let code = "resource \"local_file\" \"copy\" {\n filename = \"/world/copy\"\n content_base64 = filebase64(\"/world/noise\")\n}";
    site.create("app", Engine::Tofu, code, json!({})).await;
    assert!(site.reason("app", "ReconciliationFailed").await.contains("halfway"));
    let partial =
        chunks().await.into_iter().find(|name| name.ends_with("-2") && !before.contains(name)).unwrap();
    assert_eq!(site.world.resources(), ["noise"]);

    site.edit("app", json!({"suspend": true})).await;
    site.reason("app", "Suspended").await;
    faults::kill_container(&faults::leader(&site).await).await;
    site.cluster.delete(api::POLICY_BINDING, "halfway").await;
    site.cluster.delete(api::POLICY, "halfway").await;
    site.controller().gone(api::SECRET, &partial).await;
    site.edit("app", json!({"suspend": false})).await;
    site.ready("app").await;
    let [copy, noise] = ["copy", "noise"].map(|name| std::fs::read(site.world.path().join(name)).unwrap());
    assert!(copy == noise && site.applies("app").await == 1);
}

#[tokio::test]
async fn runs_past_the_concurrency_wait_their_turn() {
    let site = Site::alone().await;
    let deployment = site.controller().get(api::DEPLOYMENT, "belay-controller").await.unwrap();
    let usual = deployment["spec"]["template"]["spec"]["containers"].clone();
    let limited: serde_json::Value =
        serde_json::from_str(&usual.to_string().replace("--concurrent=24", "--concurrent=1")).unwrap();
    let restart_with = async |containers| {
        faults::scale_controller(&site, 0).await;
        site.controller()
            .patch(
                api::DEPLOYMENT,
                "belay-controller",
                json!({"spec": {"template": {"spec": {"containers": containers}}}}),
            )
            .await;
        faults::scale_controller(&site, 2).await;
    };

    let (gate, pod) = mid_apply(&site, Engine::Tofu, json!({})).await;
    restart_with(limited).await;
    site.create("next", Engine::Tofu, "output \"x\" { value = 1 }", json!({"retryInterval": "1h"})).await;
    site.trouble("next", "Queued", "Number 1 in the queue").await;
    assert!(site.runs("next").await.is_empty());
    gate.open().await;
    site.ready("next").await;
    assert_mended(&site, &pod, &[]).await;
    restart_with(usual).await;
}
