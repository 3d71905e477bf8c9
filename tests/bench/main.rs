//! Measures Belay beside a bare engine, in turns and on the same cluster. docs/performance.md has the method.
//!
//! Usage: bench ENGINE ROUNDS [SCENE...]

mod bare;
mod drift;
mod footprint;
mod report;
mod runs;
mod scale;
mod timing;

use belay_tests::Engine;

use crate::report::Report;

/// `scale` is last, as its objects stay.
const SCENES: [&str; 9] = ["new", "apply", "journal", "drift", "aws", "chain", "memory", "burst", "scale"];

pub struct Bench {
    pub engine: Engine,
    pub rounds: usize,
    pub report: Report,
}

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [engine, rounds, chosen @ ..] = arguments.as_slice() else {
        panic!("usage: bench ENGINE ROUNDS [SCENE...]")
    };
    let engine =
        Engine::BOTH.into_iter().find(|it| it.name() == engine).expect("ENGINE is tofu or terraform");
    let rounds = rounds.parse().ok().filter(|rounds| *rounds > 0).expect("ROUNDS is a number above 0");
    assert!(chosen.iter().all(|scene| SCENES.contains(&scene.as_str())), "the scenes are {SCENES:?}");
    let bench = &mut Bench { engine, rounds, report: Report::default() };
    for scene in SCENES.into_iter().filter(|scene| chosen.is_empty() || chosen.iter().any(|it| it == scene)) {
        println!("==> {scene}");
        match scene {
            "new" => runs::new_object(bench).await,
            "apply" => runs::large_apply(bench).await,
            "journal" => runs::journal(bench).await,
            "drift" => drift::small_provider(bench).await,
            "aws" => drift::aws(bench).await,
            "chain" => runs::chain(bench).await,
            "memory" => footprint::runner(bench).await,
            "burst" => runs::burst(bench).await,
            _ => scale::settled_objects(bench).await,
        }
    }
    println!("\n{}, medians of {rounds} rounds, with their ranges\n\n{}", engine.name(), bench.report);
}
