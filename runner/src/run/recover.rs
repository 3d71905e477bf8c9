//! The steps of a recovery: initialize, free the crashed run's lock, and add its changes to the state.

mod dependencies;

use std::collections::BTreeSet;
use std::sync::Arc;

use belay_proto::failure::Kind;
use belay_proto::{Failure, Recovery};
use belay_tfstate::State;

use super::apply::report_uncertain;
use super::stale_lock;
use super::task::RunTask;
use super::{Inputs, planning, tap_setup};
use crate::engine::{PlanModule, user_backend};
use crate::failure;
use crate::journal::History;
use crate::plan::{Bundle, Members, SavedPlan, modules};
use crate::providers::LockFile;
use crate::rebuild::{self, Checksums, Graph, RebuildInput, Rebuilt, uncertain};
use crate::schema::SchemaStore;
use crate::tap::install;
use crate::version::Version;

/// What was stored of an apply that crashed.
struct CrashedApply {
    bundle: Bundle,
    /// Absent if the crashed run could not parse it either.
    plan: Option<SavedPlan>,
    history: History,
}

pub async fn run(task: &mut RunTask, recovery: &Recovery) -> Result<(), Failure> {
    let request = Arc::clone(&task.request);
    let inputs = &request.inputs;
    let crashed = CrashedApply::read(inputs).map_err(cannot_recover)?;
    let bundle = crashed.as_ref().map(|crashed| &crashed.bundle);
    if let Some(portable) = bundle.and_then(|bundle| bundle.portable.as_ref()) {
        planning::restore_files(task, portable).await?;
    }
    // A plan that was made on a server has no code to compare.
    let has_other_code = task.environment().checkout.is_some()
        && bundle.is_some_and(|it| {
            modules::has_same_code(&it.plan, &task.workdir.module_dir).is_ok_and(|same| !same)
        });
    let reclaim = |upgrade| stale_lock::reclaim(task, recovery, upgrade);
    let reclaimed = dependencies::install_for(task, bundle, has_other_code, reclaim).await?;

    let crashed = crashed.filter(|crashed| crashed.may_have_begun() || inputs.errored_state.is_some());
    if let Some(failure) = reclaimed.init_failure {
        if crashed.is_some() || inputs.errored_state.is_some() {
            return Err(failure);
        }
        task.log().notice("Initializing failed, but the crashed run left nothing more to repair");
    }
    task.result.freed_lock_id = reclaimed.freed_lock_id.unwrap_or_default();

    if let Some(crashed) = &crashed {
        report_lost_entries(task, crashed);
    }
    match crashed {
        Some(CrashedApply { bundle, plan: Some(plan), history }) => {
            let module = if has_other_code {
                Some(PlanModule::initialize(&task.engine, &bundle).await?)
            } else {
                None
            };
            rebuild_state(task, &plan, &history, &bundle, module.as_ref()).await
        }
        Some(CrashedApply { history, bundle, .. }) => {
            check_other_writers(task, &bundle).await?;
            recover_without_plan(task, &history).await
        }
        None => recover_without_plan(task, &History::default()).await,
    }
}

fn report_lost_entries(task: &mut RunTask, crashed: &CrashedApply) {
    if crashed.history.has_gaps() {
        task.log().warn("Part of the crashed run's journal is lost. Recovering from the rest");
    }
    // With a plan, the rebuild names the affected changes one by one.
    if crashed.plan.is_none() && (crashed.history.has_gaps() || crashed.may_lack_steps()) {
        let detail = "The run's journal may be incomplete and its plan is unreadable, so any change of this run \
                      may be missing from the state.";
        task.log().warn(format!("Uncertain: {detail}"));
        task.result.uncertain.push(belay_proto::UncertainChange {
            address: "*".to_owned(),
            action: "unknown".to_owned(),
            detail: detail.to_owned(),
        });
    }
}

/// Each write that the backend refuses raises the serial of the errored state, so a lower serial proves nothing.
async fn check_other_writers(task: &RunTask, bundle: &Bundle) -> Result<(), Failure> {
    let errored = task.request.inputs.errored_state.as_ref().filter(|_| task.engine.has_user_backend());
    let Some(errored) = errored else { return Ok(()) };
    let errored = parse_state(&user_backend::in_plain_text(&task.engine, errored).await?, "refused")?;
    let stored = parse_state(task.engine.pull().await?.as_bytes(), "stored")?;
    let Some((stored, errored)) = stored.zip(errored) else { return Ok(()) };
    match Checksums::find_external_write(&bundle.state_checksums, &stored, &errored) {
        Some(difference) => Err(state_moved(&difference)),
        None => Ok(()),
    }
}

fn state_moved(difference: &str) -> Failure {
    let message = format!(
        "Someone else wrote the state after the crashed run's plan: {difference}. Nothing was written."
    );
    failure(Kind::StateMoved, message)
}

/// Nothing can be rebuilt, but a state that the user's backend refused can still be written.
async fn recover_without_plan(task: &mut RunTask, history: &History) -> Result<(), Failure> {
    let no_plan = SavedPlan::default();
    let changes = match &task.request.inputs.errored_state {
        Some(state) if task.engine.has_user_backend() => {
            user_backend::push_state(&task.engine, state).await?;
            uncertain::uncertain_without_recovery(history, &no_plan, false)
        }
        _ => uncertain::uncertain_without_state(history, &no_plan, false),
    };
    report_uncertain(task, &changes, &no_plan);
    Ok(())
}

