//! The controller keeps the schema cache from one pod to the next.

use belay_tests::cli::Belay;
use belay_tests::fake_cloud::ONE_FILE;
use belay_tests::{Engine, TestNamespace};
use serde_json::json;

/// Creates an object, and returns how often its plan has started the provider.
async fn launches(ns: &TestNamespace, name: &str, uses_cache: bool) -> String {
    let env = json!([{"name": "BELAY_PROFILE", "value": "1"}]);
    let more = json!({"schemaCache": uses_cache, "runnerPodTemplate": {"spec": {"env": env}}});
    ns.create(name, Engine::Tofu, ONE_FILE, more).await;
    ns.ready(name).await;
    let log = Belay::as_admin(ns).ok(&format!("logs {name}")).await;
    let launch = log.split_once("launch ").unwrap_or_else(|| panic!("{log}")).1;
    launch.split(['(', ')']).nth(1).unwrap().to_owned()
}

#[tokio::test]
async fn a_new_pod_has_the_schemas_of_its_own_namespace_unless_the_cache_is_off() {
    let (ns, other) = (TestNamespace::new().await, TestNamespace::new().await);
    assert_eq!(launches(&ns, "first", true).await, "3x");
    assert_eq!(launches(&ns, "second", true).await, "2x");
    assert_eq!(
        tokio::join!(launches(&ns, "off", false), launches(&other, "first", true)),
        ("3x".into(), "3x".into())
    );
}
