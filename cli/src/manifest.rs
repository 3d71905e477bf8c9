//! Sets `spec.approvePlan` in a YAML file by changing those bytes and no others.
//!
//! The result is parsed again and compared with the original, so unsupported YAML is refused, never corrupted.

use std::ops::Range;

use anyhow::{Context, Result, anyhow, bail, ensure};
use granit_parser::{Event, Parser, ScalarStyle, StructureStyle};

const FIELD: &str = "approvePlan";
const BOM: &str = "\u{feff}";
const MAX_DEPTH: usize = 100;

#[derive(Debug)]
struct Node {
    shape: Shape,
    bytes: Range<usize>,
    is_anchored: bool,
}

#[derive(Debug)]
enum Shape {
    Scalar(String, ScalarStyle),
    /// Keys and values alternate.
    Mapping(Vec<Node>, StructureStyle),
    Sequence(Vec<Node>),
    Alias(usize),
}

impl Node {
    fn entry(&self, key: &str) -> Option<(&Node, &Node)> {
        let Shape::Mapping(nodes, _) = &self.shape else { return None };
        nodes
            .as_chunks()
            .0
            .iter()
            .find(|[name, _]| name.text() == Some(key))
            .map(|[name, value]| (name, value))
    }

    fn at(&self, path: &[&str]) -> Option<&Node> {
        path.iter().try_fold(self, |node, key| Some(node.entry(key)?.1))
    }

    fn text(&self) -> Option<&str> {
        if let Shape::Scalar(text, _) = &self.shape { Some(text) } else { None }
    }

    /// A canonical form of the node for comparisons, which leaves out `approvePlan` in `spec`.
    fn canonical(&self, spec: &Node) -> String {
        let all = |nodes: Vec<&Node>| {
            nodes.into_iter().map(|node| node.canonical(spec)).collect::<Vec<_>>().join(",")
        };
        match &self.shape {
            Shape::Scalar(text, _) => format!("{text:?}"),
            Shape::Alias(anchor) => format!("*{anchor}"),
            Shape::Sequence(nodes) => format!("[{}]", all(nodes.iter().collect())),
            Shape::Mapping(nodes, _) => {
                let is_field = |[key, _]: &&[Node; 2]| std::ptr::eq(self, spec) && key.text() == Some(FIELD);
                format!(
                    "{{{}}}",
                    all(nodes.as_chunks().0.iter().filter(|it| !is_field(it)).flatten().collect())
                )
            }
        }
    }
}

pub fn approve(file: &str, namespace: &str, name: &str, id: &str) -> Result<String> {
    ensure!(
        id.chars().all(|c| c.is_ascii_alphanumeric() || "-_./:".contains(c)),
        "{id:?} is not the id of a plan"
    );
    let (bom, yaml) = file.strip_prefix(BOM).map_or(("", file), |rest| (BOM, rest));
    let before = parse(yaml)?;
    let spec = find_spec(&before, namespace, name)?;
    let by_hand = |cause: &str| anyhow!("{cause}. Set {FIELD}: {id} in it by hand");
    let (bytes, text) = edit(yaml, spec, id).map_err(by_hand)?;
    let mut edited = yaml.to_owned();
    ensure!(edited.get(bytes.clone()).is_some(), by_hand("its YAML layout is not supported"));
    edited.replace_range(bytes, &text);

    let canonical =
        |documents: &[Node], spec| documents.iter().map(|it| it.canonical(spec)).collect::<Vec<_>>();
    let is_right = parse(&edited).is_ok_and(|after| {
        find_spec(&after, namespace, name).is_ok_and(|new| {
            new.at(&[FIELD]).and_then(Node::text) == Some(id)
                && after.iter().map(|it| it.canonical(new)).eq(canonical(&before, spec))
        })
    });
    ensure!(is_right, by_hand("its YAML layout is not supported"));
    Ok(format!("{bom}{edited}"))
}

/// Prefers an object in `namespace`, and falls back on one without a namespace, which Kustomize may set.
fn find_spec<'a>(documents: &'a [Node], namespace: &str, name: &str) -> Result<&'a Node> {
    let listed =
        documents.iter().flat_map(|document| match document.at(&["items"]).map(|items| &items.shape) {
            Some(Shape::Sequence(items)) => items.as_slice(),
            _ => std::slice::from_ref(document),
        });
    let text = |node: &'a Node, path: &[&str]| node.at(path).and_then(Node::text);
    let named: Vec<_> = listed
        .filter(|it| {
            text(it, &["kind"]) == Some("Terraform") && text(it, &["metadata", "name"]) == Some(name)
        })
        .collect();
    let within = |wanted| {
        named.iter().filter(move |it| text(it, &["metadata", "namespace"]) == wanted).collect::<Vec<_>>()
    };
    let mut candidates = within(Some(namespace));
    if candidates.is_empty() {
        candidates = within(None);
    }
    match candidates.as_slice() {
        [] => {
            bail!("it has no Terraform object named {name} that is in the namespace {namespace} or in none")
        }
        [one] => one.at(&["spec"]).with_context(|| format!("its object {name} has no spec")),
        _ => {
            bail!("it has {} Terraform objects named {name}, and cannot say which is meant", candidates.len())
        }
    }
}

