use belay_api::SourceKind;

use crate::object::dependencies::{DependencyInfo, SourceKey};
use crate::testing::{dependency_graph, name};

fn cycle(edges: &[(&str, &[&str])]) -> Option<String> {
    let message = dependency_graph(edges, |_| DependencyInfo::default()).cycle()?.message;
    Some(message.split([':', '.']).nth(2).unwrap().replace("team/", "").trim().to_owned())
}

#[test]
fn a_cycle_is_reported_by_its_members_alone() {
    assert_eq!(cycle(&[("a", &["a"])]).unwrap(), "a -> a");
    assert_eq!(cycle(&[("a", &["x", "b"]), ("b", &["c"]), ("c", &["a"])]).unwrap(), "a -> b -> c -> a");
    assert_eq!(cycle(&[("a", &["b"]), ("b", &["c"]), ("c", &["b"])]), None);
    assert_eq!(cycle(&[("a", &["b", "c"]), ("b", &["d"]), ("c", &["d"]), ("d", &[])]), None);
}

#[test]
fn a_dependency_on_the_same_source_must_have_run_the_same_revision() {
    let obstacle = |source: &str, revision| {
        let own_graph = dependency_graph(&[("a", &["b"]), ("b", &[])], |own| DependencyInfo {
            source: Some(SourceKey::Flux(
                SourceKind::GitRepository,
                name(if own == "a" { "repo" } else { source }),
            )),
            revisions: vec!["old".into()],
            ..DependencyInfo::default()
        });
        own_graph.unready_dependency(Some(revision)).is_some()
    };
    assert_eq!(
        [obstacle("repo", "old"), obstacle("repo", "new"), obstacle("other", "new")],
        [false, true, false]
    );
}

#[test]
fn a_deletion_waits_for_dependants_only_if_the_order_matters() {
    let waits = |edges: &[(&str, &[&str])], dependant: DependencyInfo, has_something_to_destroy| {
        let mut own_graph =
            dependency_graph(edges, |_| DependencyInfo { destroys: true, ..DependencyInfo::default() });
        own_graph.dependants = vec![(name("top"), dependant)];
        own_graph.blocking_dependants(has_something_to_destroy).is_some()
    };
    assert!(waits(&[("a", &[])], DependencyInfo::default(), true));
    assert!(!waits(&[("a", &[])], DependencyInfo::default(), false));
    assert!(!waits(&[("a", &[])], DependencyInfo { plan_only: true, ..DependencyInfo::default() }, true));
    assert!(waits(&[("a", &["base"]), ("base", &[])], DependencyInfo::default(), false));
    let cycle: &[(&str, &[&str])] = &[("a", &["top"]), ("top", &["a"])];
    assert!(waits(cycle, DependencyInfo::default(), true));
    assert!(!waits(cycle, DependencyInfo { deleting: true, ..DependencyInfo::default() }, true));
}

#[test]
fn a_whole_cycle_and_all_below_it_wait_for_a_dependant_of_any_member() {
    let graph: [(&str, &[&str]); 4] =
        [("one", &["two", "base"]), ("two", &["one"]), ("top", &["two"]), ("base", &[])];
    let waits = |own: &str, existing: &[(&str, &[&str])]| {
        let info = |name: &str| DependencyInfo {
            deleting: name != "top",
            destroys: true,
            ..DependencyInfo::default()
        };
        let mut graph = existing.to_vec();
        graph.sort_by_key(|(name, _)| *name != own);
        let mut own_graph = dependency_graph(&graph, info);
        let edges = graph.iter().flat_map(|(from, all)| all.iter().map(|to| (name(from), name(to))));
        own_graph.find_dependants(edges, |other| Some(info(&other.name)));
        own_graph.blocking_dependants(true).is_some()
    };
    assert_eq!(["one", "two", "base"].map(|own| waits(own, &graph)), [true; 3]);
    let without_top = [graph[0], graph[1], graph[3]];
    assert_eq!(["one", "two", "base"].map(|own| waits(own, &without_top)), [false, false, true]);
}
