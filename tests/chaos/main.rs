//! Kills runs at seeded random moments, and counts on the provider's side what that cost: `chaos [KILLS [SEED]]`.
//!
//! The seed fixes what is killed and at which step. The machine's timing decides the rest.

mod bare;
mod trial;

use std::collections::BTreeMap;
use std::process::ExitCode;

use belay_tests::moto::Moto;
use futures::StreamExt;

use crate::trial::{Finding, Trial};

const AT_ONCE: usize = 2;
/// A bare engine's losses show in a few kills.
const KILLS_PER_BARE_KILL: u64 = 10;
/// A takeover is over a minute of waiting, so these go beside the other kills.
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
    let attempt = async |trial: Trial| Some((format!("{:?}", trial.fault), trial.with_belay(moto).await?));
    let node_kills = kills / KILLS_PER_NODE_KILL;
    let of_pods = trials().map(attempt).buffered(AT_ONCE).filter_map(std::future::ready);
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
        .buffered(AT_ONCE)
        .filter_map(std::future::ready)
        .take(kills.div_ceil(KILLS_PER_BARE_KILL) as usize)
        .collect()
        .await;

    let mut by_fault: BTreeMap<&str, Vec<&Finding>> = BTreeMap::new();
    belay.iter().for_each(|(fault, finding)| by_fault.entry(fault).or_default().push(finding));
    println!("\nseed {seed}; seconds are median/most\n");
    println!(
        "| Fault | Kills | Forgotten | Named uncertain | Duplicates | Stale locks | Lock free, s | Ready, s |"
    );
    println!("|---|---|---|---|---|---|---|---|");
    by_fault.iter().for_each(|(fault, findings)| print_row(fault, findings));
    print_row("Belay, all", &belay.iter().map(|(_, finding)| finding).collect::<Vec<_>>());
    print_row("Bare engine, KillContainer", &bare.iter().collect::<Vec<_>>());
    if belay.iter().any(|(_, finding)| finding.forgotten > 0 || finding.stale_lock) {
        ExitCode::FAILURE
    } else {
        ExitCode::SUCCESS
    }
}

fn print_row(title: &str, findings: &[&Finding]) {
    let sum = |count: fn(&Finding) -> usize| findings.iter().map(|finding| count(finding)).sum::<usize>();
    let spread = |time: fn(&Finding) -> Option<f64>| {
        let mut times: Vec<f64> = findings.iter().filter_map(|finding| time(finding)).collect();
        times.sort_by(f64::total_cmp);
        times.last().map_or("-".to_owned(), |most| format!("{:.1}/{most:.1}", times[times.len() / 2]))
    };
    println!(
        "| {title} | {} | {} | {} | {} | {} | {} | {} |",
        findings.len(),
        sum(|it| it.forgotten),
        sum(|it| it.uncertain),
        sum(|it| it.duplicates),
        sum(|it| it.stale_lock.into()),
        spread(|it| it.seconds_to_free_lock),
        spread(|it| it.seconds_to_ready),
    );
}
