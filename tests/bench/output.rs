//! The processor time that a flood of output costs.

use belay_tests::{TestNamespace, faults, usage};
use serde_json::{Value, json};

use crate::Bench;
use crate::report::Samples;
use crate::timing::{spec, to_ready};

/// 500 MB, in lines of 200 bytes.
const MODULE: &str = r#"
resource "terraform_data" "it" {
  provisioner "local-exec" { command = "yes $(printf %0199d 7) | head -n 2500000" }
}
"#;
const TICKS_PER_SECOND: f64 = 100.0;

/// The seconds that a pod's first process has used, and those of its children that have ended.
async fn processor_time(pod: &Value) -> (f64, f64) {
    let stat = usage::shell(pod, "cat /proc/1/stat").await;
    let fields = stat.rsplit_once(") ").unwrap().1.split(' ').skip(11).take(4);
    let seconds: Vec<_> = fields.map(|ticks| ticks.parse::<f64>().unwrap() / TICKS_PER_SECOND).collect();
    (seconds[0] + seconds[1], seconds[2] + seconds[3])
}

pub async fn large_output(bench: &mut Bench) {
    let ns = TestNamespace::new().await;
    let leader = faults::leader(&ns).await;
    let before = processor_time(&leader).await.0;
    // A warm runner stays, so its times can be read.
    to_ready(&ns, "it", spec(&ns, bench.engine, MODULE, json!({"alwaysCleanupRunnerPod": false}))).await;
    let controller = processor_time(&leader).await.0 - before;
    let (runner, engine) = processor_time(&ns.pod("it").await).await;
    let measure = "500 MB of output, once: processor time of runner and controller; the engine's";
    bench.report.compare(measure, &Samples(vec![runner + controller]), &Samples(vec![engine]), Some(0.05));
    bench.report.amount("- the controller's part", controller, " s", None);
}
