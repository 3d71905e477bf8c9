//! Masks known secrets in text, in the forms that Terraform's functions give them.
//!
//! The `forms` of a secret are the texts to search for. The `encodings` that can nest are undone in the searched text
//! instead.

mod decoders;
mod encodings;
pub mod escape;
mod forms;
mod redactor;
mod settings;

pub use self::redactor::Redactor;
pub use self::settings::is_known_setting;

pub const MASK: &str = "(redacted)";

/// Masking shorter values, such as `1` or `yes`, would garble the log and show where they occur.
const MIN_SECRET_BYTES: usize = 4;

/// Redacts one text. If the secrets are too many to search for, nothing of the text is shown.
pub fn redact(text: &str, secrets: &[String]) -> String {
    Redactor::new(secrets).map_or_else(|_| MASK.to_owned(), |redactor| redactor.apply(text))
}
