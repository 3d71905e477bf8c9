//! `show plan`, `approve` and `replan`.

use std::io::{IsTerminal, Write};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use belay_api::approval_keyword;
use belay_api::request::{Ask, ShownPlan};
use serde_json::json;

use super::steer::{conclude, ensure_running, outcome, request_run};
use crate::args::{Approve, Named, Shown};
use crate::cluster::{CONFIG_MAP, Cluster, gone};
use crate::exit::Exit;
use crate::follow::Follower;
use crate::manifest;
use crate::object::{Object, State};
use crate::output::{self, Tone, age, confirm, say, tell};
use crate::request::{Inquiry, finding};

pub async fn show(cluster: &Cluster, args: Shown) -> Result<()> {
    let object = cluster.object(&args.name).await?;
    let (plan, text) = fetch(cluster, &object).await?;
    let Some(format) = args.output else { return print(&object, &plan, &text) };
    output::data(
        format,
        &json!({"plan": plan, "pending": object.pending_plan() == Some(&plan.id), "text": text}),
    )
}

pub async fn approve(cluster: &Cluster, args: Approve) -> Result<Exit> {
    let mut object = cluster.object(&args.target.name).await?;
    ensure!(!object.is_plan_only(), "{} is planOnly, so no approval applies its plan.", object.name);
    // Straight after an edit, the plan to approve is the one on its way.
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
    // A commit gets its review later, so a script may make one unasked, as with tfctl.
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
        say!(format!("Set approvePlan: {id} in {}. Commit it to approve.", path.display()))?;
        return Ok(Exit::Done);
    }
    approve_in_cluster(cluster, &object, id, args.target.wait).await
}

async fn approve_in_cluster(cluster: &Cluster, object: &Object, id: &str, wait: bool) -> Result<Exit> {
    ensure_running(object)?;
    let follower = if wait { Some(Follower::new(cluster, object).await?) } else { None };
    cluster.patch(object, json!({}), json!({"approvePlan": id})).await?;
    say!(format!("Approved {id} of {}.", object.full_name()))?;
    if let Some(keeper) = object.keeper() {
        tell!(
            Tone::Warn.on("warning: "),
            format!(
                "{keeper} may set approvePlan back before the apply. Use -f FILE to approve by a commit."
            )
        );
    }
    if object.text("/spec/approvePlan").trim().eq_ignore_ascii_case("non-destructive") {
        tell!(
            Tone::Warn.on("warning: "),
            "This has replaced approvePlan: non-destructive. Set that again after the apply."
        );
    }
    match follower {
        Some(follower) => conclude(&outcome(follower, object).await?),
        None => Ok(Exit::Done),
    }
}

pub async fn replan(cluster: &Cluster, args: Named) -> Result<Exit> {
    let object = cluster.object(&args.name).await?;
    ensure_running(&object)?;
    let fields = object.mode_fields();
    let applies_unasked = fields.forces_approval()
        || matches!(approval_keyword(fields.approve_plan), Some("auto" | "non-destructive"));
    if applies_unasked && !object.is_plan_only() {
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
        return conclude(&object);
    }
    let (plan, text) = fetch(cluster, &object).await?;
    print(&object, &plan, &text)?;
    conclude(&object).map(|exit| if object.state() == State::Planned { Exit::Done } else { exit })
}

async fn fetch(cluster: &Cluster, object: &Object) -> Result<(ShownPlan, String)> {
    let inquiry = Inquiry::new(cluster, object);
    let answer = inquiry.ask(Ask::Plan).await;
    let plan = answer.as_ref().ok().map(finding::<ShownPlan>).transpose()?;
    let is_answered = answer.as_ref().err().is_none_or(|error| Exit::of(error) == Exit::Failed);
    if let Some(id) =
        object.pending_plan().filter(|id| is_answered && plan.as_ref().is_none_or(|plan| plan.id != *id))
    {
        let cause = answer.err().map(|error| format!(" {error}")).unwrap_or_default();
        bail!("the text of {id} is not at hand. `{}` makes a new plan.{cause}", object.command("replan"));
    }
    let answer = answer?;
    let text = inquiry.receive(CONFIG_MAP, &answer).await?;
    Ok((finding(&answer)?, String::from_utf8_lossy(&text).into_owned()))
}

fn print(object: &Object, plan: &ShownPlan, text: &str) -> Result<()> {
    text.trim_end().lines().try_for_each(|line| say!(tone_of(line).on(line)))?;
    let standing = if object.pending_plan() == Some(&plan.id) { "is pending" } else { "is not pending" };
    let ShownPlan { id, run, revision, changes, at } = plan;
    tell!(Tone::Faint.on(format!(
        "\n{id} ({changes}) {standing}. Run {run} made it {} ago, from {revision}.",
        age(Some(*at))
    )));
    Ok(())
}

fn tone_of(line: &str) -> Tone {
    match line.split_whitespace().next() {
        Some("+") => Tone::Good,
        Some("-" | "-/+" | "+/-") => Tone::Bad,
        Some("~") => Tone::Warn,
        Some("#" | "Plan:") if !line.trim_start().starts_with("# (") => Tone::Strong,
        _ => Tone::Plain,
    }
}

/// By a rename, so that a full disk leaves the manifest as it was. A link stays a link.
fn edit(path: &Path, object: &Object, id: &str) -> Result<()> {
    let path = path.canonicalize()?;
    let text = String::from_utf8(std::fs::read(&path)?).ok().filter(|text| !text.contains('\0'));
    let edited = manifest::approve(
        &text.context("it is not UTF-8. Save it as that")?,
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
