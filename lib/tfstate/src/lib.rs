//! The one reader of a Terraform or OpenTofu state file. It does no I/O.
//!
//! - [`Header`] reads the lineage and the serial, and uses little memory.
//! - [`StateFile`] is a read-only view of the resources and outputs, which borrows their values from the text.
//! - [`State`] can be changed and written back without loss.
//!
//! A state holds secrets, so no error quotes its content.

mod address;
mod editable;
mod header;
mod object;
mod outputs;
mod view;

use serde::de::IgnoredAny;

pub use self::address::{Address, Key};
pub use self::editable::{Fields, State};
pub use self::header::Header;
pub use self::object::Object;
pub use self::outputs::outputs_json;
pub use self::view::{Instance, Output, Resource, StateFile};

/// The `version` field of the only state format that current engines write.
const FORMAT: u64 = 4;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("it is not a state file (line {line}, column {column})")]
    Syntax { line: usize, column: usize },
    #[error("it is not of format {FORMAT}")]
    UnknownFormat,
    #[error("its resources are malformed")]
    MalformedResources,
    #[error("the addresses of its objects add up to more than the limit of 256 MiB")]
    AddressesTooLong,
}

impl From<serde_json::Error> for Error {
    /// Keeps only the position, because the parser's message can quote a value.
    fn from(error: serde_json::Error) -> Self {
        Self::Syntax { line: error.line(), column: error.column() }
    }
}

/// A state with no resources and no outputs.
pub fn empty(lineage: &str, serial: u64) -> String {
    serde_json::json!({ "version": FORMAT, "serial": serial, "lineage": lineage, "outputs": {}, "resources": [] })
        .to_string()
}

/// False for a partly written file. The engines rewrite a local state in place, so a kill can leave one.
pub fn is_complete(content: &[u8]) -> bool {
    serde_json::from_slice::<IgnoredAny>(content).is_ok()
}

/// Removes the byte-order mark that some editors and shells add. The engines refuse a state that has one.
pub fn without_bom(content: &[u8]) -> &[u8] {
    content.strip_prefix("\u{feff}".as_bytes()).unwrap_or(content)
}
