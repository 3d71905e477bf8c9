//! Interprets a probe of the lock, and decides whether that lock may be freed.
//!
//! The probe is `state rm -dry-run` of an address that does not exist. It takes the lock, reads the state and
//! releases the lock. It needs no variables and starts no provider.

use belay_proto::lock_status::State;
use belay_proto::{LockInfo, LockStatus};

use super::digest;
use crate::engine::lock::{self, NOT_ACQUIRED, NOT_RELEASED};
use crate::process::Exit;

/// The engine prints this only after it has taken the lock.
const NO_STATE: &str = "No state file was found";

pub struct ProbeResult {
    pub lock: LockStatus,
    /// False if the engine failed before it tried to take the lock. `force-unlock` would fail in the same place.
    pub reached_lock: bool,
}

/// `backend` is the type of the backend.
pub fn read(backend: &str, exit: Exit, errors: &str) -> ProbeResult {
    let reached = |lock| ProbeResult { lock, reached_lock: true };
    if let Some((_, detail)) = errors.split_once(NOT_ACQUIRED) {
        return reached(lock::status_on(backend, detail));
    }
    if errors.contains(NOT_RELEASED) {
        return reached(LockStatus::unknown(errors));
    }
    let lock = match exit {
        Exit::Code(0) => return reached(LockStatus::free()),
        Exit::Code(1) if errors.contains(NO_STATE) || digest::is_mismatch(errors) => {
            return reached(LockStatus::free());
        }
        // Some backends lock a state in order to create it, whatever the command.
        Exit::Code(1) if errors.contains(lock::INFO_HEADING) => lock::status_on(backend, errors),
        Exit::Code(_) if !errors.is_empty() => LockStatus::unknown(errors),
        _ => LockStatus::unknown(format!("the engine {exit}")),
    };
    ProbeResult { lock, reached_lock: false }
}

#[derive(Debug, PartialEq, Eq)]
pub enum LockOwner<'a> {
    Free,
    CrashedRun(&'a LockInfo),
    Other,
    Unknown,
}

/// What identifies a lock as a crashed run's.
#[derive(Clone, Copy, Default)]
pub struct CrashedRun<'a> {
    /// Under these names, nothing but that run and its recoveries has run an engine.
    pub hostnames: &'a [String],
    /// Empty if it is not known.
    pub lock_id: &'a str,
}

impl CrashedRun<'_> {
    pub fn holds(self, lock: &LockInfo) -> bool {
        // `Who` is user@host, and a user's name can hold an @ of its own.
        let is_its_host = self.hostnames.iter().any(|crashed| Some(crashed.as_str()) == lock.host());
        !lock.id.is_empty() && (lock.id == self.lock_id || is_its_host)
    }
}

pub fn classify<'a>(lock: &'a LockStatus, crashed: CrashedRun<'_>) -> LockOwner<'a> {
    match &lock.state {
        Some(State::Free(_)) => LockOwner::Free,
        Some(State::HeldByAnother(holder)) if crashed.holds(holder) => LockOwner::CrashedRun(holder),
        Some(State::HeldByAnother(_)) => LockOwner::Other,
        Some(State::HeldByThisRun(_) | State::Unknown(_)) | None => LockOwner::Unknown,
    }
}

pub fn still_held(holder: &LockInfo, unlock_errors: &str) -> String {
    let place = if holder.path.is_empty() { String::new() } else { format!(" at {}", holder.path) };
    let message = format!(
        "The engine could not free the crashed run's state lock{place}, {holder}. That run cannot act any more, so \
         remove the lock with the backend's own tools.\n\n{unlock_errors}"
    );
    message.trim_end().to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn held_by(who: &str) -> LockStatus {
        LockStatus::held_by_another(LockInfo { id: "1".into(), who: who.into(), ..LockInfo::default() })
    }

    #[test]
    fn only_the_exact_name_of_a_crashed_host_marks_a_lock_as_the_crashed_runs() {
        let crashed = CrashedRun { hostnames: &["pod-1".to_owned(), String::new()], lock_id: "" };
        for who in ["runner@pod-1", "@pod-1", "me@example.com@pod-1"] {
            assert!(matches!(classify(&held_by(who), crashed), LockOwner::CrashedRun(_)), "{who}");
        }
        for who in ["", "pod-1", "me@", "me@pod-10", "me@my-pod-1", "pod-1@laptop", "me@pod-1@laptop"] {
            assert_eq!(classify(&held_by(who), crashed), LockOwner::Other, "{who}");
        }
    }

    #[test]
    fn a_probe_that_did_not_take_and_release_the_lock_never_reads_as_free() {
        for (exit, errors) in [
            (Exit::Code(0), "Error: Error releasing the state lock\n\nError message: 500"),
            (Exit::Code(1), "Error: Error acquiring the state lock\n\nError message: invalid auth"),
            (Exit::Code(1), "Error: Backend initialization required"),
            (Exit::Code(1), ""),
            (Exit::Signal(nix::sys::signal::Signal::SIGKILL), NO_STATE),
        ] {
            assert_eq!(
                classify(&read("http", exit, errors).lock, CrashedRun::default()),
                LockOwner::Unknown,
                "{errors}"
            );
        }
    }

    #[test]
    fn a_lock_taken_to_create_the_state_names_its_holder_but_cannot_be_freed() {
        let errors = "Failed to load state: writing \"gs://b/default.tflock\" failed: googleapi: Error 412\n\
                      Lock Info:\n  ID:        17\n  Path:      gs://b/default.tflock\n  Who:       me@pod-1\n";
        let probed = read("gcs", Exit::Code(1), errors);
        assert!(!probed.reached_lock);
        let holder = probed.lock.other_holder().unwrap();
        assert!(still_held(holder, "").contains("at gs://b/default.tflock, held by me@pod-1, lock id 17"));
    }
}
