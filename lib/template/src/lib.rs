//! Go's `text/template`, for templates that nobody has vetted, over data that is secret.
//!
//! `gotmpl` parses, and formats for `printf`. The evaluator is ours, since that crate's counts neither steps nor
//! bytes, knows no line numbers, and quotes values in its errors.
//!
//! Data is what Go makes of JSON: every number is a float64.

mod budget;
mod builtins;
mod call;
mod eval;
mod json;
mod printf;
mod sprig;
mod syntax;
mod value;

use serde_json::Value as Json;

use self::budget::Limits;
pub use self::json::Rendered;

/// Says where and why, in words of the template and never of the data. It has no full stop.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{place}: {cause}")]
pub struct Error {
    place: String,
    cause: String,
}

/// An [`Error`] whose place is still a line of the text that was parsed.
struct Fault {
    line: usize,
    cause: String,
}

impl From<Fault> for Error {
    fn from(Fault { line, cause }: Fault) -> Self {
        Self { place: format!("line {}", line.max(1)), cause }
    }
}

/// The error is a cause, to which the evaluator adds the line.
type Outcome<T> = Result<T, String>;

#[derive(Clone, Copy)]
struct Dialect {
    opener: &'static str,
    limits: Limits,
    has_sprig: bool,
    is_strict: bool,
    /// What an action prints lands inside a string of JSON.
    escapes_json: bool,
}

const SHARED: Dialect = Dialect {
    opener: "${{",
    limits: Limits::SHARED,
    has_sprig: false,
    is_strict: false,
    escapes_json: false,
};

/// With `${{ }}` and Go's built-in functions. A missing key prints `<no value>`.
pub fn render(text: &str, data: &Json) -> Result<String, Error> {
    Ok(eval::run(text, data, SHARED)?.text)
}

/// As [`render`], but a missing key is an error.
pub fn render_strict(text: &str, data: &Json) -> Result<String, Error> {
    Ok(eval::run(text, data, Dialect { is_strict: true, ..SHARED })?.text)
}

/// As [`render`], for all strings and keys of `document`, which share one budget. Errors call the document `name`.
pub fn render_json(name: &str, document: &Json, data: &Json) -> Result<Rendered, Error> {
    json::render(name, document, data, Dialect { escapes_json: true, ..SHARED })
}

/// For `main.tf.tpl`: with `{{ }}` and the common Sprig functions. It reads the environment and has wide limits, so
/// it is for a process that serves one tenant.
pub fn render_module(text: &str, data: &Json) -> Result<String, Error> {
    Ok(eval::run(text, data, Dialect { opener: "{{", limits: Limits::MODULE, has_sprig: true, ..SHARED })?
        .text)
}

#[cfg(test)]
mod tests;
