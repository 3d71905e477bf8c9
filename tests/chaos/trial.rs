//! One kill of one run.

use std::time::{Duration, Instant};

use belay_tests::api::{self, merged, name_of, text};
use belay_tests::faults::SpareNode;
use belay_tests::moto::{Locking, Moto};
use belay_tests::{Engine, TestNamespace, faults, until};
use kube::api::DeleteParams;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

const WAVES: usize = 5;
const FILES_PER_WAVE: usize = 4;

#[derive(Clone, Copy, Debug)]
pub enum Fault {
    DeletePod,
    ForceDeletePod,
    KillContainer,
    KillEngine,
    KillProvider,
    KillNode,
}

#[derive(Debug)]
pub struct Trial {
    pub fault: Fault,
    pub engine: Engine,
    /// Absent for managed state.
    locking: Option<Locking>,
    /// The kill comes `delay` after the lock is taken and this many files exist.
    files_before_kill: usize,
    delay: Duration,
}

#[derive(Debug, Default)]
pub struct TrialResult {
    /// Resources that exist twice.
    pub duplicates: usize,
    /// Duplicates that Belay did not report as uncertain changes.
    pub forgotten: usize,
    pub uncertain: usize,
    pub stale_lock: bool,
    pub seconds_to_free_lock: Option<f64>,
    pub seconds_to_ready: Option<f64>,
}

impl TrialResult {
    pub fn broken_promise(&self, fault: Fault) -> Option<&'static str> {
        let is_graceful = matches!(fault, Fault::DeletePod);
        let promises = [
            (self.forgotten > 0, "a change was forgotten"),
            (self.stale_lock, "a lock was left stale"),
            (is_graceful && self.uncertain > 0, "a graceful stop left a change uncertain"),
        ];
        promises.into_iter().find_map(|(is_broken, promise)| is_broken.then_some(promise))
    }
}

/// Waves of files with pauses between. Each attempt to create a file gives it a new name, so duplicates are visible.
pub fn module() -> String {
    let wave = |wave: usize| {
        let after = wave.checked_sub(1).map(|before| format!("local_file.wave{before}")).unwrap_or_default();
        format!(
            r#"
resource "time_sleep" "pause{wave}" {{
  create_duration = "300ms"
  depends_on      = [{after}]
}}
resource "local_file" "wave{wave}" {{
  count      = {FILES_PER_WAVE}
  filename   = "/fake-cloud/wave{wave}[${{count.index}}]-${{uuid()}}"
  content    = ""
  depends_on = [time_sleep.pause{wave}]
  lifecycle {{ ignore_changes = [filename] }}
}}"#
        )
    };
    (0..WAVES).map(wave).collect()
}

/// Counts the files against the addresses that were named as uncertain.
pub fn count(ns: &TestNamespace, uncertain: &[String]) -> TrialResult {
    let files = ns.fake_cloud.resources();
    let extra: Vec<_> = files
        .windows(2)
        .filter(|pair| pair[0] == pair[1])
        .map(|pair| format!("local_file.{}", pair[0]))
        .collect();
    assert_eq!(files.len() - extra.len(), WAVES * FILES_PER_WAVE, "resources are missing");
    // A change is listed once, so it accounts for one duplicate.
    let forgotten = extra.chunk_by(|one, other| one == other).map(|copies| {
        let named = uncertain.iter().filter(|named| copies.iter().any(|address| named.contains(address)));
        copies.len().saturating_sub(named.count())
    });
    let forgotten = forgotten.sum();
    TrialResult { duplicates: extra.len(), forgotten, uncertain: uncertain.len(), ..TrialResult::default() }
}

