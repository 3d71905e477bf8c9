//! The schema cache changes no plan, warning or error of the large providers.

use crate::ec2::Ec2;
use crate::support::job::Job;
use crate::support::on_both_engines;
use crate::support::schema_cache::plans_alike;
use crate::{CACHED_PROVIDERS, NETWORK, region};

const KUBERNETES: &str = r#"
terraform {
  required_providers {
    kubernetes = { source = "belay.test/hashicorp/kubernetes" }
  }
}
provider "kubernetes" {
  host = "https://127.0.0.1:1"
  MORE
}
resource "kubernetes_secret" "it" {
  metadata { name = "it" }
  data = { key = "value" }
}
"#;

#[tokio::test]
async fn with_the_aws_provider() {
    on_both_engines(async |engine| {
        let provider = Ec2::start(&region(engine, "ap-southeast"), None).await.provider();
        let plan = async |more: &str| {
            let provider = provider.replace("endpoints {", &format!("{more}\nendpoints {{"));
            plans_alike(&Job::new(engine, &format!("{provider}{NETWORK}")), &[CACHED_PROVIDERS]).await
        };
        let report = plan("").await;
        assert_eq!(report["resource_changes"].as_array().map(Vec::len), Some(3), "{report}");
        let report = plan("assume_role { duration = \"soon\" }").await;
        assert!(report["error"].to_string().contains("duration"), "{report}");
    })
    .await;
}

#[tokio::test]
async fn with_the_kubernetes_provider() {
    on_both_engines(async |engine| {
        let plan = async |more| {
            plans_alike(&Job::new(engine, &KUBERNETES.replace("MORE", more)), &[CACHED_PROVIDERS]).await
        };
        let report = plan("experiments { manifest_resource = true }").await;
        assert_eq!(report["resource_changes"].as_array().map(Vec::len), Some(1), "{report}");
        assert!(report["warnings"].to_string().contains("deprecated"), "{report}");
        let report = plan("config_path = \"a\"\nconfig_paths = [\"b\"]").await;
        assert!(report["error"].to_string().contains("config_path"), "{report}");
    })
    .await;
}
