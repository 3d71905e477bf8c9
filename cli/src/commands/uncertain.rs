//! `uncertain`: lists the changes that may be missing from the state, and acknowledges them.

use std::collections::BTreeSet;

use anyhow::{Result, bail};
use belay_api::UncertainChange;
use belay_api::names::ACKNOWLEDGE_ANNOTATION;
use serde_json::json;

use crate::args::OutputArgs;
use crate::cluster::Cluster;
use crate::output::{self, Span, Style, Table, confirm, err, out};

#[derive(clap::Args)]
pub struct UncertainArgs {
    #[command(flatten)]
    pub target: OutputArgs,
    /// Print an import block to fill in for each uncertain create
    #[arg(long, conflicts_with_all = ["acknowledge", "output"])]
    pub imports: bool,
    /// Mark the changes as resolved, which removes them from the list
    #[arg(long, alias = "ack", conflicts_with = "output")]
    pub acknowledge: bool,
    /// Include only the changes of this run
    #[arg(long)]
    pub run: Option<String>,
    /// Do not ask for confirmation
    #[arg(short, long)]
    pub yes: bool,
}

pub async fn run(cluster: &Cluster, args: UncertainArgs) -> Result<()> {
    let object = cluster.object(&args.target.name).await?;
    let is_chosen = |change: &&UncertainChange| args.run.as_ref().is_none_or(|run| *run == change.run);
    let changes: Vec<_> = object.status.uncertain.iter().filter(is_chosen).collect();
    if let Some(format) = args.target.output {
        return output::data(format, &json!(changes));
    }
    if changes.is_empty() {
        match &args.run {
            Some(run) => bail!("{} has no uncertain changes of run {run}.", object.name),
            None => err!(format!("{} has no uncertain changes.", object.name)),
        }
        return Ok(());
    }
    if args.imports {
        return out!(changes.iter().map(|change| import(change)).collect::<Vec<_>>().join("\n\n"));
    }
    print(&changes)?;
    if !args.acknowledge {
        err!(
            "\nEach change was started, but its result is not in the state. The next run may duplicate a resource that was created."
        );
        err!(
            "  ",
            Style::Strong.on(object.command("uncertain --imports")),
            Style::Faint.on("       # to keep what you find")
        );
        err!(
            "  ",
            Style::Strong.on(object.command("uncertain --acknowledge")),
            Style::Faint.on("   # once all are dealt with")
        );
        return Ok(());
    }
    confirm(&format!("Have you dealt with these {} change(s)?", changes.len()), args.yes).await?;
    let runs: BTreeSet<&str> = changes.iter().map(|change| change.run.as_str()).collect();
    cluster
        .annotate(&object, ACKNOWLEDGE_ANNOTATION, &runs.iter().copied().collect::<Vec<_>>().join(","))
        .await?;
    if cluster.runs(&object).await?.last().is_some_and(|run| !crate::follow::has_ended(run)) {
        return out!("Acknowledged. They leave the list when the run under way has ended.");
    }
    cluster
        .until(&object, |now| {
            Ok(now.status.uncertain.iter().all(|it| !runs.contains(it.run.as_str())).then_some(()))
        })
        .await?;
    out!("Acknowledged.")
}

pub fn print(changes: &[&UncertainChange]) -> Result<()> {
    let row = |it: &&UncertainChange| [&it.address, &it.action, &it.run, &it.detail].map(Span::from).to_vec();
    Table::print(&["ADDRESS", "ACTION", "RUN", "DETAIL"], changes.iter().map(row))
}

/// The id is left out, so that the engine refuses a block that nobody has filled in.
fn import(UncertainChange { address, action, run, detail }: &UncertainChange) -> String {
    let comment = |text: String| format!("# {}", text.replace(|c: char| c.is_control(), " ").trim_end());
    let heading = comment(format!("Run {run} began to {action} {address}. {detail}"));
    match (action.as_str(), is_address(address)) {
        ("create", true) => {
            format!("{heading}\nimport {{\n  to = {address}\n  id = # the id of what you find, in quotes\n}}")
        }
        ("create", false) => format!(
            "{heading}\n# That is not one address. Find out which it was, and write the block by hand."
        ),
        ("update" | "delete", _) => {
            format!("{heading}\n# Nothing to import: the next plan sees what became of it.")
        }
        _ => format!("{heading}\n# Compare the run's log with the state, and import what is missing."),
    }
}

/// True for names joined by dots, each with an optional number or string in brackets. No other text may be
/// written into HCL.
fn is_address(text: &str) -> bool {
    let mut rest = text;
    loop {
        let after_name = rest.trim_start_matches(|c: char| c.is_alphanumeric() || c == '_' || c == '-');
        let after_key =
            after_name.strip_prefix('[').map_or(Some(after_name), |key| after_key(key)?.strip_prefix(']'));
        match after_key.filter(|_| after_name.len() < rest.len()) {
            Some("") => return rest.len() < text.len(),
            Some(more) if let Some(more) = more.strip_prefix('.') => rest = more,
            _ => return false,
        }
    }
}

fn after_key(key: &str) -> Option<&str> {
    let Some(mut rest) = key.strip_prefix('"') else {
        return Some(key.trim_start_matches(|c: char| c.is_ascii_digit()))
            .filter(|rest| rest.len() < key.len());
    };
    loop {
        let mut chars = rest.chars();
        match chars.next().filter(|c| !c.is_control())? {
            '"' => return Some(chars.as_str()),
            '\\' => _ = chars.next().filter(|c| !c.is_control())?,
            '$' | '%' if chars.as_str().starts_with('{') => return None,
            _ => {}
        }
        rest = chars.as_str();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_single_literal_address_is_accepted() {
        for text in ["a.b", "a.b[0]", r#"module.m["x.y"].a.b["say \"]\" or é"]"#] {
            assert!(is_address(text), "{text}");
        }
        for text in [
            "",
            "*",
            "a",
            "a.",
            "a.b[]",
            "a.b or a.c",
            "a.b\n}",
            r#"a.b["${file("x")}"]"#,
            r#"a.b["x\"]"#,
            "a.b[0]x",
        ] {
            assert!(!is_address(text), "{text}");
        }
    }

    #[test]
    fn all_text_but_the_address_stays_in_a_comment() {
        let hostile = "x\nresource \"a\" \"b\" {}\r".to_owned();
        let change = |address: &str| UncertainChange {
            address: address.to_owned(),
            action: "create".into(),
            run: hostile.clone(),
            detail: hostile.clone(),
        };
        assert!(import(&change(&hostile)).lines().all(|line| line.starts_with("# ")));
        assert_eq!(
            import(&change("a.b")).lines().skip(1).take(2).collect::<Vec<_>>(),
            ["import {", "  to = a.b"]
        );
    }
}
