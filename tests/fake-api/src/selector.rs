//! Which objects a list or a watch selects.

use serde_json::Value;

use crate::{Key, Request};

pub fn selects(request: &Request, key: &Key, object: &Value) -> bool {
    let label = |name: &str| object["metadata"]["labels"][name].as_str();
    let field = |path: &str| path.split('.').fold(object, |value, name| &value[name]).as_str().or(Some(""));
    key.resource == request.key.resource
        && (request.key.namespace.is_empty() || key.namespace == request.key.namespace)
        && terms(request.parameter("labelSelector")).all(|term| holds(term, label))
        && terms(request.parameter("fieldSelector")).all(|term| holds(term, field))
}

/// Splits at the commas that are outside parentheses.
fn terms(selector: &str) -> impl Iterator<Item = &str> {
    let mut is_in_set = false;
    let is_separator = move |character| {
        is_in_set = character == '(' || (is_in_set && character != ')');
        character == ',' && !is_in_set
    };
    selector.split(is_separator).map(str::trim).filter(|term| !term.is_empty())
}

fn holds<'a>(term: &str, look_up: impl Fn(&str) -> Option<&'a str>) -> bool {
    let is_in =
        |name, set: &str| set.trim_matches(['(', ')']).split(',').any(|it| look_up(name) == Some(it.trim()));
    if let Some((name, set)) = term.split_once(" notin ").or(term.split_once("!=")) {
        !is_in(name, set)
    } else if let Some((name, set)) =
        term.split_once(" in ").or(term.split_once("==")).or(term.split_once('='))
    {
        is_in(name, set)
    } else if let Some(name) = term.strip_prefix('!') {
        look_up(name).is_none()
    } else {
        look_up(term).is_some()
    }
}
