//! Plain values for unit tests.

pub mod api_server;

use belay_api::Trigger;
use jiff::Timestamp;
use proptest::test_runner::{Config, RngSeed};
use serde_json::{Value, json};

use crate::decide::Wishes;
use crate::decide::between_runs::Live;
use crate::decide::dependencies::{Name, Neighbourhood, Node};
use crate::state::{Location, Version};
use crate::store::record::{Inputs, KnownState, Outcome, Purpose, Run, Stage, Verdict};
use crate::store::vault::BlobRef;

pub fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

pub fn at(seconds: i64) -> Timestamp {
    Timestamp::from_second(1_800_000_000 + seconds).unwrap()
}

pub fn location() -> Location {
    Location {
        namespace: "team".into(),
        workspace: "default".into(),
        suffix: "app".into(),
        labels: Default::default(),
    }
}

/// With resources, at [`location`].
pub fn known(lineage: &str, serial: u64) -> KnownState {
    let version = Version { lineage: lineage.into(), serial };
    KnownState { identity: location().identity(), version, is_empty: false, backend: None }
}

pub fn blob() -> BlobRef {
    BlobRef { group: "group".into(), sha256: "sum".into(), chunks: 1 }
}

/// An object of generation 1, with `more` added to a spec that is valid.
pub fn object(more: Value) -> belay_api::Terraform {
    let mut spec = json!({"interval": "10m", "approvePlan": "auto", "module": {"files": {"main.tf": ""}}});
    spec.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    serde_json::from_value(
        json!({"metadata": {"namespace": "team", "name": "app", "generation": 1}, "spec": spec}),
    )
    .unwrap()
}

pub fn wishes() -> Wishes {
    Wishes::of(&object(json!({})))
}

pub fn run(stage: Stage) -> Run {
    let inputs = Inputs {
        fingerprint: "inputs".into(),
        revision: "main@sha1:1".into(),
        code_digest: "code".into(),
        state_identity: location().identity(),
        location: Some(location()),
        source: blob(),
        bundle: blob(),
        references: Default::default(),
        destroy: false,
        pod: None,
    };
    Run {
        id: "id".into(),
        name: "app-1".into(),
        purpose: Purpose::Apply,
        trigger: Trigger::Created,
        generation: 1,
        requested_at: None,
        created_at: at(0),
        inputs,
        lock_id: "id".into(),
        recipe: None,
        warm: None,
        backend: None,
        plan: (stage == Stage::Applying).then(blob),
        stage,
        base_state: None,
        changes: None,
        takeover_mark: None,
        halt: None,
        placement: Default::default(),
        saw: Default::default(),
        readable: None,
        parked: None,
        folders: Vec::new(),
    }
}

pub fn ended(verdict: Verdict) -> Run {
    run(Stage::Ended(Outcome {
        at: at(0),
        verdict,
        needs_recovery: false,
        applied: false,
        errored_state: None,
        left_changes: false,
    }))
}

/// The same as those of [`run`].
pub fn live() -> Live {
    let Inputs { fingerprint, revision, state_identity, location, .. } = run(Stage::Launching).inputs;
    Live {
        fingerprint,
        setting: "setting".into(),
        revision,
        state_identity,
        location,
        missing_optional: Default::default(),
        formerly_empty_keys: Vec::new(),
    }
}

pub fn name(name: &str) -> Name {
    Name { namespace: "team".into(), name: name.into() }
}

/// Around the first of some objects, each given with what it depends on.
pub fn neighbourhood(edges: &[(&str, &[&str])], node: impl Fn(&str) -> Node) -> Neighbourhood {
    let look_up = |wanted: &Name| {
        let (own, targets) = edges.iter().find(|(own, _)| *own == wanted.name)?;
        Some(Node { depends_on: targets.iter().copied().map(name).collect(), ..node(own) })
    };
    Neighbourhood::explore(name(edges[0].0), look_up(&name(edges[0].0)).unwrap(), look_up)
}
