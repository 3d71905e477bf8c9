//! Runs that start a new pod.

use std::time::Instant;

use belay_tests::api::{self, name_of};
use belay_tests::moto::Moto;
use belay_tests::watch::Watch;
use belay_tests::{TestNamespace, usage};
use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};

use crate::bare::{self, Bare, has_succeeded};
use crate::report::Samples;
use crate::timing::{ONE_RESOURCE, Phases, is_ready, no_pods_left, spec, stagger, to_ready};
use crate::{Bench, aws};

const CHAIN: usize = 10;
const BURST: usize = 200;
/// The chart's default.
const CONCURRENCY: usize = 24;

const IAM_RESOURCES: &str = r#"
resource "aws_iam_user" "it" {
  count = 100
  name  = "NAME-${count.index}"
}
resource "aws_iam_access_key" "it" {
  count = 100
  user  = aws_iam_user.it[count.index].name
}
"#;

/// The times, in seconds, of one run by Belay and one by the bare engine.
struct Round {
    to_ready: f64,
    phases: Phases,
    secrets_created: f64,
    to_succeeded: f64,
    to_engines_end: f64,
    bare_apply: f64,
}

async fn rounds(bench: &Bench, count: usize, code: &str) -> Vec<Round> {
    rounds_in(bench, count, &json!({}), |_| code.to_owned()).await
}

/// `code` is given a name that differs for each run.
async fn rounds_in(
    bench: &Bench,
    count: usize,
    template: &Value,
    code: impl Fn(&str) -> String,
) -> Vec<Round> {
    let ns = TestNamespace::new().await;
    let mut rounds = Vec::new();
    let bare = Bare::new(&ns, bench.engine).await;
    let secrets_created = async || usage::requests(&["resource=\"secrets\"", "verb=\"POST\""]).await as f64;
    for round in 0..count {
        let name = format!("round{round}");
        let before = secrets_created().await;
        stagger(round, count).await;
        let more = json!({"runnerPodTemplate": {"spec": template}});
        let to_ready = to_ready(&ns, &name, spec(&ns, bench.engine, &code(&name), more)).await;
        let phases = Phases::of(&ns, &name).await;
        let secrets_created = secrets_created().await - before;
        no_pods_left(&ns).await;

        stagger(round, count).await;
        let mut pods = Watch::open(&ns.api, api::POD).await;
        let began = Timestamp::now();
        bare.start(&name, &code(&format!("bare{round}")), bare::ONE_RUN, template).await;
        let pod = pods.until(&name, has_succeeded).await;
        let to_succeeded = Timestamp::now().duration_since(began).as_secs_f64();
        let to_engines_end = bare.moment(&pod, "applied").await.duration_since(began).as_secs_f64();
        let bare_apply = bare.between(&pod, "applying", "applied").await;
        rounds.push(Round { to_ready, phases, secrets_created, to_succeeded, to_engines_end, bare_apply });
        ns.api.delete(api::POD, &name).await;
        no_pods_left(&ns).await;
    }
    rounds
}

fn each(rounds: &[Round], figure: impl Fn(&Round) -> f64) -> Samples {
    rounds.iter().map(figure).collect()
}

fn null_resources(count: usize) -> String {
    format!("resource \"null_resource\" \"it\" {{\n  count = {count}\n}}\n")
}

pub async fn new_object(bench: &mut Bench) {
    let rounds = rounds(bench, bench.rounds, ONE_RESOURCE).await;
    let report = &mut bench.report;
    let ours = each(&rounds, |it| it.to_ready);
    report.compare(
        "New object to Ready; bare pod to its engine's exit",
        &ours,
        &each(&rounds, |it| it.to_engines_end),
        Some(1.3),
    );
    report.compare("The same; bare pod to Succeeded", &ours, &each(&rounds, |it| it.to_succeeded), Some(1.3));
    const PHASES: [&str; 5] = ["Starting", "Initializing", "Planning", "Applying", "ReadingOutputs"];
    for phase in PHASES {
        report.time(&format!("- {phase}"), &each(&rounds, |it| it.phases.seconds(&[phase])));
    }
    report.time("- before and after", &each(&rounds, |it| it.to_ready - it.phases.seconds(&PHASES)));
}

