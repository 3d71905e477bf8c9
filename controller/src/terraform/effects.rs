//! Performs the core's effects.

use belay_api::Terraform;
use belay_core::Effect;
use belay_core::model::{Error, Result, State};
use belay_core::protocol::{OutputsOrigin, Query, Reply};
use belay_proto::Blob;
use belay_store::{journal, owners};
use tracing::info;

use super::payload::{self, PayloadKind};
use super::reconciler::{Reconciler, Scope};
use super::{
    checks, detached, events, inputs, object, other_objects, outputs, pod_references, pods, readable_plan,
    run_objects, runner,
};
use crate::telemetry::metrics::ObjectGauges;

impl Reconciler<'_> {
    pub(super) async fn perform(&mut self, effect: &Effect) -> Result<Reply> {
        let Self { context, key, step, memory, .. } = self;
        let scope = Scope::new(context, key, &self.observed, self.is_stale);
        let client = scope.client();
        let runner = || runner::connected(scope);
        let live_inputs =
            || step.inputs.as_ref().ok_or_else(|| Error::other("the live inputs were not read"));
        let pod = || step.pod.as_ref().ok_or_else(|| Error::other("the run's pod is gone"));
        Ok(match effect {
            Effect::SetFinalizers(finalizers) => {
                let written = object::set_finalizers(client, finalizers).await?;
                self.replace_object(written)
            }
            Effect::WriteStatus(status) => {
                let written = object::write_status(client, status).await?;
                self.replace_object(written)
            }
            Effect::RemoveRequestAnnotation(id) => {
                let written = object::remove_request_annotation(client, id).await?;
                self.replace_object(Some(written))
            }
            Effect::Publish(event) => {
                events::publish(scope, event).await;
                Reply::from(())
            }
            Effect::SetGauges(status, wait) => {
                context.metrics.set_gauges(key, ObjectGauges::of(status, scope.record, wait));
                context.metrics.note_stage(key, scope.record.current.as_ref());
                Reply::from(())
            }
            Effect::DeleteRecord { keeps_journal } => {
                // The next object on the state finds a kept journal through the owner's document.
                if !keeps_journal {
                    owners::release_all(&context.documents, scope.record).await?;
                    context.documents.delete(&self.stored).await?;
                }
                info!("removed the finalizer");
                context.gc_trigger.notify_one();
                Reply::from(())
            }

            Effect::RequestSlot(priority) => context.run_limiter.try_take(key, *priority).err().into(),
            Effect::ReleaseSlot => {
                context.sessions.close(key);
                context.run_limiter.release(key);
                Reply::from(())
            }
            Effect::PollGit { object, hint } => {
                context.sources.polls.poll_now(object, hint);
                Reply::from(())
            }
            Effect::PollGitAgain { run_id } => {
                context.sources.polls.poll_again_for(key, run_id);
                Reply::from(())
            }

            Effect::StoreCode => inputs::store_code(&context.sources, key, live_inputs()?).await?.into(),
            Effect::StoreBundle => live_inputs()?.bundle.store(&context.blobs).await?.into(),
            Effect::StoreBundleWithLiveCredentials { bundle, replaces_backend } => {
                inputs::store_with_live_credentials(&context.blobs, bundle, live_inputs()?, *replaces_backend)
                    .await?
                    .into()
            }
            Effect::StoreBlob(content) => context.blobs.put_for_record(content).await?.into(),
            Effect::CompareFiles { source, folders, file_use, mode } => {
                inputs::first_change(scope, live_inputs()?, source, folders, file_use.as_deref(), *mode)
                    .await?
                    .into()
            }

            Effect::SetOwner { key: state_key, owner, resource_version } => {
                other_objects::set_owner(scope, state_key, owner, resource_version.clone()).await?.into()
            }
            Effect::ReleaseOwnership(state_key) => {
                context.watch_index.unwatch(key, &Query::Owner(state_key.clone()));
                owners::release_key(&context.documents, state_key, &scope.record.uid).await?.into()
            }
            Effect::ReplaceOrphan { old, new } => {
                other_objects::replace_orphan(scope, old, new).await?.into()
            }
            Effect::HandOverOutputs { secret, successor } => {
                outputs::hand_over(client, secret, successor).await?.into()
            }

            Effect::AcquireLock(location, lock) => context.locks.acquire(location, lock).await?.into(),
            Effect::ReleaseLock(location, id) => context.locks.release(location, id).await?.into(),
            Effect::DeleteFreeLease(location) => context.locks.remove_if_free(location).await?.into(),
            Effect::BackUpState(state) => step.states.back_up(&context.states, state).await?.into(),
            Effect::WriteState { location, state, base, lock_id } => {
                let is_first =
                    memory.state_without_history.take() == Some(location.identity()) && base.is_none();
                step.states.write(scope, location, state, base.as_deref(), lock_id, is_first).await?.into()
            }
            Effect::LoadState(origin) => step.states.load(scope, origin).await?.into(),
            Effect::ReplaceState(write, resource_version) => {
                step.states.replace(scope, write, resource_version.as_deref()).await?.into()
            }
            Effect::CopyState(state) => {
                let compressed = step.states.compressed(&context.states, state).await?;
                context.blobs.put(&compressed).await?.into()
            }

            Effect::CreatePod => pods::create(scope, &mut memory.created_pod).await?.into(),
            Effect::SnapshotPod => pod_references::snapshot(scope, pod()?).await?.into(),
            Effect::SetPodBusy(is_busy) => pods::set_busy(client, pod()?, *is_busy).await?.into(),
            Effect::KillPod => {
                pods::kill(scope).await?;
                // The next step must see the deletion, which the watch may not have yet.
                self.is_stale = true;
                ().into()
            }
            Effect::RemovePod { grace_seconds, only_if_unchanged } => {
                pods::remove(scope, pod()?, *grace_seconds, *only_if_unchanged).await?.into()
            }
            Effect::DeletePodSecrets => pods::delete_secrets(scope).await?.into(),
            Effect::DeleteIdlePod(name) => pods::delete_idle(client, name).await?.into(),
            Effect::DeleteTofuControllerPod => pods::delete_tofu_controller_pod(client).await?.into(),

            Effect::OpenSession => {
                runner::open_session(scope, step.pod.as_ref(), self.observed.now).await?.into()
            }
            Effect::UploadInputs { bundle, uploads, other_bundle, pod_copies } => {
                let spec = runner::upload_inputs(
                    &runner()?,
                    &context.blobs,
                    bundle,
                    uploads,
                    other_bundle.as_ref(),
                    pod_copies,
                )
                .await?;
                step.run_spec = Some(spec);
                ().into()
            }
            Effect::UploadState(state) => {
                let state = step.states.get(&context.states, state).await?;
                runner()?.upload(Blob::State, state.content).await?.into()
            }
            Effect::StartRunner(fields) => {
                runner::start(scope, &runner()?, step.run_spec.take(), fields).await?;
                context.sessions.notify_started(key);
                Reply::from(())
            }
            Effect::RunWebhooks => checks::run_webhooks(scope, runner()?)?.into(),
            Effect::SendReview(refusal) => {
                runner()?.review(refusal.clone().unwrap_or_default()).await?.into()
            }
            Effect::PermitApply => runner()?.permit_apply().await.map(drop)?.into(),
            Effect::DeclineApply => runner()?.decline().await?.into(),
            Effect::CancelRun { reason, within } => runner()?.cancel(reason, *within).await.map(drop)?.into(),
            Effect::AcknowledgeLockId(lock_id) => runner()?.acknowledge_lock_id(lock_id).await?.into(),
            Effect::UnlockThroughRunner(lock_id) => runner()?.unlock(lock_id).await?.into(),
            Effect::StoreRunnerBlob { blob, compress } => {
                runner::store_blob(&runner()?, &context.blobs, *blob, *compress).await?.into()
            }
            Effect::DownloadState(blob) => {
                let state = State::parse(runner()?.download(*blob).await?);
                state.map(|state| step.states.hold(state)).into()
            }
            Effect::ReleaseRunner(stay) => runner::release(scope, &runner()?, *stay).await?.into(),
            Effect::CompleteJournal(length) => {
                runner::complete_journal(scope, &runner()?, *length).await?.into()
            }
            Effect::MarkLostJournalEnd => {
                let run_id = &scope.run()?.id;
                journal::mark_lost_end(&context.blobs, run_id, &context.sessions.chunk_names(key, run_id))
                    .await?
                    .into()
            }
            Effect::CloseRun { run, journal } => {
                memory.created_pod = None;
                run_objects::note_ended(&mut memory.run_objects, run);
                runner::close(scope, run, journal.as_deref()).await;
                Reply::from(())
            }

            Effect::StoreOutputs(OutputsOrigin::Runner { only_selected }) => {
                let mut json = runner()?.download(Blob::Outputs).await?;
                if *only_selected {
                    let target = scope.object.spec.write_outputs_to_secret.as_ref();
                    json = outputs::values::withhold_unselected(&json, target)?;
                }
                Some(outputs::values::store(&context.blobs, json).await?).into()
            }
            Effect::StoreOutputs(OutputsOrigin::State(state)) => {
                let state = step.states.get(&context.states, state).await?;
                outputs::values::store_from_state(&context.blobs, state).await?.into()
            }
            Effect::WriteOutputs { values, basis } => {
                outputs::write(scope, values.as_ref(), basis).await?.into()
            }
            Effect::DeleteOutputs => outputs::delete(scope).await?.into(),
            Effect::DeleteDetached => {
                detached::delete_all(&context.client, &key.namespace, client.uid()).await?.into()
            }
            Effect::WriteReadablePlan => {
                readable_plan::write(client, scope.run()?, runner()?.download(Blob::ReadablePlan).await?)
                    .await?
                    .into()
            }
            Effect::StoreLog { catch_up } => {
                run_objects::store_log(scope, &memory.run_objects, *catch_up).await?.into()
            }
            Effect::CreateRunObject => {
                run_objects::create(client, scope.run()?, &mut memory.run_objects).await;
                Reply::from(())
            }
            Effect::UpdateRunObject(status) => {
                run_objects::update(scope, scope.run()?, status, &mut memory.run_objects).await;
                Reply::from(())
            }
            Effect::PruneRunObjects(cited) => {
                let latest = scope.record.current.as_ref().or(scope.record.last.as_ref());
                run_objects::prune(client, latest, cited, &mut memory.run_objects).await;
                Reply::from(())
            }
            Effect::RunHealthChecks(due) => checks::run_health_checks(scope, due.as_ref())?.into(),

            Effect::SendPlan(id, text) => {
                let compressed = context.blobs.get(text).await?;
                payload::send(client, id, PayloadKind::ConfigMaps, &compressed, self.observed.now)
                    .await?
                    .into()
            }
            Effect::SendState(id, state) => {
                let compressed = step.states.compressed(&context.states, state).await?;
                payload::send(client, id, PayloadKind::Secrets, &compressed, self.observed.now).await?.into()
            }
            Effect::DeletePayloads(id) => payload::delete(client, id, self.observed.now).await?.into(),
        })
    }

    /// `written` is absent if the object has gone.
    fn replace_object(&mut self, written: Option<Terraform>) -> Reply {
        if let Some(object) = written {
            self.observed.set_object(object);
            self.object_is_live = true;
        }
        ().into()
    }
}
