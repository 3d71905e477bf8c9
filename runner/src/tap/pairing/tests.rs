use proptest::prelude::*;

use super::*;
use crate::plan::{Kind, ResourceConfig};
use crate::value::Value;
use belay_tfstate::Address;

const INSTANCES: usize = 5;

fn address(index: usize) -> String {
    format!("t.n[{index}]")
}

fn identical_instances() -> Pairing {
    let change = |index| Change {
        address_text: address(index),
        address: Address::parse(&address(index)).unwrap(),
        moved_from: None,
        deposed: String::new(),
        provider: String::new(),
        kind: Kind::Create,
        imports: false,
        before: Value::Nil,
        after: Value::Map(Vec::new()),
        sensitive_paths: Vec::new(),
        config: ResourceConfig::default(),
    };
    let changes = (0..INSTANCES).map(|index| (address(index), vec![change(index)])).collect();
    Pairing::new(Arc::new(SavedPlan { changes, ..SavedPlan::default() }))
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Scenario {
    Normal,
    /// The engine rejects the answer.
    Rejected,
    /// The engine gives the step up before the answer comes.
    Abandoned,
}

/// Advances instance `index` by one stage. Its call has the same number, and an answer without an id. Returns the
/// resulting pairing, or `None` if the call must wait.
fn advance(
    pairing: &mut Pairing,
    index: usize,
    stage: u8,
    scenario: Scenario,
    skips_wait: bool,
) -> Option<Option<(u64, Step)>> {
    let call = index as u64;
    let address = address(index);
    let mut paired = None;
    match (stage, scenario) {
        (0, _) => pairing.start(&address, Action::Create, false),
        (1, _) => {
            let prior = Value::Nil;
            let planned = Value::Map(Vec::new());
            pairing.arrive(
                call,
                Arc::new(ApplyCall { type_name: "t".into(), action: Action::Create, prior, planned }),
            );
        }
        (2, Scenario::Normal | Scenario::Rejected) | (3, Scenario::Abandoned) => {
            paired = pairing.pair_if_unambiguous(call).map(|step| (call, step));
            if pairing.must_wait(call) && !skips_wait {
                return None;
            }
            pairing.release(call, Answer { id: None, failed: false });
        }
        (2 | 3, _) => {
            let event = if scenario == Scenario::Normal {
                EngineEvent::Succeeded { id: None }
            } else {
                EngineEvent::Failed
            };
            paired = pairing.pair_by_event(&address, Action::Create, &event);
            pairing.end(&address, Action::Create);
        }
        _ => {}
    }
    Some(paired)
}

/// Returns how many calls were paired, each with its own step.
fn simulate(order: &[(usize, bool)], scenarios: [Scenario; INSTANCES]) -> usize {
    let mut pairing = identical_instances();
    let mut stages = [0_u8; INSTANCES];
    let mut count = 0;
    let to_the_end = (0..INSTANCES).cycle().take(INSTANCES * INSTANCES * 4).map(|index| (index, false));
    for (index, skips_wait) in order.iter().copied().chain(to_the_end) {
        let Some(paired) = advance(&mut pairing, index, stages[index], scenarios[index], skips_wait) else {
            continue;
        };
        stages[index] += 1;
        if let Some((call, step)) = paired {
            assert_eq!(step.address, address(call as usize));
            count += 1;
        }
    }
    count
}

proptest! {
    #[test]
    fn in_any_order_each_identical_instance_gets_its_own_answer(order in prop::collection::vec((0..INSTANCES, Just(false)), 0..40)) {
        prop_assert_eq!(simulate(&order, [Scenario::Normal; INSTANCES]), INSTANCES);
    }

    #[test]
    fn whatever_goes_wrong_no_call_is_paired_with_anothers_step(
        order in prop::collection::vec((0..INSTANCES, any::<bool>()), 0..60),
        scenarios in prop::array::uniform5(prop::sample::select(vec![Scenario::Normal, Scenario::Rejected, Scenario::Abandoned])),
    ) {
        simulate(&order, scenarios);
    }
}
