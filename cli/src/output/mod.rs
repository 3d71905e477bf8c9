//! All that is printed goes through here, where text from the cluster loses its power over the terminal.
//!
//! Results go to standard output, and talk about them to standard error.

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
pub enum Tone {
    Plain = 0,
    Strong = 1,
    Faint = 2,
    Bad = 31,
    Good = 32,
    Warn = 33,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Span {
    tone: Tone,
    text: String,
}

impl Tone {
    pub fn on(self, text: impl AsRef<str>) -> Span {
        Span { tone: self, text: harmless(text.as_ref()) }
    }
}

impl<T: AsRef<str>> From<T> for Span {
    fn from(text: T) -> Self {
        Tone::Plain.on(text)
    }
}

/// Prints a line of the result.
macro_rules! say {
    ($($span:expr),* $(,)?) => { $crate::output::to_stdout(&[$($crate::output::Span::from($span)),*]) };
}

/// Prints a line for the person at the terminal. Nothing depends on whether that works.
macro_rules! tell {
    ($($span:expr),* $(,)?) => { $crate::output::to_stderr(&[$($crate::output::Span::from($span)),*], "\n") };
}

pub(crate) use {say, tell};

pub fn to_stdout(spans: &[Span]) -> Result<()> {
    raw(format!("{}\n", render(spans, has_colour(&io::stdout()))).as_bytes())
}

pub fn to_stderr(spans: &[Span], end: &str) {
    bar::hide();
    let _ = write!(io::stderr(), "{}{end}", render(spans, has_colour(&io::stderr())));
}

/// For bytes that must arrive as they are. They are the caller's to keep from a terminal.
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
    say!(text.trim_end_matches('\n'))
}

/// Fails unless the user agrees. Where nobody can be asked, `--yes` is the only way on.
pub async fn confirm(question: &str, is_agreed: bool) -> Result<()> {
    if is_agreed {
        return Ok(());
    }
    if !io::stdin().is_terminal() {
        return Err(Exit::Usage
            .because(format!("nobody is at a terminal to be asked {question:?}. Add --yes to agree.")));
    }
    to_stderr(&[Tone::Strong.on(question), " [y/N] ".into()], "");
    let read = tokio::task::spawn_blocking(|| io::stdin().lines().next().transpose());
    if !["y", "yes"].contains(&read.await??.unwrap_or_default().trim().to_lowercase().as_str()) {
        bail!("nothing was changed, as you did not agree");
    }
    Ok(())
}

pub fn age(since: Option<Timestamp>) -> String {
    since.map(|since| brief_duration(Timestamp::now().duration_since(since).as_secs())).unwrap_or_default()
}

/// The first line, with each digest shortened, and cut to fit a table.
pub fn gist(text: &str, width: usize) -> String {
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
    let paint = |Span { tone, text }: &Span| match in_colour && *tone != Tone::Plain {
        true => format!("\x1b[{}m{text}\x1b[0m", *tone as u8),
        false => text.clone(),
    };
    spans.iter().map(paint).collect()
}

/// Spells out control characters, and those that reorder text. The spelling is JSON's, so JSON keeps its meaning.
fn harmless(text: &str) -> String {
    let mut safe = String::with_capacity(text.len());
    for c in text.replace("\r\n", "\n").chars() {
        let reorders = matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
        match reorders || (c.is_control() && c != '\n' && c != '\t') {
            true => safe += &format!("\\u{:04x}", c as u32),
            false => safe.push(c),
        }
    }
    safe
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_from_the_cluster_cannot_steer_the_terminal() {
        let spans = [Tone::Bad.on("a\x1b[2J\rb\u{9b}\u{202e}\r\n\té")];
        assert_eq!(render(&spans, false), "a\\u001b[2J\\u000db\\u009b\\u202e\n\té");
        assert_eq!(render(&spans, true).matches('\x1b').count(), 2);
    }

    #[test]
    fn a_gist_has_one_line_and_short_digests() {
        let text = format!("Applied: main@sha1:{}\nmore", "0123456789".repeat(4));
        assert_eq!([gist(&text, 60), gist(&text, 10)], ["Applied: main@sha1:0123456789", "Applied..."]);
    }

    #[test]
    fn json_means_the_same_afterwards() {
        let value = serde_json::json!("\u{7f}\u{9b}\u{202e}\x1b\r\n");
        assert_eq!(serde_json::from_str::<Value>(&harmless(&value.to_string())).unwrap(), value);
    }
}
