//! What the targets of a destroy leave in the state.

use belay_proto::{Blob, Remainder};

use crate::support::job::Job;
use crate::support::on_both_engines;
use crate::support::runner::{Options, Runner};

const MODULE: &str = r#"
resource "terraform_data" "base" {}
resource "terraform_data" "top" { input = terraform_data.base.id }
resource "terraform_data" "apart" { for_each = toset(["a"]) }
"#;

#[tokio::test]
async fn a_plan_to_destroy_names_what_its_targets_leave() {
    on_both_engines(async |engine| {
        let job = Job::new(engine, MODULE);
        let state = Runner::completed(&job).await.0.download(Blob::State).await;
        let left_by = async |targets: &[&str], env| {
            let runner = Runner::spawn_with(Options { env, ..Options::default() }).await;
            let job = job.clone().with_state(state.clone()).with(|spec| {
                (spec.destroy, spec.plan_only) = (true, true);
                spec.targets = targets.iter().map(|name| format!("terraform_data.{name}")).collect();
            });
            runner.start(&job).await;
            assert_eq!(runner.complete().await.failure, None);
            runner.status().await.left_by_targets
        };
        let apart = Some(Remainder { count: 1, addresses: vec![r#"terraform_data.apart["a"]"#.into()] });
        assert_eq!(left_by(&["base"], &[]).await, apart);
        assert_eq!(left_by(&[], &[("TF_CLI_ARGS_plan", "-target=terraform_data.base")]).await, apart);
        assert_eq!(left_by(&["base", "apart"], &[]).await, None);
        assert_eq!(
            left_by(&["absent"], &[]).await.map(|left| (left.count, left.addresses.len())),
            Some((3, 3))
        );
    })
    .await;
}
