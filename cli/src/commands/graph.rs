//! `graph`: shows the dependencies between objects, in the order in which the objects run.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use serde::Serialize;
use serde_json::json;

use crate::cluster::{Cluster, items, text};
use crate::exit::Exit;
use crate::object::{Object, State};
use crate::output::{self, Format, Span, Style, err, out, to_stdout};

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
struct Node {
    /// Absent for a dependency that was not found.
    state: Option<State>,
    reason: String,
    depends_on: BTreeSet<String>,
}

type Nodes = BTreeMap<String, Node>;

#[derive(clap::Args)]
pub struct GraphArgs {
    /// Include the objects of all namespaces
    #[arg(short = 'A', long)]
    pub all_namespaces: bool,
    /// The output format
    #[arg(short, long, default_value = "tree")]
    pub output: GraphFormat,
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum GraphFormat {
    Tree,
    Dot,
    Json,
    Yaml,
}

pub async fn run(cluster: &Cluster, args: GraphArgs) -> Result<()> {
    let scope = cluster.scope(args.all_namespaces);
    let nodes = nodes(&cluster.objects(scope, "").await?, scope);
    match args.output {
        GraphFormat::Tree if nodes.is_empty() => {
            err!("There are no Terraform objects here.");
            Ok(())
        }
        GraphFormat::Tree => tree(&nodes).iter().try_for_each(|line| to_stdout(line)),
        GraphFormat::Dot => out!(dot(&nodes)),
        GraphFormat::Json => output::data(Format::Json, &json!(nodes)),
        GraphFormat::Yaml => output::data(Format::Yaml, &json!(nodes)),
    }
}

fn nodes(objects: &[Object], scope: Option<&str>) -> Nodes {
    let mut nodes = Nodes::new();
    for object in objects {
        let mut depends_on = BTreeSet::new();
        for dependency in items(&object.raw, "/spec/dependsOn") {
            let namespace =
                Some(text(dependency, "/namespace")).filter(|it| !it.is_empty()).unwrap_or(&object.namespace);
            let reason = if scope.is_none_or(|scope| scope == namespace) {
                "does not exist"
            } else {
                "use -A to see it"
            };
            let name =
                format!("{namespace}/{}", text(dependency, "/name")).replace(|c: char| c.is_control(), " ");
            nodes
                .entry(name.clone())
                .or_insert_with(|| Node { reason: reason.to_owned(), ..Node::default() });
            depends_on.insert(name);
        }
        nodes.insert(
            object.full_name(),
            Node { state: Some(object.state()), reason: object.reason().to_owned(), depends_on },
        );
    }
    nodes
}

/// Draws each object under its dependencies. An object's dependants are drawn only once, so that a cycle ends and
/// a diamond stays small.
fn tree(nodes: &Nodes) -> Vec<Vec<Span>> {
    let mut dependants = BTreeMap::<&str, Vec<&str>>::new();
    for (name, node) in nodes {
        node.depends_on.iter().for_each(|dependency| dependants.entry(dependency).or_default().push(name));
    }
    let mut lines = Vec::new();
    let mut shown = BTreeSet::new();
    // A cycle has no root, so any object that is not yet drawn serves as one.
    let (roots, rest): (Vec<_>, Vec<_>) = nodes.iter().partition(|(_, node)| node.depends_on.is_empty());
    for (root, _) in roots.into_iter().chain(rest) {
        if shown.contains(root.as_str()) {
            continue;
        }
        let mut stack = vec![(root.as_str(), String::new(), "")];
        while let Some((name, indent, branch)) = stack.pop() {
            let Some(node) = nodes.get(name) else { continue };
            let is_new = shown.insert(name);
            let state = node.state.map_or(Style::Bad.on("Unknown"), State::span);
            let note =
                Style::Faint
                    .on(format!("  {}{}", node.reason, if is_new { "" } else { " (also above)" }).trim_end());
            lines.push(vec![
                Style::Faint.on(format!("{indent}{branch}")),
                format!("{name}  ").into(),
                state,
                note,
            ]);
            let indent = indent
                + match branch {
                    "├── " => "│   ",
                    "" => "",
                    _ => "    ",
                };
            let below = dependants.get(name).filter(|_| is_new).into_iter().flatten().rev().enumerate();
            stack.extend(
                below.map(|(index, name)| (*name, indent.clone(), if index == 0 { "└── " } else { "├── " })),
            );
        }
    }
    lines
}

fn dot(nodes: &Nodes) -> String {
    let escaped = |text: &str| text.replace('\\', "\\\\").replace('"', "\\\"");
    let mut dot = "digraph belay {\n  rankdir=LR;\n  node [shape=box];\n".to_owned();
    for (name, node) in nodes {
        let colour = match node.state.map(State::exit) {
            Some(Exit::Done) => "darkgreen",
            Some(Exit::Pending) => "orange",
            _ => "red",
        };
        let name = escaped(name);
        let state = node.state.map_or("Unknown".to_owned(), |state| format!("{state:?}"));
        dot += &format!("  \"{name}\" [label=\"{name}\\n{state}\", color={colour}];\n");
        node.depends_on.iter().for_each(|first| dot += &format!("  \"{}\" -> \"{name}\";\n", escaped(first)));
    }
    dot + "}"
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::object::tests::object;
    use crate::output::render;

    fn graph(edges: &[(&str, &[&str])]) -> Nodes {
        let objects = edges.iter().map(|(name, dependencies)| {
            let depends_on: Vec<_> = dependencies.iter().map(|name| json!({"name": name})).collect();
            Object { name: name.to_string(), ..object(json!({"dependsOn": depends_on}), "True", "", &[]) }
        });
        nodes(&objects.collect::<Vec<_>>(), Some("team"))
    }

    #[test]
    fn a_diamond_a_cycle_and_a_missing_object_are_each_drawn_once() {
        let nodes = graph(&[("b", &["a"]), ("c", &["a"]), ("d", &["b", "c"]), ("x", &["y"]), ("y", &["x"])]);
        let expected = [
            "team/a  Unknown  does not exist",
            "├── team/b  Ready",
            "│   └── team/d  Ready",
            "└── team/c  Ready",
            "    └── team/d  Ready   (also above)",
            "team/x  Ready",
            "└── team/y  Ready",
            "    └── team/x  Ready   (also above)",
        ];
        assert_eq!(tree(&nodes).iter().map(|line| render(line, false)).collect::<Vec<_>>(), expected);
    }

    #[test]
    fn a_name_is_escaped_in_dot_output() {
        let dot = dot(&graph(&[("app", &["\\\" [image=\"x\"]\n"])]));
        assert!(dot.contains(r#""team/\\\" [image=\"x\"] " -> "team/app";"#), "{dot}");
    }
}
