//! The engines' `-json` stream: one object a line, with panics as plain text in between.

use std::collections::BTreeMap;
use std::fmt::Write;

use belay_plan::Warning;
use belay_proto::resource_progress::Step;
use belay_proto::{Level, ResourceProgress};
use serde::Deserialize;

use super::version::Version;
use crate::step::{Action, ApplyEvent};

/// The diagnostics with which the engine reports an interrupted call to a provider.
const PROVIDER_LOST: [&str; 3] = ["Plugin did not respond", "Plugin error", "Request cancelled"];

#[derive(Deserialize)]
pub struct Message {
    #[serde(rename = "@message")]
    message: String,
    #[serde(rename = "@level", default)]
    level: String,
    #[serde(rename = "type", default)]
    pub kind: String,
    pub diagnostic: Option<Diagnostic>,
    #[serde(alias = "change")]
    pub hook: Option<Hook>,
    pub outputs: Option<BTreeMap<String, Output>>,
    pub changes: Option<Counts>,
    terraform: Option<String>,
    tofu: Option<String>,
}

#[derive(Deserialize)]
pub struct Output {
    pub action: Option<String>,
}

#[derive(Deserialize)]
pub struct Hook {
    resource: Option<Resource>,
    pub previous_resource: Option<Resource>,
    #[serde(default)]
    pub action: serde_json::Value,
    pub reason: Option<String>,
    id_key: Option<String>,
    id_value: Option<String>,
}

#[derive(Deserialize)]
pub struct Resource {
    addr: String,
}

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(default)]
pub struct Counts {
    pub add: u32,
    pub change: u32,
    pub remove: u32,
    /// Only newer versions of OpenTofu report this count.
    pub forget: u32,
    pub import: u32,
    /// Only the text of a remote plan gives this count.
    #[serde(skip)]
    pub moves: u32,
}

#[derive(Deserialize)]
pub struct Diagnostic {
    severity: String,
    pub summary: String,
    #[serde(default)]
    pub detail: String,
    address: Option<String>,
    range: Option<Range>,
    snippet: Option<Snippet>,
}

#[derive(Deserialize)]
struct Range {
    filename: String,
    start: Position,
}

#[derive(Deserialize)]
struct Position {
    line: u64,
}

#[derive(Deserialize)]
struct Snippet {
    context: Option<String>,
    code: String,
    start_line: u64,
    values: Option<Vec<Value>>,
}

#[derive(Deserialize)]
struct Value {
    traversal: String,
    statement: String,
}

impl Message {
    pub fn parse(line: &str) -> Option<Self> {
        serde_json::from_str(line).ok()
    }

    pub fn level(&self) -> Level {
        match self.level.as_str() {
            "error" => Level::Error,
            "warn" => Level::Warning,
            _ => Level::Info,
        }
    }

    /// The message as the engine would print it on a terminal.
    pub fn text(&self) -> String {
        self.diagnostic.as_ref().map_or_else(|| self.message.clone(), Diagnostic::text)
    }

    /// Not yet redacted.
    pub fn warning(&self) -> Option<Warning> {
        let Diagnostic { summary, detail, address, range, .. } =
            self.diagnostic.as_ref().filter(|it| it.severity == "warning")?;
        let line = range.as_ref().map(|range| format!("{} line {}", range.filename, range.start.line));
        let place = address.iter().cloned().chain(line).collect::<Vec<_>>().join(", ");
        Some(Warning { summary: summary.clone(), detail: detail.clone(), place, is_from_belay: false })
    }

    pub fn engine_version(&self) -> Option<Version> {
        Version::new(self.tofu.is_some(), self.tofu.as_ref().or(self.terraform.as_ref())?)
    }

    /// True if the engine prints this message only after it has taken the lock.
    pub fn implies_lock(&self) -> bool {
        self.hook.is_some() || self.changes.is_some()
    }

