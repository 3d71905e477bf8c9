//! Makes sure that everything upstream has run what is wanted of it, before a run begins and again before its apply.

use belay_api::{Reason, Trigger};

use super::inputs;
use crate::model::{Cause, ConditionError, Error, RunKind, RunRequest, Wait};
use crate::object::dependencies::Lag;
use crate::object::upstream::{self, Upstream};
use crate::protocol::{Flow, Freshness, Observed, Query, Upstreams, catch};

/// A drift check seldom applies, so it is spared the reads unless the gate has just refused its plan.
pub fn wait_before(observed: &Observed, request: &RunRequest) -> Flow<Option<Wait>> {
    let is_ordered = matches!(request.kind, RunKind::Apply | RunKind::Plan | RunKind::DriftOnly)
        && request.trigger != Trigger::Command
        && !observed.desired.destroy;
    let is_routine = matches!(request.trigger, Trigger::DriftCheck | Trigger::Interval | Trigger::PlanCheck);
    if !is_ordered || (is_routine && observed.record.superseded_plans.is_none()) {
        return Ok(None);
    }
    match catch(first_lag(observed))? {
        // The end of that poll wakes only the dependency.
        Err(Error::Retry(Cause::GitPollPending(_))) => {
            let message = "Waiting for a dependency to fetch its code from Git";
            Ok(Some(Wait::WaitingFor(ConditionError::new(Reason::Progressing, message))))
        }
        lag => Ok(lag?.map(Wait::Blocked)),
    }
}

pub fn first_lag(observed: &Observed) -> Flow<Option<ConditionError>> {
    let graph = inputs::graph(observed, false)?;
    if graph.info.depends_on.is_empty() {
        return Ok(None);
    }
    let all: &Upstreams =
        observed.read_with(Query::Upstream(graph.info.depends_on.clone()), Freshness::Live)?;
    for (name, upstream) in all {
        let lag = match upstream {
            Some(upstream) => lag_of(observed, upstream, all)?,
            None => Some(Lag::Missing),
        };
        if let Some(lag) = lag {
            return Ok(Some(graph.waiting_for(name, &lag)));
        }
    }
    Ok(None)
}

fn lag_of(observed: &Observed, upstream: &Upstream, all: &Upstreams) -> Flow<Option<Lag>> {
    let version_of = |name| Some(&all.get(name)?.as_ref()?.record.known_state.as_ref()?.version);
    let versions = upstream.depends_on.iter().map(version_of);
    let inputs = match upstream.inputs.clone() {
        Ok(inputs) => Some(inputs::complete(inputs, versions, &upstream.object.spec, &observed.settings)),
        Err(error) if error.is_condition() => None,
        Err(error) => return Err(error.into()),
    };
    Ok(upstream::lag(upstream, inputs, observed.now))
}
