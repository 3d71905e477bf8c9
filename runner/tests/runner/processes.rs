use std::fs;

use belay_proto::failure::Kind;
use belay_proto::{Engine, Phase};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::support::gate::Gate;
use crate::support::job::{Job, ONE_RESOURCE};
use crate::support::processes::Process;
use crate::support::runner::{Options, Runner};
use crate::support::{assert_failed, on_both_engines, until};

/// Before the gate, starts a process that has its own session and ignores signals.
fn with_detached_process(gate: &Gate) -> String {
    let provisioner = r#""before" {
      provisioner "local-exec" {
        command = <<-SH
          setsid sh -c 'trap "" INT TERM; echo $$ > "$SCRATCH/escapee"; exec sleep 600' > /dev/null 2>&1 &
          until [ -s "$SCRATCH/escapee" ]; do sleep 0.05; done
        SH
      }
    }"#;
    gate.in_apply().replace("\"before\" {}", provisioner)
}

fn detached_process(runner: &Runner) -> Pid {
    Pid::from_raw(fs::read_to_string(runner.scratch("escapee")).unwrap().trim().parse().unwrap())
}

#[tokio::test]
async fn a_process_that_left_the_group_does_not_outlive_the_run() {
    on_both_engines(async |engine| {
        let mut gate = Gate::new();
        let runner = Runner::applying(&Job::new(engine, &with_detached_process(&gate))).await;
        gate.reached().await;
        assert!(Process::find(detached_process(&runner)).is_some());
        gate.open();
        assert_eq!(runner.result().await.failure, None);
        assert!(Process::find(detached_process(&runner)).is_none() && runner.descendants().is_empty());
    })
    .await;
}

#[tokio::test]
async fn an_orphan_is_adopted_and_reaped_while_the_engine_runs() {
    let mut gate = Gate::new();
    let runner = Runner::applying(&Job::new(Engine::Tofu, &with_detached_process(&gate))).await;
    gate.reached().await;
    let orphan = detached_process(&runner);
    assert_eq!(Process::find(orphan).unwrap().parent, runner.pid());
    kill(orphan, Signal::SIGKILL).unwrap();
    until("the orphan to be reaped", || Process::find(orphan).is_none()).await;
    assert_eq!(runner.status().await.phase(), Phase::Applying);
}

#[tokio::test]
async fn providers_do_not_outlive_a_killed_engine() {
    on_both_engines(async |engine| {
        let mut gate = Gate::new();
        let runner = Runner::applying(&Job::new(engine, &gate.in_apply())).await;
        gate.reached().await;
        let processes = runner.descendants();
        assert!(processes.len() > 1);
        kill(processes[0].pid, Signal::SIGKILL).unwrap();
        let result = runner.result().await;
        assert_failed(&result, Kind::Apply, "SIGKILL");
        assert!(result.needs_recovery, "{result:?}");
        assert!(processes.iter().all(|process| Process::find(process.pid).is_none()));
    })
    .await;
}

#[tokio::test]
async fn a_prompt_gets_neither_input_nor_a_terminal() {
    let script = r#"
        read -r answer || echo "no input" >&2
        (: < /dev/tty) 2> /dev/null || echo "no terminal" >&2
        [ "$(cut -d ' ' -f 6 /proc/$$/stat)" = $$ ] && echo "own session" >&2
        exit 1"#;
    let runner = Runner::spawn_with(Options { fake_engine: Some(script), ..Options::default() }).await;
    runner.start(&Job::new(Engine::Tofu, ONE_RESOURCE)).await;
    assert_failed(&runner.result().await, Kind::Init, "no input\nno terminal\nown session");
}
