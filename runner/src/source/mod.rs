//! The user's code on disk: unpacked, inspected, and joined by the files that Belay generates.

pub mod archive;
pub mod module;
pub mod template;
