//! The runner's gRPC service, generated from `belay/runner/v1/runner.proto`, and what both ends share.

mod display;
pub mod limits;
mod lock;

pub mod transfer;

use std::path::{Component, Path, PathBuf};
use std::time::Duration;

pub use generated::*;

#[allow(clippy::all, clippy::restriction, reason = "generated code")]
mod generated {
    tonic::include_proto!("belay.runner.v1");
}

/// The port on which a runner listens.
pub const PORT: u16 = 30000;

/// The files that a runner expects in its TLS directory.
pub mod tls_files {
    pub const CERTIFICATE: &str = "tls.crt";
    pub const KEY: &str = "tls.key";
    pub const AUTHORITY: &str = "ca.crt";
}

/// This release's [`RunStatus::level`].
pub const LEVEL: u32 = 3;

impl RunSpec {
    /// The lowest [`RunStatus::level`] of a runner that supports everything in this spec.
    pub fn level(&self) -> u32 {
        let expects_identity =
            matches!(&self.backend, Some(run_spec::Backend::Own(own)) if own.expected_identity.is_some());
        if self.push_state || expects_identity {
            return 3;
        }
        if self.review != 0 || self.inventory || self.confirm_saved || !self.hold_file.is_empty() {
            return 2;
        }
        let has_options = self.plan_only || self.parallelism > 0 || self.lock_timeout_millis > 0;
        let has_lists = !(self.targets.is_empty() && self.var_files.is_empty() && self.files.is_empty());
        (has_options
            || has_lists
            || self.portable_plan
            || self.apply_saved
            || self.readable != 0
            || self.git_credentials.is_some())
        .into()
    }
}

impl StateVersion {
    pub fn descends_from(&self, earlier: &Self) -> bool {
        self.lineage == earlier.lineage && self.serial >= earlier.serial
    }
}

/// For the fields that end in `_millis`.
pub fn millis(duration: Duration) -> u64 {
    duration.as_millis().try_into().unwrap_or(u64::MAX)
}

/// Resolves `path` as if the source were the whole file system, so `..` and a leading `/` stay inside it.
pub fn clamp(path: impl AsRef<Path>) -> PathBuf {
    let mut clamped = PathBuf::new();
    for part in path.as_ref().components() {
        match part {
            Component::Normal(name) => clamped.push(name),
            Component::ParentDir => _ = clamped.pop(),
            _ => {}
        }
    }
    clamped
}

/// Truncates a message, and marks the truncation.
pub fn shorten(mut text: String, max_bytes: usize) -> String {
    if text.len() > max_bytes {
        text.truncate(text.floor_char_boundary(max_bytes));
        text.push_str("...");
    }
    text
}

macro_rules! opaque_debug {
    ($($message:ident),*) => {$(
        impl std::fmt::Debug for $message {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.debug_struct(stringify!($message)).finish_non_exhaustive()
            }
        }
    )*};
}
opaque_debug!(File, ReviewRequest, RunSpec, OwnBackend, BackendSetting, HttpsCredentials, SshCredentials);
