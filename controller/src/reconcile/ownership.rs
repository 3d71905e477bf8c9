//! Which object owns a state, and so may apply to it and destroy it.

use anyhow::Result;
use belay_api::Reason;
use belay_proto::{RunStatus, StateVersion};

use super::Pass;
use crate::decide::dependencies::Name;
use crate::naming::sha256_hex;
use crate::problem::Problem;
use crate::state::{Location, Version};
use crate::store::claim::{self, Claim};
use crate::store::record::{Inputs, Record, Run};

impl Pass<'_> {
    /// The first object to apply to a state owns it, for as long as it does so.
    pub(super) async fn keep_claim(&mut self, is_going: bool) -> Result<()> {
        let key = self.state_key();
        if key != self.record.value.claim {
            claim::release(&self.context.documents, &self.record.value).await?;
            self.save(|record| (record.claim, record.rival) = (key.clone(), None)).await?;
        }
        let Some(key) = key else { return Ok(()) };
        let (documents, record) = (&self.context.documents, &self.record.value);
        let mut claim = documents.load(&key, Claim::default).await?;
        let rival = if claim.value.uid == record.uid {
            None
        } else if let Some(owner) = self.owner_of(&claim.value, &key).await? {
            Some(owner.to_string())
        } else if is_going && record.rival.is_some() {
            // Deleted together, a copy must not inherit the state only to destroy what its owner meant to keep.
            return Ok(());
        } else {
            let ours = Claim {
                namespace: record.namespace.clone(),
                name: record.name.clone(),
                uid: record.uid.clone(),
            };
            documents.update(&mut claim, |claim| *claim = ours).await?;
            None
        };
        if rival != record.rival {
            self.save(|record| record.rival = rival).await?;
        }
        Ok(())
    }

    async fn owner_of(&self, claim: &Claim, key: &str) -> Result<Option<Name>> {
        let name = Name { namespace: claim.namespace.clone(), name: claim.name.clone() };
        self.watch_peers([&name]);
        if self.context.peers.uid_of(&name).as_ref() != Some(&claim.uid) {
            return Ok(None);
        }
        let theirs = self.context.documents.load(&claim.uid, Record::default).await?.value.claim;
        Ok((theirs.as_deref() == Some(key)).then_some(name))
    }

    /// Fails with a [`Problem`] if `run` has planned changes to another object's state.
    pub(super) async fn check_ownership(&self, run: &Run, status: &RunStatus) -> Result<()> {
        let Some(owner) = self.rival_for(run, status.state_version.clone()).await? else { return Ok(()) };
        let message = format!(
            "The plan has changes, but the state belongs to {owner}, so nothing was applied. Give this object a state \
             of its own, make it planOnly, or delete that one without a destroy."
        );
        Err(Problem::new(Reason::StateNotOwned, message).into())
    }

    /// The other object, if any, that owns the state which `run` has planned against.
    async fn rival_for(&self, run: &Run, found: Option<StateVersion>) -> Result<Option<Name>> {
        let lineage = found.and_then(Version::found).map(|version| version.lineage);
        let Some(key) = self.key_of(&run.inputs, lineage.as_deref()) else { return Ok(None) };
        let claim = self.context.documents.load(&key, Claim::default).await?.value;
        if claim.uid == self.record.value.uid { Ok(None) } else { self.owner_of(&claim, &key).await }
    }

    /// The other object, if any, that owns a managed state.
    pub(super) async fn other_owner(&self, location: &Location) -> Result<Option<Name>> {
        let key = digest(&location.identity());
        let claim = self.context.documents.load(&key, Claim::default).await?.value;
        if claim.uid == self.record.value.uid { Ok(None) } else { self.owner_of(&claim, &key).await }
    }

    fn state_key(&self) -> Option<String> {
        let record = &self.record.value;
        match &record.kept {
            _ if self.wishes.is_plan_only() => None,
            Some(kept) => {
                self.key_of(kept, record.known_version(&kept.state_identity).map(|it| it.lineage.as_str()))
            }
            None => self
                .managed_location()
                .filter(|_| self.wishes.applied_before)
                .map(|it| digest(&it.identity())),
        }
    }

    /// The settings of an own backend may all be in the module, so there it takes the lineage to tell states apart.
    /// The path tells apart those that were split from one by copying it.
    fn key_of(&self, inputs: &Inputs, lineage: Option<&str>) -> Option<String> {
        let path = self.object.spec.path.as_deref().unwrap_or_default().trim_matches(['.', '/']);
        Some(match inputs.location {
            Some(_) => digest(&inputs.state_identity),
            None => digest(&format!("{}/{}/{path}", inputs.state_identity, lineage?)),
        })
    }
}

fn digest(state: &str) -> String {
    format!("{:.32}", sha256_hex(state))
}
