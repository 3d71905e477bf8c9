//! Reports the resources that a targeted destroy leaves in the state.

use belay_proto::{Remainder, shorten};
use belay_tfstate::StateFile;

use super::plan_model::Plan;
use super::task::RunTask;
use crate::environment;

const MAX_ADDRESSES: usize = 20;
const MAX_ADDRESS_BYTES: usize = 300;

/// Call this while the task still has the text of the state.
pub fn report_remainder(task: &RunTask, plan: &Plan) {
    if !task.request.spec.destroy || !is_targeted(task) {
        return;
    }
    // A plan without changes is not applied, and one that was made on a server cannot be read.
    let parsed = plan.parsed();
    let text = parsed.map_or(&task.state.text[..], |parsed| &parsed.prior_state);
    let state = StateFile::parse_pulled(text).unwrap_or_default();
    let removed = u64::from(plan.summary.destroy) + u64::from(plan.summary.forget);
    let count = (state.managed_instances().count() as u64).saturating_sub(removed);
    let is_left =
        |address: &String| parsed.map_or(removed == 0, |parsed| parsed.changes_at(address).is_empty());
    let addresses = state.managed_addresses().into_iter().filter(is_left).take(MAX_ADDRESSES);
    let addresses =
        addresses.map(|address| shorten(task.log().redact(&address), MAX_ADDRESS_BYTES)).collect();
    let remainder = (count > 0).then_some(Remainder { count, addresses });
    task.shared.status.send_modify(|status| status.left_by_targets = remainder);
}

fn is_targeted(task: &RunTask) -> bool {
    let mut arguments =
        ["TF_CLI_ARGS", "TF_CLI_ARGS_plan"].into_iter().filter_map(environment::of_this_process);
    !task.request.spec.targets.is_empty()
        || arguments.any(|text| text.contains("-target") || text.contains("-exclude"))
}
