//! The schema cache, with the small real providers. `generated` and `make test-aws` compare more plans.

use belay_proto::Engine;

use crate::fake_controller::tapped;
use crate::provider::{Provider, REQUIREMENT};
use crate::support::job::Job;
use crate::support::on_both_engines;
use crate::support::runner::{Options, Runner};
use crate::support::schema_cache::plans_alike;

const MODULE: &str = r#"
resource "random_password" "it" {
  length = 9
  number = true
}
resource "time_static" "it" {}
resource "null_resource" "it" { triggers = { year = provider::time::rfc3339_parse("2020-01-01T00:00:00Z").year } }
resource "local_file" "it" {
  filename = "file"
  content  = random_password.it.result
}
terraform {
  required_providers {
    time = { source = "hashicorp/time" }
  }
}
"#;

#[tokio::test]
async fn plans_and_warnings_do_not_depend_on_the_cache() {
    on_both_engines(async |engine| {
        let report = plans_alike(&Job::new(engine, MODULE), &[]).await;
        assert_eq!(report["resource_changes"].as_array().map(Vec::len), Some(4), "{report}");
        assert!(report["warnings"].to_string().contains("Deprecated"), "{report}");
    })
    .await;
}

#[tokio::test]
async fn errors_do_not_depend_on_the_cache() {
    on_both_engines(async |engine| {
        let report =
            plans_alike(&Job::new(engine, "resource \"random_password\" \"it\" { length = 0 }"), &[]).await;
        assert!(report["error"].to_string().contains("at least 1"), "{report}");
    })
    .await;
}

#[tokio::test]
async fn a_warm_cache_spares_the_start_for_the_schema_and_still_hides_what_the_schema_marks() {
    let mut runner =
        Runner::spawn_with(Options { env: &[("BELAY_PROFILE", "1")], ..Options::default() }).await;
    let module = r#"resource "random_password" "it" {
        length  = 30
        special = false
      }
      resource "terraform_data" "it" {
        provisioner "local-exec" { command = "echo password=${nonsensitive(random_password.it.result)}" }
      }"#;
    let mut job = tapped(Engine::Tofu, module);
    for launches in ["(3x)", "(2x)"] {
        let earlier = runner.log().len();
        runner.start(&job).await;
        assert!(runner.complete().await.applied);
        let added = runner.release_for_answers(60_000).await;
        job.schema_cache = job.schema_cache.or(added);
        let is_logged = || runner.log().split_off(earlier).contains("Finished");
        crate::support::until("the log", is_logged).await;
        let log = runner.log().split_off(earlier);
        let launch = log.split_once("launch ").unwrap().1.split([';', '\n']).next().unwrap();
        assert!(launch.contains(launches) && log.contains("password=(redacted)"), "{log}");
    }
}

#[tokio::test]
async fn a_provider_that_is_not_listed_is_not_cached() {
    let provider = Provider::start();
    let mut runner = Runner::spawn_with(Options { env: &provider.env(), ..Options::default() }).await;
    runner
        .start(&tapped(
            Engine::Tofu,
            &format!("{REQUIREMENT}resource \"six_thing\" \"it\" {{ name = \"a\" }}"),
        ))
        .await;
    assert!(runner.complete().await.applied);
    assert!(runner.release_for_answers(0).await.is_none());
}
