//! The values of the root module's sensitive variables, wherever they are given.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use hcl_edit::expr::Expression;
use hcl_edit::template::Element;
use serde_json::Value;

use super::{parsed, texts};

/// A file that does not parse gives nothing: the engine stops at it too.
pub fn of_variables(module_dir: &Path) -> Vec<String> {
    let (mut names, mut values) = (BTreeSet::new(), Vec::new());
    for body in files(module_dir, &[".tf", ".tofu", ".tf.json", ".tofu.json"], "sensitive") {
        for (name, declaration) in members(body.get("variable")) {
            if declaration.get("sensitive").is_some_and(|flag| flag == true || flag == "true") {
                names.insert(name.clone());
                values.extend(declaration.get("default").cloned());
            }
        }
    }
    if names.is_empty() {
        return Vec::new();
    }
    for given in files(
        module_dir,
        &[".auto.tfvars", ".auto.tfvars.json", "terraform.tfvars", "terraform.tfvars.json"],
        "",
    ) {
        values.extend(names.iter().filter_map(|name| given.get(name).cloned()));
    }
    let from_environment = names.iter().filter_map(|name| std::env::var(format!("TF_VAR_{name}")).ok());
    values.iter().flat_map(texts).chain(from_environment).collect()
}

/// In JSON syntax a block is an object, or a list of them.
fn members(blocks: Option<&Value>) -> Vec<(&String, &Value)> {
    match blocks {
        Some(Value::Array(list)) => list.iter().flat_map(|block| members(Some(block))).collect(),
        Some(Value::Object(fields)) => fields.iter().collect(),
        _ => Vec::new(),
    }
}

/// Each in JSON syntax. The parser recurses, so it is kept away from files without `word`, which cannot matter.
fn files(dir: &Path, suffixes: &[&str], word: &str) -> Vec<Value> {
    let read = |entry: fs::DirEntry| {
        let name = entry.file_name().into_string().ok()?;
        let is_wanted = suffixes.iter().any(|suffix| name.ends_with(suffix)) && entry.path().is_file();
        let text =
            fs::read_to_string(is_wanted.then(|| entry.path())?).ok().filter(|text| text.contains(word))?;
        let text = text.trim_start_matches('\u{feff}');
        if name.ends_with(".json") { Some(parsed(text)) } else { from_hcl(text) }
    };
    fs::read_dir(dir).into_iter().flatten().flatten().filter_map(read).collect()
}

/// Its attributes, and its `variable` blocks.
fn from_hcl(text: &str) -> Option<Value> {
    let attributes = |body: &hcl_edit::structure::Body| -> serde_json::Map<String, Value> {
        body.attributes().map(|it| (it.key.as_str().to_owned(), literal(&it.value))).collect()
    };
    let body = hcl_edit::parser::parse_body(text).ok()?;
    let variables: Vec<Value> = body
        .get_blocks("variable")
        .filter_map(|block| {
            Some(serde_json::json!({ block.labels.first()?.as_str(): attributes(&block.body) }))
        })
        .collect();
    let mut all = attributes(&body);
    all.entry("variable").or_insert(variables.into());
    Some(all.into())
}

fn literal(expression: &Expression) -> Value {
    match expression {
        Expression::Bool(flag) => (**flag).into(),
        Expression::String(text) => text.as_str().into(),
        Expression::HeredocTemplate(heredoc) => heredoc
            .template
            .iter()
            .filter_map(Element::as_literal)
            .map(|text| text.as_str())
            .collect::<String>()
            .into(),
        Expression::Array(items) => items.iter().map(literal).collect(),
        Expression::Object(fields) => fields.iter().map(|(_, field)| literal(field.expr())).collect(),
        _ => Value::Null,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_are_found_in_defaults_and_in_each_kind_of_file_however_it_was_saved() {
        let dir = tempfile::tempdir().unwrap();
        for (name, text) in [
            (
                "main.tf",
                "\u{feff}variable \"a\" {\r\n  sensitive = true\r\n  default = \"by-default\"\r\n}\r\nvariable \"open\" {}\r\n",
            ),
            ("more.tf.json", r#"{"variable": [{"b": {"sensitive": true}}]}"#),
            ("broken.tf", "sensitive {{"),
            (
                "terraform.tfvars",
                "a = <<EOT\nin-heredoc\nEOT\nopen = \"in-the-open\"\nb = { key = [\"in-an-object\"] }\n",
            ),
            ("generated.auto.tfvars.json", r#"{"b": "json", "open": "in-the-open"}"#),
            ("unused.tfvars", "a = \"not-loaded\""),
        ] {
            fs::write(dir.path().join(name), text).unwrap();
        }
        let mut found = of_variables(dir.path());
        found.sort();
        assert_eq!(found, ["by-default", "in-an-object", "in-heredoc\n", "json"]);
    }
}
