//! The thin shell around `decide`: observe, decide, act, and again, until there is only waiting left.

mod apply;
mod begin;
mod checks;
mod collect;
mod commits;
mod drive;
mod finish;
mod graph;
mod handover;
mod history;
mod inventory;
mod keepsakes;
mod leftovers;
mod observe;
mod outputs;
mod oversized;
mod ownership;
mod pending;
mod pod_references;
mod pods;
mod polling;
mod readable;
mod report;
mod requests;
mod runner_status;
mod upkeep;
mod warm;

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use belay_api::names::{DEPENDANT_FINALIZER_PREFIX, FINALIZER};
use belay_api::{Reason, Terraform};
use belay_core::model::{ConditionError, NamespacedName, Record, Run, RunResult, Stage, Step, Wait};
use belay_core::object::{continuity, migration};
use belay_core::run::active::BLOCKED_REQUEUE;
use belay_core::run::result;
use belay_core::spec::DesiredSpec;
use belay_store::documents::Versioned;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Pod;
use kube::api::Api;
use kube::core::DeserializeGuard;
use kube::runtime::controller::Action;
use kube::{Resource, ResourceExt};
use tracing::{debug, warn};

use self::finish::set_finalizers;
use crate::cache::terraforms::TerraformSummary;
use crate::context::Context;
use crate::source::ResolvedInputs;
use crate::source::git::GitPollPending;

pub use self::pods::remove_pod_finalizer;

/// More than any honest sequence of steps needs.
const MAX_STEPS: usize = 16;
const AFTER_CONFLICT: Duration = Duration::from_millis(200);
const AFTER_ERROR: Duration = Duration::from_secs(3);
/// A write that failed for us may yet take effect, until the API server gives up on it.
const LATEST_WRITE: Duration = Duration::from_secs(90);
/// Its turn wakes it. This only brings the place in its status up to date, and less often far back in a long queue.
const IN_THE_QUEUE: Duration = Duration::from_secs(15);
/// Watches bring the news, so this is only a net below them.
const AT_THE_LATEST: Duration = Duration::from_hours(10);

/// One pass over one object.
struct Reconciler<'a> {
    context: &'a Context,
    key: NamespacedName,
    object: Terraform,
    desired: DesiredSpec,
    record: Versioned<Record>,
    /// The live inputs, as the latest observation between runs found them.
    resolved: Option<ResolvedInputs>,
    /// The run's pod, as the latest observation during a run found it.
    pod: Option<Pod>,
    /// How long the latest decision to wait for a run stands without news.
    requeue_after: Duration,
}

/// What follows a step.
enum Next {
    Observe,
    Wait(Wait),
    Gone,
}

pub async fn reconcile(
    meta: Arc<TerraformSummary>,
    context: Arc<Context>,
) -> Result<Action, std::convert::Infallible> {
    let key = NamespacedName::new(&meta.namespace().unwrap_or_default(), &meta.name_any());
    let _turn = context.resync_queue.take(&key);
    if meta.is_other_shard {
        context.forget(&key);
        return Ok(Action::await_change());
    }
    let commit = context.blobs.gc_guard();
    Ok(load_and_pass(&context, key).await.unwrap_or_else(|error| {
        if is_conflict(&error) {
            return Action::requeue(AFTER_CONFLICT);
        }
        warn!(error = format!("{error:#}"), "the pass failed");
        if error.is::<kube::Error>() {
            tokio::spawn(async move {
                tokio::time::sleep(LATEST_WRITE).await;
                drop(commit);
            });
        }
        Action::requeue(AFTER_ERROR)
    }))
}

/// The object is read afresh, as a cached one could be gone, or lack the edit that takes a destroy back.
async fn load_and_pass(context: &Context, key: NamespacedName) -> Result<Action> {
    let namespace = key.namespace.clone();
    let api = Api::<DeserializeGuard<Terraform>>::namespaced(context.client.clone(), &namespace);
    let shard = &context.options.watch_label_selector;
    let mut object = match api.get_opt(&key.name).await? {
        Some(DeserializeGuard(Ok(object))) if shard.has(&object.metadata) => object,
        Some(DeserializeGuard(Err(invalid))) if shard.has(&invalid.metadata) => {
            context.run_limiter.release(&key);
            return report::unreadable(context, invalid).await.map(|()| Action::await_change());
        }
        _ => {
            context.forget(&key);
            return Ok(Action::await_change());
        }
    };
    let (desired, uid) = (DesiredSpec::of(&object), object.uid().unwrap_or_default());
    let blank = || Record {
        namespace: namespace.clone(),
        name: key.name.clone(),
        uid: uid.clone(),
        ..Record::default()
    };
    let mut record = context.documents.load(&uid, blank).await?;
    // Status shows this until a run has begun, and the write that begins one stores it.
    record.value.migration_state = record.value.migration_state.or(migration::of(&object));
    let is_refused = namespace == context.options.namespace;
    let is_held = object.finalizers().iter().any(|name| name == FINALIZER);
    let is_inherited = |name: &String| name.starts_with(DEPENDANT_FINALIZER_PREFIX);
    if !is_refused && (!is_held || object.finalizers().iter().any(is_inherited)) {
        // Dependants are found among the live objects. A mark that outlived one would hang a return to tofu-controller.
        let others = object.finalizers().iter().filter(|name| !is_inherited(name)).map(String::as_str);
        let finalizers: Vec<_> = others.chain((!is_held && !desired.deleting).then_some(FINALIZER)).collect();
        if finalizers != object.finalizers() {
            object =
                set_finalizers(&Api::namespaced(context.client.clone(), &namespace), &object, finalizers)
                    .await?;
        }
        if !is_held && desired.deleting {
            context.forget(&key);
            return Ok(Action::await_change());
        }
    }
    let pass = Reconciler {
        context,
        key,
        object,
        desired,
        record,
        resolved: None,
        pod: None,
        requeue_after: BLOCKED_REQUEUE,
    };
    if is_refused { pass.refuse().await } else { pass.run().await }
}

