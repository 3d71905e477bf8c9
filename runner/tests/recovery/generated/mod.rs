//! Generated kills, with the engine as the oracle. `docs/testing.md` has the method and the rules.

mod case;
mod code;
mod edits;
mod engine;
mod generate;
mod journal;
mod ledger;
mod objects;
mod protocol;
mod provider;
mod rules;
mod shrink;
mod soak;
mod trial;
mod world;

use std::path::Path;

use futures::future::join_all;

use self::case::Case;
use self::engine::Engine;
use self::provider::Mirror;
use self::rules::Violation;
use self::trial::Trial;

/// The outer error says why the case cannot be run.
async fn run(engine: &Engine, mirror: &Mirror, case: &Case) -> Result<Option<Violation>, String> {
    Ok(Trial::prepare(engine, mirror, &case.change).await?.kill(&case.kill).await.err())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_seed_passes_on_each_engine() {
    let (engines, mirror) = (Engine::all(), Mirror::new());
    let seeds = engines.iter().zip(1..).map(|(engine, seed)| soak::run_seed(engine, &mirror, seed, 3));
    for report in join_all(seeds).await {
        let kills = report.unwrap();
        assert!(kills.iter().all(|(_, outcome)| outcome.is_ok()), "{kills:#?}");
    }
}

/// Each file is a shrunk case that once failed, with the start of its engine's name. `CASE` selects by name.
#[tokio::test(flavor = "multi_thread")]
async fn the_kept_cases_pass() {
    let (engines, mirror) = (Engine::all(), Mirror::new());
    let files =
        std::fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/recovery/generated/cases"));
    let filter = std::env::var("CASE").unwrap_or_default();
    let files = files
        .unwrap()
        .map(|file| file.unwrap().path())
        .filter(|path| path.to_string_lossy().contains(&filter));
    let runs = files.map(async |path| {
        let mut json = crate::support::state::json(&std::fs::read(&path).unwrap());
        let name = json.as_object_mut().unwrap().remove("engine").unwrap();
        let Some(engine) = engines.iter().find(|engine| engine.name.starts_with(name.as_str().unwrap()))
        else {
            assert!(name.as_str().unwrap().starts_with("OpenTofu v1.12"), "{name} is not installed");
            return None;
        };
        let outcome = run(engine, &mirror, &serde_json::from_value(json).unwrap()).await;
        Some((path.file_name()?.to_owned(), outcome))
    });
    let mut outcomes: Vec<_> = join_all(runs).await.into_iter().flatten().collect();
    assert!(!outcomes.is_empty());
    outcomes.retain(|(_, outcome)| !matches!(outcome, Ok(None)));
    assert!(outcomes.is_empty(), "{outcomes:#?}");
}
