//! Modules and pods with the AWS provider, against moto.

use std::path::{Path, PathBuf};

use belay_tests::api::merged;
use serde_json::{Value, json};

pub const SOURCE: &str = "belay.test/hashicorp/aws";
pub const NETWORK: &str = r#"
resource "aws_vpc" "it" { cidr_block = "10.0.0.0/16" }
resource "aws_subnet" "it" {
  count      = 2
  vpc_id     = aws_vpc.it.id
  cidr_block = cidrsubnet(aws_vpc.it.cidr_block, 8, count.index)
}
"#;

pub fn directory() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).with_file_name(".tools").join("aws")
}

/// Mounts the provider and the release binaries by host paths, since the nodes share this machine's files.
pub fn pod_template() -> Value {
    let (directory, dist) = (directory(), Path::new(env!("CARGO_MANIFEST_DIR")).with_file_name("dist"));
    json!({
        "env": [
            {"name": "TF_CLI_CONFIG_FILE", "value": directory.join("engine.tfrc")},
            {"name": "BELAY_CACHED_PROVIDERS", "value": SOURCE},
        ],
        "volumes": [{"name": "aws", "hostPath": {"path": directory}}, {"name": "dist", "hostPath": {"path": dist}}],
        "volumeMounts": [
            {"name": "aws", "mountPath": directory, "readOnly": true},
            {"name": "dist", "mountPath": "/dist", "readOnly": true},
        ],
    })
}

pub fn with_variable(template: &Value, name: &str, value: &str) -> Value {
    let mut env = template["env"].as_array().unwrap().clone();
    env.push(json!({"name": name, "value": value}));
    merged(template.clone(), json!({ "env": env }))
}

pub fn module(url: &str, resources: &str) -> String {
    format!("{}\n{resources}", belay_test_support::moto::aws_provider(url, "us-east-1"))
}
