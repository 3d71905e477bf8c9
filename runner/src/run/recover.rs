//! The course of a recovery: init, free the dead run's lock, and bring the state up to date.

use belay_proto::failure::Kind;
use belay_proto::{Failure, Recovery, RunResult, RunSpec, UncertainChange};
use belay_tfstate::State;

use super::reclaim::Dead;
use super::workdir::Workdir;
use super::{Inputs, Run};
use crate::engine::Engine;
use crate::failure;
use crate::journal::History;
use crate::plan::{Bundle, SavedPlan};
use crate::rebuild::{self, Evidence, Graph, Rebuilt, Schemas, doubt};
use crate::tap::install;

/// What is left of an apply.
struct Remains {
    bundle: Bundle,
    /// Absent where the dead run could not read it either.
    plan: Option<SavedPlan>,
    history: History,
}

impl Run {
    pub(super) async fn recover(
        &self,
        engine: &Engine,
        workdir: &Workdir,
        spec: &RunSpec,
        recovery: &Recovery,
        inputs: &Inputs,
        result: &mut RunResult,
    ) -> Result<(), Failure> {
        let remains = Remains::read(inputs).map_err(cannot_recover)?;
        // The journal's values fit the schemas of the providers that the dead run had.
        let pinned =
            remains.as_ref().map(|remains| &remains.bundle.lock_file).filter(|file| !file.is_empty());
        if let Some(lock_file) = pinned {
            install::replace_lock_file(&workdir.module_dir, lock_file)
                .map_err(|error| cannot_recover(error.into()))?;
        }
        if let Some(portable) = remains.as_ref().and_then(|remains| remains.bundle.portable.as_ref()) {
            self.restore_files(portable).await?;
        }
        let upgrade_on_init = spec.upgrade_on_init && pinned.is_none();
        let spec = RunSpec { upgrade_on_init, ..spec.clone() };
        let remains = remains.filter(|remains| !remains.history.is_empty() || inputs.errored_state.is_some());
        let has_changes = remains.is_some() || inputs.errored_state.is_some();
        let dead = Dead { hostnames: &recovery.dead_hostnames, claim: inputs.dead_claim.as_ref() };
        result.freed_lock_id = self.reclaim(engine, workdir, &spec, &dead, has_changes).await?;
        if let Some(remains) = remains.as_ref().filter(|remains| remains.history.has_gaps()) {
            self.report_lost_entries(remains, result);
        }
        if let Some(Remains { bundle, plan: Some(plan), history }) = &remains {
            return self.restore(engine, plan, history, bundle, inputs, result).await;
        }
        let (history, no_plan) =
            (remains.map(|remains| remains.history).unwrap_or_default(), SavedPlan::default());
        let doubts = match inputs.errored_state.as_ref().filter(|_| engine.own_lock.is_some()) {
            Some(state) => {
                engine.push_state(state).await.map(|()| doubt::in_any_case(&history, &no_plan, false))?
            }
            None => doubt::without_a_state(&history, &no_plan, false),
        };
        self.report_uncertain(&doubts, &no_plan, result);
        Ok(())
    }

    fn report_lost_entries(&self, remains: &Remains, result: &mut RunResult) {
        self.host.log.warn("Part of the dead run's journal is lost. Recovering from the rest");
        // With a plan, the changes are named one by one.
        if remains.plan.is_none() {
            let detail = "Part of the run's journal is lost and its plan is unreadable, so any change of this run \
                          may be missing from the state.";
            self.host.log.warn(format!("Uncertain: {detail}"));
            result.uncertain.push(UncertainChange {
                address: "*".to_owned(),
                action: "unknown".to_owned(),
                detail: detail.to_owned(),
            });
        }
    }

    async fn restore(
        &self,
        engine: &Engine,
        plan: &SavedPlan,
        history: &History,
        bundle: &Bundle,
        inputs: &Inputs,
        result: &mut RunResult,
    ) -> Result<(), Failure> {
        let stored = parse_state(engine.pull(&engine.commands.workspace).await?.as_bytes(), "stored")?;
        let errored = match &inputs.errored_state {
            Some(state) => parse_state(&engine.in_plain_text(state).await?, "refused")?,
            None => None,
        };
        let (schemas, graph) = self.describe_code(engine, history).await?;
        let evidence = Evidence {
            plan,
            state_checksums: &bundle.state_checksums,
            protected: bundle.protected,
            history,
            schemas: &schemas,
            graph: &graph,
            stored: stored.as_ref(),
            errored: errored.as_ref(),
        };
        let rebuilt = rebuild::rebuild(&evidence).map_err(cannot_recover)?;
        // Managed state is the controller's to watch.
        if let Some(sign) = rebuilt.foreign_write.as_ref().filter(|_| engine.own_lock.is_some()) {
            let mut doubts = doubt::without_a_state(history, plan, bundle.protected);
            doubts.extend(doubt::recorded(
                history,
                "The provider answered, but the recovery could not write the state.",
            ));
            self.report_uncertain(&doubts, plan, result);
            let message = format!(
                "Someone else wrote the state after the dead run's plan: {sign}. Nothing was written."
            );
            return Err(failure(Kind::StateMoved, message));
        }
        self.write(engine, &rebuilt).await?;
        self.report_uncertain(&rebuilt.doubts, plan, result);
        Ok(())
    }

    async fn describe_code(&self, engine: &Engine, history: &History) -> Result<(Schemas, Graph), Failure> {
        if history.is_empty() {
            return Ok(Default::default());
        }
        let schemas = Schemas::parse(&engine.schemas().await?).map_err(cannot_recover)?;
        let graph = match engine.graph().await {
            // Not worth losing the objects for: the next refresh records dependencies anew.
            Err(failure) if failure.kind() == Kind::Recovery => {
                self.host.log.warn(format!("Rebuilding without dependencies: {}", failure.message));
                String::new()
            }
            graph => graph?,
        };
        Ok((schemas, Graph::parse(&graph)))
    }

    /// Through the engine, which checks the state, and encrypts it if the module says so.
    async fn write(&self, engine: &Engine, rebuilt: &Rebuilt) -> Result<(), Failure> {
        let Some(mut state) = rebuilt.state.clone() else {
            self.host.log.notice("The stored state lacks nothing that the journal has");
            return Ok(());
        };
        if state.lineage.is_empty() {
            state.lineage = uuid::Uuid::new_v4().to_string();
        }
        engine.push_state(&state.to_json().map_err(|error| cannot_recover(error.into()))?).await?;
        self.host
            .log
            .notice(format!("Rebuilt the state with {} change(s) of the dead run", rebuilt.steps_recorded));
        Ok(())
    }
}

impl Remains {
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
