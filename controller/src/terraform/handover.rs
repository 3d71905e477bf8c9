//! Finds the objects that use the state of one that is being deleted, and hands it to its successor.

use anyhow::{Context, Result};
use belay_api::Terraform;
use belay_core::model::{NamespacedName, Record, StateOwner};
use belay_core::object::handover::{self, OtherObject, StateUse};
use belay_core::spec::DesiredSpec;
use k8s_openapi::api::core::v1::Secret;
use kube::ResourceExt;
use kube::api::{Api, PostParams};
use kube::core::DeserializeGuard;

use super::Reconciler;
use super::outputs::outputs_secret;
use crate::pod::owned_by;
use crate::source;

impl Reconciler<'_> {
    pub(super) async fn state_users(&self) -> Result<Vec<(NamespacedName, StateUse)>> {
        if (self.desired.deleting && self.desired.destroys_anyway) || self.desired.abandoned {
            return Ok(Vec::new());
        }
        let names = self.context.terraforms.possible_state_users(&self.record.value.namespace);
        self.watch_peers(&names);
        let keys = self.keys_to_claim();
        let mut users = Vec::new();
        for name in names {
            let Some((object, record)) = self.load_other(&name).await? else { continue };
            let other = OtherObject {
                desired: &DesiredSpec::of(&object),
                target: source::target(&object),
                record: &record,
            };
            if let Some(interest) = handover::interest(&self.record.value, &keys, &other) {
                users.push((name, interest));
            }
        }
        Ok(users)
    }

    /// Safe to repeat. The object then goes as any that does not own its state.
    pub(super) async fn hand_over(&mut self, name: &NamespacedName) -> Result<()> {
        let (object, record) = self.load_other(name).await?.context("the successor has gone")?;
        self.hand_over_outputs(&object).await?;
        let key = record.state_key.as_ref().context("the successor has no claim")?;
        let mut claim = self.context.documents.load(key, StateOwner::default).await?;
        self.context.documents.update(&mut claim, |claim| *claim = StateOwner::of(&record)).await?;
        self.save(|record| record.other_owner = Some(name.to_string())).await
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
    async fn load_other(&self, name: &NamespacedName) -> Result<Option<(Terraform, Record)>> {
        let api =
            Api::<DeserializeGuard<Terraform>>::namespaced(self.context.client.clone(), &name.namespace);
        let Some(DeserializeGuard(Ok(object))) = api.get_opt(&name.name).await? else { return Ok(None) };
        let blank = || Record { namespace: name.namespace.clone(), ..Record::default() };
        let record = self.context.documents.load(&object.uid().unwrap_or_default(), blank).await?.value;
        Ok(Some((object, record)))
    }
}
