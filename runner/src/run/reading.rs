//! What people ask to read through the controller: the text of a plan, and the state of their own backend.

use belay_proto::failure::Kind;
use belay_proto::run_spec::Readable;
use belay_proto::{Blob, Failure, RunResult, RunSpec};

use super::Run;
use super::apply::Protection;
use super::continuity::{check_descent, expected_state};
use super::workdir::Workdir;
use crate::engine::Engine;

const CUT: &str = "\n... (the rest of the plan is cut)\n";

impl Run {
    /// Nobody may ever ask for it, so it never fails the run.
    pub(super) async fn keep_text_plan(
        &self,
        engine: &Engine,
        protection: &Protection,
        spec: &RunSpec,
        result: &mut RunResult,
    ) {
        let text = match self.result(Blob::ReadablePlan).filter(|_| spec.readable() == Readable::Text) {
            Some(shown) => String::from_utf8_lossy(&shown).into_owned(),
            None => match engine.show(protection.with_key(engine.commands.show("-no-color"))).await {
                Ok(shown) if !shown.is_empty() => self.host.log.redact(&shown),
                Err(failure) if failure.kind() == Kind::Stopped => return,
                _ => return self.host.log.warn("The text of the plan cannot be kept"),
            },
        };
        self.keep(Blob::TextPlan, cut(text, Blob::TextPlan.limit()).into(), result);
    }

    pub(super) async fn pull_state(
        &self,
        engine: &Engine,
        workdir: &Workdir,
        spec: &RunSpec,
        result: &mut RunResult,
    ) -> Result<(), Failure> {
        self.initialize(engine, workdir, spec).await?;
        self.host.log.notice("Reading the state, on request");
        let (version, state) = self.read_own_state(engine, spec).await?;
        if let Some(expected) = expected_state(spec) {
            check_descent(expected, &version)?;
        }
        self.status.send_modify(|status| status.has_encryption = workdir.encrypts_state);
        self.keep(Blob::PulledState, state.into(), result);
        Ok(())
    }
}

/// Between lines, so that no half of one misleads.
fn cut(mut text: String, limit: usize) -> String {
    if text.len() > limit {
        text.truncate(text.floor_char_boundary(limit.saturating_sub(CUT.len())));
        text.truncate(text.rfind('\n').unwrap_or_default());
        text.push_str(CUT);
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_plan_is_cut_between_lines_and_says_so() {
        assert_eq!(cut("short".to_owned(), 50), "short");
        assert_eq!(cut(format!("one\ntwo\n{}", "é".repeat(50)), 50), format!("one\ntwo{CUT}"));
    }
}
