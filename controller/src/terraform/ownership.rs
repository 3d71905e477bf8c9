//! Which object owns a state, and so may apply to it and destroy it.

use anyhow::Result;
use belay_api::Trigger;
use belay_core::model::{Location, NamespacedName, Record, Run, RunKind, StateOwner, UsedPlan, UsedState};
use belay_core::object::ownership;
use belay_proto::RunStatus;
use belay_store::owners;

use super::Reconciler;

impl Reconciler<'_> {
    /// The first object to apply to a state owns it, for as long as it does so.
    pub(super) async fn keep_claim(&mut self, is_deleting: bool) -> Result<()> {
        let keys = self.keys_to_claim();
        // Deleted together, a copy must not inherit the state only to destroy what its owner meant to keep.
        let may_inherit = !is_deleting;
        if !self.has_unconfirmed_rival() {
            self.claim(&keys, may_inherit).await?;
        }
        self.sync_other_claims().await?;
        self.refresh_used_state().await
    }

    /// An owner that has learnt its backend moves to a key which its rival cannot know before its own next run.
    fn has_unconfirmed_rival(&self) -> bool {
        let Some(name) = ownership::unconfirmed_rival(&self.desired, &self.record.value) else {
            return false;
        };
        self.watch_peers([&name]);
        self.context.terraforms.uid_of(&name).is_some()
    }

    pub(super) fn keys_to_claim(&self) -> Vec<String> {
        ownership::keys_to_claim(&self.desired, &self.record.value, self.path(), self.managed_location())
    }

    pub(super) fn keys_of_run(&self, run: &Run, status: &RunStatus) -> Vec<String> {
        ownership::keys_of_run(&self.record.value, &run.inputs, self.path(), status)
    }

    /// Moves the record's claim to the first of `keys`, and takes that unless the state has another owner, which is
    /// then the record's rival.
    pub(super) async fn claim(&mut self, keys: &[String], may_inherit: bool) -> Result<()> {
        let documents = &self.context.documents;
        let (key, previous) = (keys.first().cloned(), self.record.value.state_key.clone());
        let mut free_claim = None;
        let mut other_owner = None;
        if let Some(key) = &key {
            let stored = documents.load(key, StateOwner::default).await?;
            if stored.value.uid != self.record.value.uid {
                other_owner = self.other_owner_of(keys).await?.as_ref().map(NamespacedName::to_string);
                free_claim = other_owner.is_none().then_some(stored);
            }
        }
        let had_rival = key == previous && self.record.value.other_owner.is_some();
        if free_claim.is_some() && had_rival && !may_inherit {
            return Ok(());
        }
        if key != previous || other_owner != self.record.value.other_owner {
            self.save(|record| {
                record.retry_now |= had_rival && other_owner.is_none();
                // The previous key may now be that of an old copy, which must not be without an owner either.
                let mut added = ownership::other_state_keys(record);
                added.retain(|key| !record.other_state_keys.contains(key));
                record.other_state_keys.extend(added);
                record.state_key.clone_from(&key);
                record.other_owner = other_owner;
            })
            .await?;
        }
        if let Some(mut stored) = free_claim {
            documents.update(&mut stored, |claim| *claim = StateOwner::of(&self.record.value)).await?;
        }
        // Last, so that the state is never without an owner.
        if let Some(previous) = previous.filter(|previous| {
            key.as_ref() != Some(previous) && !self.record.value.other_state_keys.contains(previous)
        }) {
            owners::release_key(documents, &previous, &self.record.value.uid).await?;
        }
        Ok(())
    }

    async fn sync_other_claims(&mut self) -> Result<()> {
        let documents = &self.context.documents;
        let record = &self.record.value;
        let wanted = ownership::other_state_keys(record);
        if wanted != record.other_state_keys {
            let is_unwanted = |key: &&String| !wanted.contains(key) && record.state_key.as_ref() != Some(key);
            for key in record.other_state_keys.iter().filter(is_unwanted).collect::<Vec<_>>() {
                owners::release_key(documents, key, &record.uid).await?;
            }
            self.save(|record| record.other_state_keys.clone_from(&wanted)).await?;
        }
        for key in &wanted {
            let mut stored = documents.load(key, StateOwner::default).await?;
            let is_ours = stored.value.uid == self.record.value.uid;
            if !is_ours && self.holder(&stored.value, key, std::slice::from_ref(key)).await?.is_none() {
                documents.update(&mut stored, |claim| *claim = StateOwner::of(&self.record.value)).await?;
            }
        }
        Ok(())
    }

    /// Notices that the owner of the state which the last run used has gone.
    async fn refresh_used_state(&mut self) -> Result<()> {
        let Some(used) = self.record.value.used_state.clone().filter(|used| used.owner.is_some()) else {
            return Ok(());
        };
        let owner = self.other_owner_of(&used.keys).await?.as_ref().map(NamespacedName::to_string);
        if owner == used.owner {
            return Ok(());
        }
        self.save(|record| {
            record.retry_now |= owner.is_none();
            record.used_state = Some(UsedState { owner, ..used });
        })
        .await
    }

    /// What `run` has learnt of its state. Absent if that is nothing, or is not what the present spec would apply to.
    pub(super) async fn used_state(&self, run: &Run, status: &RunStatus) -> Result<Option<UsedState>> {
        let keys = self.keys_of_run(run, status);
        let is_current = run.generation == self.desired.generation && run.trigger != Trigger::Command;
        let has_read_state = run.inputs.location.is_some() || status.state_version.is_some();
        if keys.is_empty() || !has_read_state || run.kind != RunKind::Apply || !is_current {
            return Ok(None);
        }
        let version = ownership::version_of_run(&self.record.value, &run.inputs, status);
        Ok(Some(UsedState {
            generation: run.generation,
            settings: self.desired.state_settings.clone(),
            owner: self.other_owner_of(&keys).await?.as_ref().map(NamespacedName::to_string),
            keys,
            plan: status.plan.map(|plan| UsedPlan { has_changes: plan.has_changes, version }),
        }))
    }

    /// The other object, if any, that owns a managed state.
    pub(super) async fn other_owner(&self, location: &Location) -> Result<Option<NamespacedName>> {
        self.other_owner_of(&[ownership::managed_key(location)]).await
    }

    /// The first of a state's `keys` that has an owner decides.
    pub(super) async fn other_owner_of(&self, keys: &[String]) -> Result<Option<NamespacedName>> {
        for key in keys {
            let claim = self.context.documents.load(key, StateOwner::default).await?.value;
            if claim.uid == self.record.value.uid {
                return Ok(None);
            }
            if let Some(owner) = self.holder(&claim, key, keys).await? {
                return Ok(Some(owner));
            }
        }
        Ok(None)
    }

    async fn holder(&self, claim: &StateOwner, key: &str, keys: &[String]) -> Result<Option<NamespacedName>> {
        if claim.uid.is_empty() {
            return Ok(None);
        }
        let name = NamespacedName { namespace: claim.namespace.clone(), name: claim.name.clone() };
        self.watch_peers([&name]);
        if self.context.terraforms.uid_of(&name).as_ref() != Some(&claim.uid) {
            return Ok(None);
        }
        let theirs = self.context.documents.load(&claim.uid, Record::default).await?.value;
        Ok(ownership::is_held(&theirs, key, keys).then_some(name))
    }

    fn path(&self) -> &str {
        self.object.spec.path.as_deref().unwrap_or_default()
    }
}
