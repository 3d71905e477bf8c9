//! The memory of a runner and its taps.

use belay_tests::fake_cloud::GATED;
use belay_tests::{TestNamespace, usage};
use serde_json::json;

use crate::Bench;
use crate::timing::to_answer;

/// Lists the provider shims, which are processes other than PID 1 that run the runner's executable.
const SHIMS: &str = "for it in /proc/[0-9]*; do if [ $it != /proc/1 ] && [ $it/exe -ef /proc/1/exe ]; then echo ${it#/proc/}; fi; done";
const RUNS: usize = 20;

pub async fn runner(bench: &mut Bench) {
    let ns = TestNamespace::new().await;
    let mut gate = ns.fake_cloud.gate();
    ns.create("warm", bench.engine, GATED, json!({"alwaysCleanupRunnerPod": false})).await;
    gate.reached().await;
    let pod = ns.pod("warm").await;
    let applying = usage::memory(&pod, "1").await.now;
    let mut shims = Vec::new();
    for pid in usage::shell(&pod, SHIMS).await.lines() {
        shims.push(usage::memory(&pod, pid).await.now);
    }
    assert!(!shims.is_empty(), "no tap was found");
    gate.open().await;
    ns.ready("warm").await;
    for _ in 0..RUNS {
        to_answer(&ns, "warm").await;
    }
    let idle = usage::memory(&pod, "1").await.now;
    let each_tap = (shims.iter().sum::<f64>() + (applying - idle).max(0.0)) / shims.len() as f64;
    bench.report.amount("Runner's memory, idle after an apply and 20 plans", idle, " MiB", Some(15.0));
    bench.report.amount("Each tap's memory", each_tap, " MiB", Some(10.0));
}
