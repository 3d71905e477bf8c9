//! Runs a row's three sides, and compares them.

use belay_proto::Engine;

use crate::row::{Expected, Row};
use crate::sides::{self, Outcome};

pub async fn check(row: &Row) {
    let mut faults = Vec::new();
    for engine in row.engine.map_or(vec![Engine::Tofu, Engine::Terraform], |only| vec![only]) {
        let bare = sides::bare(row, engine);
        for (side, outcome, expected) in [
            ("the runner", sides::runner(row, engine).await, row.in_pod),
            ("once", sides::once(row, engine), row.in_once),
        ] {
            if !is_as_expected(&bare, &outcome, expected) {
                faults
                    .push(format!("{engine:?}, {expected:?}\n  the engine: {bare:?}\n  {side}: {outcome:?}"));
            }
        }
    }
    assert!(faults.is_empty(), "\n{}", faults.join("\n"));
}

fn is_as_expected(bare: &Outcome, belay: &Outcome, expected: Expected) -> bool {
    match (expected, bare, belay) {
        (Expected::Same, Ok(bare), Ok(belay)) => !bare.actions.is_empty() && bare == belay,
        (Expected::BothFail(words), Err(_), Err(message))
        | (Expected::Refused(words), Ok(_), Err(message)) => {
            // The engines wrap their messages.
            message.split_whitespace().collect::<Vec<_>>().join(" ").contains(words)
        }
        _ => false,
    }
}
