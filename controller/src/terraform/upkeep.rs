//! Keeps current what a deletion will need and may no longer find.

use anyhow::Result;
use belay_api::DataKind;
use belay_core::model::{ConditionError, Location, RunKind};
use belay_core::object::continuity;
use belay_store::compressed;
use k8s_openapi::api::networking::v1::NetworkPolicy;
use kube::ResourceExt;
use kube::api::ListParams;

use super::Reconciler;
use crate::cache::watch_index::{Kind, WatchKey};
use crate::pod::rescue::Policies;

impl Reconciler<'_> {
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
            false => Some(compressed::store(&self.context.blobs, &policies, known.as_ref()).await?),
        };
        if blob != known {
            self.save(|record| record.network_policies = blob).await?;
        }
        Ok(false)
    }

    /// A namespace takes its states with it, and an object that comes back knows nothing of them.
    pub(super) async fn look_for_earlier_state(&mut self) -> Result<()> {
        let Some(resolved) = &self.resolved else { return Ok(()) };
        let record = &self.record.value;
        let unseen = resolved.location.as_ref().filter(|it| record.known(&it.identity()).is_none());
        let mut earlier = None;
        if let Some(location) = unseen.filter(|_| record.pending_recovery.is_none()) {
            earlier =
                self.context.states.latest_with_resources(location, record.earlier_state.as_ref()).await?;
        }
        earlier.take_if(|earlier| record.dismissed_lineage.as_ref() == Some(&earlier.version.lineage));
        if earlier != record.earlier_state {
            self.save(|record| record.earlier_state = earlier).await?;
        }
        Ok(())
    }

    /// Copies into the history a state that someone else wrote, so that it outlives the namespace as ours do.
    pub(super) async fn keep_state(&mut self) -> Result<()> {
        let (states, record) = (&self.context.states, &self.record.value);
        let Some(location) = self.managed_location() else { return Ok(()) };
        let watched =
            WatchKey::new(Kind::Data(DataKind::Secret), &location.namespace, &location.secret_name());
        self.context.watch_index.add(&self.key, [watched]);
        let stamp = states.stamp(location).await?;
        if stamp.is_none() || stamp == record.state_seen {
            return Ok(());
        }
        let state = match states.read(location).await {
            // Terraform may be between two parts. If not, the next run says what is wrong with it.
            Err(error) if error.is::<ConditionError>() => return Ok(()),
            state => state?,
        };
        let sum = state.as_ref().map(|state| state.sha256.clone());
        let expected = continuity::expected(record, &location.identity(), RunKind::Plan);
        if let Some(state) = state
            .filter(|state| expected.is_none_or(|expected| state.version.descends_from(expected.version())))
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
        match &self.record.value.last_applied_inputs {
            Some(kept) => kept.location.as_ref(),
            None => self.resolved.as_ref()?.location.as_ref(),
        }
    }
}
