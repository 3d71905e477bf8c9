//! Takes up a saved plan with the engine that made it, reports which engine a run uses, and says so if Belay does not
//! support an engine that it meets.

use std::cmp::Ordering;
use std::path::PathBuf;

use belay_proto::Failure;
use belay_proto::failure::Kind;
use bytes::Bytes;

use super::request::RunRequest;
use super::task::RunTask;
use crate::engine::{BackendRecord, Engine, command};
use crate::failure;
use crate::plan::Bundle;
use crate::version::Version;

/// The engines write their version in the first lines of a state.
const STATE_HEAD_BYTES: usize = 256;
const OPENTOFU_REGISTRY: &str = "registry.opentofu.org/";

/// A recovery takes the other engine if its own is gone, since nothing else can run until it has succeeded.
pub fn find_program(request: &RunRequest) -> Result<PathBuf, Failure> {
    let other =
        || command::find(belay_proto::Engine::Unspecified).ok().filter(|_| request.kind.is_recovery());
    command::find(request.spec.engine())
        .or_else(|message| other().ok_or(message))
        .map_err(|message| failure(Kind::Setup, message))
}

/// If the run has a saved plan that is not encrypted, prefers the version that made it, and then that product.
pub async fn follow_plan(engine: &mut Engine, request: &RunRequest) -> Result<(), Failure> {
    let Some(made_by) = MadeBy::of(request) else { return Ok(()) };
    let usual = (engine.commands.program.clone(), engine.version().await?);
    if usual.1.is_some_and(|version| made_by.is(version)) {
        return Ok(());
    }
    let rank = |version: Option<Version>| {
        version.map_or((false, false), |it| (made_by.is(it), made_by.is_product_of(it)))
    };
    let others = command::find_all(request.spec.engine(), &made_by.number);
    let mut best = usual.clone();
    for program in others.into_iter().filter(|program| *program != usual.0) {
        engine.use_program(program.clone(), None);
        let version = engine.version().await?;
        if rank(version) > rank(best.1) {
            best = (program, version);
        }
    }
    engine.use_program(best.0, best.1);
    Ok(())
}

/// The engine would refuse only once the apply has begun, and so has used up the approval.
pub async fn check_can_apply(task: &RunTask) -> Result<(), Failure> {
    match difference(task).await? {
        Some(difference) => Err(failure(Kind::Superseded, difference)),
        None => Ok(()),
    }
}

/// A sentence, if the run has a saved plan of another engine.
async fn difference(task: &RunTask) -> Result<Option<String>, Failure> {
    let Some(made_by) = MadeBy::of(&task.request) else { return Ok(None) };
    let version = task.engine.version().await?.filter(|version| !made_by.is(*version));
    Ok(version.map(|version| {
        let made_by =
            made_by.version.map_or_else(|| format!("version {}", made_by.number), |it| it.to_string());
        format!("The plan was made by {made_by}, and the engine is now {version}.")
    }))
}

/// Acts once in a run. After a plan it starts no process, as that has stated the version.
pub async fn report(task: &RunTask) {
    let is_reported = {
        let status = task.shared.status.borrow();
        !status.engine.is_empty() || !status.unsupported_engines.is_empty()
    };
    if is_reported {
        return;
    }
    let Ok(version) = task.engine.version().await else { return };
    if version.is_none() && task.environment().supervisor.stop.current().is_some() {
        return;
    }
    if task.request.kind.is_recovery()
        && let Ok(Some(difference)) = difference(task).await
    {
        task.log().warn(difference);
    }
    let unsupported = unsupported(task, version);
    for sentence in &unsupported {
        task.warn_in_plan("Belay does not support this engine", sentence);
    }
    task.shared.status.send_modify(|status| {
        status.engine = version.map(|version| version.to_string()).unwrap_or_default();
        status.unsupported_engines = unsupported;
    });
}

