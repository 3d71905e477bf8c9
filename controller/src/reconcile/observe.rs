//! Gathers the facts for one decision.

use std::time::Duration;

use anyhow::Result;
use belay_api::DataKind;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Event, Pod};
use kube::api::ListParams;

use super::Pass;
use crate::decide::admission::{self, StateFacts};
use crate::decide::between_runs::{self, Live};
use crate::decide::dependencies::Neighbourhood;
use crate::decide::during_run::{self, Contact, PodFacts, PodState};
use crate::decide::{Choice, Intent, Step, deletion, destroy};
use crate::inputs::{self, fetch};
use crate::naming::sha256_hex;
use crate::operator::interests::{Kind, Watched};
use crate::problem::Problem;
use crate::runner::attendant::{Assignment, Link};
use crate::runner::pod_facts;
use crate::state::{Holder, Location, State};
use crate::store::journal;
use crate::store::record::{Purpose, Run};

impl Pass<'_> {
    pub(super) async fn observe_and_decide(&mut self) -> Result<Step> {
        self.stands_for = during_run::WHILE_HELD_UP;
        match self.record.value.current.clone() {
            Some(run) => self.during_run(&run).await,
            None => self.between_runs().await,
        }
    }

    async fn between_runs(&mut self) -> Result<Step> {
        let context = self.context;
        // Before the reads, so that no change falls between a read and its watch.
        context.interests.replace(&self.key, fetch::watched(&self.object));
        let neighbours = if destroy::is_pending(&self.wishes, &self.record.value) {
            self.with_dependants_resources().await?
        } else {
            self.neighbours()
        };
        // Upkeep must not wait for inputs that are slow to come.
        let live = self.live(&neighbours).await;
        let mut surroundings = self.surroundings().await?;
        self.review_warm_runner(&surroundings.found).await?;
        self.look_for_earlier_state().await?;
        self.keep_state().await?;
        surroundings.namespace_is_terminating = self.keep_network_policies().await?;
        if surroundings.namespace_is_terminating {
            surroundings.external_volumes = self.external_volumes().await?;
        }
        self.keep_health().await?;
        // The same wish may then be made again.
        if self.wishes.glass.is_none() && self.record.value.glass_ticket.is_some() {
            self.save(|record| record.glass_ticket = None).await?;
        }
        let live = live?;
        self.keep_claim(self.wishes.deleting || surroundings.namespace_is_terminating).await?;
        let (wishes, record) = (&self.wishes, &self.record.value);
        let is_destroy_due = wishes.deleting && deletion::destroy_is_due(wishes, record);
        let state_is_empty = is_destroy_due && self.state_is_empty().await?;
        let state_users =
            if is_destroy_due && !state_is_empty { self.state_users().await? } else { Vec::new() };
        let mut facts = between_runs::Facts {
            wishes,
            record,
            live,
            surroundings,
            neighbours,
            state_is_empty,
            state_users,
            outputs_are_gone: self.outputs_are_gone().await?,
            may_break_glass: context.options.allow_break_the_glass,
            now: Timestamp::now(),
        };
        let mut step = between_runs::choose(&facts);
        if let Step::Begin(Intent { purpose: Purpose::Destroy, inputs: Choice::Live, .. }) = step
            && let Some(problem) = self.refusal_of_new_code().await?
        {
            facts.live = Err(problem);
            step = between_runs::choose(&facts);
        }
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
        let mut lock = context.locks.holder(&location).await?;
        if let Some(stray) = lock.take_if(|lock| record.has_left(&lock.id)) {
            context.locks.release(&location, &stray.id).await?;
        }
        let state = match self.read_state(&location).await {
            Err(error) if intent.is_dispensable && error.is::<Problem>() => return Ok(Step::SkipRecovery),
            state => self.state_facts(&location, state?.as_ref(), lock).await?,
        };
        Ok(admission::admit(intent, location, &state, wishes, record))
    }

    pub(super) async fn live(&mut self, neighbours: &Neighbourhood) -> Result<Result<Live, Problem>> {
        let context = self.context;
        let desired = match fetch::desired(context, &self.key, &self.object, &self.record.value).await {
            Ok(desired) => self.with_dependencies(desired, neighbours).await,
            failed => failed,
        };
        self.desired = None;
        let desired = match desired {
            Ok(desired) => self.desired.insert(desired),
            Err(error) => return Ok(Err(error.downcast()?)),
        };
        // A plan fits only the version of the engine that made it.
        let pod = self.object.spec.runner_pod_template.as_ref().and_then(|template| template.spec.as_ref());
        let image = pod.and_then(|pod| pod.image.as_ref()).unwrap_or(&context.options.runner_image);
        Ok(Ok(Live {
            fingerprint: desired.fingerprint.clone(),
            setting: sha256_hex(format!(
                "{}\n{:?}",
                desired.setting,
                (&self.object.spec.service_account_name, image)
            )),
            revision: desired.revision.clone(),
            state_identity: desired.state_identity.clone(),
            location: desired.location.clone(),
            missing_optional: desired.missing_optional.clone(),
            formerly_empty_keys: inputs::missing_secret_keys(&self.object.spec, &desired.missing_optional),
        }))
    }

    /// An artifact is checked only when it is downloaded, and a destroy must know beforehand to use the kept code.
    async fn refusal_of_new_code(&self) -> Result<Option<Problem>> {
        let Some((desired, kept)) = self.desired.as_ref().zip(self.record.value.kept.as_ref()) else {
            return Ok(None);
        };
        if desired.code.digest() == kept.code_digest {
            return Ok(None);
        }
        desired.code.store(self.context).await.err().map(anyhow::Error::downcast).transpose()
    }

    async fn state_is_empty(&self) -> Result<bool> {
        let record = &self.record.value;
        let Some(location) =
            self.managed_location().filter(|_| record.wreck.is_none() && !self.wishes.abandoned)
        else {
            return Ok(false);
        };
        let state = self.read_state(location).await?;
        // With none on record, a Secret that has gone with its namespace says nothing of what it held.
        if state.is_none() && record.kept.is_none() && self.namespace_is_terminating().await? {
            return Ok(false);
        }
        let facts = self.state_facts(location, state.as_ref(), None).await?;
        Ok(state.is_none_or(|state| state.is_empty)
            && admission::mismatch(record, location, Purpose::Destroy, &facts).is_none())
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
        Ok(StateFacts {
            version: state.map(|state| state.version.clone()),
            is_empty: state.is_some_and(|state| state.is_empty),
            lock,
            moved_since_wreck,
        })
    }

    async fn during_run(&mut self, run: &Run) -> Result<Step> {
        let (context, now) = (self.context, Timestamp::now());
        context.slots.hold(&self.key);
        context.attendants.dismiss_unless_at(&self.key, run.pod());
        if !context.policies_noted.with(|noted| noted.contains(&self.key)) {
            self.keep_network_policies().await?;
        }
        self.pod = self.api_for::<Pod>(run).get_opt(run.pod()).await?;
        let facts = self.pod_facts(run, now).await?;
        let address =
            self.pod.as_ref().and_then(pod_facts::address).filter(|_| facts.state == PodState::Running);
        if let Some(address) = address.filter(|_| context.attendants.link(&self.key, &run.id).is_none()) {
            context.attendants.assign(Assignment {
                key: self.key.clone(),
                uid: self.record.value.uid.clone(),
                run_id: run.id.clone(),
                pod: run.pod().to_owned(),
                turn: run.turn(),
                address,
                tls: context.authority.credentials(run.certified_id()).await?,
                documents: context.documents.clone(),
                vault: context.vault.clone(),
                waker: context.waker.clone(),
                journal_bytes: 0.into(),
                trail: journal::Trail::default(),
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
        let facts = during_run::Facts {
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
        };
        self.stands_for = during_run::stands_for(&facts);
        Ok(during_run::decide(&facts))
    }

    async fn pod_facts(&self, run: &Run, now: Timestamp) -> Result<PodFacts> {
        let mut facts = pod_facts::facts(self.pod.as_ref(), now);
        if let Some(pod) =
            self.pod.as_ref().filter(|pod| facts.state == PodState::Starting && pod_facts::is_slow(pod, now))
        {
            let about_it = ListParams::default().fields(&format!("involvedObject.name={}", run.pod()));
            facts.state =
                pod_facts::explain_slow_start(pod, &self.api_for::<Event>(run).list(&about_it).await?.items);
        }
        Ok(facts)
    }
}
