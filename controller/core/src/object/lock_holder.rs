//! Whether the holder of a lock is still running, as far as the cluster shows.

use belay_api::request::{HeldLock, Liveness};
use jiff::{SignedDuration, Timestamp};

use crate::model::{LockInfo, Record};

/// Allows for clock skew between the holder's node and the API server.
const MAX_CLOCK_SKEW: SignedDuration = SignedDuration::from_mins(1);

/// The pod, in the object's namespace, that has the name of the holder's host.
#[derive(Clone, Debug)]
pub struct HolderPod {
    pub created_at: Option<Timestamp>,
    pub has_ended: bool,
}

pub fn describe(lock: &LockInfo, record: &Record, pod: Option<&HolderPod>) -> HeldLock {
    let (holder, evidence) = classify_holder(lock, record, pod);
    let LockInfo { id, who, operation, created, .. } = lock.clone();
    HeldLock { id, who, operation, since: created, holder, evidence, needs_run: false }
}

fn classify_holder(lock: &LockInfo, record: &Record, pod: Option<&HolderPod>) -> (Liveness, String) {
    if let Some(run) = record.current.as_ref().filter(|run| run.lock_id == lock.id) {
        return (
            Liveness::OwnRun,
            format!(
                "Run {} holds it, and releases it when the run ends. `belay cancel` stops the run.",
                run.name
            ),
        );
    }
    if let Some(recovery) =
        record.pending_recovery.as_ref().filter(|recovery| recovery.crashed_run.lock_id == lock.id)
    {
        let why = "crashed, and the state lacks its changes. Its recovery releases the lock.";
        return (Liveness::OwnRun, format!("Run {} {why}", recovery.crashed_run.name));
    }
    let Some(host) = lock.host() else { return (Liveness::Unknown, "The lock names no host.".to_owned()) };
    let Some(pod) = pod else {
        let evidence =
            format!("No pod here is named {host}. It may be a laptop, a CI job, or a pod on a lost node.");
        return (Liveness::Unknown, evidence);
    };
    let times = lock.created.parse::<Timestamp>().ok().zip(pod.created_at);
    // tofu-controller gives each pod of an object the same name.
    if times.is_some_and(|(locked, created)| created.duration_since(locked) > MAX_CLOCK_SKEW) {
        return (
            Liveness::Unknown,
            format!("The pod {host} is younger than the lock, so an earlier one took it."),
        );
    }
    if pod.has_ended {
        (Liveness::Dead, format!("The pod {host} has ended."))
    } else {
        (Liveness::Alive, format!("The pod {host} is running."))
    }
}

pub fn may_break(lock: &HeldLock, force: bool) -> Result<(), String> {
    match lock.holder {
        Liveness::OwnRun => Err(format!("The lock is not freed. {}", lock.evidence)),
        Liveness::Alive if !force => {
            Err(format!("The lock is not freed. {} Stop it, or use --force.", lock.evidence))
        }
        _ => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Stage;
    use crate::testing::{at, run};

    fn lock(id: &str) -> LockInfo {
        LockInfo { id: id.into(), who: "me@host".into(), created: at(0).to_string(), ..LockInfo::default() }
    }

    #[test]
    fn only_a_pod_that_is_older_than_the_lock_is_evidence_of_its_holder() {
        let liveness = |pod: Option<(i64, bool)>| {
            let pod = pod.map(|(second, has_ended)| HolderPod { created_at: Some(at(second)), has_ended });
            describe(&lock("theirs"), &Record::default(), pod.as_ref()).holder
        };
        assert_eq!(
            [None, Some((-5, false)), Some((-5, true)), Some((600, false))].map(liveness),
            [Liveness::Unknown, Liveness::Alive, Liveness::Dead, Liveness::Unknown]
        );
    }

    #[test]
    fn force_breaks_a_live_holders_lock_but_never_that_of_the_objects_own_run() {
        let record = Record { current: Some(run(Stage::Applying)), ..Record::default() };
        let alive = HolderPod { created_at: None, has_ended: false };
        let breaks = |id, force| may_break(&describe(&lock(id), &record, Some(&alive)), force).is_ok();
        assert_eq!(
            [breaks("theirs", false), breaks("theirs", true), breaks("id", true)],
            [false, true, false]
        );
    }
}
