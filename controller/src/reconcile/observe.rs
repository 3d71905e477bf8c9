//! Gathers the facts for one decision.

use std::time::Duration;

use anyhow::Result;
use belay_api::DataKind;
use belay_proto::failure::Kind as FailureKind;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Namespace, Pod};
use kube::Api;

use super::Pass;
use crate::decide::Step;
use crate::decide::admission::{self, StateFacts};
use crate::decide::between_runs::{self, Live};
use crate::decide::during_run::{self, Contact, PodState};
use crate::inputs::fetch;
use crate::operator::interests::{Kind, Watched};
use crate::problem::Problem;
use crate::runner::attendant::{Assignment, Link};
use crate::runner::client::Runner;
use crate::runner::pod_facts;
use crate::state::{Holder, Location, State};
use crate::store::journal;
use crate::store::record::Run;

impl Pass<'_> {
    pub(super) async fn observe_and_decide(&mut self) -> Result<Step> {
        match self.record.value.current.clone() {
            Some(run) => self.during_run(&run).await,
            None => self.between_runs().await,
        }
    }

    async fn between_runs(&mut self) -> Result<Step> {
        let context = self.context;
        // Before the reads, so that no change falls between a read and its watch.
        context.interests.replace(&self.key, fetch::watched(&self.object));
        let live = match fetch::desired(context, &self.key, &self.object, &self.record.value).await {
            Ok(desired) => {
                let desired = self.desired.insert(desired);
                Ok(Live {
                    fingerprint: desired.fingerprint.clone(),
                    state_identity: desired.state_identity.clone(),
                    location: desired.location.clone(),
                })
            }
            Err(error) => Err(error.downcast::<Problem>()?),
        };
        let (wishes, record) = (&self.wishes, &self.record.value);
        let namespace_is_terminating =
            wishes.deleting && record.wreck.is_some() && self.namespace_is_terminating().await?;
        let step = between_runs::choose(&between_runs::Facts {
            wishes,
            record,
            live,
            namespace_is_terminating,
            now: Timestamp::now(),
        });
        let Step::Begin(intent) = step else { return Ok(step) };
        let Some(location) = intent.location.clone() else { return Ok(Step::Begin(intent)) };

        let watched = |kind, name: String| Watched::new(kind, &location.namespace, &name);
        context.interests.add(
            &self.key,
            [
                watched(Kind::Lease, location.lease_name()),
                watched(Kind::Data(DataKind::Secret), location.secret_name()),
            ],
        );
        let lock = context.locks.holder(&location).await?;
        let state = self.state_facts(&location, context.states.read(&location).await?.as_ref(), lock).await?;
        Ok(admission::admit(intent, location, &state, wishes, record))
    }

    async fn namespace_is_terminating(&self) -> Result<bool> {
        let namespace = Api::<Namespace>::all(self.context.client.clone())
            .get_metadata(&self.record.value.namespace)
            .await?;
        Ok(namespace.metadata.deletion_timestamp.is_some())
    }

    pub(super) async fn state_facts(
        &self,
        location: &Location,
        state: Option<&State>,
        lock: Option<Holder>,
    ) -> Result<StateFacts> {
        let moved_since_wreck = match &self.record.value.wreck {
            Some(wreck) => {
                !self
                    .context
                    .states
                    .is_expected(location, state, wreck.dead.base_state.as_deref(), &wreck.dead.lock_id)
                    .await?
            }
            None => false,
        };
        let has_resources = state.is_some_and(|state| !state.is_empty);
        Ok(StateFacts {
            version: state.map(|state| state.version.clone()),
            has_resources,
            lock,
            moved_since_wreck,
        })
    }

    async fn during_run(&self, run: &Run) -> Result<Step> {
        let (context, now) = (self.context, Timestamp::now());
        context.slots.hold(&self.key);
        let pod = self.api::<Pod>().get_opt(&run.name).await?;
        let facts = pod_facts::facts(pod.as_ref(), now);
        let address = pod.as_ref().and_then(pod_facts::address).filter(|_| facts.state == PodState::Running);
        if let Some(address) = address.filter(|_| context.attendants.link(&self.key, &run.id).is_none()) {
            context.attendants.assign(Assignment {
                key: self.key.clone(),
                uid: self.record.value.uid.clone(),
                run_id: run.id.clone(),
                address,
                tls: context.authority.client_config(&run.id),
                documents: context.documents.clone(),
                vault: context.vault.clone(),
                waker: context.waker.clone(),
                journal_bytes: 0.into(),
            });
        }
        let contact = match context.attendants.link(&self.key, &run.id) {
            Some(Link::Up(runner))
                if run.outcome().is_none() && !matches!(facts.state, PodState::Ended(_)) =>
            {
                self.ask(&runner).await?
            }
            Some(Link::Down { since, error }) => Contact::Silent { lasting: since.elapsed(), error },
            _ => Contact::Silent {
                lasting: Duration::MAX,
                error: "its pod is gone or has no address".to_owned(),
            },
        };
        let marked_for = context.marks.age(&self.key, run.takeover_mark.as_deref());
        let creation_timeout = context.options.runner_creation_timeout;
        Ok(during_run::decide(&during_run::Facts {
            wishes: &self.wishes,
            run,
            pod: facts,
            contact,
            marked_for,
            recovery_is_given_up: self
                .record
                .value
                .wreck
                .as_ref()
                .is_some_and(|wreck| self.wishes.skips(wreck)),
            creation_timeout,
            now,
        }))
    }

    async fn ask(&self, runner: &Runner) -> Result<Contact> {
        let status = match runner.status().await {
            Ok(status) => status,
            // The attendant is about to notice as well, and counts the silence from then.
            Err(error) => {
                return Ok(Contact::Silent { lasting: Duration::ZERO, error: error.message().to_owned() });
            }
        };
        let (mut lock, mut journal_is_stored) = (None, true);
        if let Some(result) = &status.result {
            if result.failure.as_ref().is_some_and(|failure| failure.kind() == FailureKind::Locked) {
                lock = runner.lock_status().await?.other_holder().cloned().map(Holder::from);
            }
            if result.needs_recovery {
                journal_is_stored = journal::read(&self.context.vault, &runner.run_id).await?.len() as u64
                    >= result.journal_length;
            }
        }
        Ok(Contact::Reached { status: Box::new(status), lock, journal_is_stored })
    }

    pub(super) fn runner(&self) -> Result<Runner> {
        match self.context.attendants.link(&self.key, &self.current()?.id) {
            Some(Link::Up(runner)) => Ok(runner),
            _ => Err(tonic::Status::unavailable("the connection to the runner is down").into()),
        }
    }
}
