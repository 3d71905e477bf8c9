//! The runner with the real AWS provider, against moto, and with the Kubernetes provider. `make test-aws` provides them.
#![cfg(test)]

#[allow(dead_code, reason = "shared with the tests of the runner's service")]
#[path = "../runner/support/mod.rs"]
mod support;

mod ec2;
mod folder;
mod schema_cache;

use belay_proto::Engine;
use nix::sys::signal::{Signal, kill};

use self::ec2::Ec2;
use self::folder::Folder;
use self::support::processes::{Process, descendants};
use self::support::{on_both_engines, until};

/// The mirror has them under a host of its own.
const CACHED_PROVIDERS: (&str, &str) =
    ("BELAY_CACHED_PROVIDERS", "belay.test/hashicorp/aws,belay.test/hashicorp/kubernetes");

/// moto keeps regions apart, so each run has one to itself.
fn region(engine: Engine, area: &str) -> String {
    format!("{area}-{}", if engine == Engine::Tofu { 1 } else { 2 })
}

const NETWORK: &str = r#"
resource "aws_vpc" "main" { cidr_block = "10.7.0.0/16" }
resource "aws_subnet" "parts" {
  count      = 2
  vpc_id     = aws_vpc.main.id
  cidr_block = "10.7.${count.index}.0/24"
}
"#;

#[tokio::test]
async fn after_a_sigkill_the_vpc_and_its_subnets_exist_once() {
    on_both_engines(async |engine| {
        let ec2 = Ec2::start(&region(engine, "eu-west"), None).await;
        let last = r#"resource "terraform_data" "last" {
                        depends_on = [aws_subnet.parts]
                        provisioner "local-exec" { command = "test -e reached || { touch reached; sleep 600; }" }
                      }"#;
        let folder = Folder::new(engine, &format!("{}{NETWORK}{last}", ec2.provider()));
        let mut run = folder.apply();
        folder.while_running(&mut run, "the last resource", || folder.path("module/reached").exists()).await;
        let processes = descendants(run.pid());
        // An engine that is quicker than the guard sees its providers gone, saves its state and unlocks.
        let applying = processes.iter().find(|process| process.arguments().contains("\0apply\0"));
        kill(applying.unwrap().pid, Signal::SIGSTOP).unwrap();
        drop(run);
        let is_gone = |it: &Process| Process::find(it.pid).is_none_or(|it| it.is_zombie());
        until("the orphans to end", || processes.iter().all(is_gone)).await;
        assert!(folder.objects().is_empty(), "the engine saved its state before the kill");

        assert_eq!(folder.apply().code().await, 0, "{}", folder.log());
        assert_eq!((ec2.vpcs(), ec2.subnets()), (1, 2), "{}", folder.log());
        assert_eq!(folder.objects(), ["aws_subnet", "aws_subnet", "aws_vpc", "terraform_data"]);
    })
    .await;
}

#[tokio::test]
async fn a_sigterm_during_create_vpc_leaves_the_vpc_in_the_state_untainted() {
    on_both_engines(async |engine| {
        let ec2 = Ec2::start(&region(engine, "us-west"), Some("Action=CreateVpc&")).await;
        let folder = Folder::new(engine, &format!("{}{NETWORK}", ec2.provider()));
        let mut run = folder.apply();
        folder.while_running(&mut run, "CreateVpc", || ec2.is_holding()).await;
        kill(run.pid(), Signal::SIGTERM).unwrap();
        folder
            .while_running(&mut run, "the stop", || folder.log().contains("Providers are not told to stop"))
            .await;
        ec2.release();

        assert_eq!(run.code().await, 1, "{}", folder.log());
        assert_eq!(folder.objects(), ["aws_vpc"], "{}", folder.log());
        assert_eq!((ec2.vpcs(), ec2.subnets()), (1, 0));
    })
    .await;
}
