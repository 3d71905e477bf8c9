//! Measures Belay against a bare engine, alternating between them on the same cluster. docs/performance.md has the method.
//!
//! Usage: bench ENGINE ROUNDS [SCENARIO...]

mod aws;
mod bare;
mod download;
mod drift;
mod footprint;
mod output;
mod report;
mod runs;
mod scale;
mod timing;

use belay_tests::Engine;

use crate::report::Report;

/// `scale` is last, because it does not delete its objects.
const SCENARIOS: [&str; 12] = [
    "new",
    "apply",
    "journal",
    "drift",
    "aws",
    "aws-apply",
    "aws-download",
    "output",
    "chain",
    "memory",
    "burst",
    "scale",
];

pub struct Bench {
    pub engine: Engine,
    pub rounds: usize,
    pub report: Report,
}

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [engine, rounds, chosen @ ..] = arguments.as_slice() else {
        panic!("usage: bench ENGINE ROUNDS [SCENARIO...]")
    };
    let engine =
        Engine::BOTH.into_iter().find(|it| it.name() == engine).expect("ENGINE is tofu or terraform");
    let rounds = rounds.parse().ok().filter(|rounds| *rounds > 0).expect("ROUNDS is a number above 0");
    assert!(
        chosen.iter().all(|scenario| SCENARIOS.contains(&scenario.as_str())),
        "the scenarios are {SCENARIOS:?}"
    );
    let bench = &mut Bench { engine, rounds, report: Report::default() };
    for scenario in
        SCENARIOS.into_iter().filter(|scenario| chosen.is_empty() || chosen.iter().any(|it| it == scenario))
    {
        println!("==> {scenario}");
        match scenario {
            "new" => runs::new_object(bench).await,
            "apply" => runs::large_apply(bench).await,
            "journal" => runs::journal(bench).await,
            "drift" => drift::small_provider(bench).await,
            "aws" => drift::aws(bench).await,
            "aws-apply" => runs::aws_apply(bench).await,
            "aws-download" => download::with_and_without_a_cache(bench).await,
            "output" => output::large_output(bench).await,
            "chain" => runs::chain(bench).await,
            "memory" => footprint::runner(bench).await,
            "burst" => runs::burst(bench).await,
            _ => scale::settled_objects(bench).await,
        }
    }
    println!("\n{}, medians of {rounds} rounds, with their ranges\n\n{}", engine.name(), bench.report);
}
