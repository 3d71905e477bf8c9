//! What one command printed, collected line by line.

mod stderr;

use belay_proto::Level;
use belay_proto::event::Detail;
use belay_proto::resource_progress::Step;
use sha2::{Digest, Sha256};

use self::stderr::Stderr;
use super::cloud::RemoteLog;
use super::lock;
use super::lock_hold::LockHold;
use super::plan_stream::PlanStream;
use super::ui::{Counts, Message};
use super::version::Version;
use crate::process::Pipe;
use crate::step::ApplyEvent;

/// This is more than a status can show. The log has the rest.
const MAX_ERROR_BYTES: usize = 64 << 10;
const NOT_SAVED: [&str; 2] = ["Failed to save state", "Failed to persist state to backend"];
const OVERRIDES_WARNING: &str = "Provider development overrides are in effect";

/// One line of output, as the log shows it.
pub struct LogLine {
    pub level: Level,
    pub text: String,
    pub detail: Option<Detail>,
    pub apply_event: Option<ApplyEvent>,
}

#[derive(Default)]
pub struct CommandOutput {
    diagnostics: String,
    stderr: Stderr,
    /// The detail of a diagnostic that says that the lock was not acquired.
    refusal: Option<String>,
    pub remote: RemoteLog,
    pub counts: Counts,
    pub plan: PlanStream,
    /// A checksum of the planned changes that does not depend on their order.
    pub changes_checksum: u64,
    pub took_lock: bool,
    pub lock_hold: LockHold,
    pub failed_to_release_lock: bool,
    pub failed_to_save: bool,
    pub version: Option<Version>,
    pub has_summary: bool,
    pub overrides_providers: bool,
}

impl CommandOutput {
    pub fn read(&mut self, pipe: Pipe, line: &str) -> LogLine {
        self.overrides_providers |= line.contains(OVERRIDES_WARNING);
        let Some(message) = Message::parse(line).filter(|_| pipe == Pipe::Stdout) else {
            let is_error = pipe == Pipe::Stderr && self.stderr.push(line);
            let level = if is_error { Level::Error } else { Level::Info };
            return LogLine { level, text: line.trim_end().to_owned(), detail: None, apply_event: None };
        };
        self.took_lock |= message.implies_lock();
        self.lock_hold.read(&message);
        self.version = self.version.or_else(|| message.engine_version());
        self.has_summary |= message.changes.is_some();
        self.counts = message.changes.unwrap_or(self.counts);
        self.plan.read(&message);
        if let Some(change) = message.progress().filter(|change| change.step() == Step::Planned) {
            let sum = Sha256::digest(format!("{} {}", change.action, change.address));
            self.changes_checksum =
                self.changes_checksum.wrapping_add(sum.first_chunk().copied().map_or(0, u64::from_be_bytes));
        }
        match &message.diagnostic {
            Some(error) if error.summary == lock::NOT_ACQUIRED => self.refusal = Some(error.detail.clone()),
            Some(error) if error.summary == lock::NOT_RELEASED => self.failed_to_release_lock = true,
            Some(error) if NOT_SAVED.contains(&error.summary.as_str()) => self.failed_to_save = true,
            _ => {}
        }
        let line = LogLine {
            level: message.level(),
            text: message.text(),
            detail: message.progress().map(Detail::Resource),
            apply_event: message.apply_event(),
        };
        if line.level == Level::Error && self.diagnostics.len() < MAX_ERROR_BYTES {
            self.diagnostics += &line.text;
            self.diagnostics += "\n\n";
        }
        line
    }

    /// The errors, not yet redacted.
    pub fn errors(&self) -> &str {
        if self.diagnostics.is_empty() { self.stderr.errors() } else { self.diagnostics.trim() }
    }

    /// Why the lock was not acquired, if that is how the command failed. `init` and `workspace` can take the
    /// lock too, and say the same in plain text.
    pub fn lock_refusal(&self) -> Option<&str> {
        let plain = || self.stderr.errors().split_once(lock::NOT_ACQUIRED).map(|(_, detail)| detail);
        self.refusal.as_deref().or_else(plain)
    }
}