/// Returns the range of bytes to replace, and the replacement.
fn edit(yaml: &str, spec: &Node, id: &str) -> Result<(Range<usize>, String), &'static str> {
    const SHARED: &str = "an anchor or an alias shares that field with another place";
    let (first, style) = match &spec.shape {
        _ if spec.is_anchored => return Err(SHARED),
        Shape::Alias(_) => return Err(SHARED),
        Shape::Mapping(nodes, style) => (nodes.first().ok_or("the object's spec is empty")?, style),
        _ => return Err("the object's spec is not a mapping"),
    };
    let Some((key, value)) = spec.entry(FIELD) else { return Ok(insertion(yaml, first, *style, id)) };
    let Shape::Scalar(_, quoting) = &value.shape else {
        return Err("that field is an alias, or not a string");
    };
    let written = yaml.get(value.bytes.clone()).unwrap_or_default();
    match quoting {
        _ if value.is_anchored => Err(SHARED),
        ScalarStyle::DoubleQuoted => Ok((value.bytes.clone(), format!("\"{id}\""))),
        ScalarStyle::SingleQuoted => Ok((value.bytes.clone(), format!("'{id}'"))),
        ScalarStyle::Plain if written.trim().is_empty() || written == ":" => {
            let colon =
                yaml.get(key.bytes.end..).and_then(|rest| rest.find(':')).ok_or("that field has no value")?;
            let end = key.bytes.end + colon + 1;
            Ok((end..end, format!(" {id}")))
        }
        ScalarStyle::Plain if yaml.get(key.bytes.clone()).is_some_and(|key| key.starts_with('"')) => {
            Ok((value.bytes.clone(), format!("\"{id}\"")))
        }
        ScalarStyle::Plain => Ok((value.bytes.clone(), id.to_owned())),
        _ => Err("that field is a block of text"),
    }
}

/// Inserts the field before the first field of the spec, and above that field's comments.
fn insertion(yaml: &str, first: &Node, style: StructureStyle, id: &str) -> (Range<usize>, String) {
    let before = yaml.get(..first.bytes.start).unwrap_or_default();
    let (above, indent) = before.split_at(before.rfind('\n').map_or(0, |end| end + 1));
    let is_json = matches!(first.shape, Shape::Scalar(_, ScalarStyle::DoubleQuoted));
    let field = if is_json { format!("\"{FIELD}\": \"{id}\"") } else { format!("{FIELD}: {id}") };
    let comma = if style == StructureStyle::Flow { "," } else { "" };
    if !indent.trim().is_empty() {
        return (before.len()..before.len(), format!("{field}{comma} "));
    }
    let comments = above.split_inclusive('\n').rev().take_while(|line| line.trim_start().starts_with('#'));
    let at = above.len() - comments.map(str::len).sum::<usize>();
    (at..at, format!("{indent}{field}{comma}{}", if above.ends_with("\r\n") { "\r\n" } else { "\n" }))
}

fn parse(yaml: &str) -> Result<Vec<Node>> {
    let mut documents = Vec::new();
    let mut open = Vec::<Node>::new();
    for event in Parser::new_from_str(yaml) {
        let (event, span) = event.map_err(|error| anyhow!("it is not YAML: {error}"))?;
        let bytes = span.start.byte_offset().unwrap_or_default()..span.end.byte_offset().unwrap_or_default();
        let node = |shape, anchor: usize| Node { shape, bytes: bytes.clone(), is_anchored: anchor > 0 };
        let finished = match event {
            Event::Scalar(text, style, anchor, _) => {
                Some(node(Shape::Scalar(text.into_owned(), style), anchor))
            }
            Event::Alias(anchor) => Some(node(Shape::Alias(anchor), 0)),
            Event::MappingEnd | Event::SequenceEnd => open.pop(),
            Event::MappingStart(style, anchor, _) => {
                open.push(node(Shape::Mapping(Vec::new(), style), anchor));
                None
            }
            Event::SequenceStart(_, anchor, _) => {
                open.push(node(Shape::Sequence(Vec::new()), anchor));
                None
            }
            _ => None,
        };
        ensure!(open.len() <= MAX_DEPTH, "it is nested more than {MAX_DEPTH} deep");
        match open.last_mut().map(|parent| &mut parent.shape) {
            Some(Shape::Mapping(children, _) | Shape::Sequence(children)) => children.extend(finished),
            _ => documents.extend(finished),
        }
    }
    Ok(documents)
}

