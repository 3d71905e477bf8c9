//! Runs many seeds, counts what the kills covered, and shrinks what fails.

use std::collections::BTreeMap;
use std::path::Path;

use futures::StreamExt;
use futures::future::join_all;

use super::case::Case;
use super::engine::Engine;
use super::generate::Generator;
use super::provider::Mirror;
use super::rules::Violation;
use super::shrink::shrink;
use super::trial::{Coverage, Trial};

const KILLS_PER_SEED: usize = 6;
/// Most of these wait for a snapshot or for a processor.
const CONCURRENT_SEEDS: usize = 6;

type Kills = Vec<(Case, Result<Coverage, Violation>)>;

/// The error says why the seed has nothing to kill.
pub async fn run_seed(engine: &Engine, mirror: &Mirror, seed: u64, kills: usize) -> Result<Kills, String> {
    let mut generator = Generator::new(engine, seed);
    let change = generator.change();
    let trial = Trial::prepare(engine, mirror, &change).await?;
    trial.compare_cached_plans().await;
    let kills: Vec<_> = (0..kills).map(|_| generator.kill(&trial.twin_journal)).collect();
    let outcomes = join_all(kills.iter().map(|kill| trial.kill(kill))).await;
    Ok(kills.into_iter().map(|kill| Case { change: change.clone(), kill }).zip(outcomes).collect())
}

/// The seeds take turns on the engines. It stops early after `FAILURES` failures, and shrinks `SHRINK` of them.
#[tokio::test(flavor = "multi_thread")]
#[ignore = "`make soak` runs it"]
async fn generated_kills() {
    let setting = |name, default: usize| std::env::var(name).map_or(default, |text| text.parse().unwrap());
    let (engines, mirror) = (&Engine::all(), &Mirror::new());
    let mut seeds = futures::stream::iter(setting("SEED", 1)..)
        .map(async |seed| {
            let engine = &engines[seed % engines.len()];
            (seed, engine, run_seed(engine, mirror, seed as u64, KILLS_PER_SEED).await)
        })
        .buffer_unordered(CONCURRENT_SEEDS);
    let (mut passed, mut failed, mut skipped) = (Vec::new(), Vec::new(), 0);
    while passed.len() + failed.len() < setting("KILLS", 1000) && failed.len() < setting("FAILURES", 1) {
        let (seed, engine, kills) = seeds.next().await.unwrap();
        let kills = kills.unwrap_or_else(|cause| {
            println!("Seed {seed} on {} has nothing to kill: {cause:.300}", engine.name);
            skipped += 1;
            Vec::new()
        });
        for (number, (case, outcome)) in kills.into_iter().enumerate() {
            match outcome {
                Ok(coverage) => passed.push((engine.name.as_str(), coverage)),
                Err(violation) => {
                    println!(
                        "Seed {seed} on {} breaks \"{}\": {:.900}",
                        engine.name, violation.rule, violation.detail
                    );
                    let name = format!("seed-{seed}-{number}");
                    keep(&name, engine, serde_json::to_value(&case).unwrap());
                    failed.push((name, engine, case, violation.rule));
                }
            }
        }
        assert!(
            skipped * KILLS_PER_SEED <= 60 + passed.len(),
            "the generator makes too many changes that fail by themselves"
        );
    }
    drop(seeds);
    print_coverage(&passed);
    for (name, engine, case, rule) in failed.iter().take(setting("SHRINK", 1)) {
        let still_fails = async |case: &Case| matches!(super::run(engine, mirror, case).await, Ok(Some(it)) if it.rule == *rule);
        keep(name, engine, shrink(case, still_fails).await);
    }
    assert!(
        failed.is_empty(),
        "{} kills failed. Their cases are in tests/recovery/generated/cases",
        failed.len()
    );
}

fn keep(name: &str, engine: &Engine, mut case: serde_json::Value) {
    case["engine"] = engine.name.rsplit_once('.').unwrap().0.into();
    let path =
        Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tests/recovery/generated/cases/{name}.json"));
    std::fs::write(path, format!("{case:#}\n")).unwrap();
}

fn print_coverage(passed: &[(&str, Coverage)]) {
    let mut rows = BTreeMap::<_, [usize; 6]>::new();
    for (engine, it) in passed {
        let flags = [
            true,
            it.was_mid_apply,
            it.had_snapshot,
            it.has_named,
            it.had_external_write,
            it.end_is_compared,
        ];
        for title in [*engine, "All"] {
            rows.entry(title)
                .or_default()
                .iter_mut()
                .zip(flags)
                .for_each(|(count, flag)| *count += usize::from(flag));
        }
    }
    println!(
        "| Engine | Kills passed | In mid-apply | After a snapshot | With uncertain changes | With an external write | Last state compared |"
    );
    println!("|---|---|---|---|---|---|---|");
    for (title, counts) in rows {
        println!("| {title} | {} |", counts.map(|count| count.to_string()).join(" | "));
    }
}
