//! Finds the objects that use the state of one that is being deleted, and hands it to its successor.

use anyhow::{Context, Result};
use belay_api::Terraform;
use k8s_openapi::api::core::v1::Secret;
use kube::ResourceExt;
use kube::api::{Api, PostParams};
use kube::core::DeserializeGuard;

use super::Pass;
use super::outputs::outputs_secret;
use crate::decide::Wishes;
use crate::decide::dependencies::Name;
use crate::decide::handover::{self, Interest, Other};
use crate::inputs;
use crate::runner::pod::owned_by;
use crate::store::claim::Claim;
use crate::store::record::Record;

impl Pass<'_> {
    pub(super) async fn state_users(&self) -> Result<Vec<(Name, Interest)>> {
        if (self.wishes.deleting && self.wishes.destroys_anyway) || self.wishes.abandoned {
            return Ok(Vec::new());
        }
        let names = self.context.peers.possible_state_users(&self.record.value.namespace);
        self.watch_peers(&names);
        let keys = self.keys_to_claim();
        let mut users = Vec::new();
        for name in names {
            let Some((object, record)) = self.load_other(&name).await? else { continue };
            let other =
                Other { wishes: &Wishes::of(&object), target: inputs::target(&object), record: &record };
            if let Some(interest) = handover::interest(&self.record.value, &keys, &other) {
                users.push((name, interest));
            }
        }
        Ok(users)
    }

    /// Safe to repeat. The object then goes as any that does not own its state.
    pub(super) async fn hand_over(&mut self, name: &Name) -> Result<()> {
        let (object, record) = self.load_other(name).await?.context("the successor has gone")?;
        self.hand_over_outputs(&object).await?;
        let key = record.claim.as_ref().context("the successor has no claim")?;
        let mut claim = self.context.documents.load(key, Claim::default).await?;
        self.context.documents.update(&mut claim, |claim| *claim = Claim::of(&record)).await?;
        self.save(|record| record.rival = Some(name.to_string())).await
    }

    /// Otherwise the garbage collector would delete the Secret under those who read it.
    async fn hand_over_outputs(&self, successor: &Terraform) -> Result<()> {
        let Some(name) = outputs_secret(successor) else { return Ok(()) };
        let api = self.api::<Secret>();
        let Some(mut secret) = api.get_opt(name).await?.filter(|secret| self.owns(secret)) else {
            return Ok(());
        };
        let theirs = owned_by(successor, name);
        secret.labels_mut().extend(theirs.labels.unwrap_or_default());
        secret.owner_references_mut().retain(|owner| owner.uid != self.record.value.uid);
        secret.owner_references_mut().extend(theirs.owner_references.unwrap_or_default());
        api.replace(name, &PostParams::default(), &secret).await?;
        Ok(())
    }

    /// Absent if the object has gone, or cannot be decoded and so never runs.
    async fn load_other(&self, name: &Name) -> Result<Option<(Terraform, Record)>> {
        let api =
            Api::<DeserializeGuard<Terraform>>::namespaced(self.context.client.clone(), &name.namespace);
        let Some(DeserializeGuard(Ok(object))) = api.get_opt(&name.name).await? else { return Ok(None) };
        let blank = || Record { namespace: name.namespace.clone(), ..Record::default() };
        let record = self.context.documents.load(&object.uid().unwrap_or_default(), blank).await?.value;
        Ok(Some((object, record)))
    }
}
