//! A controller that starts among many settled objects.

use std::path::Path;
use std::time::Instant;

use belay_tests::fleet::{self, Fleet};
use belay_tests::watch::Watch;
use belay_tests::{TestNamespace, api, faults, usage};
use serde_json::json;
use tokio::process::Command;

use crate::Bench;
use crate::report::Samples;
use crate::timing::{ONE_RESOURCE, is_ready, spec};

const RUNS_OF_EACH: usize = 2;
const OF_THE_FLEET: [&str; 3] = ["get -A", "graph", "doctor"];
const OF_ONE_OBJECT: [&str; 14] = [
    "get NAME",
    "reconcile NAME --wait",
    "status NAME",
    "runs NAME",
    "logs NAME",
    "uncertain NAME",
    "doctor NAME",
    "state list NAME",
    "state pull NAME",
    "state history NAME",
    "require-approval NAME",
    "suspend NAME",
    "resume NAME",
    "delete NAME --abandon --yes --wait",
];

pub async fn settled_objects(bench: &mut Bench) {
    let ns = TestNamespace::exclusive().await;
    let fleet = Fleet::seed(&ns, json!({})).await;
    let newcomers = ns.neighbour().await;
    fleet::add_unrelated_secrets(&ns, 10_000).await;
    for (numbers, most_memory) in [(1..1000, 60.0), (1000..10_000, 250.0)] {
        let count = numbers.end;
        faults::scale_controller(&ns, 0).await;
        fleet.grow(numbers.clone()).await;
        fleet.add_runs(numbers, RUNS_OF_EACH).await;
        let versions = fleet.versions().await;
        let runs = ns.api.list_names(api::RUN, "").await.len();
        let name = format!("new{count}");
        newcomers
            .api
            .create(api::TERRAFORM, &name, spec(&newcomers, bench.engine, ONE_RESOURCE, json!({})))
            .await;

        let mut watch = Watch::open(&newcomers.api, api::TERRAFORM).await;
        let began = Instant::now();
        let to_work = async {
            watch.until(&name, is_ready).await;
            began.elapsed().as_secs_f64()
        };
        let ((), to_work) = tokio::join!(faults::scale_controller(&ns, 1), to_work);
        let leader = fleet::caught_up(&ns).await;
        let to_catch_up = began.elapsed().as_secs_f64();
        ns.log_of_leader_with("collected the store's garbage").await;

        let written = fleet.versions().await.iter().filter(|(name, now)| versions[*name] != **now).count();
        let begun = ns.api.list_names(api::RUN, "").await.len() - runs;
        let report = &mut bench.report;
        report.amount(
            &format!("Restart with {count} objects, until a new one is Ready"),
            to_work,
            " s",
            Some(15.0),
        );
        report.amount("- until each has been looked at", to_catch_up, " s", None);
        report.amount("- runs", begun as f64, "", Some(0.0));
        report.amount("- objects written", written as f64, "", Some(0.0));
        report.amount(
            "- the controller's memory, at its peak",
            usage::memory(&leader, "1").await.peak,
            " MiB",
            Some(most_memory),
        );
    }
    commands(bench, &ns).await;
    // Deleting the objects would take longer than all else.
    std::mem::forget(ns);
}

/// Each is timed once, beside a `kubectl` that reads the same objects.
async fn commands(bench: &mut Bench, ns: &TestNamespace) {
    let name = fleet::name(1);
    let seconds = async |mut command: Command| {
        let began = Instant::now();
        let output = command.output().await.unwrap();
        let printed = [output.stdout, output.stderr].concat();
        assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&printed));
        Samples(vec![began.elapsed().as_secs_f64()])
    };
    for (lines, selection) in [(&OF_THE_FLEET[..], None), (&OF_ONE_OBJECT[..], Some(&name))] {
        let mut kubectl = Command::new("kubectl");
        kubectl.args(["get", "terraforms", "--namespace", &ns.name]).args(selection);
        let baseline = seconds(kubectl).await;
        for line in lines {
            let mut belay = Command::new(Path::new(env!("CARGO_MANIFEST_DIR")).with_file_name("dist/belay"));
            belay.args(["--namespace", &ns.name]).args(line.replace("NAME", &name).split(' '));
            let measure = format!("`belay {line}` among 10,000 objects; `kubectl get`");
            bench.report.compare(&measure, &seconds(belay).await, &baseline, None);
        }
    }
}
