use proptest::prelude::*;

use super::*;
use crate::plan::value::Value;
use crate::plan::{Address, Kind, Traits};

const INSTANCES: usize = 5;

fn address(index: usize) -> String {
    format!("t.n[{index}]")
}

fn look_alikes() -> Pairing {
    let change = |index| Change {
        spelled: address(index),
        address: Address::parse(&address(index)).unwrap(),
        moved_from: None,
        deposed: String::new(),
        provider: String::new(),
        kind: Kind::Create,
        imports: false,
        before: Value::Nil,
        after: Value::Map(Vec::new()),
        sensitive_paths: Vec::new(),
        traits: Traits::default(),
    };
    let changes = (0..INSTANCES).map(|index| (address(index), vec![change(index)])).collect();
    Pairing::new(Arc::new(SavedPlan { changes, ..SavedPlan::default() }))
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Course {
    Normal,
    /// The engine rejects the answer.
    Rejected,
    /// The engine gives the step up before the answer comes.
    Abandoned,
}

/// Takes instance `index`, whose call has the same number and an answer without an id, one stage further.
/// Returns the pairing that this brought, or `None` if the call must wait.
fn advance(
    pairing: &mut Pairing,
    index: usize,
    stage: u8,
    course: Course,
    impatient: bool,
) -> Option<Option<(u64, Step)>> {
    let (call, address) = (index as u64, address(index));
    let mut paired = None;
    match (stage, course) {
        (0, _) => pairing.start(&address, Action::Create, false),
        (1, _) => {
            let (prior, planned) = (Value::Nil, Value::Map(Vec::new()));
            pairing.arrive(call, Asked { type_name: "t".into(), action: Action::Create, prior, planned });
        }
        (2, Course::Normal | Course::Rejected) | (3, Course::Abandoned) => {
            paired = pairing.pair_if_plain(call).map(|step| (call, step));
            if pairing.must_wait(call) && !impatient {
                return None;
            }
            pairing.release(call, Answer { id: None, failed: false });
        }
        (2 | 3, _) => {
            let sign = if course == Course::Normal { Sign::Succeeded { id: None } } else { Sign::Failed };
            paired = pairing.pair_by_sign(&address, Action::Create, &sign);
            pairing.end(&address, Action::Create);
        }
        _ => {}
    }
    Some(paired)
}

/// Returns how many calls were paired, each with its own step.
fn play(order: &[(usize, bool)], courses: [Course; INSTANCES]) -> usize {
    let (mut pairing, mut stages, mut count) = (look_alikes(), [0_u8; INSTANCES], 0);
    let to_the_end = (0..INSTANCES).cycle().take(INSTANCES * INSTANCES * 4).map(|index| (index, false));
    for (index, impatient) in order.iter().copied().chain(to_the_end) {
        let Some(paired) = advance(&mut pairing, index, stages[index], courses[index], impatient) else {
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
    fn in_any_order_every_look_alike_gets_its_own_answer(order in prop::collection::vec((0..INSTANCES, Just(false)), 0..40)) {
        prop_assert_eq!(play(&order, [Course::Normal; INSTANCES]), INSTANCES);
    }

    #[test]
    fn whatever_goes_wrong_no_call_is_paired_with_anothers_step(
        order in prop::collection::vec((0..INSTANCES, any::<bool>()), 0..60),
        courses in prop::array::uniform5(prop::sample::select(vec![Course::Normal, Course::Rejected, Course::Abandoned])),
    ) {
        play(&order, courses);
    }
}
