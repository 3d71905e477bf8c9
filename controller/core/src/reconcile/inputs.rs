//! The live inputs and the dependencies of an object.

use belay_api::TerraformSpec;

use crate::model::naming::{sha256_hex, short_checksum};
use crate::model::{InputKind, Inputs, NamespacedName, Version};
use crate::object::dependencies::{DependencyGraph, DependencyInfo};
use crate::object::idle::InputsSummary;
use crate::object::upgrade;
use crate::protocol::{DependencyState, Flow, Freshness, Observed, Query, Settings, catch};
use crate::{Effect, SafetyRule};

/// The inputs as the spec and the states of its dependencies make them.
pub fn summary(observed: &Observed, freshness: Freshness) -> Flow<InputsSummary> {
    let inputs = observed.read_with::<InputsSummary>(Query::Inputs, freshness)?.clone();
    let graph = graph(observed, false)?;
    poll_lagging_objects(observed, &graph, &inputs.revision)?;
    with_dependencies(observed, inputs, &graph, freshness)
}

/// As in [`upgrade::as_released`].
pub fn as_released(observed: &Observed, planned: &Inputs) -> Flow<InputsSummary> {
    let inputs = observed.read::<InputsSummary>(Query::Inputs)?.clone();
    with_dependencies(
        observed,
        upgrade::as_released(inputs, planned),
        &graph(observed, false)?,
        Freshness::Cached,
    )
}

fn with_dependencies(
    observed: &Observed,
    inputs: InputsSummary,
    graph: &DependencyGraph,
    freshness: Freshness,
) -> Flow<InputsSummary> {
    let existing = graph.dependencies().filter_map(|(name, dependency)| Some((name, dependency?)));
    let mut states = states_of(observed, existing, freshness)?.iter();
    let versions =
        graph.dependencies().map(|(_, dependency)| dependency.and_then(|_| states.next()?.version.as_ref()));
    Ok(complete(inputs, versions, &observed.object.spec, &observed.settings))
}

/// Adds what the shell leaves out. `states` are those of the dependencies, in the order of the spec.
pub fn complete<'a>(
    mut inputs: InputsSummary,
    states: impl Iterator<Item = Option<&'a Version>>,
    spec: &TerraformSpec,
    settings: &Settings,
) -> InputsSummary {
    // A module can read the state of a dependency by other ways than its outputs, so that state is an input.
    let mut versions = Vec::new();
    for version in states {
        let version = version.map(Version::to_string).unwrap_or_default();
        for checksum in [&mut inputs.fingerprint, &mut inputs.config_hash] {
            *checksum = sha256_hex(format!("{checksum}\n{version}"));
        }
        versions.push(version);
    }

    let own_image = own_image(spec);
    inputs.checksums.remove(&InputKind::ReleasedSettings);
    inputs.checksums.extend([
        (InputKind::Dependencies, short_checksum(versions.join("\n"))),
        (InputKind::ServiceAccount, short_checksum(spec.service_account_name.as_deref().unwrap_or_default())),
        (InputKind::Image, short_checksum(own_image.map_or("", String::as_str))),
    ]);
    let image = own_image.unwrap_or(&settings.runner_image);
    inputs.config_hash =
        sha256_hex(format!("{}\n{:?}", inputs.config_hash, (&spec.service_account_name, image)));
    inputs
}

pub fn own_image(spec: &TerraformSpec) -> Option<&String> {
    spec.runner_pod_template.as_ref()?.spec.as_ref()?.image.as_ref()
}

/// Absent if the inputs cannot be read now.
pub fn if_readable(observed: &Observed) -> Flow<Option<InputsSummary>> {
    Ok(catch(summary(observed, Freshness::Cached))?.ok())
}

/// Finding the dependants scans every object.
pub fn graph(observed: &Observed, with_dependants: bool) -> Flow<DependencyGraph> {
    if !observed.settings.enforces(SafetyRule::DependencyOrder) {
        return Ok(DependencyGraph::default());
    }
    observed.read(Query::DependencyGraph { with_dependants }).cloned()
}

/// The graph, in which each dependant that applies says whether it has resources.
pub fn graph_with_resources(observed: &Observed) -> Flow<DependencyGraph> {
    let mut graph = graph(observed, true)?;
    let applying = graph.dependants.iter().filter(|(_, dependant)| !dependant.plan_only);
    let states = states_of(observed, applying.map(|(name, dependant)| (name, dependant)), Freshness::Live)?;
    let applying = graph.dependants.iter_mut().filter(|(_, dependant)| !dependant.plan_only);
    for ((_, dependant), state) in applying.zip(states) {
        dependant.resources = state.resources;
    }
    Ok(graph)
}

fn states_of<'a, 'g>(
    observed: &'a Observed,
    objects: impl Iterator<Item = (&'g NamespacedName, &'g DependencyInfo)>,
    freshness: Freshness,
) -> Flow<&'a [DependencyState]> {
    let objects: Vec<_> = objects.map(|(name, object)| (name.clone(), object.uid.clone())).collect();
    if objects.is_empty() {
        return Ok(&[]);
    }
    Ok(observed.read_with::<Vec<DependencyState>>(Query::DependencyStates(objects), freshness)?)
}

/// Each object polls Git for itself, so either this one or its dependency may have missed a commit.
fn poll_lagging_objects(observed: &Observed, graph: &DependencyGraph, revision: &str) -> Flow<()> {
    let mut their_revisions = String::new();
    let mut is_out_of_step = false;
    for (name, dependency) in graph.upstream() {
        let Some(dependency) = dependency.filter(|it| graph.is_out_of_step(it, revision)) else { continue };
        observed.perform(Effect::PollGit { object: name.clone(), hint: revision.to_owned() })?;
        their_revisions += &dependency.revisions.concat();
        is_out_of_step = true;
    }
    if is_out_of_step {
        observed.perform(Effect::PollGit { object: graph.name.clone(), hint: their_revisions })?;
    }
    Ok(())
}
