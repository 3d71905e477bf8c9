//! Applies the manifests in `deploy/examples`.

use belay_tests::TestNamespace;
use belay_tests::api;
use belay_tests::cli::Belay;
use serde_json::json;
use tokio::process::Command;

#[tokio::test]
async fn each_example_applies_in_a_restricted_namespace() {
    let ns = TestNamespace::new().await;
    for entry in std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../deploy/examples")).unwrap() {
        let entry = entry.unwrap();
        // The directory of the AWS guide has its own test, `make test-aws-guide`.
        if entry.path().is_dir() {
            continue;
        }
        let ours = &ns.name;
        let example = std::fs::read_to_string(entry.path()).unwrap();
        let moved = example.replace("namespace: hello", &format!("namespace: {ours}")).replace(
            "kind: Namespace\nmetadata:\n  name: hello",
            &format!("kind: Namespace\nmetadata:\n  name: {ours}"),
        );
        std::fs::write(ns.fake_cloud.path().join(entry.file_name()), moved).unwrap();
    }
    let mut apply = Command::new("kubectl");
    apply.args(["apply", "--namespace", &ns.name, "--filename"]).arg(ns.fake_cloud.path());
    let applied = apply.output().await.unwrap();
    assert!(applied.status.success(), "{}", String::from_utf8_lossy(&applied.stderr));
    let namespace = ns.cluster.get(api::NAMESPACE, &ns.name).await.unwrap();
    assert_eq!(namespace["metadata"]["labels"]["pod-security.kubernetes.io/enforce"], json!("restricted"));

    Belay::as_admin(&ns).ok("approve review-me --yes --wait").await;
    assert_eq!(ns.api.secret_text("review-me-outputs", "names").await.split(' ').count(), 2);
    ns.ready("hello").await;
    assert!(ns.api.secret_text("hello-outputs", "message").await.starts_with("Hello, "));
    ns.ready("kill-me").await;
    ns.delete("hello").await;
}
