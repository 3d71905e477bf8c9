//! Answers the core's queries. Nothing here writes to the cluster.

use belay_core::model::{Error, LockInfo, Record, Result};
use belay_core::protocol::{BusyPods, Query, Reply};
use belay_store::compressed;

use super::reconciler::{Reconciler, Scope};
use super::{inputs, object, other_objects, outputs, pod_references, pods, rbac_check, runner, upstream};
use crate::cache::watch_index::{Kind, WatchKey};
use crate::pod::copy::PodCopy;
use crate::source;

impl Reconciler<'_> {
    /// The reply that a watch or an earlier read gives, if there is one.
    pub(super) fn cached_reply(&self, query: &Query) -> Option<Reply> {
        let scope = Scope::new(self.context, self.key, &self.observed, self.is_stale);
        match query {
            Query::NamespaceIsTerminating => {
                scope.watch(query, [namespace_key(scope)]);
                let namespace = self.context.watched.namespaces.get("", &self.key.namespace)??;
                Some(namespace.deletion_timestamp.is_some().into())
            }
            Query::Lock(location) => {
                let is_free = self.context.locks.looks_free(location);
                is_free
                    .then(|| self.context.watch_index.unwatch(self.key, query))
                    .map(|()| None::<LockInfo>.into())
            }
            Query::OverprivilegedAccount => {
                rbac_check::was_checked(scope, self.step.pod.as_ref()?).then(|| None::<String>.into())
            }
            // The garbage collector finds such a pod, and has the object reconciled without caches.
            Query::BusyPods => self.stored.resource_version().map(|_| BusyPods::default().into()),
            _ => self.context.watch_index.cached(self.key, query),
        }
    }

    pub(super) async fn answer(&mut self, query: &Query) -> Result<Reply> {
        let Self { context, key, step, memory, .. } = self;
        let scope = Scope::new(context, key, &self.observed, self.is_stale);
        let pod = step.pod.as_ref().ok_or_else(|| Error::other("the run's pod is gone"));
        Ok(match query {
            Query::ObjectIsCurrent => {
                if !self.object_is_live {
                    object::confirm(scope.client()).await?;
                    self.object_is_live = true;
                }
                ().into()
            }
            Query::ObjectIsAsNewAsRecord => object::confirm(scope.client()).await?.into(),
            Query::Inputs => inputs::read(scope, &mut step.inputs).await?,
            Query::StateTarget => source::target(scope.object).into(),
            Query::Location => {
                scope.watch(query, source::fetch::watched(scope.object));
                source::location::resolve(&context.client, scope.object).await?.into()
            }
            Query::PodReferences => pod_references::read(scope).await?,
            Query::PodSpecHash(references) => {
                pods::spec_hash(scope.object, references, &context.options).into()
            }
            Query::ExternalVolumes(blob) => {
                compressed::load::<PodCopy>(&context.blobs, blob).await?.external_volumes().into()
            }
            Query::NamespaceIsTerminating => {
                scope.watch(query, [namespace_key(scope)]);
                scope.client().namespace().await?.deletion_timestamp.is_some().into()
            }
            Query::NamespaceCreatedAt => {
                let created = scope.client().namespace().await?.creation_timestamp;
                created.map_or(jiff::Timestamp::MAX, |time| time.0).into()
            }
            Query::NetworkPolicies => pod_references::network_policies(scope).await?.into(),
            Query::OutputsSecret(values) => outputs::read(scope, values.as_ref()).await?.into(),

            Query::DependencyGraph { with_dependants } => {
                other_objects::graph(scope, query, *with_dependants).into()
            }
            Query::DependencyStates(objects) => other_objects::states(scope, query, objects).await?,
            Query::Upstream(names) => upstream::read(scope, query, names).await?.into(),
            Query::ObjectUid(name) => other_objects::uid(scope, query, name).await?.into(),
            Query::Record(uid) => context.documents.load(uid, Record::default).await?.value.into(),
            Query::PossibleStateUsers => other_objects::possible_state_users(scope).await?.into(),
            Query::Owner(state_key) => other_objects::read_owner(scope, state_key).await?,

            Query::Lock(location) => {
                scope.watch(query, [WatchKey::new(Kind::Lease, &location.namespace, &location.lease_name())]);
                let holder = context.locks.holder(location).await?;
                // Only someone else's lock is waited for.
                if holder.as_ref().is_none_or(|holder| scope.record.is_stale_own_lock(&holder.id)) {
                    context.watch_index.unwatch(key, query);
                }
                holder.into()
            }
            Query::HolderPod(name) => pods::holder_pod(scope.client(), name).await?.into(),
            Query::StateResourceVersion(location) => {
                super::states::resource_version(scope, location).await?.into()
            }
            Query::State(location) => step.states.read(scope, location).await?.into(),
            Query::StateIsOutsideSecret(location) => context.states.has_marker(location).await?.into(),
            Query::StateFromHistory(location, known) => {
                let state = context.states.read_from_history(location, known).await?;
                state.map(|state| step.states.hold(state)).into()
            }
            Query::StateWriter(location, sha256) => context.states.writer_of(location, sha256).await?.into(),
            Query::EarlierState(location) => {
                let history = context.states.history(location).await?;
                memory.state_without_history =
                    history.resource_version().is_none().then(|| location.identity());
                let earlier = scope.record.earlier_state.as_ref();
                context.states.latest_with_resources(location, &history.value, earlier).await?.into()
            }
            Query::StateHistory(location) => context.states.describe(location).await?.into(),

            Query::Pod => {
                // A run that has only just begun has no pod. Creating one is safe even if another leader was quicker.
                let is_new = std::mem::take(&mut self.has_new_run);
                step.pod = if is_new { None } else { pods::read(scope, &mut memory.created_pod).await? };
                pods::observe(scope, step.pod.as_ref(), self.observed.now).await?.into()
            }
            Query::PodIdentity => pod_references::identity(scope, pod?).await?.into(),
            Query::OverprivilegedAccount => rbac_check::overprivileged_account(scope, pod?).await.into(),
            Query::OtherPods => pods::others(scope).await?.into(),
            Query::BusyPods => {
                let busy = pods::busy::list(scope).await?;
                let has_record = self.stored.resource_version().is_some();
                let reply =
                    pods::busy::observe(scope, &busy, has_record, &mut memory.record_missing_since).await?;
                let warm = scope.record.warm.as_ref().map(|warm| &warm.pod);
                step.pod = busy.into_iter().find(|pod| pod.metadata.name.as_ref() == warm);
                reply.into()
            }
            Query::JournalError => context.sessions.journal_error(key, &scope.run()?.id).into(),
            Query::RunnerStatus => runner::connected(scope)?.status().await?.into(),
            Query::RunnerLock => runner::connected(scope)?.lock_status().await?.into(),
            Query::OrphanMarkAge(mark) => context.takeover_timers.age(key, Some(mark)).into(),
            Query::TakeoverMarkAge => {
                context.takeover_timers.age(key, scope.run()?.takeover_mark.as_deref()).into()
            }
        })
    }
}

fn namespace_key(scope: Scope<'_>) -> WatchKey {
    WatchKey::new(Kind::Namespace, "", &scope.key.namespace)
}
