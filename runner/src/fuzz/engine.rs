//! What an engine prints.

use serde_json::json;

use super::keep;
use crate::engine::cloud::remote_log;
use crate::engine::output::CommandOutput;
use crate::process::Pipe;

const NOT_ACQUIRED: &str = "Error acquiring the state lock";

/// The input is what follows the summary of the error, which a command prints as JSON or as plain text.
pub fn lock_error(input: &[u8]) -> Option<()> {
    let detail = String::from_utf8_lossy(input);
    let diagnostic = json!({"severity": "error", "summary": NOT_ACQUIRED, "detail": detail});
    let event = json!({"@level": "error", "@message": "", "diagnostic": diagnostic});
    keep(read(Pipe::Stderr, &format!("Error: {NOT_ACQUIRED}\n\n{detail}")).lock_refusal());
    read(Pipe::Stdout, &event.to_string()).lock_refusal().map(keep)
}

/// The input is all that a command prints: events, the log of a remote run, or errors.
pub fn events(input: &[u8]) -> Option<()> {
    let text = String::from_utf8_lossy(input);
    let [stdout, stderr] = [Pipe::Stdout, Pipe::Stderr].map(|pipe| read(pipe, &text));
    keep((stdout.errors(), stderr.errors(), stdout.lock_refusal(), stdout.plan.only_reads_for_checks(true)));
    let log = &stdout.remote;
    keep((log.is_complete(), log.gave_up_waiting(), log.url(), log.errors(), log.warnings()));
    keep((remote_log::counts(log.text()), remote_log::changes_checksum(log.text())));
    keep(remote_log::only_reads_for_checks(log.text()));
    (stdout.version.is_some() || log.began() || stderr.errors().contains("Error")).then_some(())
}

fn read(pipe: Pipe, text: &str) -> CommandOutput {
    let mut output = CommandOutput::default();
    for line in text.split_inclusive('\n') {
        let line = output.read(pipe, &remote_log::without_colors(line));
        output.remote.push(&line.text);
    }
    output
}
