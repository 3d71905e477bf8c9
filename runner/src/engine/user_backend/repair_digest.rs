//! Removes the digest that a crashed run left stale, while that run's lock still keeps every writer out.
//!
//! The row is deleted and not rewritten. The engine accepts a state that has no digest and writes the next one
//! itself, so even a request that arrives late cannot put a wrong digest over a right one.

use belay_proto::Failure;

use super::record::BackendRecord;
use super::{CrashedRun, ProbeTarget, digest, dynamodb, find_lock, in_target};
use crate::engine::{Engine, OutputMode};

/// Returns true if there was a stale digest and the engine no longer sees one. A digest that cannot be repaired is
/// not a failure here, because the lock must still be freed.
pub async fn repair_digest(engine: &Engine, crashed: CrashedRun<'_>) -> Result<bool, Failure> {
    let dir = &engine.commands.module_dir;
    let Some(backend) = BackendRecord::read(dir) else { return Ok(false) };
    let Some(row) = digest::row(&backend, &engine.commands.workspace) else { return Ok(false) };
    let (target, lock) = find_lock(engine).await?;
    if !lock.other_holder().is_some_and(|holder| crashed.holds(holder)) {
        return Ok(false);
    }
    let errors = errors_of_reading(engine, &target).await?;
    let Some(remedy) = digest::remedy(&errors, &backend, &engine.commands.workspace) else {
        return Ok(false);
    };
    let reason = match dynamodb::delete(&row, &backend, dir).await {
        Err(error) => error.to_string(),
        Ok(()) if digest::is_mismatch(&errors_of_reading(engine, &target).await?) => {
            "the engine still reports it".to_owned()
        }
        Ok(()) => {
            engine.log.notice(format!("Removed the crashed run's stale digest, {}, from DynamoDB", row.id));
            return Ok(true);
        }
    };
    engine.log.warn(format!("Cannot repair the crashed run's stale digest: {reason}. {remedy}"));
    Ok(false)
}

/// `state pull` checks the digest and takes no lock.
async fn errors_of_reading(engine: &Engine, target: &ProbeTarget) -> Result<String, Failure> {
    let pull = in_target(engine, target, engine.commands.pull());
    let pulled = engine.run(pull, OutputMode::Captured(&mut String::new())).await?;
    Ok(pulled.output.errors().to_owned())
}
