//! Kills runs at seeded random moments, and counts lost resources on the provider's side: `chaos [KILLS [SEED]]`.
//!
//! The seed fixes what is killed and at which step. The machine's timing decides the rest. It exits non-zero if a promise
//! is broken, and panics if an object does not become Ready or its resources are missing.

mod bare;
mod trial;

use std::collections::BTreeMap;
use std::process::ExitCode;

use belay_tests::moto::Moto;
use futures::StreamExt;

use crate::trial::{Trial, TrialResult};

const CONCURRENCY: usize = 2;
/// A few kills are enough to show what the engine loses without Belay.
const KILLS_PER_BARE_KILL: u64 = 10;
/// A takeover waits for over a minute, so node kills are few and run concurrently with the other kills.
const KILLS_PER_NODE_KILL: u64 = 20;

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let argument = |index, default| {
        std::env::args().nth(index).map_or(default, |text| text.parse().expect("usage: chaos [KILLS [SEED]]"))
    };
    let (kills, seed): (u64, u64) = (argument(1, 200), argument(2, 1));
    belay_tests::api::Api::cluster().await;
    let moto = &Moto::start().await;
    let trials = || futures::stream::iter((0..).map(|number| Trial::new(seed, number)));

    // A trial whose run ended before the kill is not counted.
    let attempt = async |trial: Trial| Some((trial.fault, trial.with_belay(moto).await?));
    let node_kills = kills / KILLS_PER_NODE_KILL;
    let of_pods = trials().map(attempt).buffered(CONCURRENCY).filter_map(std::future::ready);
    let of_nodes = futures::stream::iter(0..)
        .then(|number| attempt(Trial::on_a_node(seed, number)))
        .filter_map(std::future::ready);
    let (mut belay, of_nodes): (Vec<_>, Vec<_>) = futures::join!(
        of_pods.take((kills - node_kills) as usize).collect(),
        of_nodes.take(node_kills as usize).collect()
    );
    belay.extend(of_nodes);
    let attempts = trials().map(async |trial| bare::kill(&trial, moto).await);
    let bare: Vec<_> = attempts
        .buffered(CONCURRENCY)
        .filter_map(std::future::ready)
        .take(kills.div_ceil(KILLS_PER_BARE_KILL) as usize)
        .collect()
        .await;

    let mut by_fault: BTreeMap<String, Vec<&TrialResult>> = BTreeMap::new();
    belay.iter().for_each(|(fault, result)| by_fault.entry(format!("{fault:?}")).or_default().push(result));
    println!("\nseed {seed}; seconds are median/most\n");
    println!(
        "| Fault | Kills | Forgotten | Named uncertain | Duplicates | Stale locks | Lock free, s | Ready, s |"
    );
    println!("|---|---|---|---|---|---|---|---|");
    by_fault.iter().for_each(|(fault, results)| print_row(fault, results));
    print_row("Belay, all", &belay.iter().map(|(_, result)| result).collect::<Vec<_>>());
    print_row("Bare engine, KillContainer", &bare.iter().collect::<Vec<_>>());
    let mut code = ExitCode::SUCCESS;
    for (fault, result) in &belay {
        if let Some(promise) = result.broken_promise(*fault) {
            eprintln!("After {fault:?}, {promise}: {result:?}");
            code = ExitCode::FAILURE;
        }
    }
    code
}

fn print_row(title: &str, results: &[&TrialResult]) {
    let sum = |count: fn(&TrialResult) -> usize| results.iter().map(|result| count(result)).sum::<usize>();
    let spread = |time: fn(&TrialResult) -> Option<f64>| {
        let mut times: Vec<f64> = results.iter().filter_map(|result| time(result)).collect();
        times.sort_by(f64::total_cmp);
        times.last().map_or("-".to_owned(), |most| format!("{:.1}/{most:.1}", times[times.len() / 2]))
    };
    println!(
        "| {title} | {} | {} | {} | {} | {} | {} | {} |",
        results.len(),
        sum(|it| it.forgotten),
        sum(|it| it.uncertain),
        sum(|it| it.duplicates),
        sum(|it| it.stale_lock.into()),
        spread(|it| it.seconds_to_free_lock),
        spread(|it| it.seconds_to_ready),
    );
}
