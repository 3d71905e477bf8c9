use std::io::Read;
use std::os::unix::fs::PermissionsExt;

use belay_tests::api::{self, name_of, text};
use belay_tests::fake_cloud::ONE_FILE;
use belay_tests::flux::{self, ArtifactServer, archive};
use belay_tests::{Engine, TestNamespace, condition, faults};
use serde_json::json;
use sha2::{Digest, Sha256};

fn noise(mebibytes: usize) -> Vec<u8> {
    let mut noise = vec![0; mebibytes << 20];
    std::fs::File::open("/dev/urandom").unwrap().read_exact(&mut noise).unwrap();
    noise
}

#[tokio::test]
async fn a_source_of_50_mib_and_a_json_plan_of_10_mib_need_no_tuning() {
    // In base64, the part that passes through plan, journal and state has 10.7 MiB.
    const CODE: &str = r#"
        resource "local_file" "copy" {
          filename       = "/fake-cloud/copy"
          content_base64 = filebase64("planned")
        }
        output "sum" { value = filesha256("bulk") }"#;
    let ns = TestNamespace::new().await;
    let server = ArtifactServer::start().await;
    let git = flux::source("GitRepository");
    let planned = noise(8);
    let bulk = noise(42);
    flux::install_crd(&ns, git).await;
    ns.api.create(git, "code", json!({})).await;
    let source = archive(&[("main.tf", CODE.as_bytes()), ("planned", &planned), ("bulk", &bulk)]);
    ns.api.patch_status(git, "code", server.publish("large", source)).await;
    let spec = json!({"module": null, "sourceRef": {"kind": git.2, "name": "code"}, "writeOutputsToSecret": {"name": "out"}});
    ns.create("app", Engine::Tofu, "", spec).await;

    assert!(condition(&ns.ready("app").await, "Unprotected").is_null());
    assert_eq!(ns.api.secret_text("out", "sum").await, hex::encode(Sha256::digest(bulk)));
    assert!(std::fs::read(ns.fake_cloud.path().join("copy")).unwrap() == planned);
    assert_eq!(ns.runs("app").await.len(), 1);
}

#[tokio::test]
async fn a_state_past_the_limit_stays_in_its_pod_under_the_lock_until_the_recovery_is_skipped() {
    // Padding the real engine's state is far quicker than a module that large.
    const PADDING_ENGINE: &str = r#"#!/bin/sh
        /usr/local/bin/tofu "$@" || exit
        [ $1 != apply ] || for state in /tmp/.belay/states/*/*.tfstate; do
          sed -i '$ s/}$/,"padding":"/' $state
          printf '%1048576s' '' >/tmp/pad
          tr -d '\n' <$state >/tmp/state
          for n in $(seq 256); do cat /tmp/pad; done >>/tmp/state
          echo '"}' >>/tmp/state
          mv /tmp/state $state
        done"#;
    let ns = TestNamespace::new().await;
    let engine = ns.fake_cloud.path().join("tofu");
    std::fs::write(&engine, PADDING_ENGINE).unwrap();
    std::fs::set_permissions(&engine, PermissionsExt::from_mode(0o755)).unwrap();
    let env = json!([{"name": "PATH", "value": "/fake-cloud:/usr/local/bin:/bin"}]);
    ns.create("app", Engine::Tofu, ONE_FILE, json!({"runnerPodTemplate": {"spec": {"env": env}}})).await;

    let message = ns.reason("app", "StateTooLarge").await;
    let pod = ns.pod("app").await;
    let remediation = format!("belay.dev/skip-recovery={}", name_of(&pod));
    assert!(message.contains("limit of 256 MiB") && message.contains(&remediation), "{message}");
    let copy = message.split_once(" -- ").unwrap().1.split_once('`').unwrap().0;
    assert!(faults::exec(&ns, &pod, &format!("{copy} | head -c 9999")).await.contains("/fake-cloud/it-"));
    assert!(ns.lock_holder("app").await.is_some());

    ns.edit("app", json!({"suspend": true})).await;
    ns.annotate("app", "belay.dev/skip-recovery", &name_of(&pod)).await;
    let status = ns.status_when("app", "the uncertainty", |status| status["uncertain"].is_array()).await;
    assert_eq!(text(&status["uncertain"][0]["address"]), "*");
    assert_eq!(ns.lock_holder("app").await, None);
    ns.api.gone(api::POD, &name_of(&pod)).await;
}
