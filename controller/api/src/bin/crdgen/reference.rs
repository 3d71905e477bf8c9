//! Renders the schema of a CRD as the Markdown tables of docs/api.md.
//!
//! Descriptions are the doc comments of the types. Defaults are applied by the controller and are not in the
//! schema, so a comment states its field's default in a last paragraph that starts with `Default:`.

use serde_json::Value;

/// These fields hold Kubernetes' own types, which Kubernetes documents.
const CORE_TYPES: [&str; 2] = ["spec.vars[].valueFrom", "status.conditions"];
/// So do all the fields of this one.
const POD_SPEC: &str = "spec.runnerPodTemplate.spec.";

struct Field {
    path: String,
    kind: String,
    is_required: bool,
    default: Option<String>,
    description: String,
}

/// `parts` is the `properties` object of the CRD's schema. Fails if a field is not fully documented.
pub fn render(kind: &str, parts: &Value) -> Result<String, String> {
    let mut lines = vec![format!("\n## {kind} spec\n")];
    lines.push("| Field | Type | Default | Description |\n|---|---|---|---|".to_owned());
    for field in fields("spec", get(parts, "spec"))? {
        let default = default_cell(&field)?;
        lines.push(format!("| `{}` | {} | {default} | {} |", field.path, field.kind, field.description));
    }
    lines.push(format!("\n## {kind} status\n"));
    lines.push("| Field | Type | Description |\n|---|---|---|".to_owned());
    for field in fields("status", get(parts, "status"))? {
        lines.push(format!("| `{}` | {} | {} |", field.path, field.kind, field.description));
    }
    Ok(lines.join("\n") + "\n")
}

fn get<'a>(schema: &'a Value, key: &str) -> &'a Value {
    schema.get(key).unwrap_or(&Value::Null)
}

/// Lists the fields of an object in alphabetical order, each followed by its own fields.
fn fields(parent: &str, object: &Value) -> Result<Vec<Field>, String> {
    let mut properties: Vec<_> = get(object, "properties").as_object().into_iter().flatten().collect();
    properties.sort_by_key(|(name, _)| name.to_lowercase());
    let mut all = Vec::new();
    for (name, schema) in properties {
        let path = format!("{parent}.{name}");
        let is_required = strings(get(object, "required")).any(|required| required == name);
        all.push(field(&path, schema, is_required)?);
        if CORE_TYPES.contains(&path.as_str()) || path.starts_with(POD_SPEC) {
            continue;
        }
        match schema.get("items") {
            Some(items) => all.extend(fields(&format!("{path}[]"), items)?),
            None => all.extend(fields(&path, schema)?),
        }
    }
    Ok(all)
}

fn field(path: &str, schema: &Value, is_required: bool) -> Result<Field, String> {
    let comment = get(schema, "description").as_str().ok_or_else(|| format!("{path} needs a doc comment"))?;
    let mut paragraphs = comment.splitn(2, "\n\nDefault: ");
    let description = table_cell(paragraphs.next().unwrap_or_default());
    let default = paragraphs.next().map(|text| table_cell(text.trim_end_matches('.')));
    Ok(Field { path: path.to_owned(), kind: type_name(schema), is_required, default, description })
}

fn default_cell(field: &Field) -> Result<&str, String> {
    match &field.default {
        Some(default) => Ok(default),
        None if field.is_required => Ok("**required**"),
        None if field.kind == "boolean" => Err(format!("{} needs a `Default:` paragraph", field.path)),
        None => Ok("none"),
    }
}

fn type_name(schema: &Value) -> String {
    if let Some(values) = schema.get("enum") {
        return strings(values).map(|value| format!("`{value}`")).collect::<Vec<_>>().join(", ");
    }
    if let Some(items) = schema.get("items") {
        return format!("list of {}s", type_name(items));
    }
    if let Some(values) = schema.get("additionalProperties") {
        return format!("map of {}s", type_name(values));
    }
    match get(schema, "type").as_str() {
        Some("string") if get(schema, "format") == "date-time" => "timestamp",
        // Only GoDuration is a string with a validation rule.
        Some("string") if schema.get("x-kubernetes-validations").is_some() => "duration",
        Some(name) => name,
        None => "any JSON",
    }
    .to_owned()
}

fn strings(list: &Value) -> impl Iterator<Item = &str> {
    list.as_array().into_iter().flatten().filter_map(Value::as_str)
}

/// Puts a comment on one line, with links to the pages that it mentions.
fn table_cell(text: &str) -> String {
    text.split_whitespace().map(link).collect::<Vec<_>>().join(" ").replace('|', "\\|")
}

/// Turns a word such as `docs/runs.md#retries.` into a link that is named after the section, and keeps any other word.
fn link(word: &str) -> String {
    let Some(target) = word.strip_prefix("docs/").and_then(|rest| rest.strip_suffix('.')) else {
        return word.to_owned();
    };
    let name = match target.split_once('#') {
        Some((_, section)) => section,
        None => target.trim_end_matches(".md"),
    };
    format!("[{}]({target}).", name.replace('-', " "))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn render_spec(properties: &Value) -> Result<String, String> {
        render("Kind", &json!({"spec": {"required": ["name"], "properties": properties}}))
    }

    #[test]
    fn a_row_has_the_type_the_default_and_the_description_with_its_links() {
        let description = "Keeps\nthe pod. See docs/operations.md#warm-runners.\n\nDefault: `true`.";
        let page = render_spec(&json!({
            "keep": {"type": "boolean", "description": description},
            "name": {"type": "string", "description": "The name."},
        }))
        .unwrap();
        let keep = "| `spec.keep` | boolean | `true` | Keeps the pod. See [warm runners](operations.md#warm-runners). |";
        assert!(page.contains(keep), "{page}");
        assert!(page.contains("| `spec.name` | string | **required** | The name. |"), "{page}");
    }

    #[test]
    fn a_field_without_a_description_is_an_error() {
        let error = render_spec(&json!({"name": {"type": "string"}})).unwrap_err();
        assert_eq!(error, "spec.name needs a doc comment");
    }

    #[test]
    fn a_boolean_without_a_default_is_an_error() {
        let error = render_spec(&json!({"keep": {"type": "boolean", "description": "Keeps."}})).unwrap_err();
        assert_eq!(error, "spec.keep needs a `Default:` paragraph");
    }
}
