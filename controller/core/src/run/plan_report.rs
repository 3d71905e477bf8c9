//! What a runner says of its plan, as the record keeps it.

use belay_api::Changes;
use belay_proto::{PlanSummary, RunStatus, shorten};

use crate::model::{FingerprintKey, PlanReport, Record};

/// A record can hold several runs.
const MAX_WARNINGS: usize = 10;
const MAX_WARNING_BYTES: usize = 510;
const MORE_WARNINGS: &str = "There are more warnings. The run's log has them all.";

pub fn changes(summary: PlanSummary) -> Changes {
    Changes {
        add: summary.add.into(),
        change: summary.change.into(),
        destroy: summary.destroy.into(),
        import: summary.imports.into(),
        r#move: summary.moves.into(),
        forget: summary.forget.into(),
        outputs: summary.outputs.into(),
    }
}

/// Counts that come from a server's log, or from a runner of level 2, can miss what a plan forgets.
pub fn is_destructive(summary: PlanSummary) -> bool {
    summary.destroy > 0 || summary.forget > 0 || (summary.has_changes && !summary.is_from_model)
}

/// `new_id` becomes the key of `record` if that has none yet, so the step must use it for nothing else.
pub fn of(status: &RunStatus, record: &mut Record, new_id: &str) -> Option<PlanReport> {
    let (summary, report) = status.plan.zip(status.plan_report.as_ref())?;
    let fingerprint = (!report.digest.is_empty()).then(|| {
        let key = record.fingerprint_key.get_or_insert_with(|| FingerprintKey(new_id.to_owned()));
        belay_plan::fingerprint(&key.0, &report.digest)
    });
    Some(PlanReport {
        is_destructive: is_destructive(summary),
        is_targeted: report.is_targeted,
        fingerprint,
        warnings: limited(report.warnings.iter()),
    })
}

pub fn limited<'a>(warnings: impl Iterator<Item = &'a String>) -> Vec<String> {
    let mut has_more = false;
    let mut limited = Vec::new();
    for warning in warnings {
        if warning == MORE_WARNINGS || limited.len() == MAX_WARNINGS {
            has_more = true;
        } else {
            limited.push(shorten(warning.clone(), MAX_WARNING_BYTES));
        }
    }
    limited.extend(has_more.then(|| MORE_WARNINGS.to_owned()));
    limited
}

#[cfg(test)]
mod tests {
    use super::*;

    fn planned(report: belay_proto::PlanReport) -> RunStatus {
        RunStatus { plan: Some(PlanSummary::default()), plan_report: Some(report), ..RunStatus::default() }
    }

    #[test]
    fn a_plan_is_harmless_only_if_its_model_says_so() {
        let harmless = PlanSummary {
            has_changes: true,
            imports: 1,
            moves: 1,
            is_from_model: true,
            ..PlanSummary::default()
        };
        assert!(!is_destructive(harmless) && !is_destructive(PlanSummary::default()));
        assert!(is_destructive(PlanSummary { forget: 1, ..harmless }));
        assert!(is_destructive(PlanSummary { destroy: 1, ..harmless }));
        assert!(is_destructive(PlanSummary { is_from_model: false, ..harmless }));
    }

    #[test]
    fn each_object_keeps_a_key_of_its_own() {
        let status = planned(belay_proto::PlanReport { digest: "digest".into(), ..Default::default() });
        let fingerprint =
            |record: &mut Record, new_id| of(&status, record, new_id).unwrap().fingerprint.unwrap();
        let mut record = Record::default();
        let first = fingerprint(&mut record, "first-id");
        assert_eq!(fingerprint(&mut record, "second-id"), first);
        assert_ne!(fingerprint(&mut Record::default(), "third-id"), first);
        assert!(!format!("{record:?}").contains("first-id"));
    }

    #[test]
    fn warnings_are_limited_and_say_so_once() {
        let warnings = limited(vec!["é".repeat(9000); 30].iter());
        assert_eq!((warnings.len(), warnings[0].len()), (MAX_WARNINGS + 1, MAX_WARNING_BYTES + 3));
        assert_eq!(limited(warnings[MAX_WARNINGS..].iter().chain(&warnings)).last().unwrap(), MORE_WARNINGS);
    }
}
