//! `show plan`, `approve` and `replan`.

use std::io::{IsTerminal, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use belay_api::approval_keyword;
use belay_api::names::APPROVE_ANNOTATION;
use belay_api::request::{RequestKind, ShownPlan};
use serde_json::json;

use super::control::{ensure_not_suspended, outcome, print_result, request_run};
use crate::args::{NameArgs, OutputArgs, WaitArgs};
use crate::cluster::{CONFIG_MAP, Cluster, gone};
use crate::exit::Exit;
use crate::follow::Follower;
use crate::manifest;
use crate::object::{Object, State};
use crate::output::{self, Style, age, confirm, err, out};
use crate::request::{PendingRequest, parse_result};

#[derive(clap::Subcommand)]
pub enum ShowCommand {
    /// Show the pending plan, or the latest plan with changes if none is pending
    Plan(OutputArgs),
}

#[derive(clap::Args)]
pub struct ApproveArgs {
    #[command(flatten)]
    pub target: WaitArgs,
    /// Write the approval into this manifest for you to commit, and do not change the cluster
    #[arg(short, long, conflicts_with = "wait", value_name = "FILE")]
    pub filename: Option<PathBuf>,
    /// Fail unless this is the pending plan
    #[arg(long, value_name = "ID")]
    pub plan: Option<String>,
    /// Do not ask for confirmation
    #[arg(short, long)]
    pub yes: bool,
}

pub async fn show(cluster: &Cluster, args: OutputArgs) -> Result<()> {
    let object = cluster.object(&args.name).await?;
    let (plan, text) = fetch(cluster, &object).await?;
    let Some(format) = args.output else { return print(&object, &plan, &text) };
    output::data(
        format,
        &json!({"plan": plan, "pending": object.pending_plan() == Some(&plan.id), "text": text}),
    )
}

pub async fn approve(cluster: &Cluster, args: ApproveArgs) -> Result<Exit> {
    let mut object = cluster.object(&args.target.name).await?;
    ensure!(!object.is_plan_only(), "{} is planOnly, so no approval applies its plan.", object.name);
    // Right after an edit, wait for the new plan instead of approving the old one.
    if matches!(object.state(), State::Unseen | State::Running) {
        object = outcome(Follower::new(cluster, &object).await?, &object).await?;
    }
    let Some(id) = object.pending_plan() else {
        bail!(
            "{} has no plan that waits for approval. `{}` says what it is doing.",
            object.name,
            object.command("status")
        );
    };
    if let Some(expected) = args.plan.filter(|expected| expected != id) {
        bail!("the pending plan is {id}, not {expected}. `{}` shows it.", object.command("show plan"));
    }
    ensure!(
        args.filename.is_none() || !object.mode_fields().forces_approval(),
        "{} has spec.force, so it ignores an id in approvePlan. Approve without -f.",
        object.name
    );
    // As with tfctl, a script may edit a manifest without confirmation, because the commit is reviewed later.
    if !args.yes && (args.filename.is_none() || std::io::stdin().is_terminal()) {
        let (plan, text) = fetch(cluster, &object).await?;
        ensure!(plan.id == id, "the plan has just been superseded. Run this again.");
        print(&object, &plan, &text)?;
        confirm(&format!("Approve {id} ({})?", plan.changes), false).await?;
        let now = cluster.refresh(&object).await?.ok_or_else(|| gone(&object))?;
        ensure!(
            now.pending_plan() == Some(id),
            "the plan is no longer pending, so nothing was approved. Run this again."
        );
    }
    if let Some(path) = &args.filename {
        edit(path, &object, id).with_context(|| format!("cannot approve in {}", path.display()))?;
        out!(format!("Set approvePlan: {id} in {}. Commit it to approve.", path.display()))?;
        return Ok(Exit::Done);
    }
    approve_in_cluster(cluster, &object, id, args.target.wait).await
}

async fn approve_in_cluster(cluster: &Cluster, object: &Object, id: &str, wait: bool) -> Result<Exit> {
    ensure_not_suspended(object)?;
    let follower = if wait { Some(Follower::new(cluster, object).await?) } else { None };
    // The id would replace the keyword, and the object would then wait for every later plan.
    let has_keyword = applies_automatically(object);
    if has_keyword {
        cluster.annotate(object, APPROVE_ANNOTATION, id).await?;
    } else {
        cluster.patch(object, json!({}), json!({"approvePlan": id})).await?;
    }
    out!(format!("Approved {id} of {}.", object.full_name()))?;
    if let Some(manager) = object.manager().filter(|_| !has_keyword) {
        err!(
            Style::Warn.on("warning: "),
            format!(
                "{manager} may set approvePlan back before the apply. Use -f FILE to approve by a commit."
            )
        );
    }
    match follower {
        Some(follower) => print_result(&outcome(follower, object).await?),
        None => Ok(Exit::Done),
    }
}

pub async fn replan(cluster: &Cluster, args: NameArgs) -> Result<Exit> {
    let object = cluster.object(&args.name).await?;
    ensure_not_suspended(&object)?;
    if applies_automatically(&object) && !object.is_plan_only() {
        bail!(
            "{} may apply a new plan without asking. If that is what you want, use `{}`.",
            object.name,
            object.command("reconcile")
        );
    }
    let follower = Follower::new(cluster, &object).await?;
    request_run(cluster, &object).await?;
    let object = outcome(follower, &object).await?;
    if object.pending_changes().is_none() {
        return print_result(&object);
    }
    let (plan, text) = fetch(cluster, &object).await?;
    print(&object, &plan, &text)?;
    print_result(&object).map(|exit| if object.state() == State::Planned { Exit::Done } else { exit })
}

fn applies_automatically(object: &Object) -> bool {
    let fields = object.mode_fields();
    fields.forces_approval()
        || matches!(approval_keyword(fields.approve_plan), Some("auto" | "non-destructive"))
}

async fn fetch(cluster: &Cluster, object: &Object) -> Result<(ShownPlan, String)> {
    let request = PendingRequest::new(cluster, object);
    let response = request.send(RequestKind::Plan).await;
    let plan = response.as_ref().ok().map(parse_result::<ShownPlan>).transpose()?;
    let has_response = response.as_ref().err().is_none_or(|error| Exit::of(error) == Exit::Failed);
    if let Some(id) =
        object.pending_plan().filter(|id| has_response && plan.as_ref().is_none_or(|plan| plan.id != *id))
    {
        let cause = response.err().map(|error| format!(" {error}")).unwrap_or_default();
        bail!("the text of {id} is not available. `{}` makes a new plan.{cause}", object.command("replan"));
    }
    let response = response?;
    let text = request.download(CONFIG_MAP, &response).await?;
    Ok((parse_result(&response)?, String::from_utf8_lossy(&text).into_owned()))
}

fn print(object: &Object, plan: &ShownPlan, text: &str) -> Result<()> {
    text.trim_end().lines().try_for_each(|line| out!(style_of(line).on(line)))?;
    let pending = if object.pending_plan() == Some(&plan.id) { "is pending" } else { "is not pending" };
    let ShownPlan { id, run, revision, changes, at, later_warnings } = plan;
    later_warnings.iter().try_for_each(|warning| out!(Style::Warn.on(format!("\nWarning: {warning}"))))?;
    err!(Style::Faint.on(format!(
        "\n{id} ({changes}) {pending}. Run {run} made it {} ago, from {revision}.",
        age(Some(*at))
    )));
    Ok(())
}

fn style_of(line: &str) -> Style {
    match line.split_whitespace().next() {
        Some("+") => Style::Good,
        Some("-" | "-/+" | "+/-") => Style::Bad,
        Some("~" | "Warning:") => Style::Warn,
        Some("#" | "Plan:") if !line.trim_start().starts_with("# (") => Style::Strong,
        _ => Style::Plain,
    }
}

/// Replaces the file by a rename, so that a full disk leaves the manifest intact. A symbolic link is followed.
fn edit(path: &Path, object: &Object, id: &str) -> Result<()> {
    let path = path.canonicalize()?;
    let text = String::from_utf8(std::fs::read(&path)?).ok().filter(|text| !text.contains('\0'));
    let edited = manifest::approve(
        &text.context("it is not UTF-8. Save it as UTF-8")?,
        &object.namespace,
        &object.name,
        id,
    )?;
    let mut file = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(&path))?;
    file.write_all(edited.as_bytes())?;
    file.as_file().set_permissions(path.metadata()?.permissions())?;
    file.persist(&path)?;
    Ok(())
}