impl Reconciler<'_> {
    async fn run(mut self) -> Result<Action> {
        let (wait, error) = match self.advance().await {
            Ok(Some(wait)) => (wait, None),
            Ok(None) => return Ok(Action::await_change()),
            Err(error) if is_conflict(&error) => return Err(error),
            Err(error) if error.is::<commits::CompareThrottled>() => return Ok(Action::requeue(AFTER_ERROR)),
            Err(ref error) if let Some(unanswered) = error.downcast_ref() => {
                return self.await_poll(unanswered).await;
            }
            Err(error) => match error.downcast::<ConditionError>() {
                Ok(problem) => (Wait::Blocked(problem), None),
                // A runner that has gone silent is told of by the next pass, with more to say.
                Err(error) if is_silence(&error) => return Err(error),
                Err(error) => (
                    Wait::Degraded(ConditionError::new(Reason::ReconciliationFailed, describe(&error))),
                    Some(error),
                ),
            },
        };
        if self.record.value.current.is_none() && !matches!(wait, Wait::Queued(..)) {
            self.context.run_limiter.release(&self.key);
        }
        self.report(&wait).await?;
        error.map_or_else(|| Ok(Action::requeue(self.time_to_wait(&wait))), Err)
    }

    async fn refuse(self) -> Result<Action> {
        let message = "This is Belay's own namespace, which holds the keys and records of every object. Move this object to another.";
        self.report(&Wait::Blocked(ConditionError::new(Reason::AccessDenied, message))).await?;
        Ok(Action::await_change())
    }

    /// Returns what the object now waits for, or nothing if it is gone.
    async fn advance(&mut self) -> Result<Option<Wait>> {
        for _ in 0..MAX_STEPS {
            let step = self.observe_and_decide().await;
            debug!(step = ?step.as_ref().ok(), "decided");
            // Even if the observation failed, since a request may be what mends the object.
            let next = match self.serve_requests(step.as_ref().ok()).await? {
                Some(next) => next,
                None => self.act(step?).await?,
            };
            match next {
                Next::Observe => {}
                Next::Wait(wait) => return Ok(Some(wait)),
                Next::Gone => return Ok(None),
            }
        }
        anyhow::bail!("the controller made no progress in {MAX_STEPS} steps")
    }

    async fn act(&mut self, step: Step) -> Result<Next> {
        self.keep_for_people(&step).await?;
        match step {
            Step::Wait(wait) => return Ok(Next::Wait(wait)),
            Step::Begin(run_request) => return self.begin(run_request).await,
            Step::HandOver(successor) => {
                self.hand_over(&successor).await?;
                return self.let_go().await;
            }
            Step::RemoveFinalizer => return self.let_go().await,
            Step::Acknowledge => {
                let runs = self.desired.acknowledged_runs.clone();
                self.save(|record| record.uncertain.retain(|change| !runs.contains(&change.run))).await?;
            }
            Step::AcceptState => {
                let accepted = self.desired.accept_state.clone();
                let identity = self
                    .resolved
                    .as_ref()
                    .filter(|_| !self.desired.deleting)
                    .map(|it| it.state_identity.clone());
                self.save(|record| continuity::accept(record, accepted.as_deref(), identity.as_deref()))
                    .await?
            }
            Step::DropPlan => self.save(|record| record.pending = None).await?,
            Step::CompareCode => self.compare_code().await?,
            Step::CompareCommit => self.compare_commit().await?,
            Step::SkipRecovery => self.skip_recovery().await?,
            Step::BreakLease(location, lock) => self.break_lease(&location, lock).await?,
            Step::CreatePod => return self.create_pod().await,
            Step::DiscardWarmRunner => self.forgo_warm_runner().await?,
            Step::Start => {
                let started = self.start().await;
                self.end_on_problem(started).await?;
            }
            Step::Review => return self.review().await,
            Step::PermitApply(status) => {
                let permitted = self.permit_apply(*status).await;
                // The run keeps its slot, and the end of the poll wakes the object.
                if permitted.as_ref().is_err_and(|error| error.is::<GitPollPending>()) {
                    return Ok(Next::Wait(Wait::Progressing("Terraform Planning")));
                }
                self.end_on_problem(permitted).await?;
            }
            Step::SavePendingPlan(status) => {
                let saved_plan = self.park(*status).await;
                self.end_on_problem(saved_plan).await?;
            }
            Step::RecordStopReason(problem) => self.save_run(|run| run.stop_reason = Some(problem)).await?,
            Step::KillPod => self.kill_pod().await?,
            Step::Cancel { reason, within } => drop(self.runner()?.cancel(reason, within).await?),
            Step::BreakLockThroughRunner(lock) => self.break_lock_through_runner(lock).await?,
            Step::StoreResult(status, lock) => self.collect(*status, lock).await?,
            Step::MarkForTakeover => {
                self.save_run(|run| run.takeover_mark = Some((self.context.new_id)())).await?
            }
            Step::CancelTakeover => self.save_run(|run| run.takeover_mark = None).await?,
            Step::End(result) => self.end(result).await?,
            Step::CleanUp => self.clean_up().await?,
        }
        Ok(Next::Observe)
    }

    fn time_to_wait(&self, wait: &Wait) -> Duration {
        let retry = self.desired.schedule().retry;
        let until =
            |end: Timestamp| end.duration_since(self.context.clock.now()).try_into().unwrap_or_default();
        let time = match wait {
            Wait::Progressing(_) | Wait::WaitingFor(_) | Wait::Degraded(_) => self.requeue_after,
            Wait::Blocked(problem) if problem.stalls() => AT_THE_LATEST,
            Wait::Blocked(_) | Wait::Locked(_) => retry.max(BLOCKED_REQUEUE),
            Wait::Queued(_, place) => IN_THE_QUEUE.max(Duration::from_secs(*place as u64)),
            Wait::IdleUntil(end) => until(*end),
            Wait::Approval | Wait::Suspended => AT_THE_LATEST,
        };
        let idle_timeout = self.context.options.warm_runner_idle_timeout;
        let expiry =
            self.record.value.warm.as_ref().map(|warm| belay_core::run::warm::expiry(warm, idle_timeout));
        time.min(expiry.map_or(AT_THE_LATEST, |end| until(end).clamp(BLOCKED_REQUEUE, AT_THE_LATEST)))
    }

    async fn save(&mut self, change: impl FnOnce(&mut Record)) -> Result<()> {
        self.context.documents.update(&mut self.record, change).await?;
        self.context.metrics.note_stage(&self.key, self.record.value.current.as_ref());
        Ok(())
    }

    /// Fails with a conflict if another controller has gone on, as one does while an object changes shards. What was
    /// read before this is then known to be no later run's.
    async fn confirm_record(&mut self) -> Result<()> {
        self.save(|_| {}).await
    }

    async fn save_run(&mut self, change: impl FnOnce(&mut Run)) -> Result<()> {
        self.save(|record| {
            if let Some(run) = &mut record.current {
                change(run);
            }
        })
        .await
    }

    async fn end(&mut self, result: RunResult) -> Result<()> {
        let end = |run: &mut Run| {
            run.stage = Stage::Ended(result::outcome_without_result(run, result, self.context.clock.now()))
        };
        self.save_run(end).await
    }

    /// For steps before the apply, at which a run can end with nothing to collect.
    async fn end_on_problem(&mut self, result: Result<()>) -> Result<()> {
        match result {
            Err(error) => self.end(RunResult::Failed(error.downcast()?)).await,
            done => done,
        }
    }

    fn current(&self) -> Result<Run> {
        self.record.value.current.clone().ok_or_else(|| anyhow::anyhow!("no run is under way"))
    }

    fn owns(&self, object: &impl ResourceExt) -> bool {
        object.owner_references().iter().any(|owner| owner.uid == self.record.value.uid)
    }

    fn api<K: Resource<Scope = kube::core::NamespaceResourceScope, DynamicType = ()>>(&self) -> Api<K> {
        Api::namespaced(self.context.client.clone(), &self.record.value.namespace)
    }
}

fn is_conflict(error: &anyhow::Error) -> bool {
    error.downcast_ref().is_some_and(belay_store::api::is_conflict)
}

fn is_silence(error: &anyhow::Error) -> bool {
    use tonic::Code::{Cancelled, DeadlineExceeded, Unavailable, Unknown};
    error
        .downcast_ref::<tonic::Status>()
        .is_some_and(|status| matches!(status.code(), Cancelled | DeadlineExceeded | Unavailable | Unknown))
}

fn describe(error: &anyhow::Error) -> String {
    format!("Belay keeps trying after an error: {}", causes(error))
}

/// For status. The libraries' own wording repeats each error in debug form.
fn causes(error: &anyhow::Error) -> String {
    let mut parts = Vec::new();
    for cause in error.chain() {
        match (cause.downcast_ref::<kube::Error>(), cause.downcast_ref::<tonic::Status>()) {
            (Some(kube::Error::Api(status)), _) => parts.push(status.message.clone()),
            (_, Some(status)) => parts.push(format!("the runner said: {}", status.message())),
            _ => {
                parts.push(cause.to_string());
                continue;
            }
        }
        break;
    }
    parts.join(": ")
}