    pub fn apply_event(&self) -> Option<ApplyEvent> {
        if let Some(diagnostic) = &self.diagnostic {
            return PROVIDER_LOST.contains(&diagnostic.summary.as_str()).then_some(ApplyEvent::ProviderLost);
        }
        let hook = self.hook.as_ref()?;
        let address = hook.resource.as_ref()?.addr.clone();
        if self.kind == "provision_start" {
            return Some(ApplyEvent::Provisioning { address });
        }
        let action = Action::ALL.into_iter().find(|action| hook.action == action.as_str())?;
        let id = hook.id_value.clone().filter(|_| hook.id_key.as_deref() == Some("id"));
        match self.kind.as_str() {
            "apply_start" => Some(ApplyEvent::Started { address, action, id }),
            "apply_complete" => Some(ApplyEvent::Ended { address, action, succeeded: true, id }),
            "apply_errored" => Some(ApplyEvent::Ended { address, action, succeeded: false, id }),
            _ => None,
        }
    }

    pub fn progress(&self) -> Option<ResourceProgress> {
        let step = match self.kind.as_str() {
            "planned_change" => Step::Planned,
            "apply_start" => Step::Started,
            "apply_complete" => Step::Completed,
            "apply_errored" => Step::Failed,
            _ => return None,
        };
        let hook = self.hook.as_ref()?;
        let action = hook.action.as_str().unwrap_or_default().to_owned();
        Some(ResourceProgress { address: hook.resource.as_ref()?.addr.clone(), action, step: step.into() })
    }
}

impl Diagnostic {
    fn text(&self) -> String {
        let label = if self.severity == "error" { "Error" } else { "Warning" };
        let heading = format!("{label}: {}", self.summary);
        let place = self.place();
        let paragraphs = [heading.as_str(), place.as_str(), self.detail.as_str()].map(str::trim_end);
        paragraphs.into_iter().filter(|paragraph| !paragraph.is_empty()).collect::<Vec<_>>().join("\n\n")
    }

    fn place(&self) -> String {
        let mut place = String::new();
        if let Some(address) = &self.address {
            let _ = writeln!(place, "  with {address},");
        }
        if let Some(range) = &self.range {
            let context = self.snippet.as_ref().and_then(|snippet| snippet.context.as_ref());
            let context = context.map(|context| format!(", in {context}")).unwrap_or_default();
            let _ = writeln!(place, "  on {} line {}{context}:", range.filename, range.start.line);
        }
        if let Some(snippet) = &self.snippet {
            for (offset, code) in (0..).zip(snippet.code.lines()) {
                let number = snippet.start_line.saturating_add(offset);
                let _ = writeln!(place, "{number:4}: {code}");
            }
            for value in snippet.values.iter().flatten() {
                let _ = writeln!(place, "    | {} {}", value.traversal, value.statement);
            }
        }
        place
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn parse(value: serde_json::Value) -> Message {
        Message::parse(&value.to_string()).unwrap()
    }

    #[test]
    fn a_diagnostic_reads_as_on_a_terminal() {
        let message = parse(json!({"@level": "error", "@message": "Error: Invalid index", "diagnostic": {
            "severity": "error", "summary": "Invalid index", "detail": "The key is absent.", "address": "a.b",
            "range": {"filename": "main.tf", "start": {"line": 9}},
            "snippet": {"context": "resource \"a\" \"b\"", "code": "  x = var.m[\n  1]", "start_line": 9,
                        "values": [{"traversal": "var.m", "statement": "is empty list"}]}}}));
        assert_eq!(message.level(), Level::Error);
        assert_eq!(
            message.text(),
            "Error: Invalid index\n\n  with a.b,\n  on main.tf line 9, in resource \"a\" \"b\":\n   9:   x = var.m[\n  \
             10:   1]\n    | var.m is empty list\n\nThe key is absent."
        );
    }

    #[test]
    fn planned_and_applied_resources_are_typed() {
        let planned = parse(json!({"@message": "a.b: Plan to create", "type": "planned_change",
            "change": {"resource": {"addr": "a.b"}, "action": "create"}}));
        let expected =
            ResourceProgress { address: "a.b".into(), action: "create".into(), step: Step::Planned.into() };
        assert_eq!(planned.progress(), Some(expected));
        assert!(planned.implies_lock());
    }

    #[test]
    fn an_unknown_kind_keeps_its_text_and_a_panic_is_no_message() {
        let novel =
            parse(json!({"@message": "hello", "type": "action_start", "hook": {"action": {"addr": "x"}}}));
        assert_eq!((novel.text().as_str(), novel.progress()), ("hello", None));
        assert!(Message::parse("panic: runtime error").is_none());
    }
}
