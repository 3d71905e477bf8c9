//! What `deploy/examples` has.

use belay_tests::Site;
use belay_tests::api;
use belay_tests::cli::Belay;
use serde_json::json;
use tokio::process::Command;

#[tokio::test]
async fn each_example_applies_in_a_restricted_namespace() {
    let site = Site::new().await;
    for entry in std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../deploy/examples")).unwrap() {
        let (entry, ours) = (entry.unwrap(), &site.namespace);
        let example = std::fs::read_to_string(entry.path()).unwrap();
        let moved = example.replace("namespace: hello", &format!("namespace: {ours}")).replace(
            "kind: Namespace\nmetadata:\n  name: hello",
            &format!("kind: Namespace\nmetadata:\n  name: {ours}"),
        );
        std::fs::write(site.world.path().join(entry.file_name()), moved).unwrap();
    }
    let mut apply = Command::new("kubectl");
    apply.args(["apply", "--namespace", &site.namespace, "--filename"]).arg(site.world.path());
    let applied = apply.output().await.unwrap();
    assert!(applied.status.success(), "{}", String::from_utf8_lossy(&applied.stderr));
    let namespace = site.cluster.get(api::NAMESPACE, &site.namespace).await.unwrap();
    assert_eq!(namespace["metadata"]["labels"]["pod-security.kubernetes.io/enforce"], json!("restricted"));

    Belay::as_admin(&site).ok("approve review-me --yes --wait").await;
    assert_eq!(site.api.secret_text("review-me-outputs", "names").await.split(' ').count(), 2);
    site.ready("hello").await;
    assert!(site.api.secret_text("hello-outputs", "message").await.starts_with("Hello, "));
    site.ready("kill-me").await;
    site.delete("hello").await;
}
