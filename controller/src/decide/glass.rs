//! Breaking the glass: a run that plans nothing, and holds its pod for a person. Each wish gets one.

use belay_api::names::{
    BREAK_GLASS_ANNOTATION, BREAK_GLASS_FILE, BREAK_GLASS_MESSAGE, REQUESTED_AT_ANNOTATION,
};
use belay_api::{Reason, Terraform, Trigger};
use kube::ResourceExt;

use super::between_runs::Facts;
use super::{Choice, Intent, Step, Wait};
use crate::naming::sha256_hex;
use crate::problem::Problem;
use crate::store::record::{Placement, Purpose, Run};

#[derive(Clone, Debug, PartialEq)]
pub struct Wish {
    /// Another one is a new wish.
    pub ticket: String,
    /// Whether it is in the spec, and so keeps other runs from beginning.
    is_standing: bool,
}

impl Wish {
    /// A field that was left set must not hold up a deletion.
    pub fn of(object: &Terraform) -> Option<Self> {
        let is_standing =
            object.spec.break_the_glass == Some(true) && object.metadata.deletion_timestamp.is_none();
        let annotation = |name| object.annotations().get(name);
        let once = annotation(BREAK_GLASS_ANNOTATION);
        let standing = is_standing.then(|| (object.metadata.generation, annotation(REQUESTED_AT_ANNOTATION)));
        let occasion = (is_standing || once.is_some()).then(|| format!("{:?}", (once, standing)))?;
        Some(Self { ticket: format!("{:.16}", sha256_hex(occasion)), is_standing })
    }
}

/// Absent if the object goes on as usual. Neither a suspension nor a hold stands in the way, as a person has asked.
pub fn choose(facts: &Facts<'_>) -> Option<Result<Step, Problem>> {
    let Facts { wishes, record, surroundings, .. } = facts;
    let wish =
        wishes.glass.as_ref().filter(|_| !surroundings.namespace_is_terminating && !wishes.abandoned)?;
    if record.glass_ticket.as_ref() == Some(&wish.ticket) {
        let message =
            "Nothing runs while spec.breakTheGlass is set. Unset it, or request a run to be held again.";
        return wish.is_standing.then(|| Err(Problem::new(Reason::GlassBroken, message)));
    }
    let live = match facts.may_break_glass {
        true => facts.live.clone(),
        false => Err(Problem::new(
            Reason::AccessDenied,
            format!(
                "Breaking the glass is not allowed. Remove spec.breakTheGlass and the annotation {BREAK_GLASS_ANNOTATION}, or install Belay with allowBreakTheGlass."
            ),
        )),
    };
    let begin = live.map(|live| {
        Step::Begin(Intent {
            purpose: Purpose::Hold,
            trigger: Trigger::BreakGlass,
            inputs: Choice::Live,
            location: live.location,
            placement: Placement::Live,
            saw: facts.sight(),
            is_dispensable: false,
        })
    });
    (begin.is_ok() || !wishes.deleting).then_some(begin)
}

pub fn held(run: &Run) -> Wait {
    let message = format!(
        "{BREAK_GLASS_MESSAGE} In pod {}, source {BREAK_GLASS_FILE} to work on the module, and remove it to end the run.",
        run.pod()
    );
    Wait::Awaiting(Problem::new(Reason::Progressing, message))
}
