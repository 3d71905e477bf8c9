//! All output goes through this module, which escapes control characters in text from the cluster.
//!
//! Results go to standard output, and progress, warnings and prompts to standard error.

pub mod bar;
mod table;

use std::io::{self, IsTerminal, Write};

use anyhow::{Result, bail};
use belay_api::brief_duration;
use jiff::Timestamp;
use serde_json::Value;

pub use self::table::Table;
use crate::exit::Exit;

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Format {
    Json,
    Yaml,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Style {
    Plain = 0,
    Strong = 1,
    Faint = 2,
    Bad = 31,
    Good = 32,
    Warn = 33,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Span {
    style: Style,
    text: String,
}

impl Style {
    pub fn on(self, text: impl AsRef<str>) -> Span {
        Span { style: self, text: sanitize(text.as_ref()) }
    }
}

impl<T: AsRef<str>> From<T> for Span {
    fn from(text: T) -> Self {
        Style::Plain.on(text)
    }
}

/// Prints a line to standard output.
macro_rules! out {
    ($($span:expr),* $(,)?) => { $crate::output::to_stdout(&[$($crate::output::Span::from($span)),*]) };
}

/// Prints a line to standard error, and ignores a failure to write it.
macro_rules! err {
    ($($span:expr),* $(,)?) => { $crate::output::to_stderr(&[$($crate::output::Span::from($span)),*], "\n") };
}

pub(crate) use {err, out};

pub fn to_stdout(spans: &[Span]) -> Result<()> {
    raw(format!("{}\n", render(spans, has_colour(&io::stdout()))).as_bytes())
}

pub fn to_stderr(spans: &[Span], end: &str) {
    bar::hide();
    let _ = write!(io::stderr(), "{}{end}", render(spans, has_colour(&io::stderr())));
}

/// Writes bytes without escaping them. The caller must not send untrusted bytes to a terminal this way.
pub fn raw(bytes: &[u8]) -> Result<()> {
    bar::hide();
    let mut stdout = io::stdout().lock();
    stdout.write_all(bytes).and_then(|()| stdout.flush()).map_err(|error| match error.kind() {
        io::ErrorKind::BrokenPipe => Exit::ClosedPipe.because("the output was closed"),
        _ => anyhow::anyhow!("cannot write the output: {error}"),
    })
}

pub fn data(format: Format, value: &Value) -> Result<()> {
    let text = match format {
        Format::Json => serde_json::to_string_pretty(value)?,
        Format::Yaml => format!("---\n{}", serde_saphyr::to_string(value)?),
    };
    out!(text.trim_end_matches('\n'))
}

/// Fails unless the user confirms. Without a terminal, only `--yes` confirms.
pub async fn confirm(question: &str, is_confirmed: bool) -> Result<()> {
    if is_confirmed {
        return Ok(());
    }
    if !io::stdin().is_terminal() {
        return Err(
            Exit::Usage.because(format!("cannot ask {question:?} without a terminal. Add --yes to confirm."))
        );
    }
    to_stderr(&[Style::Strong.on(question), " [y/N] ".into()], "");
    let read = tokio::task::spawn_blocking(|| io::stdin().lines().next().transpose());
    if !["y", "yes"].contains(&read.await??.unwrap_or_default().trim().to_lowercase().as_str()) {
        bail!("nothing was changed, because you did not confirm");
    }
    Ok(())
}

pub fn age(since: Option<Timestamp>) -> String {
    since.map(|since| brief_duration(Timestamp::now().duration_since(since).as_secs())).unwrap_or_default()
}

/// The first line, with each digest shortened, and cut to fit a table.
pub fn summarize(text: &str, width: usize) -> String {
    let parts = text.trim().lines().next().unwrap_or_default().split(':').map(|part| {
        let is_digest = part.len() >= 40 && part.chars().all(|digit| digit.is_ascii_hexdigit());
        if is_digest { format!("{part:.10}") } else { part.to_owned() }
    });
    let line = parts.collect::<Vec<_>>().join(":");
    if line.chars().count() > width { format!("{line:.*}...", width.saturating_sub(3)) } else { line }
}

fn can_move_cursor(stream: &impl IsTerminal) -> bool {
    stream.is_terminal() && std::env::var_os("TERM").is_none_or(|term| term != "dumb")
}

fn has_colour(stream: &impl IsTerminal) -> bool {
    can_move_cursor(stream) && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
}

pub fn render(spans: &[Span], in_colour: bool) -> String {
    let paint = |Span { style, text }: &Span| {
        if in_colour && *style != Style::Plain {
            format!("\x1b[{}m{text}\x1b[0m", *style as u8)
        } else {
            text.clone()
        }
    };
    spans.iter().map(paint).collect()
}

/// Escapes control characters and bidirectional overrides. The escapes are JSON's, so JSON keeps its meaning.
fn sanitize(text: &str) -> String {
    let mut safe = String::with_capacity(text.len());
    for c in text.replace("\r\n", "\n").chars() {
        let reorders = matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
        if reorders || (c.is_control() && c != '\n' && c != '\t') {
            safe += &format!("\\u{:04x}", c as u32);
        } else {
            safe.push(c);
        }
    }
    safe
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_from_the_cluster_cannot_control_the_terminal() {
        let spans = [Style::Bad.on("a\x1b[2J\rb\u{9b}\u{202e}\r\n\té")];
        assert_eq!(render(&spans, false), "a\\u001b[2J\\u000db\\u009b\\u202e\n\té");
        assert_eq!(render(&spans, true).matches('\x1b').count(), 2);
    }

    #[test]
    fn a_summary_has_one_line_and_short_digests() {
        let text = format!("Applied: main@sha1:{}\nmore", "0123456789".repeat(4));
        assert_eq!(
            [summarize(&text, 60), summarize(&text, 10)],
            ["Applied: main@sha1:0123456789", "Applied..."]
        );
    }

    #[test]
    fn sanitized_json_has_the_same_value() {
        let value = serde_json::json!("\u{7f}\u{9b}\u{202e}\x1b\r\n");
        assert_eq!(serde_json::from_str::<Value>(&sanitize(&value.to_string())).unwrap(), value);
    }
}