pub async fn large_apply(bench: &mut Bench) {
    let rounds = rounds(bench, bench.rounds, &null_resources(500)).await;
    let report = &mut bench.report;
    let ours = each(&rounds, |it| it.phases.seconds(&["Applying"]));
    report.compare("Apply of 500 resources", &ours, &each(&rounds, |it| it.bare_apply), Some(1.3));
    let ours = each(&rounds, |it| it.to_ready);
    let baseline = each(&rounds, |it| it.to_succeeded);
    report.compare("- the whole run", &ours, &baseline, None);
    report.amount("- Secrets created", each(&rounds, |it| it.secrets_created).median(), "", None);
}

pub async fn aws_apply(bench: &mut Bench) {
    let moto = Moto::start().await;
    let code = |name: &str| aws::module(&moto.url, &IAM_RESOURCES.replace("NAME", name));
    // The first round fills the schema cache.
    let rounds = rounds_in(bench, 1 + bench.rounds.min(3), &aws::pod_template(), code).await;
    for (measure, rounds, most) in [
        ("Plan and apply of 200 AWS resources; bare pod to its engine's exit", &rounds[1..], Some(0.8)),
        ("- with no schema cache yet, once", &rounds[..1], None),
    ] {
        bench.report.compare(
            measure,
            &each(rounds, |it| it.to_ready),
            &each(rounds, |it| it.to_engines_end),
            most,
        );
    }
}

pub async fn journal(bench: &mut Bench) {
    let rounds = rounds(bench, 1, &null_resources(5000)).await;
    let report = &mut bench.report;
    let ours = each(&rounds, |it| it.phases.seconds(&["Applying"]));
    report.compare("Apply of 5,000 resources, once", &ours, &each(&rounds, |it| it.bare_apply), None);
    report.amount("- Secrets created", rounds[0].secrets_created, "", None);
}

pub async fn chain(bench: &mut Bench) {
    let mut chained = Samples::default();
    let mut single = Samples::default();
    for _ in 0..bench.rounds.min(3) {
        let ns = TestNamespace::new().await;
        let mut watch = Watch::open(&ns.api, api::TERRAFORM).await;
        let began = Instant::now();
        for link in 0..CHAIN {
            let before: Vec<_> =
                link.checked_sub(1).iter().map(|it| json!({"name": format!("link{it}")})).collect();
            let object = spec(&ns, bench.engine, ONE_RESOURCE, json!({ "dependsOn": before }));
            ns.api.create(api::TERRAFORM, &format!("link{link}"), object).await;
        }
        watch.until_count(CHAIN, is_ready).await;
        chained.0.push(began.elapsed().as_secs_f64());

        let mut sum = 0.0;
        for number in 0..CHAIN {
            no_pods_left(&ns).await;
            stagger(number, CHAIN).await;
            sum +=
                to_ready(&ns, &format!("single{number}"), spec(&ns, bench.engine, ONE_RESOURCE, json!({})))
                    .await;
        }
        single.0.push(sum);
        no_pods_left(&ns).await;
    }
    bench.report.compare("Chain of 10; ten single runs", &chained, &single, Some(1.2));
}

pub async fn burst(bench: &mut Bench) {
    let ns = TestNamespace::new().await;
    let mut watch = Watch::open(&ns.api, api::TERRAFORM).await;
    let began = Instant::now();
    let create = async |number| {
        let object = spec(&ns, bench.engine, ONE_RESOURCE, json!({}));
        ns.api.create(api::TERRAFORM, &format!("object{number}"), object).await;
    };
    tokio::join!(futures::future::join_all((0..BURST).map(create)), watch.until_count(BURST, is_ready));
    let ours = Samples(vec![began.elapsed().as_secs_f64()]);
    no_pods_left(&ns).await;

    let bare = Bare::new(&ns, bench.engine).await;
    let mut pods = Watch::open(&ns.api, api::POD).await;
    let began = Instant::now();
    let mut started = 0;
    let mut ended = std::collections::HashSet::new();
    while ended.len() < BURST {
        while started < BURST.min(ended.len() + CONCURRENCY) {
            bare.start(&format!("bare{started}"), ONE_RESOURCE, bare::ONE_RUN, &Value::Null).await;
            started += 1;
        }
        let pod = pods.next().await;
        if has_succeeded(&pod) && ended.insert(name_of(&pod)) {
            ns.api.delete(api::POD, &name_of(&pod)).await;
        }
    }
    let baseline = Samples(vec![began.elapsed().as_secs_f64()]);
    bench.report.compare("200 objects at once, 24 at a time, once", &ours, &baseline, Some(1.0 / 0.8));
    no_pods_left(&ns).await;
}
