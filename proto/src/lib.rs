//! The runner's gRPC service, generated from `belay/runner/v1/runner.proto`, and what both ends share.

mod display;
pub mod lfs;
pub mod limits;
mod lock;
mod schema_cache;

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

/// The level of the oldest released runner.
const OLDEST_LEVEL: u32 = 2;

impl RunSpec {
    /// The lowest [`RunStatus::level`] of a runner that supports everything in this spec.
    pub fn level(&self) -> u32 {
        let expects_identity =
            matches!(&self.backend, Some(run_spec::Backend::Own(own)) if own.expected_identity.is_some());
        if self.push_state || expects_identity { 3 } else { OLDEST_LEVEL }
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
opaque_debug!(
    File,
    PlanReport,
    ReviewRequest,
    RunSpec,
    SchemaCache,
    OwnBackend,
    BackendSetting,
    HttpsCredentials,
    SshCredentials
);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_push_or_an_expected_identity_needs_a_runner_of_level_3() {
        let on = |expected_identity| RunSpec {
            backend: Some(run_spec::Backend::Own(OwnBackend { expected_identity, ..OwnBackend::default() })),
            ..RunSpec::default()
        };
        assert_eq!(RunSpec { inventory: true, plan_only: true, ..on(None) }.level(), 2);
        assert_eq!(RunSpec { push_state: true, ..on(None) }.level(), 3);
        assert_eq!(on(Some(StateIdentity::default())).level(), 3);
    }
}