async fn rebuild_state(
    task: &mut RunTask,
    plan: &SavedPlan,
    history: &History,
    bundle: &Bundle,
    module: Option<&PlanModule>,
) -> Result<(), Failure> {
    let stored = parse_state(task.engine.pull().await?.as_bytes(), "stored")?;
    let errored = match &task.request.inputs.errored_state {
        Some(state) => parse_state(&user_backend::in_plain_text(&task.engine, state).await?, "refused")?,
        None => None,
    };
    let schemas = SchemaStore::new(&bundle.lock_file);
    if !history.is_empty() {
        schemas.add_json(&read_schemas(task, module).await?).map_err(cannot_recover)?;
    }
    let engine = bundle.engine_version().or_else(|| Version::new(false, &plan.engine_version));
    let graph = read_graph(task, module).await?;
    let input = RebuildInput {
        plan,
        state_checksums: &bundle.state_checksums,
        provider_keys: &bundle.provider_keys,
        engine,
        protected: bundle.protected,
        history,
        schemas: &schemas,
        graph: &graph,
        stored: stored.as_ref(),
        errored: errored.as_ref(),
    };
    let Rebuilt { state, steps_recorded, uncertain, external_write } =
        rebuild::rebuild(&input).map_err(cannot_recover)?;
    // The controller detects other writers of managed state.
    if let Some(difference) = external_write.filter(|_| task.engine.has_user_backend()) {
        let mut changes = uncertain::uncertain_without_state(history, plan, bundle.protected);
        let reason = "The provider answered, but the recovery could not write the state.";
        changes.extend(uncertain::recorded(history, reason));
        let listed: BTreeSet<_> = changes.iter().flat_map(|change| change.steps.clone()).collect();
        changes.extend(
            uncertain.into_iter().filter(|change| change.steps.iter().any(|it| !listed.contains(it))),
        );
        report_uncertain(task, &changes, plan);
        return Err(state_moved(&difference));
    }
    if let Some(state) = state {
        write_state(task, state).await?;
        task.log().notice(format!("Rebuilt the state with {steps_recorded} change(s) of the crashed run"));
    } else {
        task.log().notice("The stored state already has every change in the journal");
    }
    report_uncertain(task, &uncertain, plan);
    Ok(())
}

/// Puts the tap in place for its schema cache. A recovery does without it if anything fails.
async fn read_schemas(task: &mut RunTask, module: Option<&PlanModule>) -> Result<String, Failure> {
    if module.is_none() && tap_setup::may_use_cache(task) {
        let lock_file = LockFile::text_in(&task.workdir.module_dir).unwrap_or_default();
        if tap_setup::open(task, lock_file.as_bytes()).await.is_ok()
            && let Ok(schemas) = task.engine.schemas(None).await
        {
            return Ok(schemas);
        }
        task.engine.tap = None;
        install::restore_providers(&task.workdir.module_dir).map_err(|error| cannot_recover(error.into()))?;
    }
    task.engine.schemas(module).await
}

async fn read_graph(task: &RunTask, module: Option<&PlanModule>) -> Result<Graph, Failure> {
    match task.engine.graph(module).await {
        Ok(dot) => Ok(Graph::parse(&dot)),
        // The objects matter more than their dependencies, which the next refresh records again.
        Err(failure) if failure.kind() == Kind::Recovery => {
            task.log().warn(format!("Rebuilding without dependencies: {}", failure.message));
            Ok(Graph::default())
        }
        Err(failure) => Err(failure),
    }
}

/// Writes through the engine, which validates the state, and encrypts it if the module says so.
async fn write_state(task: &RunTask, mut state: State) -> Result<(), Failure> {
    if state.lineage.is_empty() {
        state.lineage = uuid::Uuid::new_v4().to_string();
    }
    let json = state.to_json().map_err(|error| cannot_recover(error.into()))?;
    user_backend::push_state(&task.engine, &json).await
}

impl CrashedApply {
    fn may_have_begun(&self) -> bool {
        !self.history.is_empty() || self.may_lack_steps()
    }

    /// Whether a step can have begun after the last entry that is stored.
    fn may_lack_steps(&self) -> bool {
        // A plan that is no archive was applied on a server, which keeps the state itself.
        let is_local = || Members::of(&self.bundle.plan).is_ok();
        let has_unheld_steps = |plan| rebuild::has_unheld_steps(plan, self.bundle.protected);
        !self.history.is_closed && self.plan.as_ref().map_or_else(is_local, has_unheld_steps)
    }

    fn read(inputs: &Inputs) -> anyhow::Result<Option<Self>> {
        let history = History::read(inputs.journal.clone().unwrap_or_default())?;
        let Some(bundle) = inputs.plan.clone().map(Bundle::read).transpose()? else {
            anyhow::ensure!(history.is_empty(), "there is a journal but no plan");
            return Ok(None);
        };
        let plan = match SavedPlan::read(&bundle.plan) {
            Err(error) if bundle.protected => return Err(error.context("the saved plan is unreadable")),
            plan => plan.ok(),
        };
        Ok(Some(Self { bundle, plan, history }))
    }
}

fn parse_state(text: &[u8], which: &str) -> Result<Option<State>, Failure> {
    State::parse(text).map_err(|error| {
        cannot_recover(anyhow::Error::new(error).context(format!("the {which} state is unreadable")))
    })
}

fn cannot_recover(error: anyhow::Error) -> Failure {
    failure(Kind::Recovery, format!("Cannot recover: {error:#}."))
}
