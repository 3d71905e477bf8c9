//! The steps that can act before the journal has stored anything about them: provisioners of `terraform_data`,
//! destroy-time provisioners, and all steps of an unprotected run.
//!
//! A runner that is cut off keeps running these, so a journal that does not mention one proves nothing. Only the
//! dependency graph can: a step has not begun while it needs one that the tap has not let finish.

use std::collections::{BTreeSet, HashMap, HashSet};

use belay_tfstate::{Address, State};

use super::RebuildInput;
use super::uncertain::UncertainChange;
use crate::journal::History;
use crate::plan::{Change, Kind, SavedPlan};
use crate::step::{Action, Step};

const MAY_HAVE_BEGUN: &str =
    "It does not wait for the journal, and may have begun after the last entry that was stored.";
const MAY_HAVE_PROVISIONED: &str = "Its destroy-time provisioners may have run.";

/// A block's address, and the first few module instances on the way to it.
type Scope = (String, String);

pub fn has_unheld_steps(plan: &SavedPlan, protected: bool) -> bool {
    let mut changes = plan.changes.values().flatten();
    !protected || changes.any(|change| change.steps().any(|step| is_unheld(change, step.action, protected)))
}

fn is_unheld(change: &Change, action: Action, protected: bool) -> bool {
    !protected || (change.provisions_on(action) && (change.is_built_in() || action == Action::Delete))
}

pub fn uncertain_steps(input: &RebuildInput, prior: &State) -> Vec<UncertainChange> {
    let RebuildInput { plan, history, protected, .. } = *input;
    if !has_unheld_steps(plan, protected) {
        return Vec::new();
    }
    let called: BTreeSet<_> = history.calls.values().flat_map(|call| &call.candidates).collect();
    let unfinished = Unfinished::of(input, prior);
    let graph = input.graph.during_apply(plan, input.engine);
    let mut dependencies = HashMap::new();
    let mut uncertain = Vec::new();
    for change in plan.changes.values().flatten() {
        let needs = |block: &String| graph.dependencies([block.as_str()]);
        for step in
            change.steps().filter(|step| is_unheld(change, step.action, protected) && !called.contains(step))
        {
            let reason = match history.progress_of(&step) {
                // A journal with gaps has its own rule.
                _ if history.may_lack_entries_of(&step) => continue,
                Some(progress) if protected && !change.is_built_in() && !progress.has_ended() => {
                    MAY_HAVE_PROVISIONED
                }
                Some(_) => continue,
                None if history.is_closed => continue,
                None if step.action == Action::Delete && unfinished.holds_delete_of(change) => continue,
                None if step.action == Action::Delete => MAY_HAVE_BEGUN,
                None => {
                    let needed = dependencies.entry(change.address.block()).or_insert_with_key(needs);
                    if needed.iter().any(|block| unfinished.holds(block, &change.address)) {
                        continue;
                    }
                    MAY_HAVE_BEGUN
                }
            };
            let is_unseen = reason == MAY_HAVE_BEGUN;
            uncertain.push(UncertainChange { is_unseen, ..UncertainChange::of_step(step, None, reason) });
        }
    }
    uncertain
}

/// The steps that certainly have not succeeded. Steps in different instances of one module do not wait for each other,
/// so blocks are looked up within a scope.
struct Unfinished {
    steps: BTreeSet<Step>,
    /// Whether all instances are still to be created or updated. A reference may name any one of them.
    blocks: HashMap<Scope, bool>,
    /// The blocks that an object which is still to be deleted depends on.
    depended_on: HashSet<Scope>,
}

impl Unfinished {
    fn of(input: &RebuildInput, prior: &State) -> Self {
        let steps = unfinished_steps(input.plan, input.history, input.protected);
        let (mut blocks, mut depended_on) = (HashMap::new(), HashSet::new());
        for change in input.plan.changes.values().flatten() {
            let is_unfinished = |action| change.step(action).is_some_and(|step| steps.contains(&step));
            let address = &change.address;
            if !matches!(change.kind, Kind::Delete | Kind::Forget) {
                for depth in 0..=address.module_calls().len() {
                    *blocks.entry(scope(address.block(), address, depth)).or_insert(true) &=
                        is_unfinished(Action::Create) || is_unfinished(Action::Update);
                }
            }
            if let Some(old) = prior.find(address, &change.deposed).filter(|_| is_unfinished(Action::Delete))
            {
                let needed = old.fields.get::<Vec<String>>("dependencies").unwrap_or_default();
                depended_on.extend(needed.iter().map(|block| shared_scope(block, address)));
            }
        }
        Self { steps, blocks, depended_on }
    }

    /// Whether a create or an update at `address`, which needs `block`, still waits for it.
    fn holds(&self, block: &str, address: &Address) -> bool {
        self.blocks.get(&shared_scope(block, address)) == Some(&true)
    }

    fn holds_delete_of(&self, change: &Change) -> bool {
        let address = &change.address;
        let create = change.step(Action::Create).filter(|_| change.kind == Kind::CreateThenDelete);
        create.is_some_and(|create| self.steps.contains(&create))
            || (0..=address.module_calls().len())
                .any(|depth| self.depended_on.contains(&scope(address.block(), address, depth)))
    }
}

fn unfinished_steps(plan: &SavedPlan, history: &History, protected: bool) -> BTreeSet<Step> {
    let succeeded = history.calls.values().filter(|call| call.reply().is_some_and(|reply| !reply.failed));
    let may_have_succeeded: BTreeSet<_> = succeeded.flat_map(|call| &call.candidates).collect();
    let only_candidates = history.calls.values().filter(|call| call.candidates.len() == 1);
    let called: BTreeSet<_> = only_candidates.flat_map(|call| &call.candidates).collect();
    let steps =
        plan.changes.values().flatten().flat_map(|change| change.steps().map(move |step| (change, step)));
    let unfinished = steps.filter(|(change, step)| {
        // An update makes no call if its values turn out to be unchanged.
        let needs_a_reply =
            protected && !change.is_built_in() && (step.action != Action::Update || called.contains(step));
        let has_failed = history.progress_of(step).is_some_and(|it| it.failures > 0 && it.successes == 0);
        !history.may_lack_entries_of(step)
            && (has_failed || (needs_a_reply && !may_have_succeeded.contains(step)))
    });
    unfinished.map(|(_, step)| step).collect()
}

fn scope(block: String, address: &Address, depth: usize) -> Scope {
    (block, address.module_instances().into_iter().take(depth).collect::<Vec<_>>().join("."))
}

/// `block`, within the module instances that `address` has in common with it.
fn shared_scope(block: &str, address: &Address) -> Scope {
    let common = |other: Address| {
        other.module_calls().iter().zip(address.module_calls()).take_while(|(a, b)| *a == b).count()
    };
    scope(block.to_owned(), address, Address::parse(block).map_or(0, common))
}
