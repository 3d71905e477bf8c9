//! Plans that find nothing to do, on a warm runner.

use std::path::Path;

use belay_tests::Site;
use belay_tests::api::{self, merged};
use belay_tests::moto::Moto;
use belay_tests::watch::Watch;
use serde_json::{Value, json};

use crate::Bench;
use crate::bare::{self, Bare};
use crate::report::Samples;
use crate::timing::{ONE_RESOURCE, Phases, spec, to_answer, to_ready};

const PLAN: &str = "$ENGINE plan -json -detailed-exitcode";
/// The engine checks a provider's package only against a lock file that has hashes.
const DROP_HASHES: &str = "sed -i '/hashes = \\[/,/\\]/d' .terraform.lock.hcl";

/// Returns the bare pod, which idles in its initialized folder.
async fn compare(
    bench: &mut Bench,
    site: &Site,
    measure: &str,
    code: &str,
    template: &Value,
    most: f64,
) -> Value {
    let bare = Bare::new(site, bench.engine).await;
    let more = json!({"alwaysCleanupRunnerPod": false, "runnerPodTemplate": {"spec": template}});
    to_ready(site, "warm", spec(site, bench.engine, code, more)).await;
    let mut pods = Watch::open(&site.api, api::POD).await;
    bare.start("bare", code, "sleep 86400", template).await;
    let pod = pods.until("bare", |pod| pod["status"]["phase"] == "Running").await;
    bare.time(&pod, bare::ONE_RUN).await;

    let [mut ours, mut before, mut runner, mut after, mut baseline] = Default::default();
    for _ in 0..bench.rounds {
        let (whole, phases) = (to_answer(site, "warm").await, Phases::of(site, "warm").await);
        let (starting, working) =
            (phases.seconds(&["Starting"]), phases.seconds(&["Initializing", "Planning", "ReadingOutputs"]));
        let figures = [whole, starting, working, whole - starting - working, bare.time(&pod, PLAN).await];
        let all: [&mut Samples; 5] = [&mut ours, &mut before, &mut runner, &mut after, &mut baseline];
        all.into_iter().zip(figures).for_each(|(samples, figure)| samples.0.push(figure));
    }
    bench.report.compare(measure, &ours, &baseline, Some(most));
    bench.report.compare("- in the runner", &runner, &baseline, None);
    bench.report.time("- Starting", &before);
    bench.report.time("- before and after", &after);
    pod
}

pub async fn small_provider(bench: &mut Bench) {
    let site = Site::new().await;
    compare(bench, &site, "Drift check on a warm runner; bare plan", ONE_RESOURCE, &json!({}), 1.1).await;
}

pub async fn aws(bench: &mut Bench) {
    let (site, moto) = (Site::new().await, Moto::start().await);
    let (code, template) = (aws_module(&moto.url), with_aws_provider());
    let pod = compare(bench, &site, "The same with the AWS provider", &code, &template, 1.0).await;

    let (bare, mut checksum) = (Bare::new(&site, bench.engine).await, Samples::default());
    for _ in 0..bench.rounds {
        let checked = bare.time(&pod, "$ENGINE output; cp .terraform.lock.hcl whole").await;
        let unchecked = format!("{DROP_HASHES}; $ENGINE output; mv whole .terraform.lock.hcl");
        checksum.0.push(checked - bare.time(&pod, &unchecked).await);
    }
    bench.report.time("- the checksum of the provider, which only the bare plan takes", &checksum);

    let mut env = template["env"].as_array().unwrap().clone();
    env.push(json!({"name": "BELAY_PROFILE", "value": "1"}));
    site.edit("warm", json!({"runnerPodTemplate": {"spec": merged(template, json!({ "env": env }))}})).await;
    site.ready("warm").await;
    let log = site.log_with(&site.pod("warm").await, "Finished").await;
    log.lines().filter(|line| line.contains("Profile")).for_each(|line| println!("{line}"));
    let planning = Phases::of(&site, "warm").await.seconds(&["Planning"]);
    bench.report.amount("- the plan whose profile is printed above", planning, " s", None);
}

/// Nodes see this machine's files.
fn with_aws_provider() -> Value {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).with_file_name(".tools").join("aws");
    json!({
        "env": [{"name": "TF_CLI_CONFIG_FILE", "value": folder.join("engine.tfrc")}],
        "volumes": [{"name": "aws", "hostPath": {"path": folder}}],
        "volumeMounts": [{"name": "aws", "mountPath": folder, "readOnly": true}],
    })
}

fn aws_module(url: &str) -> String {
    format!(
        r#"terraform {{
             required_providers {{
               aws = {{ source = "belay.test/hashicorp/aws" }}
             }}
           }}
           provider "aws" {{
             region                      = "us-east-1"
             access_key                  = "test"
             secret_key                  = "test"
             skip_credentials_validation = true
             skip_metadata_api_check     = true
             skip_requesting_account_id  = true
             endpoints {{
               ec2 = "{url}"
               iam = "{url}"
               sts = "{url}"
             }}
           }}
           resource "aws_vpc" "it" {{ cidr_block = "10.0.0.0/16" }}
           resource "aws_subnet" "it" {{
             count      = 2
             vpc_id     = aws_vpc.it.id
             cidr_block = cidrsubnet(aws_vpc.it.cidr_block, 8, count.index)
           }}
        "#
    )
}
