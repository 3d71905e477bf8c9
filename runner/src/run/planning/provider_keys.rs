//! Finds the instances of providers that a recovery could not work out from the plan.

use std::collections::{BTreeMap, BTreeSet};

use belay_proto::Failure;

use crate::plan::{Kind, ProviderKey};
use crate::run::plan_model::Plan;
use crate::run::tap_setup;
use crate::run::task::RunTask;

/// Returns `None` if there are none. Otherwise it has made another plan, which it has not saved.
pub async fn find(task: &RunTask, plan: &Plan) -> Result<Option<BTreeMap<String, String>>, Failure> {
    let Some(parsed) = plan.parsed().filter(|_| tap_setup::is_protected(task)) else { return Ok(None) };
    let creates = parsed.changes.values().flatten().filter(|change| change.kind == Kind::Create);
    let computed = creates.filter(|change| ProviderKey::of(change, &parsed.config) == ProviderKey::Computed);
    let addresses: BTreeSet<_> = computed.map(|change| change.address_text.as_str()).collect();
    if addresses.is_empty() {
        return Ok(None);
    }
    task.log().notice("Planning again, to record which instance of a provider creates each resource");
    task.engine.provider_keys(&addresses).await.map(Some)
}
