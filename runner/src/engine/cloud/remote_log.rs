//! The log of a run on the server, as the engine relays it. It is plain text, even with `-json`.
//!
//! The exit code alone proves nothing there: an engine that was interrupted, by a signal or by its own
//! `-lock-timeout`, can exit with 0 while the run has not even begun.

use std::borrow::Cow;

use belay_plan::Warning;
use belay_proto::Blob;
use sha2::{Digest, Sha256};

use crate::engine::plan_stream::MAX_WARNINGS;
use crate::engine::ui::Counts;

const BEGINNINGS: [&str; 2] = ["Preparing the remote plan...", "Preparing the remote apply..."];
const ONLY_OUTPUTS: &str = "You can apply this plan to save these new output values";
const ENDINGS: [&str; 3] = ["Apply complete!", "Destroy complete!", "No changes."];
const READ_FOR_CHECK: &str = "  # (config will be reloaded to verify a check block)";
const GAVE_UP: &str = "Lock timeout exceeded";

/// Empty unless the command runs on the server.
#[derive(Default)]
pub struct RemoteLog(String);

impl RemoteLog {
    pub fn push(&mut self, line: &str) {
        if (self.began() || BEGINNINGS.contains(&line)) && self.0.len() <= Blob::ReadablePlan.limit() {
            self.0.extend([line, "\n"]);
        }
    }

    pub fn began(&self) -> bool {
        !self.0.is_empty()
    }

    pub fn text(&self) -> &str {
        &self.0
    }

    /// Whether the log says that nothing is left to do.
    pub fn is_complete(&self) -> bool {
        ENDINGS.iter().any(|ending| has_line(&self.0, ending))
    }

    pub fn gave_up_waiting(&self) -> bool {
        has_line(&self.0, GAVE_UP)
    }

    /// The address of the run's web page.
    pub fn url(&self) -> Option<&str> {
        self.0.lines().find(|line| line.starts_with("https://") && line.contains("/runs/"))
    }

    /// The log from the first error on, without the box that the engines draw around each error.
    pub fn errors(&self) -> String {
        let lines = self.0.lines().map(|line| {
            line.strip_prefix(['│', '╷', '╵']).map_or(line, |rest| rest.strip_prefix(' ').unwrap_or(rest))
        });
        lines.skip_while(|line| !line.starts_with("Error: ")).collect::<Vec<_>>().join("\n").trim().to_owned()
    }

    /// A warning without a box around it has no clear end, so only its summary is read.
    pub fn warnings(&self) -> Vec<Warning> {
        let mut warnings = Vec::new();
        let mut lines = self.0.lines().peekable();
        while let Some(line) = lines.next().filter(|_| warnings.len() < MAX_WARNINGS) {
            let Some(summary) = line.trim_start_matches("│ ").strip_prefix("Warning: ") else { continue };
            let boxed = std::iter::from_fn(|| lines.next_if(|line| line.starts_with('│')));
            let detail: Vec<_> = boxed.map(|line| line.trim_start_matches('│').trim()).collect();
            let detail = detail.join("\n").trim().to_owned();
            warnings.push(Warning { summary: summary.to_owned(), detail, ..Warning::default() });
        }
        warnings
    }
}

/// True if all that a rendered plan does is to read the data sources of `check` blocks.
pub fn only_reads_for_checks(plan: &str) -> bool {
    let is_heading =
        |line: &&str| line.starts_with("  # ") && !line.starts_with("  # (") || line.starts_with(" # ");
    let reads = plan.lines().filter(|line| line.trim_end() == READ_FOR_CHECK).count();
    let is_zero = |it: Counts| [it.add, it.change, it.remove, it.forget, it.import] == [0; 5];
    reads > 0
        && reads == plan.lines().filter(is_heading).count()
        && counts(plan).is_some_and(is_zero)
        && !has_line(plan, "Changes to Outputs:")
}

/// The counts in a rendered plan's summary line, if it has one. Values are indented, so none can be mistaken for the
/// summary. If there are several summaries, the one that destroys most is used.
pub fn counts(plan: &str) -> Option<Counts> {
    let stated = plan.lines().filter_map(summary).max_by_key(|counts| counts.remove);
    let only_outputs = || (has_line(plan, ONLY_OUTPUTS) && !has_line(plan, "Plan:")).then(Counts::default);
    let counts = stated.or_else(only_outputs)?;
    // Terraform leaves these out of its summary.
    let forgotten = plan.lines().filter(|line| is_forgetting(line)).count().try_into().unwrap_or(u32::MAX);
    let moves = plan.lines().filter(|line| is_moving(line)).count().try_into().unwrap_or(u32::MAX);
    Some(Counts { forget: counts.forget.max(forgotten), moves, ..counts })
}

fn is_moving(line: &str) -> bool {
    line.starts_with("  # (moved from ") || (line.starts_with("  # ") && line.contains(" has moved to "))
}

/// Terraform indents this heading by one space, and all others by two.
fn is_forgetting(line: &str) -> bool {
    (line.starts_with(" # ") || line.starts_with("  # "))
        && line.trim_end().ends_with("will not be destroyed")
}

/// A checksum of a rendered plan's actions and addresses, taken from the heading of each change.
pub fn changes_checksum(plan: &str) -> u64 {
    let is_change = |line: &&str| {
        line.starts_with("  # ") && (line.contains(" will ") || line.contains(" must "))
            || is_forgetting(line)
    };
    let sum = Sha256::digest(plan.lines().filter(is_change).collect::<String>());
    sum.first_chunk().copied().map_or(0, u64::from_be_bytes)
}

