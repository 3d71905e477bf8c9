//! Applies a change once without a kill, and compares each killed and recovered apply with that twin.

use belay_proto::failure::Kind;
use belay_proto::{JournalEntry, RunResult};
use belay_tfstate::Address;
use bytes::Bytes;
use tokio::sync::OnceCell;

use super::case::*;
use super::code::{Code, Version, WRITE_ONLY_VALUE};
use super::engine::Engine;
use super::ledger::Ledger;
use super::objects::Objects;
use super::provider::Mirror;
use super::rules::{Outcome, Recovery, Side, Violation, require, require_none};
use super::world::{Killed, World};
use super::{edits, journal};
use crate::fake_controller::tapped;
use crate::support::job::Job;

pub struct Trial<'a> {
    engine: &'a Engine,
    mirror: &'a Mirror,
    change: &'a Change,
    start_state: Bytes,
    start: Side,
    twin_world: World<'a>,
    twin: Side,
    /// The resource that each entry of the twin's journal is about.
    pub twin_journal: Vec<u8>,
    /// The twin's state after each [`Next`], unless the engine itself fails there.
    twin_ends: [OnceCell<Option<Side>>; 3],
}

/// What a kill turned out to be, as the machine's timing has a part in that.
#[derive(Clone, Copy, Debug, Default)]
pub struct Coverage {
    pub was_mid_apply: bool,
    pub had_snapshot: bool,
    pub had_external_write: bool,
    pub has_named: bool,
    pub end_is_compared: bool,
}

impl<'a> Trial<'a> {
    /// The error says why the engine cannot apply the change even without a kill.
    pub async fn prepare(engine: &'a Engine, mirror: &'a Mirror, change: &'a Change) -> Result<Self, String> {
        let mut first = World::new(engine, mirror, Bytes::new(), Ledger::default(), false).await;
        if let Some(failure) = first.run(&job(engine, change, Version::Before, "first")).await.0.failure {
            return Err(failure.message);
        }
        let mut ledger = first.provider.ledger().clone();
        let start_state = edits::prepare(change, &first.state(), &mut ledger);
        ledger.faults = change.resources.iter().filter_map(|it| Some((it.name(), it.fault?))).collect();
        let start = Side { objects: Objects::of(&start_state), ledger, events: Vec::new() };

        let mut twin_world =
            World::new(engine, mirror, start_state.clone(), start.ledger.clone(), false).await;
        let (result, entries) = twin_world.run(&changing(engine, change, "second")).await;
        match result.failure {
            Some(failure)
                if failure.kind() != Kind::Apply
                    || result.needs_recovery
                    || start.ledger.faults.is_empty() =>
            {
                return Err(failure.message);
            }
            _ if entries.is_empty() => return Err("the change has no step".to_owned()),
            _ => {}
        }
        let (twin, twin_journal) = (side(&twin_world, &entries), journal::resources(&entries));
        Ok(Self {
            engine,
            mirror,
            change,
            start_state,
            start,
            twin_world,
            twin,
            twin_journal,
            twin_ends: Default::default(),
        })
    }

    /// Panics if the schema cache changes the plan of the change.
    pub async fn compare_cached_plans(&self) {
        let (state, ledger) = (self.start_state.clone(), self.start.ledger.clone());
        let world = World::new(self.engine, self.mirror, state, ledger, false).await;
        let report = world.plans_alike(&changing(self.engine, self.change, "second")).await;
        assert!(report["resource_changes"].is_array(), "{report}");
    }

    pub async fn kill(&self, kill: &Kill) -> Result<Coverage, Violation> {
        let (state, ledger) = (self.start_state.clone(), self.start.ledger.clone());
        let mut killed_world =
            World::new(self.engine, self.mirror, state, ledger, kill.has_own_backend).await;
        let killed = killed_world.kill(&changing(self.engine, self.change, "second"), kill).await;
        require(!has_write_only_value(&killed.run.journal), "no write-only value is stored", || {
            "the journal".into()
        })?;
        let mut world = killed_world.copy().await;
        let was_mid_apply = journal::resources(&killed.run.journal).len() < self.twin_journal.len();
        let had_snapshot = was_mid_apply && world.state() != self.start_state;
        let mut coverage = Coverage { was_mid_apply, had_snapshot, ..Coverage::default() };

        let mut named = killed.result.as_ref().map(|result| result.uncertain.clone()).unwrap_or_default();
        if killed.result.as_ref().is_none_or(|result| result.needs_recovery) {
            if let Some((write, address)) = kill.external_write.zip(self.untouched_object(&world, &killed)) {
                self.refuses_external_write(&world, &killed, write, &address).await?;
                coverage.had_external_write = true;
            }
            named = recover(&mut world, &killed, kill.recovers_twice).await?.uncertain;
        }
        coverage.has_named = !named.is_empty();
        let recovery = Recovery {
            engine: self.engine,
            change: self.change,
            start: &self.start,
            twin: &self.twin,
            recovered: &side(&world, &killed.run.journal),
            named: &named,
            provisioned: &killed_world.provider.provisioned(),
            failed_deletes: &journal::failed_deletes(&killed.run.journal),
            was_interrupted: kill.snapshot == Some(Snapshot::Interrupt),
        };
        recovery.check()?;

        let Some(twins_end) = self.twin_end(kill.next).await else { return Ok(coverage) };
        let (result, entries) = world.run(&self.next_job(kill.next)).await;
        let failure = result.failure.map(|failure| failure.message);
        // The engine cannot order a deposed object among replacements that destroy first, whoever deposed it.
        let has_deposed = recovery.recovered.objects.managed().any(|object| object.is_deposed);
        if is_cycle(failure.as_deref())
            && ((has_deposed && kill.next == Next::Revert) || self.meets_cycle_from_start(kill.next).await)
        {
            return Ok(coverage);
        }
        require_none(failure, "the next run succeeds")?;
        let end = side(&world, &entries);
        require_none(end.difference(twins_end), "the last state is the twin's")?;
        recovery.nothing_is_lost(&end, |_| true)?;
        Ok(Coverage { end_is_compared: true, ..coverage })
    }

