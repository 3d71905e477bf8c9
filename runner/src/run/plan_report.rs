//! What people are told of a plan beside its counts: its warnings, and the redacted model.

use belay_plan::Warning;
use belay_proto::{Blob, PlanReport, shorten};

use super::plan_model::Plan;
use super::task::RunTask;
use crate::log::Log;

/// Status shows fewer, and says that there are more.
const MAX_LINES: usize = 20;
const MAX_LINE_BYTES: usize = 500;
/// The limits in the plan's text and in its model.
const MAX_WARNINGS: usize = 100;
const MAX_DETAIL_BYTES: usize = 4 << 10;
/// How both engines begin the warning of a check that fails, or that cannot be decided yet.
const CHECK: &str = "Check block assertion";
/// Both engines give this warning for `-target` and `-exclude`, from wherever the option comes.
const TARGETING: &str = "Resource targeting is in effect";

impl RunTask {
    /// Logs a warning of Belay's own, and adds it to this run's plan. Call it before the plan is offered.
    pub fn warn_in_plan(&self, summary: &str, detail: impl Into<String>) {
        let warning = Warning {
            summary: summary.to_owned(),
            detail: detail.into(),
            is_from_belay: true,
            ..Warning::default()
        };
        self.log().warn(format!("{summary}. {}", warning.detail));
        self.engine.add_warnings([warning]);
    }
}

/// Completes the plan's report with the warnings so far.
pub fn complete(task: &RunTask, plan: &mut Plan) {
    let warnings = take_warnings(task);
    plan.report.is_targeted |=
        !task.request.spec.targets.is_empty() || warnings.iter().any(|it| it.summary == TARGETING);
    plan.warnings = presentable(warnings, task.log());
    let earlier = std::mem::take(&mut plan.report.warnings);
    plan.report.warnings = merged(plan.warnings.iter().map(line).chain(earlier));
    if let Some(portable) = &mut plan.portable {
        portable.report = Some(plan.report.clone());
    }
}

/// For an apply that has succeeded. It has decided every check again, so its results replace those of the plan.
pub fn add_warnings_of_apply(task: &RunTask) {
    let warnings = presentable(take_warnings(task), task.log());
    task.shared.status.send_modify(|status| {
        let Some(PlanReport { warnings: lines, .. }) = &mut status.plan_report else { return };
        let earlier = lines.drain(..).filter(|line| !line.starts_with(CHECK));
        let (checks, others): (Vec<_>, Vec<_>) =
            warnings.iter().map(line).partition(|it| it.starts_with(CHECK));
        *lines = merged(checks.into_iter().chain(earlier).chain(others));
    });
}

/// A model that is too large loses its values, and then everything but its counts and warnings.
pub fn offer_model(task: &mut RunTask, plan: &Plan) {
    let counts_only = || belay_plan::Plan::of_counts(plan.counts());
    let log = task.log();
    let encode = |model: &mut belay_plan::Plan| {
        model.warnings.clone_from(&plan.warnings);
        model.is_targeted = plan.report.is_targeted;
        serde_json::to_vec(model).ok().filter(|json| json.len() <= Blob::PlanModel.limit())
    };
    let mut model = plan.model.as_ref().map_or_else(counts_only, |it| it.redact(&|text| log.redact(text)));
    let json = encode(&mut model)
        .or_else(|| {
            model.omit_values();
            encode(&mut model)
        })
        .or_else(|| encode(&mut counts_only()));
    if let Some(json) = json {
        task.offer(Blob::PlanModel, json.into());
    }
}

/// What follows the engine's text of a plan, as it does on a terminal.
pub fn as_text(warnings: &[Warning]) -> String {
    warnings.iter().map(|warning| format!("\n{warning}\n")).collect()
}

fn take_warnings(task: &RunTask) -> Vec<Warning> {
    let mut warnings = task.engine.take_warnings();
    // The user has never seen this file.
    if let Some(file) = &task.workdir.variables.given {
        let in_file = format!("in file {file:?}");
        warnings
            .iter_mut()
            .for_each(|it| it.detail = it.detail.replace(&in_file, "in the object's variables"));
    }
    warnings
}

/// Redacted, each once, and those first that a reviewer needs most. A secret is masked before a text is cut.
fn presentable(mut warnings: Vec<Warning>, log: &Log) -> Vec<Warning> {
    warnings.sort_by_key(|it| (!it.is_from_belay, !it.summary.starts_with(CHECK)));
    let mut distinct: Vec<(Warning, usize)> = Vec::new();
    for warning in warnings {
        match distinct
            .iter_mut()
            .find(|(it, _)| (&it.summary, &it.detail) == (&warning.summary, &warning.detail))
        {
            Some((first, others)) => *others += usize::from(first.place != warning.place),
            None => distinct.push((warning, 0)),
        }
    }
    let shown = |text: &str, limit| shorten(log.redact(text), limit);
    let present = |(warning, others): (Warning, usize)| Warning {
        summary: shown(&warning.summary, MAX_LINE_BYTES),
        detail: shown(&warning.detail, MAX_DETAIL_BYTES),
        place: match (shown(&warning.place, MAX_LINE_BYTES), others) {
            (place, 0) => place,
            (place, _) => format!("{place} and {others} more"),
        },
        ..warning
    };
    distinct.into_iter().take(MAX_WARNINGS).map(present).collect()
}

fn line(warning: &Warning) -> String {
    let mut line = warning.summary.clone();
    if !warning.place.is_empty() {
        line += &format!(" ({})", warning.place);
    }
    if !warning.detail.is_empty() {
        line += &format!(": {}", warning.detail);
    }
    shorten(line.split_whitespace().collect::<Vec<_>>().join(" "), MAX_LINE_BYTES)
}

fn merged(lines: impl Iterator<Item = String>) -> Vec<String> {
    let mut merged = Vec::new();
    for line in lines {
        if merged.len() < MAX_LINES && !merged.contains(&line) {
            merged.push(line);
        }
    }
    merged
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_of_one_warning_is_one_line_and_hides_no_failing_check() {
        let warning = |summary: &str, detail: &str, place: String| Warning {
            summary: summary.into(),
            detail: detail.into(),
            place,
            is_from_belay: false,
        };
        let mut warnings: Vec<_> =
            (0..300).map(|it| warning("Deprecated", "Use\n\nb.", format!("t.a[{it}]"))).collect();
        warnings.push(warning(
            "Check block assertion failed",
            &format!("{} hunter2", "x".repeat(465)),
            String::new(),
        ));
        let log = Log::default();
        log.learn(&["hunter2".into()]);
        let lines: Vec<_> = presentable(warnings, &log).iter().map(line).collect();
        assert!(lines[0].starts_with(CHECK) && lines[0].ends_with("(red..."), "{lines:?}");
        assert_eq!(lines[1..], ["Deprecated (t.a[0] and 299 more): Use b."]);
    }
}
