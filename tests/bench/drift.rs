//! Plans that find nothing to do, on a warm runner.

use std::path::Path;

use belay_tests::TestNamespace;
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

/// Times drift checks against plans in a bare pod. Returns that pod, which stays up with its module initialized.
async fn compare(
    bench: &mut Bench,
    ns: &TestNamespace,
    measure: &str,
    code: &str,
    template: &Value,
    most: f64,
) -> Value {
    let bare = Bare::new(ns, bench.engine).await;
    let more = json!({"alwaysCleanupRunnerPod": false, "runnerPodTemplate": {"spec": template}});
    to_ready(ns, "warm", spec(ns, bench.engine, code, more)).await;
    let mut pods = Watch::open(&ns.api, api::POD).await;
    bare.start("bare", code, "sleep 86400", template).await;
    let pod = pods.until("bare", |pod| pod["status"]["phase"] == "Running").await;
    bare.time(&pod, bare::ONE_RUN).await;

    let [mut ours, mut before, mut runner, mut after, mut baseline] = Default::default();
    for _ in 0..bench.rounds {
        let answered = to_answer(ns, "warm").await;
        let phases = Phases::of(ns, "warm").await;
        // A request repeats `init`, which a drift check skips.
        let whole = answered - phases.seconds(&["Initializing"]);
        let starting = phases.seconds(&["Starting"]);
        let working = phases.seconds(&["Planning", "ReadingOutputs"]);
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
    let ns = TestNamespace::new().await;
    compare(bench, &ns, "Drift check on a warm runner; bare plan", ONE_RESOURCE, &json!({}), 1.1).await;
}

pub async fn aws(bench: &mut Bench) {
    let ns = TestNamespace::new().await;
    let moto = Moto::start().await;
    let code = aws_module(&moto.url);
    let template = with_aws_provider();
    let pod = compare(bench, &ns, "The same with the AWS provider", &code, &template, 1.0).await;

    let bare = Bare::new(&ns, bench.engine).await;
    let mut checksum = Samples::default();
    for _ in 0..bench.rounds {
        let checked = bare.time(&pod, "$ENGINE output; cp .terraform.lock.hcl whole").await;
        let unchecked = format!("{DROP_HASHES}; $ENGINE output; mv whole .terraform.lock.hcl");
        checksum.0.push(checked - bare.time(&pod, &unchecked).await);
    }
    bench.report.time("- the checksum of the provider, which only the bare plan takes", &checksum);

    let mut env = template["env"].as_array().unwrap().clone();
    env.push(json!({"name": "BELAY_PROFILE", "value": "1"}));
    ns.edit("warm", json!({"runnerPodTemplate": {"spec": merged(template, json!({ "env": env }))}})).await;
    ns.ready("warm").await;
    let log = ns.log_with(&ns.pod("warm").await, "Finished").await;
    log.lines().filter(|line| line.contains("Profile")).for_each(|line| println!("{line}"));
    let planning = Phases::of(&ns, "warm").await.seconds(&["Planning"]);
    bench.report.amount("- the plan whose profile is printed above", planning, " s", None);
}

/// Mounts the AWS provider by a host path, since the nodes share this machine's files.
fn with_aws_provider() -> Value {
    let directory = Path::new(env!("CARGO_MANIFEST_DIR")).with_file_name(".tools").join("aws");
    json!({
        "env": [{"name": "TF_CLI_CONFIG_FILE", "value": directory.join("engine.tfrc")}],
        "volumes": [{"name": "aws", "hostPath": {"path": directory}}],
        "volumeMounts": [{"name": "aws", "mountPath": directory, "readOnly": true}],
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
