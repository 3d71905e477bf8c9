//! Go's `text/template`, for untrusted templates over secret data.
//!
//! `gotmpl` parses the template and formats for `printf`. This crate has its own evaluator, because that crate's
//! limits neither steps nor bytes, knows no line numbers, and quotes values in its errors.
//!
//! Data has the types that Go gives to JSON: every number is a float64.

mod budget;
mod builtins;
mod call;
mod eval;
mod json;
mod patterns;
mod printf;
mod sprig;
mod syntax;
mod value;

use serde_json::Value as Json;

use self::budget::Limits;
pub use self::json::Rendered;

/// Says where and why rendering failed. It quotes the template but never the data, and has no full stop.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{place}: {cause}")]
pub struct Error {
    place: String,
    cause: String,
}

/// An [`Error`] whose location is still a line number in the parsed text.
struct LineError {
    line: usize,
    cause: String,
}

impl From<LineError> for Error {
    fn from(LineError { line, cause }: LineError) -> Self {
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
    /// True if a missing value may be tested, but not turned into text.
    needs_values: bool,
    /// True if an action's output goes inside a JSON string.
    escapes_json: bool,
}

const SHARED: Dialect = Dialect {
    opener: "${{",
    limits: Limits::SHARED,
    has_sprig: false,
    is_strict: false,
    needs_values: false,
    escapes_json: false,
};

const MODULE: Dialect = Dialect { opener: "{{", limits: Limits::MODULE, has_sprig: true, ..SHARED };

/// With `${{ }}` and Go's built-in functions. A missing key prints `<no value>`.
pub fn render(text: &str, data: &Json) -> Result<String, Error> {
    Ok(eval::run(text, data, SHARED)?.text)
}

/// As [`render`], but a missing key is an error.
pub fn render_strict(text: &str, data: &Json) -> Result<String, Error> {
    Ok(eval::run(text, data, Dialect { is_strict: true, ..SHARED })?.text)
}

/// As [`render`], for all strings and keys of `document`, which share one budget. Errors call the document `name`.
/// Printing a missing key is an error, because the result is applied.
pub fn render_json(name: &str, document: &Json, data: &Json) -> Result<Rendered, Error> {
    json::render(name, document, data, Dialect { escapes_json: true, needs_values: true, ..SHARED })
}

/// For `main.tf.tpl`: with `{{ }}` and the common Sprig functions. It reads the environment and has wide limits, so
/// it is for a process that serves one tenant.
pub fn render_module(text: &str, data: &Json) -> Result<String, Error> {
    Ok(eval::run(text, data, MODULE)?.text)
}

/// As [`render_module`], but printing a missing key is an error.
pub fn render_module_with_all_values(text: &str, data: &Json) -> Result<String, Error> {
    Ok(eval::run(text, data, Dialect { needs_values: true, ..MODULE })?.text)
}

#[cfg(test)]
mod tests;
