//! `break-glass`: a shell in a runner that is paused after init. kubectl does the `exec`, because it already
//! handles terminals and every streaming protocol.

use std::io::IsTerminal;
use std::process::Stdio;

use anyhow::{Context, Result, bail, ensure};
use belay_api::Trigger;
use belay_api::names::{
    BREAK_GLASS_ANNOTATION, BREAK_GLASS_FILE, BREAK_GLASS_MESSAGE, CANCEL_ANNOTATION, RUNNER_CONTAINER,
    condition,
};
use belay_api::request::RequestKind;
use jiff::Timestamp;
use serde_json::json;
use tokio::process::Command;
use tokio::time::sleep;

use crate::args;
use crate::cluster::{Cluster, POLL, gone};
use crate::exit::Exit;
use crate::follow::has_ended;
use crate::object::{Object, State};
use crate::output::{Style, bar, err, summarize};
use crate::request::PendingRequest;

const NO_KUBECTL: &str = "cannot run kubectl, which this command needs on the PATH";

#[derive(clap::Args)]
pub struct BreakGlassArgs {
    /// The name of the Terraform object
    #[arg(value_parser = args::name)]
    pub name: String,
    /// A command to run instead of a shell
    #[arg(last = true)]
    pub command: Vec<String>,
}

pub async fn run(cluster: &Cluster, args: BreakGlassArgs) -> Result<()> {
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

    err!(Style::Strong.on(format!("You are in pod {pod}. Its run ends when you leave.")));
    let script = format!(". {BREAK_GLASS_FILE} && exec \"$@\"");
    let command =
        if args.command.is_empty() { vec!["sh"] } else { args.command.iter().map(String::as_str).collect() };
    let is_terminal = std::io::stdin().is_terminal() && std::io::stdout().is_terminal();
    let mode: &[&str] = if is_terminal { &["--stdin", "--tty"] } else { &["--stdin"] };
    let session = exec(mode, &[&["sh", "-c", &script, "sh"], command.as_slice()].concat()).status().await;

    let mut release = exec(&[], &["rm", "-f", BREAK_GLASS_FILE]);
    let released = cluster.with_timeout(release.stdin(Stdio::null()).status()).await;
    let is_released = matches!(released, Ok(Ok(status)) if status.success());
    if !is_released {
        cluster.annotate(&object, CANCEL_ANNOTATION, &pod).await?;
    }
    cluster.until(&object, |now| Ok((held_pod(now).as_ref() != Some(&pod)).then_some(()))).await?;
    // An interactive shell exits with the status of its last command, which is not a failure of this command.
    let is_shell = args.command.is_empty() && is_released;
    let session = session.context(NO_KUBECTL)?;
    ensure!(session.success() || is_shell, "the command in the pod ended with {session}");
    Ok(())
}

fn held_pod(object: &Object) -> Option<String> {
    object.status.last_run.clone().filter(|_| object.message().starts_with(BREAK_GLASS_MESSAGE))
}

/// Requests a run that pauses after init, and returns its pod. Removing the annotation also ends that run.
async fn hold(cluster: &Cluster, object: &Object) -> Result<String> {
    cluster.annotate_on_exit(object, json!({BREAK_GLASS_ANNOTATION: null}));
    cluster.annotate(object, BREAK_GLASS_ANNOTATION, &Timestamp::now().to_string()).await?;
    err!(Style::Faint.on("Waiting for a runner ..."));
    let mut is_status_fresh = false;
    loop {
        let now = cluster.refresh(object).await?.ok_or_else(|| gone(object))?;
        if let Some(pod) = held_pod(&now) {
            return Ok(pod);
        }
        let runs = cluster.runs(object).await?;
        let is_idle = runs.last().is_none_or(has_ended) && now.condition(condition::RECONCILING).is_none();
        if is_idle && is_status_fresh {
            let attempt = runs
                .last()
                .filter(|run| run.spec.trigger == Trigger::BreakGlass && now.state() != State::Stalled);
            let cause = attempt.and_then(|run| run.status.as_ref()?.message.as_deref());
            bail!("no runner is held. {}", cause.unwrap_or(now.message()));
        }
        is_status_fresh = is_idle;
        if is_idle {
            // The status may predate the annotation. Any response, even a refusal, proves that it is newer.
            Exit::Failed.allow(PendingRequest::new(cluster, object).send(RequestKind::Lock).await)?;
        } else {
            bar::show(&[now.state().span(), " ".into(), Style::Faint.on(summarize(now.message(), 200))]);
            sleep(POLL).await;
        }
    }
}
