//! Before an apply, has the tap redact the attributes that its sensitive outputs are computed from.

use belay_proto::Failure;
use belay_tfstate::Address;

use super::plan_model::Plan;
use super::task::RunTask;
use crate::sensitive::{self, Locals};
use crate::value;

pub async fn redact(task: &RunTask, plan: &mut Plan) -> Result<(), Failure> {
    let Some(tap) = &task.engine.tap else { return Ok(()) };
    if !plan.parsed().is_some_and(|parsed| parsed.sensitive_outputs.iter().any(value::has_unknown)) {
        return Ok(());
    }
    let json = plan.json(task).await?;
    let Some(file) = &mut plan.file else { return Ok(()) };
    let Ok(parsed) = &mut file.parsed else { return Ok(()) };
    let Ok(found) = sensitive::behind_outputs(&json, &Locals::in_plan_file(&file.decrypted)) else {
        task.log().warn(
            "Cannot read what the sensitive outputs refer to, so a provisioner could show their values",
        );
        return Ok(());
    };
    for (address, paths) in found {
        if let Some(changes) = parsed.changes.get_mut(&address) {
            changes.iter_mut().for_each(|change| change.sensitive_paths.extend_from_slice(&paths));
        } else if let Some(address) = Address::parse(&address) {
            tap.redact_in_data_source(address.type_name, paths);
        }
    }
    Ok(())
}
