use serde_json::Value;

pub fn json(bytes: &[u8]) -> Value {
    serde_json::from_slice(bytes).unwrap()
}

/// The names of a state's managed resources, sorted. A partly written state has none.
pub fn resources(state: &[u8]) -> Vec<String> {
    let state: Value = serde_json::from_slice(state).unwrap_or_default();
    let mut names: Vec<_> = (state["resources"].as_array().into_iter().flatten())
        .filter(|resource| resource["mode"] == "managed" && resource["instances"][0].is_object())
        .map(|resource| resource["name"].as_str().unwrap().to_owned())
        .collect();
    names.sort();
    names
}

/// A state at serial 7 that has `terraform_data.one`.
pub fn one_resource(lineage: &str) -> String {
    let resource = serde_json::json!({
        "mode": "managed", "type": "terraform_data", "name": "one",
        "provider": "provider[\"terraform.io/builtin/terraform\"]",
        "instances": [{ "schema_version": 0, "attributes": { "id": "1" } }],
    });
    serde_json::json!({ "version": 4, "lineage": lineage, "serial": 7, "resources": [resource] }).to_string()
}
