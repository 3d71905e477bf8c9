//! `status` and `runs`. Neither changes anything.

use anyhow::Result;
use belay_api::TerraformRun;
use belay_api::names::condition;
use jiff::Timestamp;
use kube::ResourceExt;
use serde_json::json;

use super::advice::next_steps;
use super::uncertain;
use crate::args::OutputArgs;
use crate::cluster::Cluster;
use crate::exit::Exit;
use crate::follow::{self, has_ended};
use crate::object::Object;
use crate::output::{self, Span, Style, Table, age, err, out, summarize, to_stdout};

const RUNS_SHOWN: usize = 5;
const UNCERTAIN_SHOWN: usize = 10;
const MESSAGE_LINES: usize = 25;
/// Conditions that are not listed, because they add nothing to Ready.
const IMPLIED: [&str; 7] = [
    condition::READY,
    condition::RECONCILING,
    condition::STALLED,
    condition::STATE_LOCKED,
    condition::PLAN,
    condition::APPLY,
    condition::OUTPUT,
];

pub async fn status(cluster: &Cluster, args: OutputArgs) -> Result<Exit> {
    let object = cluster.object(&args.name).await?;
    // A user who may not list runs still gets the object's status.
    let runs = match cluster.runs(&object).await {
        Err(error) if matches!(Exit::of(&error), Exit::Forbidden | Exit::NotFound) => Vec::new(),
        runs => runs?,
    };
    let latest: Vec<_> = runs.iter().rev().take(RUNS_SHOWN).collect();
    match args.output {
        Some(format) => {
            let summary = json!({
                "namespace": object.namespace, "name": object.name, "state": object.state(), "reason": object.reason(),
                "message": object.message(), "plan": object.status.plan, "lock": object.lock(),
                "engine": object.status.engine,
                "uncertain": object.status.uncertain, "runs": latest, "next": next_steps(&object),
            });
            output::data(format, &summary)?
        }
        None => describe(&object, &latest)?,
    }
    Ok(object.state().exit())
}

pub async fn runs(cluster: &Cluster, args: OutputArgs) -> Result<()> {
    let runs = cluster.runs(&cluster.object(&args.name).await?).await?;
    let latest: Vec<_> = runs.iter().rev().collect();
    match args.output {
        Some(format) => output::data(format, &json!({"apiVersion": "v1", "kind": "List", "items": latest}))?,
        None if runs.is_empty() => err!(format!("{} has not run yet.", args.name)),
        None => print_runs(&latest, true)?,
    }
    Ok(())
}

pub fn print_ready_state(object: &Object) -> Result<()> {
    out!(Style::Strong.on(object.full_name()), "  ", object.state().span(), "  ", object.reason())?;
    let lines: Vec<_> = object.message().lines().collect();
    // A long message keeps its last two lines, because they say how to fix the problem.
    let (start, end) =
        lines.split_at(if lines.len() > MESSAGE_LINES { MESSAGE_LINES - 3 } else { lines.len() });
    let end = end.last_chunk::<2>().into_iter().flat_map(|[one, two]| ["...", one, two]);
    start.iter().copied().chain(end).try_for_each(|line| out!(format!("  {line}").trim_end()))
}

pub fn print_advice(object: &Object) -> Result<()> {
    let steps = next_steps(object);
    if !steps.is_empty() {
        out!("\nNext:")?;
    }
    steps.iter().try_for_each(|step| {
        out!("  ", Style::Strong.on(&step.command), Style::Faint.on(format!("   # {}", step.why)))
    })
}

fn describe(object: &Object, runs: &[&TerraformRun]) -> Result<()> {
    print_ready_state(object)?;
    let status = &object.status;
    let mut fields = Vec::<(&str, Vec<Span>)>::new();
    let mut field = |label, text: Option<String>| fields.extend(text.map(|text| (label, vec![text.into()])));
    field("Applied", status.last_applied_revision.clone());
    field(
        "Attempted",
        status.last_attempted_revision.clone().filter(|it| Some(it) != status.last_applied_revision.as_ref()),
    );
    field(
        "Succeeded",
        status.last_successful_reconcile_at.as_ref().map(|at| format!("{} ago", age(Some(at.0)))),
    );
    field("Engine", status.engine.clone());
    field(
        "Pending",
        object.pending_changes().map(|it| format!("{it} {}", object.pending_plan().unwrap_or_default())),
    );
    let plan = status.plan.clone().unwrap_or_default();
    field(
        "Checked",
        plan.last_checked_at.map(|at| format!("{} ago, with the same changes", age(Some(at.0)))),
    );
    plan.warnings.iter().for_each(|warning| field("Warning", Some(summarize(warning, 300))));
    field("Lock", object.lock().map(str::to_owned));
    field("Failures", status.reconciliation_failures.map(|count| format!("{count} in a row")));
    let until = |at: Timestamp| belay_api::brief_duration(at.duration_since(Timestamp::now()).as_secs());
    field("Retry", status.next_retry_at.as_ref().map(|at| format!("in {}", until(at.0))));
    fields.extend(runs.first().filter(|run| !has_ended(run)).map(|run| ("Now", follow::progress(run))));
    let notable = status.conditions.iter().filter(|it| !IMPLIED.contains(&it.type_.as_str()));
    fields.extend(notable.map(|it| (it.type_.as_str(), vec![summarize(&it.message, 300).into()])));
    if !fields.is_empty() {
        out!()?;
    }
    for (label, spans) in fields {
        to_stdout(&[vec![Style::Faint.on(format!("{:<11}", format!("{label}: ")))], spans].concat())?;
    }
    if !status.uncertain.is_empty() {
        out!(
            Style::Warn.on(format!("\n{} change(s) may be missing from the state:", status.uncertain.len()))
        )?;
        uncertain::print(&status.uncertain.iter().take(UNCERTAIN_SHOWN).collect::<Vec<_>>())?;
    }
    if !runs.is_empty() {
        out!()?;
        print_runs(runs, false)?;
    }
    print_advice(object)
}

fn print_runs(runs: &[&TerraformRun], is_wide: bool) -> Result<()> {
    let row = |run: &&TerraformRun| {
        let status = run.status.clone().unwrap_or_default();
        let took = |name: &str| {
            let millis = status
                .phases
                .iter()
                .filter(|it| it.name == name)
                .filter_map(|it| it.millis)
                .reduce(i64::saturating_add);
            Span::from(
                millis.map(|it| belay_api::brief_duration(it.saturating_add(500) / 1000)).unwrap_or_default(),
            )
        };
        let wide = [
            took("Starting"),
            took("Initializing"),
            took("Planning"),
            took("Applying"),
            status.engine.clone().unwrap_or_default().into(),
            summarize(&run.spec.revision, 32).into(),
        ];
        let narrow = [
            run.name_any().into(),
            format!("{:?}", run.spec.trigger).into(),
            follow::phase(status.phase),
            status.reason.unwrap_or_default().into(),
            status.summary.unwrap_or_default().into(),
            age(run.creation_timestamp().map(|at| at.0)).into(),
            status.duration.unwrap_or_default().into(),
        ];
        narrow.into_iter().chain(wide.into_iter().filter(|_| is_wide)).collect()
    };
    let narrow = ["RUN", "TRIGGER", "RESULT", "REASON", "CHANGES", "AGE", "TOOK"];
    let wide: &[&str] = if is_wide { &["START", "INIT", "PLAN", "APPLY", "ENGINE", "REVISION"] } else { &[] };
    Table::print(&[&narrow, wide].concat(), runs.iter().map(row))
}
