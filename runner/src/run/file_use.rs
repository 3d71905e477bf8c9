//! Reports which files of its source a run has used, so that the controller can tell which commits affect the module.

mod content;
mod report;

use std::collections::BTreeSet;
use std::path::PathBuf;

use belay_proto::Failure;
use belay_proto::failure::Kind;

use self::report::Layout;
use super::Source;
use super::plan_model::Plan;
use super::task::RunTask;
use super::warm::KEPT;
use crate::failure;
use crate::plan::{Kind as ChangeKind, SavedPlan, generated};
use crate::source::watch::SourceWatch;

/// A warm runner that skips `init` takes from this file what `init` had opened.
const KEPT_REPORT: &str = "file-use";

/// Must precede `init`.
pub async fn watch(task: &mut RunTask) -> Result<(), Failure> {
    if matches!(task.request.inputs.source, Source::Archive(_)) {
        let root = source_dir(task);
        let data_dir = task.workdir.module_dir.join(".terraform");
        task.source_watch = task.on_volume(move || SourceWatch::start(&root, &data_dir)).await?;
    }
    Ok(())
}

/// Adds to a failure of `init` or `plan` the name of a file that lacks its real content, which the engine only calls
/// invalid.
pub async fn explain(task: &RunTask, mut failure: Failure) -> Failure {
    let is_the_engines = matches!(failure.kind(), Kind::Init | Kind::Plan);
    let Some(Ok(opened)) = task.source_watch.take().filter(|_| is_the_engines) else { return failure };
    let root = source_dir(task);
    if let Ok(Some(sentences)) = task.on_volume(move || content::first_unusable(&root, &opened.files)).await {
        failure.message = format!("{sentences}\n{}", failure.message);
    }
    failure
}

/// Fails if the plan rests on a file that lacks its real content.
pub async fn report_plan(task: &RunTask, plan: &Plan) -> Result<(), Failure> {
    let layout = layout(task);
    task.shared.status.send_modify(|status| status.module_folders.clone_from(&layout.folders));
    let Some(opened) = task.source_watch.take() else { return Ok(()) };
    let kept_report = task.environment().work_dir.join(KEPT).join(KEPT_REPORT);
    let (has_skipped_init, is_kept) = (task.workdir.is_initialized, task.workdir.keep_in.is_some());
    let mut planned_paths = BTreeSet::new();
    let changes = plan.parsed().into_iter().flat_map(|plan| plan.changes.values().flatten());
    for change in changes.filter(|change| change.kind != ChangeKind::Keep) {
        layout.collect_paths(&change.after, &mut planned_paths);
    }
    let (mut report, unusable) = task
        .on_volume(move || {
            planned_paths.retain(|path| layout.root.join(path).exists());
            let files = opened.iter().flat_map(|opened| &opened.files).chain(&planned_paths);
            let unusable = content::first_unusable(&layout.root, files);
            let earlier = has_skipped_init.then(|| report::load(&kept_report));
            let mut report = layout.report(opened, earlier);
            layout.add_apply(&mut report, &planned_paths);
            if is_kept {
                report::save(&kept_report, &report);
            }
            (report, unusable)
        })
        .await?;
    // Reading the modules has opened files too.
    task.source_watch.take();

    if let Some(sentences) = unusable.filter(|_| !task.request.spec.destroy) {
        return Err(failure(Kind::Source, format!("{sentences} Nothing was applied.")));
    }
    if !report.unobserved.is_empty() {
        let cause = &report.unobserved;
        task.log().notice(format!("Every commit will start a run, because {cause}"));
    }
    report.plan_has_provisioners =
        report.has_provisioners && plan.summary.has_changes && plan.parsed().is_none_or(may_provision);
    task.shared.status.send_modify(|status| status.file_use = Some(report));
    Ok(())
}

pub fn report_apply(task: &RunTask) {
    let Some(opened) = task.source_watch.take() else { return };
    let layout = layout(task);
    task.shared.status.send_modify(|status| {
        let Some(report) = &mut status.file_use else { return };
        match &opened {
            Ok(opened) => layout.add_apply(report, &opened.files),
            Err(cause) => report.unobserved.clone_from(cause),
        }
    });
}

fn may_provision(plan: &SavedPlan) -> bool {
    plan.changes.values().flatten().any(|change| {
        !matches!(change.kind, ChangeKind::Keep | ChangeKind::Update)
            && (change.config.provisions_on_create || change.config.provisions_on_destroy)
    })
}

fn layout(task: &RunTask) -> Layout {
    let (root, module_dir) = (source_dir(task), task.workdir.module_dir.clone());
    Layout { folders: generated::module_folders(&root, &module_dir), root, module_dir }
}

fn source_dir(task: &RunTask) -> PathBuf {
    task.environment().work_dir.join(&task.request.spec.source_folder)
}