    async fn refuses_external_write(
        &self,
        world: &World<'_>,
        killed: &Killed,
        write: ExternalWrite,
        address: &Address,
    ) -> Outcome {
        let mut world = world.copy().await;
        let theirs = edits::write_externally(write, &world.state(), address);
        world.set_state(theirs.clone());
        let failure = world.run(&killed.recovery()).await.0.failure;
        let is_refused = failure.as_ref().is_some_and(|failure| failure.kind() == Kind::StateMoved);
        require(is_refused && world.state() == theirs, "an external write is noticed", || {
            format!("{write:?} of {address}: {failure:?}")
        })
    }

    /// An object of the stored state that the change has nothing to do with.
    fn untouched_object(&self, world: &World, killed: &Killed) -> Option<Address> {
        let stored = Objects::of(&world.state());
        let untouched = stored.managed().find(|object| {
            let resource = self.change.resource(&object.address.name);
            let has_it =
                |side: &Side| side.objects.current(&object.address).is_some_and(|it| it.id == object.id);
            (!resource.is_built_in
                && !resource.may_be_forgotten()
                && has_it(&self.start)
                && has_it(&self.twin))
                && !self.twin_journal.contains(&resource.number)
        });
        untouched
            .map(|object| object.address.clone())
            .filter(|_| !journal::events(&killed.run.journal).is_empty())
    }

    async fn twin_end(&self, next: Next) -> Option<&Side> {
        let run = async || {
            let mut world = self.twin_world.copy().await;
            let (result, entries) = world.run(&self.next_job(next)).await;
            if let Some(failure) = &result.failure {
                println!(
                    "The twin's {next:?} fails on {}: {:.200}",
                    self.engine.name,
                    failure.message.replace('\n', " ")
                );
            }
            result.failure.is_none().then(|| side(&world, &entries))
        };
        self.twin_ends[next as usize].get_or_init(run).await.as_ref()
    }

    /// The engine cannot destroy with code that reverses a dependency until that code has been applied.
    async fn meets_cycle_from_start(&self, next: Next) -> bool {
        let (state, ledger) = (self.start_state.clone(), self.start.ledger.clone());
        let mut world = World::new(self.engine, self.mirror, state, ledger, false).await;
        let failure = world.run(&self.next_job(next)).await.0.failure;
        is_cycle(failure.as_ref().map(|failure| failure.message.as_str()))
    }

    fn next_job(&self, next: Next) -> Job {
        match next {
            Next::Finish => changing(self.engine, self.change, "third"),
            Next::Revert => job(self.engine, self.change, Version::Reverted, "third"),
            Next::Destroy => changing(self.engine, self.change, "third").with(|spec| spec.destroy = true),
        }
    }
}

async fn recover(world: &mut World<'_>, killed: &Killed, twice: bool) -> Result<RunResult, Violation> {
    let (result, _) = world.run(&killed.recovery()).await;
    require_none(result.failure.as_ref().map(|failure| failure.message.clone()), "no recovery is refused")?;
    require_none(world.backend.as_ref().and_then(|backend| backend.lock_id()), "the lock is free")?;
    if twice {
        let state = world.state();
        let (again, _) = world.run(&killed.recovery()).await;
        let is_same =
            again.failure.is_none() && again.uncertain == result.uncertain && world.state() == state;
        require(is_same, "a second recovery changes nothing", || format!("{again:?} after {result:?}"))?;
    }
    Ok(result)
}

fn is_cycle(failure: Option<&str>) -> bool {
    failure.is_some_and(|message| message.contains("Cycle: "))
}

fn side(world: &World, entries: &[JournalEntry]) -> Side {
    Side {
        objects: Objects::of(&world.state()),
        ledger: world.provider.ledger().clone(),
        events: journal::events(entries),
    }
}

fn changing(engine: &Engine, change: &Change, label: &str) -> Job {
    job(engine, change, Version::After, label).with(|spec| spec.destroy = change.destroys)
}

fn job(engine: &Engine, change: &Change, version: Version, label: &str) -> Job {
    let files = Code { engine, change, version }.files(label);
    let files: Vec<_> = files.iter().map(|(name, text)| (name.as_str(), text.as_str())).collect();
    Job { blobs: Job::of_files(engine.kind, &files).blobs, ..tapped(engine.kind, "") }
}

/// A journal has a provider's values in base64.
fn has_write_only_value(journal: &[JournalEntry]) -> bool {
    use base64::prelude::{BASE64_STANDARD, Engine as _};
    let words = journal.iter().flat_map(|entry| entry.data.split(|byte| *byte == b'"'));
    words
        .filter_map(|word| BASE64_STANDARD.decode(word).ok())
        .any(|it| String::from_utf8_lossy(&it).contains(WRITE_ONLY_VALUE))
}
