//! When the next run is due.

use std::time::Duration;

use belay_api::{GoDuration, Reason, RetryStrategy, TerraformSpec, Trigger};
use jiff::Timestamp;

use super::desired::DesiredSpec;
use super::timeouts::Timeouts;
use crate::model::{ConditionError, Run, RunKind, RunResult, invalid};

const DEFAULT_RETRY: Duration = Duration::from_secs(15);
const DEFAULT_MAX_RETRY: Duration = Duration::from_secs(24 * 3600);
/// A module counts as not converging once this many consecutive runs have applied changes without an edit.
pub const NON_CONVERGING_RUNS: u32 = 5;
/// Such a module still has real drift to correct, so its interval grows by at most this factor.
const MAX_INTERVAL_FACTOR: u32 = 8;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Schedule {
    pub interval: Duration,
    /// Added to the interval, so that objects which once ran at the same time spread out.
    jitter: Duration,
    pub retry: Duration,
    strategy: Option<RetryStrategy>,
    max_retry: Option<Duration>,
    retries: Option<u32>,
    /// The trigger of the run that follows each interval.
    periodic: Trigger,
    pub timeouts: Timeouts,
}

/// For recovering and destroying, which must go on even if the spec's own schedule is invalid.
impl Default for Schedule {
    fn default() -> Self {
        Self {
            interval: Duration::from_secs(600),
            jitter: Duration::ZERO,
            retry: DEFAULT_RETRY,
            strategy: None,
            max_retry: None,
            retries: None,
            periodic: Trigger::DriftCheck,
            timeouts: Timeouts::default(),
        }
    }
}

#[derive(Debug, PartialEq)]
pub enum Due {
    Now(Trigger),
    At(Timestamp),
}

impl Schedule {
    pub fn of(spec: &TerraformSpec) -> Result<Self, ConditionError> {
        let parse = |field: &str, text: &GoDuration| {
            text.parse().map_err(|error| invalid(format!("spec.{field} {error}.")))
        };
        Ok(Self {
            interval: parse("interval", &spec.interval)?,
            jitter: Duration::ZERO,
            retry: spec
                .retry_interval
                .as_ref()
                .map_or(Ok(DEFAULT_RETRY), |text| parse("retryInterval", text))?,
            strategy: spec.retry_strategy,
            max_retry: spec
                .max_retry_interval
                .as_ref()
                .map(|text| parse("maxRetryInterval", text))
                .transpose()?,
            retries: spec.remediation.and_then(|it| it.retries.unwrap_or_default().try_into().ok()),
            periodic: if [spec.disable_drift_detection, spec.destroy].contains(&Some(true)) {
                Trigger::Interval
            } else {
                Trigger::DriftCheck
            },
            timeouts: Timeouts::of(spec.timeouts.as_ref())?,
        })
    }

    /// Gives the object with this UID its own jitter, of up to a twentieth of the interval.
    pub fn with_jitter(self, uid: &str) -> Self {
        let share = uid.get(..4).and_then(|random| u16::from_str_radix(random, 16).ok()).unwrap_or_default();
        Self { jitter: self.interval / 20 / u32::from(u16::MAX) * u32::from(share), ..self }
    }

    /// The time between periodic runs.
    pub fn period(&self) -> Duration {
        self.interval.saturating_add(self.jitter)
    }

    /// When the run after `last` is due. `failures` includes `last`, if that failed.
    pub fn next_after(
        &self,
        last: &Run,
        failures: u32,
        desired: &DesiredSpec,
        inputs_have_changed: bool,
        now: Timestamp,
    ) -> Due {
        if last.generation != desired.generation || inputs_have_changed {
            return Due::Now(Trigger::InputsChanged);
        }
        if desired.has_request_since(Some(last)) {
            return Due::Now(Trigger::Requested);
        }
        let Some(outcome) = last.outcome() else { return Due::Now(Trigger::Retry) };
        let (wait, trigger) = match &outcome.result {
            RunResult::Succeeded => (self.period(), self.periodic),
            // The preflight check reads a managed lock cheaply. Checking any other lock takes a pod.
            RunResult::Locked(_) if last.inputs.location.is_none() => (self.retry, Trigger::Retry),
            RunResult::Locked(_) | RunResult::Superseded => (Duration::ZERO, Trigger::Retry),
            RunResult::Failed(error)
                if error.reason == Reason::Cancelled && last.kind != RunKind::Recover =>
            {
                (self.interval, Trigger::Retry)
            }
            // An eviction is not the fault of the inputs, but a pod that is lost every time must still back off.
            RunResult::Failed(error)
                if failures <= 1 && matches!(error.reason, Reason::RunInterrupted | Reason::RunnerLost) =>
            {
                (Duration::ZERO, Trigger::Retry)
            }
            RunResult::Failed(_) => (self.backoff(failures), Trigger::Retry),
        };
        let at = outcome.at.checked_add(wait).unwrap_or(Timestamp::MAX);
        if wait.is_zero() || at <= now { Due::Now(trigger) } else { Due::At(at) }
    }

