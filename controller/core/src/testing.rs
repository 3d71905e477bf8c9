//! Plain values for unit tests.

use belay_api::Trigger;
use jiff::Timestamp;
use proptest::test_runner::{Config, RngSeed};
use serde_json::{Value, json};

use belay_core::model::StateRevision;
use belay_core::model::{
    BlobRef, InputKind, Inputs, KnownState, Location, NamespacedName, Outcome, Run, RunKind, RunResult,
    Stage, Version,
};
use belay_core::object::dependencies::{DependencyGraph, DependencyInfo};
use belay_core::object::idle::InputsSummary;
use belay_core::spec::DesiredSpec;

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

/// A state with resources, at [`location`].
pub fn known(lineage: &str, serial: u64) -> KnownState {
    let version = Version { lineage: lineage.into(), serial };
    KnownState { identity: location().identity(), version, is_empty: false, backend: None }
}

pub fn blob() -> BlobRef {
    BlobRef { group: "group".into(), sha256: "sum".into(), chunks: 1, inline: None }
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

pub fn desired() -> DesiredSpec {
    DesiredSpec::of(&object(json!({})))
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
        non_sensitive: String::new(),
        references: Default::default(),
        destroy: false,
        pod: None,
    };
    Run {
        id: "id".into(),
        name: "app-1".into(),
        kind: RunKind::Apply,
        trigger: Trigger::Created,
        generation: 1,
        requested_at: None,
        created_at: at(0),
        inputs,
        lock_id: "id".into(),
        pod_spec_hash: None,
        warm: None,
        backend: None,
        approval_reasons: Vec::new(),
        spec_checksum: None,
        checks_release: false,
        image: None,
        pinned_image: None,
        engine: None,
        plan: (stage == Stage::Applying).then(blob),
        stage,
        base_state: None,
        changes: None,
        report: None,
        takeover_mark: None,
        is_behind_runner: false,
        engine_lock_id: None,
        takes_no_lock: false,
        stop_reason: None,
        pod_source: Default::default(),
        observed: Default::default(),
        readable: None,
        saved_plan: None,
        folders: Vec::new(),
        file_use: None,
        cause: None,
    }
}

pub fn ended(result: RunResult) -> Run {
    run(Stage::Ended(Outcome {
        at: at(0),
        result,
        needs_recovery: false,
        applied: false,
        errored_state: None,
        left_changes: false,
    }))
}

/// Live inputs that are the same as those of [`run`].
pub fn live() -> InputsSummary {
    let Inputs { fingerprint, revision, state_identity, location, .. } = run(Stage::Launching).inputs;
    InputsSummary {
        fingerprint,
        config_hash: "config".into(),
        checksums: [(InputKind::Variables, "variables".into())].into(),
        revision,
        state_identity,
        location,
        missing_optional: Default::default(),
        ..InputsSummary::default()
    }
}

pub fn name(name: &str) -> NamespacedName {
    NamespacedName { namespace: "team".into(), name: name.into() }
}

/// The graph of the first object in `edges`. Each entry is an object and its dependencies.
pub fn dependency_graph(edges: &[(&str, &[&str])], info: impl Fn(&str) -> DependencyInfo) -> DependencyGraph {
    let look_up = |wanted: &NamespacedName| {
        let (own, targets) = edges.iter().find(|(own, _)| *own == wanted.name)?;
        Some(DependencyInfo { depends_on: targets.iter().copied().map(name).collect(), ..info(own) })
    };
    DependencyGraph::explore(name(edges[0].0), look_up(&name(edges[0].0)).unwrap(), look_up)
}

pub fn revision(namespace_uid: &str, lineage: &str, serial: u64) -> StateRevision {
    StateRevision {
        version: Version { lineage: lineage.into(), serial },
        sha256: format!("{namespace_uid}-{lineage}{serial}"),
        blob: blob(),
        lock_id: String::new(),
        at: at(0),
        namespace_uid: Some(namespace_uid.into()),
        is_empty: false,
        retained_until: None,
    }
}