#[cfg(test)]
mod tests {
    use super::*;

    const HEAD: &str = "# Née here.\nkind: Terraform\nmetadata: {name: app}\n";

    fn approved(file: &str) -> Result<String, String> {
        approve(file, "team", "app", "plan-1").map_err(|error| error.to_string())
    }

    #[test]
    fn only_the_field_changes_in_every_style() {
        for (before, after) in [
            (
                "spec:\n  approvePlan: old  # why\n  path: a\n",
                "spec:\n  approvePlan: plan-1  # why\n  path: a\n",
            ),
            ("spec:\n  approvePlan: \"\" # why\n", "spec:\n  approvePlan: \"plan-1\" # why\n"),
            ("spec:\n  'approvePlan': 'old'", "spec:\n  'approvePlan': 'plan-1'"),
            ("spec:\n  approvePlan: # why\n  path: a\n", "spec:\n  approvePlan: plan-1 # why\n  path: a\n"),
            ("spec:\n  path: a\n  approvePlan:", "spec:\n  path: a\n  approvePlan: plan-1"),
            ("spec:\n  approvePlan: ~\n", "spec:\n  approvePlan: plan-1\n"),
            (
                "spec: # it\n    # Where.\n    path: a\n",
                "spec: # it\n    approvePlan: plan-1\n    # Where.\n    path: a\n",
            ),
            ("spec: {path: a}\n", "spec: {approvePlan: plan-1, path: a}\n"),
            ("spec: {path: a, approvePlan: old}\n", "spec: {path: a, approvePlan: plan-1}\n"),
            (
                "spec:\n  x: |\n    approvePlan: no\n",
                "spec:\n  approvePlan: plan-1\n  x: |\n    approvePlan: no\n",
            ),
        ] {
            let (before, after) = (format!("{HEAD}{before}"), format!("{HEAD}{after}"));
            assert_eq!(approved(&before).unwrap(), after);
            let on_windows = |text: &str| format!("{BOM}{}", text.replace('\n', "\r\n"));
            assert_eq!(approved(&on_windows(&before)).unwrap(), on_windows(&after));
        }
    }

    #[test]
    fn json_stays_json() {
        let file =
            r#"{"items": [{"kind": "Terraform", "metadata": {"name": "app"}, "spec": {"path": "a"}}]}"#;
        let edited: serde_json::Value = serde_json::from_str(&approved(file).unwrap()).unwrap();
        assert_eq!(edited["items"][0]["spec"], serde_json::json!({"approvePlan": "plan-1", "path": "a"}));
    }

    #[test]
    fn only_the_document_of_the_object_is_edited() {
        let document = |kind, namespace, approval| {
            format!(
                "---\nkind: {kind}\nmetadata: {{name: app, namespace: {namespace}}}\nspec:\n  approvePlan: {approval}\n"
            )
        };
        let file = |approval| {
            [
                document("Secret", "team", "a"),
                document("Terraform", "prod", "b"),
                document("Terraform", "team", approval),
            ]
            .concat()
        };
        assert_eq!(approved(&file("c")).unwrap(), file("plan-1"));
        assert!(approved(&document("Terraform", "prod", "b")).unwrap_err().contains("in the namespace team"));
        assert!(approved(&file("c").repeat(2)).unwrap_err().contains("2 Terraform objects"));
    }

    #[test]
    fn what_cannot_be_edited_safely_is_refused_with_the_cause() {
        for (spec, cause) in [
            ("spec: &shared\n  path: a\n", "anchor"),
            ("spec:\n  approvePlan: &it old\n  other: *it\n", "anchor"),
            ("spec:\n  approvePlan: >-\n    old\n", "block of text"),
            ("spec:\n  path: [\n", "not YAML"),
            ("", "no spec"),
        ] {
            assert!(approved(&format!("{HEAD}{spec}")).unwrap_err().contains(cause), "{spec}");
        }
        assert!(
            approve(HEAD, "team", "app", "x\nforce: true").unwrap_err().to_string().contains("not the id")
        );
    }
}
