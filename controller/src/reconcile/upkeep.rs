//! Keeps current what a deletion will need and may no longer find.

use anyhow::Result;
use belay_api::DataKind;
use belay_proto::StateVersion;
use k8s_openapi::api::networking::v1::NetworkPolicy;
use kube::ResourceExt;
use kube::api::ListParams;

use super::Pass;
use crate::decide::dependencies::Name;
use crate::naming::sha256_hex;
use crate::operator::interests::{Kind, Watched};
use crate::problem::Problem;
use crate::runner::rescue::Policies;
use crate::state::{Location, Version};
use crate::store::claim::Claim;
use crate::store::packed;
use crate::store::record::{Inputs, Record, Run};

impl Pass<'_> {
    /// Returns whether the namespace is terminating.
    pub(super) async fn keep_network_policies(&mut self) -> Result<bool> {
        // Before the read, so that a change which comes after it takes the mark away again.
        self.context.policies_noted.with(|noted| noted.insert(self.key.clone()));
        let kept = self.copy_network_policies().await;
        kept.inspect_err(|_| self.context.policies_noted.with(|noted| _ = noted.remove(&self.key)))
    }

    async fn copy_network_policies(&mut self) -> Result<bool> {
        let policies = self.api::<NetworkPolicy>().list(&ListParams::default()).await?;
        // Asked after the list, which is then known not to have been thinned out by the namespace's deletion.
        if self.namespace_is_terminating().await? {
            return Ok(true);
        }
        let policies =
            Policies(policies.into_iter().map(|policy| (policy.name_any(), policy.spec)).collect());
        let known = self.record.value.network_policies.clone();
        let blob = match policies.0.is_empty() {
            true => None,
            false => Some(packed::store(&self.context.vault, &policies, known.as_ref()).await?),
        };
        if blob != known {
            self.save(|record| record.network_policies = blob).await?;
        }
        Ok(false)
    }

    /// Copies into the history a state that someone else wrote, so that it outlives the namespace as ours do.
    pub(super) async fn keep_state(&mut self) -> Result<()> {
        let (states, record) = (&self.context.states, &self.record.value);
        let Some(location) = self.managed_location() else { return Ok(()) };
        let watched =
            Watched::new(Kind::Data(DataKind::Secret), &location.namespace, &location.secret_name());
        self.context.interests.add(&self.key, [watched]);
        let stamp = states.stamp(location).await?;
        if stamp.is_none() || stamp == record.state_seen {
            return Ok(());
        }
        let state = match states.read(location).await {
            // Terraform may be between two parts. If not, the next run says what is wrong with it.
            Err(error) if error.is::<Problem>() => return Ok(()),
            state => state?,
        };
        let sum = state.as_ref().map(|state| state.sha256.clone());
        let known = record.known_version(&location.identity());
        if let Some(state) =
            state.filter(|state| known.is_none_or(|known| state.version.descends_from(known)))
        {
            states.remember(location, &state).await?;
        }
        let location = Some(location.clone());
        self.save(|record| {
            record.state_seen = stamp;
            record
                .pending
                .take_if(|pending| pending.run.inputs.location == location && pending.run.base_state != sum);
        })
        .await
    }

    /// Of the state that was applied. Before any apply of ours, there may be one of another controller's.
    pub(super) fn managed_location(&self) -> Option<&Location> {
        match &self.record.value.kept {
            Some(kept) => kept.location.as_ref(),
            None => self.desired.as_ref()?.location.as_ref(),
        }
    }

    /// The first object to apply to a state owns it, for as long as it does so.
    pub(super) async fn keep_claim(&mut self, is_going: bool) -> Result<()> {
        let key = self.state_key();
        if key != self.record.value.claim {
            self.drop_claim().await?;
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

    pub(super) async fn drop_claim(&self) -> Result<()> {
        let Some(key) = &self.record.value.claim else { return Ok(()) };
        let claim = self.context.documents.load(key, Claim::default).await?;
        if claim.value.uid == self.record.value.uid {
            self.context.documents.delete(&claim).await
        } else {
            Ok(())
        }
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

    /// The other object, if any, that owns the state which `run` has planned against.
    pub(super) async fn rival_for(&self, run: &Run, found: Option<StateVersion>) -> Result<Option<Name>> {
        let lineage = found.and_then(Version::found).map(|version| version.lineage);
        let Some(key) = self.key_of(&run.inputs, lineage.as_deref()) else { return Ok(None) };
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
