//! With OpenTofu's encryption, a run hands over nothing in clear text that the engine would have encrypted.

use std::sync::Arc;

use belay_proto::Failure;
use belay_proto::failure::Kind;
use bytes::Bytes;

use super::request::RunRequest;
use super::task::RunTask;
use crate::engine::{Keys, NO_METHOD_FOR_PLANS};
use crate::run_key::RunKey;
use crate::{failure, sensitive};

/// How the engine says that none of its keys fits, or that it has none. A key provider that fails says neither.
const NO_FITTING_KEY: [&str; 3] =
    ["decryption failed", "without an encryption configuration", NO_METHOD_FOR_PLANS];

pub const CANNOT_DECRYPT_RUN: &str = "Cannot decrypt the crashed run's plan and journal. Give the module the key that it \
                                      had then, for example as a fallback.";

/// Gives the run a key for its plan and its journal, if the module uses encryption.
pub async fn create_key(task: &mut RunTask) -> Result<(), Failure> {
    if !task.workdir.encrypts_state {
        return Ok(());
    }
    if task.key.is_none() {
        let _walk = task.source_watch.own_walk();
        let heading = "Cannot encrypt the plan with the module's key, so nothing was applied.";
        task.key = RunKey::create(&task.engine).await.map_err(|cause| explain(Kind::Plan, heading, cause))?;
    }
    if let Some(key) = &task.key {
        task.shared.journal.encrypt_with(Arc::clone(&key.cipher));
    }
    Ok(())
}

pub fn encrypt_plan(task: &RunTask, bundle: Vec<u8>) -> Result<Bytes, Failure> {
    Ok(match &task.key {
        Some(key) => key.encrypt_plan(bundle)?.into(),
        None => bundle.into(),
    })
}

/// Other tools read the JSON plan, so it is redacted and not encrypted.
pub fn json_plan(task: &RunTask, json: Bytes) -> Result<Bytes, Failure> {
    if task.key.is_none() {
        return Ok(json);
    }
    let redacted = sensitive::json_plan::redacted(&json, &|text| task.log().redact(text));
    let unreadable =
        |_| failure(Kind::Plan, "Cannot redact the JSON plan. Set spec.storeReadablePlan to human.");
    Ok(redacted.map_err(unreadable)?.into())
}

/// Replaces an encrypted plan and journal in the run's inputs, so that later steps need not know of encryption.
pub async fn decrypt_inputs(task: &mut RunTask) -> Result<(), Failure> {
    let Some(stored) = task.request.inputs.plan.clone() else { return Ok(()) };
    let opened = async {
        let Some(key) = RunKey::of_plan(&task.engine, &stored).await? else { return Ok(None) };
        Ok(Some((key.decrypt_plan(&stored)?, key)))
    };
    let Some((plan, key)) = opened.await.map_err(|cause| cannot_decrypt(&task.request, cause))? else {
        return Ok(());
    };
    let mut request = RunRequest::clone(&task.request);
    request.inputs.plan = Some(plan);
    request.inputs.journal = request.inputs.journal.map(|journal| key.decrypt_journal(journal));
    task.request = Arc::new(request);
    task.key = Some(key);
    Ok(())
}

/// The state that the run has read, as `keep_encrypted` asks for it.
pub async fn pulled_state(task: &RunTask) -> Result<Bytes, Failure> {
    let state = task.state.text.clone();
    if !task.request.spec.keep_encrypted || !task.workdir.encrypts_state || state.trim_ascii().is_empty() {
        return Ok(state);
    }
    let encrypted = task.engine.encrypt(Keys::OfState, &state).await;
    let heading = "Cannot encrypt the state with the module's key.";
    Ok(encrypted.map_err(|cause| explain(Kind::Plan, heading, cause))?.map_or(state, Bytes::from))
}

/// The engine would refuse the saved plan, and only once the apply has used up its approval.
pub fn switched() -> Failure {
    failure(Kind::Superseded, "Encryption has been switched on or off since the plan was made.")
}

fn cannot_decrypt(request: &RunRequest, cause: Failure) -> Failure {
    // The engine wraps its errors.
    let message = cause.message.split_whitespace().collect::<Vec<_>>().join(" ");
    if request.kind.is_recovery() {
        explain(Kind::Recovery, CANNOT_DECRYPT_RUN, cause)
    } else if NO_FITTING_KEY.iter().any(|text| message.contains(text)) {
        explain(Kind::Superseded, "The module's key has changed since the plan was made.", cause)
    } else {
        explain(Kind::Plan, "Cannot decrypt the saved plan, so nothing was applied.", cause)
    }
}

fn explain(kind: Kind, heading: &str, cause: Failure) -> Failure {
    if cause.kind() == Kind::Stopped { cause } else { failure(kind, format!("{heading}\n{}", cause.message)) }
}
