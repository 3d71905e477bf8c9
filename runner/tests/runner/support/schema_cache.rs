//! Compares one plan with the schema cache off, cold, warm and damaged.

use belay_proto::run_spec::Readable;
use belay_proto::{Blob, SchemaCache};
use serde_json::{Value, json};

use super::job::Job;
use super::runner::{Options, Runner};

const COMPARED: [&str; 5] =
    ["resource_changes", "resource_drift", "output_changes", "planned_values", "configuration"];

/// Plans `job` in four new runners, and returns what each of them has reported.
pub async fn plans_alike(job: &Job, env: &[(&str, &str)]) -> Value {
    let home = tempfile::tempdir().unwrap();
    let (home, path) = (home.path().to_str().unwrap(), std::env::var("PATH").unwrap());
    let env = [&[("HOME", home), ("SCRATCH", home), ("PATH", &path)], env].concat();
    let plan = async |no_schema_cache, schema_cache| {
        let job = Job { schema_cache, ..job.clone() }.with(|spec| {
            (spec.tap, spec.plan_only, spec.no_schema_cache) = (true, true, no_schema_cache);
            spec.set_readable(Readable::Json);
        });
        let mut runner = Runner::spawn_with(Options { env: &env, ..Options::default() }).await;
        runner.start(&job).await;
        (report(&runner).await, runner.release_for_answers(0).await)
    };
    let (off, added) = plan(true, None).await;
    assert!(added.is_none());
    let (cold, cache) = plan(false, None).await;
    let cache = cache.expect("nothing was cached");
    let (warm, added) = plan(false, Some(cache.clone())).await;
    assert!(added.is_none(), "a warm cache lacks an answer");
    let (damaged, added) = plan(false, Some(damage(cache))).await;
    assert!(added.is_some(), "the damage was not noticed");
    for (name, report) in [("cold", cold), ("warm", warm), ("damaged", damaged)] {
        assert_eq!(report, off, "with the cache {name}");
    }
    off
}

async fn report(runner: &Runner) -> Value {
    let result = runner.result().await;
    // The engine lists its warnings, and the addresses within one, in no fixed order.
    let sorted_items = |warning: &String| {
        let mut words: Vec<_> = warning.split(' ').collect();
        if warning.contains(": - ") {
            words.sort_unstable();
        }
        words.join(" ")
    };
    let warnings = runner.status().await.plan_report.unwrap_or_default().warnings;
    let mut warnings: Vec<_> = warnings.iter().map(sorted_items).collect();
    warnings.sort();
    let mut report = json!({"error": result.failure.as_ref().map(|it| &it.message), "warnings": warnings});
    if result.blobs().any(|blob| blob == Blob::ReadablePlan) {
        let plan: Value = serde_json::from_slice(&runner.download(Blob::ReadablePlan).await).unwrap();
        COMPARED.into_iter().for_each(|name| report[name] = plan[name].clone());
    }
    report
}

fn damage(mut cache: SchemaCache) -> SchemaCache {
    for answer in &mut cache.answers {
        let mut content = answer.content.to_vec();
        content.iter_mut().skip(answer.content.len() / 2).take(1).for_each(|byte| *byte ^= 0x10);
        answer.content = content.into();
    }
    cache
}