impl Trial {
    pub fn new(seed: u64, number: u64) -> Self {
        use Fault::*;
        let random = Sha256::digest(format!("{seed}/{number}")).map(usize::from);
        Self {
            fault: [DeletePod, ForceDeletePod, KillContainer, KillEngine, KillProvider][random[0] % 5],
            engine: Engine::BOTH[random[1] % 2],
            locking: [None, None, Some(Locking::DynamoDb), Some(Locking::LockFile)][random[2] % 4],
            files_before_kill: random[3] % ((WAVES - 2) * FILES_PER_WAVE),
            delay: Duration::from_millis(2 * random[4] as u64),
        }
    }

    /// A trial that kills the spare node. There is only one, so these trials run one at a time.
    pub fn on_a_node(seed: u64, number: u64) -> Self {
        Self { fault: Fault::KillNode, ..Self::new(seed, number) }
    }

    pub async fn wait_for_kill_point(&self, ns: &TestNamespace) {
        until("the moment of the kill", async || {
            (ns.fake_cloud.files().len() >= self.files_before_kill).then_some(())
        })
        .await;
        tokio::time::sleep(self.delay).await;
    }

    /// Returns `None` if the fault came too late to disturb the run, and no promise is broken.
    pub async fn with_belay(&self, moto: &Moto) -> Option<TrialResult> {
        let ns = TestNamespace::new().await;
        let backend = match self.locking {
            Some(locking) => moto.backend_for(&ns, &ns.name, locking).await,
            None => json!({}),
        };
        let lock = async || match self.locking {
            Some(_) => moto.lock(&ns.name).await,
            None => ns.lock_holder("app").await,
        };
        let node = match self.fault {
            Fault::KillNode => Some(SpareNode::take(&ns).await),
            _ => None,
        };
        let affinity = node.as_ref().map_or(json!({}), SpareNode::preference);
        let spec = merged(merged(backend, affinity), json!({"retryInterval": "1s"}));
        ns.create("app", self.engine, &module(), spec).await;
        until("the lock to be taken", lock).await;
        let pod = ns.pod("app").await;
        self.wait_for_kill_point(&ns).await;
        self.inject(&ns, &pod, node.as_ref()).await;
        let killed_at = Instant::now();
        let held = lock().await;
        until("the lock to be free", async || (held.is_none() || lock().await != held).then_some(())).await;
        let seconds_to_free_lock = Some(killed_at.elapsed().as_secs_f64());

        let status = ns.ready("app").await;
        let seconds_to_ready = Some(killed_at.elapsed().as_secs_f64());
        let uncertain: Vec<_> =
            status["uncertain"].as_array().into_iter().flatten().map(|it| text(&it["address"])).collect();
        let result = TrialResult {
            stale_lock: lock().await.is_some(),
            seconds_to_free_lock,
            seconds_to_ready,
            ..count(&ns, &uncertain)
        };
        eprintln!("{self:?}: {result:?}");
        if let Some(node) = node {
            node.inject("power-on").await;
        }
        (status["lastRun"] != name_of(&pod) || result.broken_promise(self.fault).is_some()).then_some(result)
    }

    async fn inject(&self, ns: &TestNamespace, pod: &Value, node: Option<&SpareNode>) {
        let delete = async |params| ns.api.try_delete(api::POD, &name_of(pod), params).await;
        match self.fault {
            Fault::DeletePod => drop(delete(DeleteParams::default()).await),
            Fault::ForceDeletePod => drop(delete(DeleteParams::default().grace_period(0)).await),
            Fault::KillContainer => drop(faults::try_kill_container(pod).await),
            Fault::KillNode => {
                assert_eq!(pod["spec"]["nodeName"], faults::SPARE_NODE);
                node.unwrap().inject("power-off").await;
            }
            Fault::KillEngine => {
                drop(faults::exec(ns, pod, &format!("kill -KILL $(pidof {})", self.engine.name())).await)
            }
            Fault::KillProvider => {
                let providers = "for p in /proc/[0-9]*; do readlink $p/exe | grep -q terraform-provider- && kill -KILL ${p#/proc/}; done";
                faults::exec(ns, pod, providers).await;
            }
        }
    }
}
