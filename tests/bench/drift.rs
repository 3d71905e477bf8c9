//! Plans that find nothing to do.

use belay_tests::api;
use belay_tests::moto::Moto;
use belay_tests::watch::Watch;
use belay_tests::{TestNamespace, usage};
use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};

use crate::Bench;
use crate::aws::{self, NETWORK, with_variable};
use crate::bare::{self, Bare};
use crate::report::Samples;
use crate::timing::{ONE_RESOURCE, Phases, spec, stagger, to_answer, to_ready};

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
    let code = aws::module(&moto.url, NETWORK);
    let template = aws::pod_template();
    let pod = compare(bench, &ns, "The same with the AWS provider", &code, &template, 0.33).await;
    repeated_once(bench, &ns, &pod).await;
    new_pod(bench, &ns, &pod, &code, &template).await;

    let bare = Bare::new(&ns, bench.engine).await;
    let mut checksum = Samples::default();
    for _ in 0..bench.rounds {
        let checked = bare.time(&pod, "$ENGINE output; cp .terraform.lock.hcl whole").await;
        let unchecked = format!("{DROP_HASHES}; $ENGINE output; mv whole .terraform.lock.hcl");
        checksum.0.push(checked - bare.time(&pod, &unchecked).await);
    }
    bench.report.time("- the checksum of the provider, which only the bare plan takes", &checksum);

    ns.edit("warm", json!({"runnerPodTemplate": {"spec": with_variable(&template, "BELAY_PROFILE", "1")}}))
        .await;
    ns.ready("warm").await;
    let log = ns.log_with(&ns.pod("warm").await, "Finished").await;
    log.lines().filter(|line| line.contains("Profile")).for_each(|line| println!("{line}"));
    let planning = Phases::of(&ns, "warm").await.seconds(&["Planning"]);
    bench.report.amount("- the plan whose profile is printed above", planning, " s", None);
}

/// `pod` has the module and its state.
async fn repeated_once(bench: &mut Bench, ns: &TestNamespace, pod: &Value) {
    const ONCE: &str =
        "/dist/belay-runner once plan --engine $ENGINE --dir once --journal-dir journal --detailed-exitcode";
    let bare = Bare::new(ns, bench.engine).await;
    let first = bare.time(pod, &format!("mkdir once; cp main.tf terraform.tfstate once; {ONCE}")).await;
    let [mut ours, mut baseline]: [Samples; 2] = Default::default();
    for _ in 0..bench.rounds {
        ours.0.push(bare.time(pod, ONCE).await);
        baseline.0.push(bare.time(pod, PLAN).await);
    }
    bench.report.compare("A repeated once plan with its init; bare plan", &ours, &baseline, Some(0.5));
    bench.report.amount("- the first, with no schema cache", first, " s", None);
}

async fn new_pod(bench: &mut Bench, ns: &TestNamespace, with_state: &Value, code: &str, template: &Value) {
    let bare = Bare::new(ns, bench.engine).await;
    let state = usage::shell(with_state, "cat /tmp/terraform.tfstate").await;
    let bare_template = with_variable(template, "STATE", &state);
    let script = format!("printf %s \"$STATE\" >terraform.tfstate; $ENGINE init; {PLAN}; mark planned");
    to_ready(ns, "cold", spec(ns, bench.engine, code, json!({"runnerPodTemplate": {"spec": template}})))
        .await;
    let [mut ours, mut baseline]: [Samples; 2] = Default::default();
    for round in 0..bench.rounds {
        stagger(round, bench.rounds).await;
        ours.0.push(to_answer(ns, "cold").await);
        stagger(round, bench.rounds).await;
        let (name, mut pods) = (format!("bare{round}"), Watch::open(&ns.api, api::POD).await);
        let began = Timestamp::now();
        bare.start(&name, code, &script, &bare_template).await;
        let pod = pods.until(&name, bare::has_succeeded).await;
        baseline.0.push(bare.moment(&pod, "planned").await.duration_since(began).as_secs_f64());
        ns.api.delete(api::POD, &name).await;
    }
    bench.report.compare(
        "The same check in a new pod; bare pod's init and plan",
        &ours,
        &baseline,
        Some(0.5),
    );
}
