//! The apply of a saved plan, behind the tap.

use std::process::Command;
use std::sync::Arc;

use belay_proto::failure::Kind;
use belay_proto::{Blob, Failure, RunResult, RunSpec};
use bytes::Bytes;

use super::workdir::Workdir;
use super::{Keeper, Run};
use crate::engine::Engine;
use crate::failure;
use crate::plan::key::{self, PlanKey};
use crate::plan::{Bundle, Portable, SavedPlan};
use crate::rebuild::Checksums;
use crate::rebuild::doubt::{self, Doubt};
use crate::tap::{Recorder, Role, Tap, install};

/// These can run the engine on another machine, and would take our lock file along.
const REMOTE_BACKENDS: [&str; 2] = ["cloud", "remote"];

/// What stands between the engine and its providers.
pub(super) struct Protection {
    tapped: bool,
    /// As `init` left it.
    lock_file: Bytes,
    /// With the encryption settings that make the engine use it.
    plan_key: Option<(PlanKey, String)>,
}

impl Protection {
    /// For the commands that write and read the saved plan.
    pub fn with_key(&self, mut command: Command) -> Command {
        command.envs(self.plan_key.iter().map(|(_, settings)| (key::SETTINGS_VARIABLE, settings)));
        command
    }

    /// A plan that is not encrypted with our key stays as it is.
    pub fn decrypt(&self, saved: Vec<u8>) -> Vec<u8> {
        self.plan_key.as_ref().and_then(|(key, _)| key.decrypt(&saved)).unwrap_or(saved)
    }
}

/// Terraform refuses an `encryption` block and ignores the variable, so the engine need not be known.
fn plan_key(workdir: &Workdir, passphrase: Option<&str>) -> Option<(PlanKey, String)> {
    let settings = std::env::var(key::SETTINGS_VARIABLE).unwrap_or_default();
    let key = workdir.encrypts_state.then(|| passphrase.map_or_else(PlanKey::random, PlanKey::new))?;
    key.add_to(&settings).map(|settings| (key, settings))
}

/// `init` has run by now, so that the engine, which says it better, is the first to name a syntax error.
fn refuse_unreadable_file(workdir: &Workdir) -> Result<(), Failure> {
    let Some(error) = &workdir.unreadable_file else { return Ok(()) };
    let message = format!(
        "Cannot tell whether the module has a backend or sensitive variables, because of {error}. Correct that line."
    );
    Err(failure(Kind::Source, message))
}

impl Run {
    /// Between `init` and `plan`. `passphrase` is that of a plan which an earlier run made.
    pub(super) async fn protect(
        &self,
        engine: &Engine,
        workdir: &Workdir,
        spec: &RunSpec,
        passphrase: Option<&str>,
    ) -> Result<Protection, Failure> {
        refuse_unreadable_file(workdir)?;
        let dir = &workdir.module_dir;
        let lock_file = std::fs::read(dir.join(install::LOCK_FILE)).unwrap_or_default().into();
        let remote = REMOTE_BACKENDS.contains(&workdir.backend_type().as_str());
        let tapped = spec.tap && !remote;
        if tapped {
            // It follows links into the provider cache.
            let dir = dir.clone();
            self.on_volume(engine, move || install::install(&dir))
                .await?
                .map_err(|error| failure(Kind::Setup, format!("Cannot put the tap in place: {error:#}.")))?;
        }
        if !spec.tap {
            self.report_unprotected("The tap is turned off");
        } else if remote {
            self.report_unprotected("The backend may run the engine remotely, out of the tap's reach");
        } else if engine.overrides_providers() {
            self.report_unprotected("Providers from dev_overrides or TF_REATTACH_PROVIDERS bypass the tap");
        }
        Ok(Protection {
            tapped,
            lock_file,
            plan_key: tapped.then(|| plan_key(workdir, passphrase)).flatten(),
        })
    }

    /// Offers the saved plan for download, and reads it for the tap.
    pub(super) fn bundle(
        &self,
        workdir: &Workdir,
        protection: &Protection,
        mut portable: Option<Portable>,
        result: &mut RunResult,
    ) -> Result<SavedPlan, Failure> {
        let saved = std::fs::read(&workdir.plan_file)
            .map_err(|error| failure(Kind::Plan, format!("Cannot read the saved plan: {error}")))?;
        let key = protection.plan_key.as_ref().map(|(key, _)| key);
        if let Some((key, portable)) = key.zip(portable.as_mut()) {
            (portable.passphrase, portable.sealed_plan) = (key.passphrase.clone(), saved.clone().into());
        }
        let saved = protection.decrypt(saved);
        let plan = SavedPlan::read(&saved).unwrap_or_else(|error| {
            self.report_unprotected(&format!("Belay cannot read the saved plan ({error})"));
            SavedPlan::default()
        });
        let mut bundle =
            Bundle::new(saved.into(), protection.lock_file.clone(), self.is_protected(), portable);
        bundle.state_checksums = Checksums::encode_for(&self.state_text.send_replace(Bytes::new()));
        if self.host.keeper == Keeper::Controller && prost::Message::encoded_len(&bundle) > Blob::Plan.limit()
        {
            return Err(failure(Kind::Plan, format!("{} Nothing was applied.", Blob::Plan.too_large())));
        }
        self.keep(Blob::Plan, prost::Message::encode_to_vec(&bundle).into(), result);
        Ok(plan)
    }

    pub(super) async fn apply(
        &self,
        engine: &Engine,
        workdir: &Workdir,
        plan: SavedPlan,
        protection: &Protection,
        result: &mut RunResult,
    ) -> Result<(), Failure> {
        let (plan, protected, log) = (Arc::new(plan), self.is_protected(), &self.host.log);
        let recorder = Arc::new(Recorder::new(
            plan.clone(),
            protected,
            self.journal.clone(),
            self.host.supervisor.clone(),
            log.clone(),
        ));
        // Without the plan's changes no call could be paired.
        let tap = (protection.tapped && !plan.changes.is_empty())
            .then(|| Tap::open(Role::Record(recorder.clone()), log.clone()));
        let tap = tap
            .transpose()
            .map_err(|error| failure(Kind::Setup, format!("Cannot open the tap: {error}.")))?;
        let mut command = protection.with_key(engine.commands.apply());
        tap.iter().for_each(|tap| tap.attach(&mut command));

        let outcome = engine.apply(command, &|happening| recorder.observe(happening)).await;
        let history = recorder.close();
        result.applied = outcome.is_ok();
        if outcome.is_err() {
            result.needs_recovery = (engine.left_work_behind() && !history.is_empty())
                || history.has_loose_ends()
                || workdir.state_to_hand_over().is_err();
            self.report_uncertain(&doubt::in_any_case(&history, &plan, protected), &plan, result);
        }
        outcome
    }

    pub(super) fn report_uncertain(&self, doubts: &[Doubt], plan: &SavedPlan, result: &mut RunResult) {
        let log = &self.host.log;
        for mut change in doubt::name(doubts, plan) {
            (change.address, change.detail) = (log.redact(&change.address), log.redact(&change.detail));
            log.warn(format!("Uncertain: {} of {}. {}", change.action, change.address, change.detail));
            result.uncertain.push(change);
        }
    }

    pub(super) fn is_protected(&self) -> bool {
        self.status.borrow().unprotected.is_empty()
    }

    fn report_unprotected(&self, cause: &str) {
        if self.is_protected() {
            let sentence =
                format!("{cause}, so changes that a killed run has not saved can be named but not rebuilt.");
            self.host.log.warn(&sentence);
            self.status.send_modify(|status| status.unprotected = sentence);
        }
    }
}