fn unsupported(task: &RunTask, engine: Option<Version>) -> Vec<String> {
    let supported = Version::supported();
    let of_engine = match engine.map(|version| (version, version.compare_to_supported())) {
        Some((_, Ordering::Equal)) => None,
        Some((version, Ordering::Less)) => Some(format!("{version} is older than Belay knows")),
        Some((version, Ordering::Greater)) => Some(format!("{version} is newer than Belay knows")),
        None => Some(format!("`{} version` names no known engine", task.engine.commands.program.display())),
    };
    let newer = |what: &str, writer: Option<Version>| {
        let is_engine = |writer: Version| engine.is_some_and(|it| it.number() == writer.number());
        let writer = writer.filter(|it| it.compare_to_supported().is_gt() && !is_engine(*it))?;
        Some(format!("The {what} was written by {writer}, which is newer than Belay knows"))
    };
    let of_plan = newer("saved plan", MadeBy::of(&task.request).and_then(|made_by| made_by.likely));
    let of_state = newer("state", stored_state(task).and_then(|state| writer_of(&state)));
    let findings = [of_engine, of_plan, of_state].into_iter().flatten();
    findings.map(|finding| format!("{finding}. Belay supports {supported}.")).collect()
}

/// Absent for a remote backend, since `state pull` prints the running engine's version in place of the stored one.
fn stored_state(task: &RunTask) -> Option<Bytes> {
    if !task.engine.has_user_backend() {
        return task.request.inputs.state.clone();
    }
    let dir = &task.workdir.module_dir;
    let file = BackendRecord::in_use(dir).local_file(dir, &task.request.spec.workspace)?;
    std::fs::read(file).ok().map(Bytes::from)
}

fn writer_of(state: &[u8]) -> Option<Version> {
    let head = String::from_utf8_lossy(state.get(..STATE_HEAD_BYTES).unwrap_or(state));
    let (_, rest) = head.split_once("\"terraform_version\"")?;
    guess(rest.split('"').nth(1)?, state)
}

/// A state and a plan have only the number of their engine. The registry of their providers tells the product, and is
/// searched for only if that matters.
fn guess(number: &str, providers: &[u8]) -> Option<Version> {
    let is_newer = Version::new(true, number)?.compare_to_supported().is_gt();
    let is_tofu = is_newer && str::from_utf8(providers).is_ok_and(|text| text.contains(OPENTOFU_REGISTRY));
    Version::new(is_tofu, number)
}

/// The engine that made a saved plan.
struct MadeBy {
    number: String,
    /// Absent for a plan of a level 2 runner.
    version: Option<Version>,
    likely: Option<Version>,
}

impl MadeBy {
    /// Absent too for a plan that was made on a server, which any version can apply.
    fn of(request: &RunRequest) -> Option<Self> {
        let bundle = Bundle::read(request.inputs.plan.clone()?).ok()?;
        let (number, version) = (bundle.engine_number()?, bundle.engine_version());
        Some(Self { likely: version.or_else(|| guess(&number, &bundle.lock_file)), number, version })
    }

    fn is_product_of(&self, engine: Version) -> bool {
        self.version.is_none_or(|version| version.is_tofu() == engine.is_tofu())
    }

    fn is(&self, engine: Version) -> bool {
        self.version.map_or_else(|| !engine.differs_from(&self.number), |version| version == engine)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_providers_of_a_state_tell_which_product_wrote_it() {
        let writer = |number: &str, registry: &str| {
            let state = format!(
                r#"{{"version": 4, "terraform_version": "{number}", "resources": [{{"provider": "{registry}/a/b"}}]}}"#
            );
            writer_of(state.as_bytes()).map(|it| (it.to_string(), it.compare_to_supported().is_gt()))
        };
        assert_eq!(writer("1.13.0", "registry.opentofu.org"), Some(("OpenTofu 1.13.0".into(), true)));
        assert_eq!(writer("1.13.0", "registry.terraform.io"), Some(("Terraform 1.13.0".into(), false)));
        assert_eq!(writer("1.99.0", "example.com"), Some(("Terraform 1.99.0".into(), true)));
        assert_eq!(writer("", "example.com"), None);
    }
}
