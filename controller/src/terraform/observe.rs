//! Gathers the facts for one decision.

use std::time::Duration;

use anyhow::Result;
use belay_api::DataKind;
use belay_core::model::naming::sha256_hex;
use belay_core::model::{
    ConditionError, InputsSource, Location, LockInfo, Run, RunKind, RunRequest, State, Step,
};
use belay_core::object::dependencies::DependencyGraph;
use belay_core::object::idle::{self, InputsSummary};
use belay_core::object::preflight::{self, StateObservation};
use belay_core::object::{deletion, destroy};
use belay_core::run::active::{self, PodObservation, PodState, RunnerConnection};
use belay_store::journal;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Event, Pod};
use kube::api::ListParams;

use super::Reconciler;
use crate::cache::watch_index::{Kind, WatchKey};
use crate::pod::pod_status;
use crate::session::{ConnectionState, SessionConfig};
use crate::source::{self, fetch};

impl Reconciler<'_> {
    pub(super) async fn observe_and_decide(&mut self) -> Result<Step> {
        self.requeue_after = active::BLOCKED_REQUEUE;
        match self.record.value.current.clone() {
            Some(run) => self.active(&run).await,
            None => self.idle().await,
        }
    }

    async fn idle(&mut self) -> Result<Step> {
        let context = self.context;
        // Before the reads, so that no change falls between a read and its watch.
        context.watch_index.replace(&self.key, fetch::watched(&self.object));
        let graph = if destroy::is_pending(&self.desired, &self.record.value) {
            self.with_dependants_resources().await?
        } else {
            self.graph()
        };
        // Upkeep must not wait for inputs that are slow to come.
        let live = self.live(&graph).await;
        let mut pod_references = self.pod_references().await?;
        self.review_warm_runner(&pod_references.found).await?;
        self.look_for_earlier_state().await?;
        self.keep_state().await?;
        pod_references.namespace_is_terminating = self.keep_network_policies().await?;
        if pod_references.namespace_is_terminating {
            pod_references.external_volumes = self.external_volumes().await?;
        }
        self.keep_health().await?;
        // The same wish may then be made again.
        if self.desired.break_glass.is_none() && self.record.value.break_glass_token.is_some() {
            self.save(|record| record.break_glass_token = None).await?;
        }
        let live = live?;
        self.keep_claim(self.desired.deleting || pod_references.namespace_is_terminating).await?;
        let (desired, record) = (&self.desired, &self.record.value);
        let is_destroy_due = desired.deleting && deletion::destroy_is_due(desired, record);
        let state_is_empty = is_destroy_due && self.state_is_empty().await?;
        let state_users =
            if is_destroy_due && !state_is_empty { self.state_users().await? } else { Vec::new() };
        let mut observation = idle::IdleObservation {
            desired,
            record,
            live,
            pod_references,
            graph,
            state_is_empty,
            state_users,
            outputs_are_gone: self.outputs_are_gone().await?,
            may_break_glass: context.options.allow_break_the_glass,
            now: self.context.clock.now(),
        };
        let mut step = idle::choose(&observation);
        if let Step::Begin(RunRequest { kind: RunKind::Destroy, inputs: InputsSource::Live, .. }) = step
            && let Some(problem) = self.refusal_of_new_code().await?
        {
            observation.live = Err(problem);
            step = idle::choose(&observation);
        }
        let Step::Begin(run_request) = step else { return Ok(step) };
        let Some(location) = run_request.location.clone() else { return Ok(Step::Begin(run_request)) };

        let watched = |kind, name: String| WatchKey::new(kind, &location.namespace, &name);
        context.watch_index.add(
            &self.key,
            [
                watched(Kind::Lease, location.lease_name()),
                watched(Kind::Data(DataKind::Secret), location.secret_name()),
            ],
        );
        let mut lock = context.locks.holder(&location).await?;
        if let Some(stray) = lock.take_if(|lock| record.is_stale_own_lock(&lock.id)) {
            context.locks.release(&location, &stray.id).await?;
        }
        let state = match self.read_state(&location).await {
            Err(error) if run_request.is_best_effort && error.is::<ConditionError>() => {
                return Ok(Step::SkipRecovery);
            }
            state => self.state_facts(&location, state?.as_ref(), lock).await?,
        };
        Ok(preflight::admit(run_request, location, &state, desired, record))
    }

    pub(super) async fn live(
        &mut self,
        graph: &DependencyGraph,
    ) -> Result<Result<InputsSummary, ConditionError>> {
        let context = self.context;
        let resolved =
            match fetch::resolved(&context.sources, &self.key, &self.object, &self.record.value).await {
                Ok(resolved) => self.with_dependencies(resolved, graph).await,
                failed => failed,
            };
        self.resolved = None;
        let resolved = match resolved {
            Ok(resolved) => self.resolved.insert(resolved),
            Err(error) => return Ok(Err(error.downcast()?)),
        };
        // A plan fits only the version of the engine that made it.
        let pod = self.object.spec.runner_pod_template.as_ref().and_then(|template| template.spec.as_ref());
        let image = pod.and_then(|pod| pod.image.as_ref()).unwrap_or(&context.options.runner_image);
        Ok(Ok(InputsSummary {
            fingerprint: resolved.fingerprint.clone(),
            config_hash: sha256_hex(format!(
                "{}\n{:?}",
                resolved.config_hash,
                (&self.object.spec.service_account_name, image)
            )),
            revision: resolved.revision.clone(),
            state_identity: resolved.state_identity.clone(),
            location: resolved.location.clone(),
            missing_optional: resolved.missing_optional.clone(),
            formerly_empty_keys: source::missing_secret_keys(&self.object.spec, &resolved.missing_optional),
        }))
    }

    /// An artifact is checked only when it is downloaded, and a destroy must know beforehand to use the kept code.
    async fn refusal_of_new_code(&self) -> Result<Option<ConditionError>> {
        let Some((resolved, kept)) =
            self.resolved.as_ref().zip(self.record.value.last_applied_inputs.as_ref())
        else {
            return Ok(None);
        };
        if resolved.code.digest() == kept.code_digest {
            return Ok(None);
        }
        resolved.code.store(&self.context.sources).await.err().map(anyhow::Error::downcast).transpose()
    }

    async fn state_is_empty(&self) -> Result<bool> {
        let record = &self.record.value;
        let Some(location) =
            self.managed_location().filter(|_| record.pending_recovery.is_none() && !self.desired.abandoned)
        else {
            return Ok(false);
        };
        let state = self.read_state(location).await?;
        // With none on record, a Secret that has gone with its namespace says nothing of what it held.
        if state.is_none() && record.last_applied_inputs.is_none() && self.namespace_is_terminating().await? {
            return Ok(false);
        }
        let observation = self.state_facts(location, state.as_ref(), None).await?;
        Ok(state.is_none_or(|state| state.is_empty)
            && preflight::mismatch(record, location, RunKind::Destroy, &observation).is_none())
    }

    /// A namespace takes the state's Secret with it. From then on, the history stands in.
    pub(super) async fn read_state(&self, location: &Location) -> Result<Option<State>> {
        let states = &self.context.states;
        match (states.read(location).await?, self.record.value.known_version(&location.identity())) {
            (None, Some(known)) if self.namespace_is_terminating().await? => {
                states.read_from_history(location, known).await
            }
            (state, _) => Ok(state),
        }
    }

    pub(super) async fn state_facts(
        &self,
        location: &Location,
        state: Option<&State>,
        lock: Option<LockInfo>,
    ) -> Result<StateObservation> {
        let changed_since_crash = match &self.record.value.pending_recovery {
            Some(recovery) => {
                !self
                    .context
                    .states
                    .is_expected(
                        location,
                        state,
                        recovery.crashed_run.base_state.as_deref(),
                        &recovery.crashed_run.lock_id,
                    )
                    .await?
            }
            None => false,
        };
        Ok(StateObservation {
            version: state.map(|state| state.version.clone()),
            is_empty: state.is_some_and(|state| state.is_empty),
            lock,
            changed_since_crash,
        })
    }

    async fn active(&mut self, run: &Run) -> Result<Step> {
        let (context, now) = (self.context, self.context.clock.now());
        context.run_limiter.hold(&self.key);
        context.sessions.close_unless_at(&self.key, run.pod());
        if !context.policies_noted.with(|noted| noted.contains(&self.key)) {
            self.keep_network_policies().await?;
        }
        self.pod = self.api_for::<Pod>(run).get_opt(run.pod()).await?;
        let observation = self.pod_status(run, now).await?;
        let address = self
            .pod
            .as_ref()
            .and_then(pod_status::address)
            .filter(|_| observation.state == PodState::Running);
        if let Some(address) = address.filter(|_| context.sessions.connection(&self.key, &run.id).is_none()) {
            context.sessions.open(SessionConfig {
                key: self.key.clone(),
                uid: self.record.value.uid.clone(),
                run_id: run.id.clone(),
                pod: run.pod().to_owned(),
                run_sequence: run.run_sequence(),
                address,
                dial: context.dial.clone(),
                tls: context.authority.credentials(run.certified_id()).await?,
                documents: context.documents.clone(),
                blobs: context.blobs.clone(),
                trigger: context.trigger.clone(),
                journal_bytes: 0.into(),
                chunk_names: journal::JournalChunkNames::default(),
            });
        }
        let connection = match context.sessions.connection(&self.key, &run.id) {
            Some(ConnectionState::Up(runner))
                if run.outcome().is_none() && !matches!(observation.state, PodState::Ended(_)) =>
            {
                self.ask(&runner).await?
            }
            Some(ConnectionState::Down { since, error }) => {
                RunnerConnection::Unreachable { lasting: since.elapsed(), error }
            }
            _ => RunnerConnection::Unreachable {
                lasting: Duration::MAX,
                error: "its pod is gone or has no address".to_owned(),
            },
        };
        let marked_for = context.takeover_timers.age(&self.key, run.takeover_mark.as_deref());
        let creation_timeout = context.options.runner_creation_timeout;
        let observation = active::RunObservation {
            desired: &self.desired,
            run,
            pod: observation,
            connection,
            marked_for,
            recovery_is_given_up: self
                .record
                .value
                .pending_recovery
                .as_ref()
                .is_some_and(|recovery| self.desired.skips(recovery)),
            creation_timeout,
            now,
        };
        self.requeue_after = active::requeue_after(&observation);
        Ok(active::decide(&observation))
    }

    async fn pod_status(&self, run: &Run, now: Timestamp) -> Result<PodObservation> {
        let mut observation = pod_status::observation(self.pod.as_ref(), now);
        if let Some(pod) = self
            .pod
            .as_ref()
            .filter(|pod| observation.state == PodState::Starting && pod_status::is_slow(pod, now))
        {
            let about_it = ListParams::default().fields(&format!("involvedObject.name={}", run.pod()));
            observation.state =
                pod_status::explain_slow_start(pod, &self.api_for::<Event>(run).list(&about_it).await?.items);
        }
        Ok(observation)
    }
}
