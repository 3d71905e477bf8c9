//! The processor time that a flood of output costs.

use belay_tests::{TestNamespace, faults, usage};
use serde_json::{Value, json};

use crate::Bench;
use crate::report::Samples;
use crate::timing::{spec, to_ready};

/// Megabytes, and bytes a line. The engine takes about a second for each megabyte.
const FLOODS: [(usize, usize); 2] = [(500, 1000), (40, 80)];
const TICKS_PER_SECOND: f64 = 100.0;

/// The seconds that a pod's first process has used, and those of its children that have ended.
async fn processor_time(pod: &Value) -> (f64, f64) {
    let stat = usage::shell(pod, "cat /proc/1/stat").await;
    let fields = stat.rsplit_once(") ").unwrap().1.split(' ').skip(11).take(4);
    let seconds: Vec<_> = fields.map(|ticks| ticks.parse::<f64>().unwrap() / TICKS_PER_SECOND).collect();
    (seconds[0] + seconds[1], seconds[2] + seconds[3])
}

pub async fn large_output(bench: &mut Bench) {
    for (megabytes, line_bytes) in FLOODS {
        let (width, lines) = (line_bytes - 1, megabytes * 1_000_000 / line_bytes);
        let command = format!("yes $(printf %0{width}d 7) | head -n {lines}");
        let module = format!(
            "resource \"terraform_data\" \"it\" {{\n  provisioner \"local-exec\" {{ command = \"{command}\" }}\n}}\n"
        );
        let measure = format!(
            "{megabytes} MB in lines of {line_bytes} bytes, once: CPU time of runner and controller; the engine's"
        );
        compare(bench, &measure, &module).await;
    }
}

async fn compare(bench: &mut Bench, measure: &str, module: &str) {
    let ns = TestNamespace::new().await;
    let leader = faults::leader(&ns).await;
    let before = processor_time(&leader).await.0;
    // A warm runner stays, so its times can be read.
    to_ready(&ns, "it", spec(&ns, bench.engine, module, json!({"alwaysCleanupRunnerPod": false}))).await;
    let controller = processor_time(&leader).await.0 - before;
    let (runner, engine) = processor_time(&ns.pod("it").await).await;
    bench.report.compare(measure, &Samples(vec![runner + controller]), &Samples(vec![engine]), Some(0.05));
    bench.report.amount("- the controller's part", controller, " s", None);
}
