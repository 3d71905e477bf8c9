//! Reads the JSON of Kubernetes objects as a user would.

use std::collections::BTreeMap;

use belay_fake_api::Key;
use k8s_openapi::ByteString;
use serde::Deserialize;
use serde_json::Value;

use crate::runner::{backend_in_environment, own_place};

pub const NAMESPACE: &str = "team";
pub const TERRAFORMS: &str = "terraforms";
pub const LOCK_INFO_ANNOTATION: &str = "app.terraform.io/lock-info";
/// Begins the id of each lock that someone other than Belay takes.
pub const FOREIGN_LOCK_PREFIX: &str = "foreign-";

/// Of an object in the tenant's namespace.
pub fn key(resource: &str, name: &str) -> Key {
    Key::new(resource, NAMESPACE, name)
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

pub fn name_of(object: &Value) -> &str {
    text(&object["metadata"]["name"])
}

pub fn annotation<'a>(object: &'a Value, name: &str) -> Option<&'a str> {
    object["metadata"]["annotations"][name].as_str()
}

pub fn secret_value(secret: &Value, key: &str) -> Option<Vec<u8>> {
    Some(ByteString::deserialize(secret["data"].get(key)?).ok()?.0)
}

/// The Ready condition, if it is about the present generation.
pub fn ready(object: &Value) -> &Value {
    let is_current =
        |it: &&Value| it["type"] == "Ready" && it["observedGeneration"] == object["metadata"]["generation"];
    items(&object["status"]["conditions"]).iter().find(is_current).unwrap_or(&Value::Null)
}

pub fn depends_on(object: &Value, name: &str) -> bool {
    items(&object["spec"]["dependsOn"]).iter().any(|dependency| dependency["name"] == name)
}

/// Where the spec says that the state is: the name of a Secret, or a backend of the fake cloud.
pub fn place_of(object: &Value) -> String {
    let backend = &object["spec"]["backendConfig"];
    let workspace = object["spec"]["workspace"].as_str().unwrap_or("default");
    match backend["customConfiguration"].as_str() {
        Some(configuration) => {
            let overriding = backend_in_environment(&object["spec"]["runnerPodTemplate"]["spec"]);
            own_place(overriding.as_deref().unwrap_or(configuration), workspace)
        }
        None => {
            format!("tfstate-{workspace}-{}", backend["secretSuffix"].as_str().unwrap_or(name_of(object)))
        }
    }
}

pub fn is_managed(place: &str) -> bool {
    place.starts_with("tfstate-")
}

/// One key of a Secret or a ConfigMap.
pub struct Source {
    pub object: Key,
    key: String,
    pub is_optional: bool,
}

impl Source {
    pub fn read(&self, object: &Value) -> Option<String> {
        if self.object.resource == "secrets" {
            return String::from_utf8(secret_value(object, &self.key)?).ok();
        }
        object["data"][&self.key].as_str().map(str::to_owned)
    }
}

/// The inline code, or else where the code is.
pub fn code_of(object: &Value) -> Result<String, Source> {
    let module = &object["spec"]["module"];
    match module["configMapRef"]["name"].as_str() {
        Some(name) => {
            Err(Source { object: key("configmaps", name), key: "main.tf".to_owned(), is_optional: false })
        }
        None => Ok(text(&module["files"]["main.tf"]).to_owned()),
    }
}

/// By variable. Each entry of `varsFrom` has one key, as `KEY:VARIABLE`.
pub fn variable_sources(object: &Value) -> BTreeMap<String, Source> {
    let source = |entry: &Value| {
        let (from, variable) = text(&entry["varsKeys"][0]).split_once(':').unwrap();
        let resource = if entry["kind"] == "Secret" { "secrets" } else { "configmaps" };
        (
            variable.to_owned(),
            Source {
                object: key(resource, text(&entry["name"])),
                key: from.to_owned(),
                is_optional: entry["optional"] == true,
            },
        )
    };
    items(&object["spec"]["varsFrom"]).iter().map(source).collect()
}
