//! A shell in a runner that is held after init. kubectl does the `exec`, as it knows terminals and every transport.

use std::io::IsTerminal;
use std::process::{ExitStatus, Stdio};

use anyhow::{Context, Result, bail, ensure};
use belay_api::Trigger;
use belay_api::names::{
    BREAK_GLASS_ANNOTATION, BREAK_GLASS_FILE, BREAK_GLASS_MESSAGE, CANCEL_ANNOTATION, RUNNER_CONTAINER,
    condition,
};
use belay_api::request::Ask;
use jiff::Timestamp;
use serde_json::json;
use tokio::process::Command;
use tokio::time::sleep;

use crate::args::BreakGlass;
use crate::cluster::{Cluster, POLL, gone};
use crate::exit::Exit;
use crate::follow::has_ended;
use crate::object::{Object, State};
use crate::output::{Tone, bar, gist, tell};
use crate::request::Inquiry;

const NO_KUBECTL: &str = "cannot run kubectl, which this command needs on the PATH";

pub async fn run(cluster: &Cluster, args: BreakGlass) -> Result<()> {
    let flags = cluster.connection.kubectl_flags()?;
    Command::new("kubectl").arg("--help").output().await.context(NO_KUBECTL)?;
    let object = cluster.object(&args.name).await?;
    let pod = match held_pod(&object) {
        Some(pod) => pod,
        None => hold(cluster, &object).await?,
    };
    let exec = |mode: &[&str], command: &[&str]| {
        let mut kubectl = Command::new("kubectl");
        kubectl.args(&flags).args([
            "exec",
            "--namespace",
            &object.namespace,
            "--container",
            RUNNER_CONTAINER,
        ]);
        kubectl.args(mode).args([&pod, "--"]).args(command).kill_on_drop(true);
        kubectl
    };

    tell!(Tone::Strong.on(format!("You are in pod {pod}. Its run ends when you leave.")));
    let script = format!(". {BREAK_GLASS_FILE} && exec \"$@\"");
    let command =
        if args.command.is_empty() { vec!["sh"] } else { args.command.iter().map(String::as_str).collect() };
    let is_terminal = std::io::stdin().is_terminal() && std::io::stdout().is_terminal();
    let mode: &[&str] = if is_terminal { &["--stdin", "--tty"] } else { &["--stdin"] };
    let visit = exec(mode, &[&["sh", "-c", &script, "sh"], command.as_slice()].concat()).status().await;

    let released = exec(&[], &["rm", "-f", BREAK_GLASS_FILE]).stdin(Stdio::null()).status().await;
    if !released.as_ref().is_ok_and(ExitStatus::success) {
        cluster.annotate(&object, CANCEL_ANNOTATION, &pod).await?;
    }
    cluster.until(&object, |now| Ok((held_pod(now).as_ref() != Some(&pod)).then_some(()))).await?;
    // A shell ends with the status of whatever was typed last.
    let is_shell = args.command.is_empty() && released.is_ok_and(|status| status.success());
    let visit = visit.context(NO_KUBECTL)?;
    ensure!(visit.success() || is_shell, "the command in the pod ended with {visit}");
    Ok(())
}

fn held_pod(object: &Object) -> Option<String> {
    object.status.last_run.clone().filter(|_| object.message().starts_with(BREAK_GLASS_MESSAGE))
}

/// Asks for a run that is held, and returns its pod. Taking the annotation back ends that run too.
async fn hold(cluster: &Cluster, object: &Object) -> Result<String> {
    cluster.annotate_at_the_end(object, json!({BREAK_GLASS_ANNOTATION: null}));
    cluster.annotate(object, BREAK_GLASS_ANNOTATION, &Timestamp::now().to_string()).await?;
    tell!(Tone::Faint.on("Waiting for a runner ..."));
    let mut is_fresh = false;
    loop {
        let now = cluster.refresh(object).await?.ok_or_else(|| gone(object))?;
        if let Some(pod) = held_pod(&now) {
            return Ok(pod);
        }
        let runs = cluster.runs(object).await?;
        let is_idle = runs.last().is_none_or(has_ended) && now.condition(condition::RECONCILING).is_none();
        if is_idle && is_fresh {
            let attempt = runs
                .last()
                .filter(|run| run.spec.trigger == Trigger::BreakGlass && now.state() != State::Stalled);
            let cause = attempt.and_then(|run| run.status.as_ref()?.message.as_deref());
            bail!("no runner is held. {}", cause.unwrap_or(now.message()));
        }
        is_fresh = is_idle;
        if is_idle {
            // Status may be from before the annotation. With any answer, even a refusal, it no longer is.
            Exit::Failed.allow(Inquiry::new(cluster, object).ask(Ask::Lock).await)?;
        } else {
            bar::show(&[now.state().span(), " ".into(), Tone::Faint.on(gist(now.message(), 200))]);
            sleep(POLL).await;
        }
    }
}
