//! Initializes for a new plan, and reports where the providers' versions differ from the dependency lock file.

use belay_proto::Failure;
use belay_proto::failure::Kind;

use super::init;
use super::task::RunTask;
use crate::failure;
use crate::providers::{LOCK_FILE, LockFile, VersionChange};

/// Returns a sentence for each provider that `-upgrade` has moved.
pub async fn initialize(task: &RunTask) -> Result<Vec<String>, Failure> {
    let committed_text = &task.workdir.committed_lock_file;
    let committed = LockFile::parse(committed_text);
    task.shared.status.send_modify(|status| status.has_lock_file = !committed.is_empty());
    let is_check = task.request.spec.check_lock_file && !committed.is_empty();
    init::initialize_with(task, task.request.spec.upgrade_on_init || is_check).await?;

    let module_dir = &task.workdir.module_dir;
    let selected = || LockFile::parse(&LockFile::text_in(module_dir).unwrap_or_default());
    let newest = selected();
    if !is_check {
        return Ok(committed.changes_to(&newest).iter().map(moved).collect());
    }
    // Only the engine knows what the file selects: OpenTofu takes over some versions from Terraform's registry.
    if !committed.is_kept_in(&newest) {
        std::fs::write(module_dir.join(LOCK_FILE), committed_text)
            .map_err(|error| failure(Kind::Setup, format!("Cannot restore the lock file: {error}")))?;
        let initialized = init::initialize_with(task, false).await;
        let lowered: Vec<_> = selected().changes_to(&newest).iter().map(lowered).collect();
        lowered.iter().for_each(|sentence| task.log().warn(sentence));
        task.shared.status.send_modify(|status| status.lowered_providers = lowered);
        initialized.map_err(|failure| explain(task, failure))?;
    }
    Ok(Vec::new())
}

/// A provider cannot read what a newer one has written in a newer schema, and the module may not allow its version.
pub fn explain(task: &RunTask, mut failure: Failure) -> Failure {
    if matches!(failure.kind(), Kind::Init | Kind::Plan) {
        for sentence in &task.shared.status().lowered_providers {
            failure.message = format!("{}\n{sentence}", failure.message);
        }
    }
    failure
}

fn moved(VersionChange { source, from, to }: &VersionChange) -> String {
    format!("init -upgrade has selected {source} {to}, where the dependency lock file has {from}.")
}

fn lowered(VersionChange { source, from, to }: &VersionChange) -> String {
    format!(
        "The dependency lock file selects {source} {from}. Before the upgrade Belay ignored it, so a version up to {to} \
         may have written the state. To stay on that one, update the lock file or set spec.upgradeOnInit."
    )
}