    /// Fails if what is due is only a retry, and `remediation` allows no more.
    pub fn check_retry(&self, due: &Due, last: Option<&Run>, failures: u32) -> Result<(), ConditionError> {
        let retried = last.filter(|_| matches!(due, Due::Now(Trigger::Retry) | Due::At(_)));
        retried.and_then(|last| self.exhausted(last, failures)).map_or(Ok(()), Err)
    }

    /// An interrupted run is always retried, because it may have applied part of a plan and its inputs are not at
    /// fault.
    fn exhausted(&self, last: &Run, failures: u32) -> Option<ConditionError> {
        let is_interrupted =
            |reason| matches!(reason, Reason::RunInterrupted | Reason::RunnerLost | Reason::Cancelled);
        let error = last.error().filter(|error| !is_interrupted(error.reason))?;
        (failures > self.retries?).then(|| {
            let message = format!(
                "After {failures} failed run(s), spec.remediation.retries is used up. A change or a request starts \
                 another. The last ended with {}: {}",
                error.reason, error.message
            );
            ConditionError::new(Reason::RetryLimitReached, message)
        })
    }

    /// Delays the runs of a module that does not converge, unless a person has requested the run.
    pub fn with_convergence_backoff(
        &self,
        due: Due,
        last: &Run,
        non_converging_runs: u32,
        desired: &DesiredSpec,
        revision: &str,
        now: Timestamp,
    ) -> Due {
        let is_asked_for = last.generation != desired.generation
            || last.inputs.revision != revision
            || desired.has_request_since(Some(last));
        let succeeded =
            last.outcome().filter(|outcome| outcome.result == RunResult::Succeeded && !is_asked_for);
        let Some((outcome, excess)) = succeeded.zip(non_converging_runs.checked_sub(NON_CONVERGING_RUNS))
        else {
            return due;
        };
        let factor = 2u32.saturating_pow(excess.saturating_add(1));
        let longest = self.interval.saturating_mul(factor.min(MAX_INTERVAL_FACTOR));
        let (wait, trigger) = match due {
            Due::Now(Trigger::InputsChanged) => {
                (self.retry.saturating_mul(factor).min(longest), Trigger::InputsChanged)
            }
            _ => (longest, self.periodic),
        };
        let at = outcome.at.checked_add(wait).unwrap_or(Timestamp::MAX);
        if at <= now { Due::Now(trigger) } else { Due::At(at) }
    }

    pub fn backoff(&self, failures: u32) -> Duration {
        let doubled = |times: u32| self.retry.saturating_mul(2u32.saturating_pow(times));
        match self.strategy {
            Some(RetryStrategy::StaticInterval) => self.retry,
            // As in tofu-controller, the first wait is already doubled.
            Some(RetryStrategy::ExponentialBackoff) => {
                doubled(failures).min(self.max_retry.unwrap_or(DEFAULT_MAX_RETRY))
            }
            None => doubled(failures.saturating_sub(1))
                .min(self.max_retry.unwrap_or(self.interval).max(self.retry)),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn waits(spec: serde_json::Value) -> [u64; 4] {
        let schedule = Schedule::of(&crate::testing::object(spec).spec).unwrap();
        [1, 2, 3, u32::MAX].map(|failures| schedule.backoff(failures).as_secs())
    }

    #[test]
    fn jitter_adds_up_to_a_twentieth_of_the_interval() {
        let jitter = |uid| Schedule::default().with_jitter(uid).jitter.as_secs_f64().round();
        assert_eq!(["0000aaaa-", "8000aaaa-", "ffffaaaa-", "é"].map(jitter), [0.0, 15.0, 30.0, 0.0]);
    }

    #[test]
    fn each_strategy_backs_off_to_its_own_limit() {
        assert_eq!(waits(json!({})), [15, 30, 60, 600]);
        assert_eq!(waits(json!({"retryStrategy": "StaticInterval", "retryInterval": "7s"})), [7, 7, 7, 7]);
        assert_eq!(waits(json!({"retryStrategy": "ExponentialBackoff"})), [30, 60, 120, 86_400]);
        assert_eq!(
            waits(json!({"retryStrategy": "ExponentialBackoff", "maxRetryInterval": "100s"})),
            [30, 60, 100, 100]
        );
    }
}