fn summary(line: &str) -> Option<Counts> {
    let parts = line.strip_prefix("Plan: ")?.split([',', '.']);
    let count = |what| parts.clone().find_map(|part| part.trim().strip_suffix(what)?.parse().ok());
    Some(Counts {
        add: count(" to add")?,
        change: count(" to change")?,
        remove: count(" to destroy")?,
        forget: count(" to forget").unwrap_or_default(),
        import: count(" to import").unwrap_or_default(),
        moves: 0,
    })
}

fn has_line(text: &str, beginning: &str) -> bool {
    text.lines().any(|line| line.starts_with(beginning))
}

/// Removes color codes. The server colors its log even with `-no-color`.
pub fn without_colors(line: &str) -> Cow<'_, str> {
    let Some((before, rest)) = line.split_once("\x1b[") else { return line.into() };
    let after_codes = rest.split("\x1b[").map(|part| {
        part.trim_start_matches(|c: char| c.is_ascii_digit() || c == ';').strip_prefix('m').unwrap_or(part)
    });
    std::iter::once(before).chain(after_codes).collect::<String>().into()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn counted(plan: &str) -> Option<[u32; 3]> {
        counts(&without_colors(plan)).map(|counts| [counts.add, counts.change, counts.remove])
    }

    #[test]
    fn counts_are_read_among_others_and_through_colors() {
        assert_eq!(counted("\x1b[1mPlan:\x1b[0m 1 to add, 2 to change, 3 to destroy."), Some([1, 2, 3]));
        let more = "Plan: 9 to import, 1 to add, 0 to change, 12 to destroy. Actions: 4 to invoke.";
        assert_eq!(counted(more), Some([1, 0, 12]));
        assert_eq!(counted(&format!("Changes to Outputs:\n{ONLY_OUTPUTS} to the state")), Some([0; 3]));
    }

    #[test]
    fn what_is_forgotten_is_counted_from_the_summary_or_the_headings() {
        let forgotten = |plan: &str| counts(plan).unwrap().forget;
        assert_eq!(forgotten("Plan: 0 to add, 0 to change, 0 to destroy, 2 to forget."), 2);
        let heading = " # a.b will no longer be managed by Terraform, but will not be destroyed";
        assert_eq!(
            forgotten(&format!("{heading}\n      {heading}\nPlan: 0 to add, 0 to change, 0 to destroy.")),
            1
        );
    }

    #[test]
    fn a_count_of_zero_destroyed_needs_a_recognized_summary() {
        let harmless = "Plan: 1 to add, 0 to change, 0 to destroy.";
        let harmful = "Plan: 0 to add, 0 to change, 2 to destroy.";
        assert_eq!(counted(&format!("{harmless}\n{harmful}\n{harmless}")), Some([0, 0, 2]));
        let reworded = format!("Plan: 1 to add, 0 to change, 2 to delete.\n{ONLY_OUTPUTS}");
        for plan in ["", "Changes to Outputs:", &format!("    {harmless}"), &reworded] {
            assert_eq!(counted(plan), None, "{plan}");
        }
    }

    #[test]
    fn the_checksum_changes_with_addresses_and_actions_and_not_with_values() {
        let of = |heading: &str, value: &str| {
            changes_checksum(&format!("  # {heading}\n      ~ time = {value}\n"))
        };
        let updated = of("a.b will be updated in-place", "1");
        assert_eq!(of("a.b will be updated in-place", "2"), updated);
        assert_ne!(of("a.c will be updated in-place", "1"), updated);
        assert_ne!(of("a.b must be replaced", "1"), of("a.c must be replaced", "1"));
    }

    #[test]
    fn the_data_source_of_a_check_is_no_change_and_a_move_is_one() {
        let read = format!("  # data.a.b will be read during apply\n{READ_FOR_CHECK}\n");
        let plan = |more: &str| format!("{read}{more}\nPlan: 0 to add, 0 to change, 0 to destroy.");
        assert!(only_reads_for_checks(&plan("")) && !only_reads_for_checks(&plan("Changes to Outputs:")));
        let moving = plan("  # a.b has moved to a.c");
        assert!(!only_reads_for_checks(&moving) && counts(&moving).unwrap().moves == 1);
    }

    #[test]
    fn warnings_are_read_with_and_without_their_box() {
        let log = RemoteLog("╷\n│ Warning: One\n│ \n│ Why.\n╵\nWarning: Two\n\nPlan: 1 to add".to_owned());
        let warnings: Vec<_> = log.warnings().into_iter().map(|it| [it.summary, it.detail]).collect();
        assert_eq!(warnings, [["One", "Why."], ["Two", ""]]);
    }

    #[test]
    fn only_a_remote_run_is_recorded() {
        let mut log = RemoteLog::default();
        log.push("Apply complete! Resources: 1 added, 0 changed, 0 destroyed.");
        assert!(!log.began());
        for line in [BEGINNINGS[1], "╷", "│ Error: No quota", "│", "│   on main.tf", "╵"] {
            log.push(line);
        }
        assert!(log.began() && !log.is_complete());
        assert_eq!(log.errors(), "Error: No quota\n\n  on main.tf");
    }
}
