//! Refuses a plan that deletes objects only because the engine does not load the `.tofu` file that declares them.

use belay_proto::Failure;
use belay_proto::failure::Kind;

use super::on_disk;
use crate::failure;
use crate::module::Extensions;
use crate::module::unloaded::{Declaration, Unloaded};
use crate::plan::{self, SavedPlan};
use crate::run::plan_model::Plan;
use crate::run::task::RunTask;

const COMPARE: &str = "compare the plan with the module's .tofu files";

pub async fn refuse_deleting_unloaded(task: &RunTask, plan: &Plan) -> Result<(), Failure> {
    if plan.summary.destroy == 0 && plan.summary.forget == 0 {
        return Ok(());
    }
    let module_dir = task.workdir.module_dir.clone();
    let unloaded = on_disk(COMPARE, move || Unloaded::read(&module_dir)).await?;
    if unloaded.find_any().is_none() {
        return Ok(());
    }
    let Some(message) = refusal(&unloaded, plan.parsed()) else { return Ok(()) };
    match task.engine.extensions().await? {
        Extensions::Tf => Err(failure(Kind::Source, message)),
        Extensions::TfAndTofu => Ok(()),
    }
}

/// `plan` is absent if it cannot be read, as when it was made on a server. Then any object may be one that it deletes.
fn refusal(unloaded: &Unloaded, plan: Option<&SavedPlan>) -> Option<String> {
    let (objects, Declaration { file, is_certain }) = match plan {
        Some(plan) => first_deleted(unloaded, plan)?,
        None => ("objects", unloaded.find_any()?),
    };
    let declares = if is_certain { "declares" } else { "may declare" };
    let file = file.display().to_string();
    let (stem, suffix) = file.rsplit_once(".tofu").unwrap_or((&file, ""));
    Some(format!(
        "The plan would destroy or forget {objects}, which {file} {declares}, and this engine does not read that file. \
         Run the module with OpenTofu 1.8 or later, or rename the file to {stem}.tf{suffix}. If the plan is as you \
         intend, add a file of that name that declares nothing."
    ))
}

fn first_deleted<'a>(unloaded: &Unloaded, plan: &'a SavedPlan) -> Option<(&'a str, Declaration)> {
    let changes = plan.changes.values().flatten();
    let mut deleted =
        changes.filter(|it| !matches!(it.kind, plan::Kind::Keep | plan::Kind::Create | plan::Kind::Update));
    deleted.find_map(|change| {
        let resource = format!("{}.{}", change.address.type_name, change.address.name);
        Some((change.address_text.as_str(), unloaded.find(&change.address.module_calls(), &resource)?))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_plan_that_cannot_be_read_may_delete_anything() {
        let dir = tempfile::tempdir().unwrap();
        std::fs::write(dir.path().join("db.tofu"), "resource t n {}").unwrap();
        let unloaded = Unloaded::read(dir.path()).unwrap();
        assert!(refusal(&unloaded, None).unwrap().contains("objects, which db.tofu may declare"));
        assert_eq!(refusal(&unloaded, Some(&SavedPlan::default())), None);
    }
}
