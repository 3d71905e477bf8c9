//! Writes the CRDs into a folder: `crdgen DIR`.

use std::error::Error;
use std::path::PathBuf;

use belay_api::{Terraform, TerraformRun};
use kube::CustomResourceExt;
use serde_json::{Value, json};

const FIELDS: &str = "/spec/versions/0/schema/openAPIV3Schema/properties";
const CORE_TYPES: [&str; 2] = [
    "/spec/properties/runnerPodTemplate/properties/spec/properties",
    "/spec/properties/vars/items/properties/valueFrom/properties",
];

fn main() -> Result<(), Box<dyn Error>> {
    let dir = PathBuf::from(std::env::args_os().nth(1).ok_or("usage: crdgen DIR")?);
    std::fs::create_dir_all(&dir)?;
    for (name, crd) in
        [(Terraform::crd_name(), terraform()?), (TerraformRun::crd_name(), json!(TerraformRun::crd()))]
    {
        let yaml = format!(
            "# Generated from controller/api by `make generate`.\n{}",
            serde_saphyr::to_string(&crd)?
        );
        std::fs::write(dir.join(format!("{name}.yaml")), yaml)?;
    }
    Ok(())
}

fn terraform() -> Result<Value, Box<dyn Error>> {
    let mut crd = json!(Terraform::crd());
    let fields = crd.pointer_mut(FIELDS).ok_or("the CRD has no schema")?;
    // Until the controller has seen an object, kstatus must not take it for current.
    let status = fields.get_mut("status").and_then(Value::as_object_mut).ok_or("the CRD has no status")?;
    status.insert("default".to_owned(), json!({ "observedGeneration": -1 }));
    // Kubernetes' own documentation of these would push the CRD past what `kubectl apply` can store.
    for pointer in CORE_TYPES {
        let properties = fields.pointer_mut(pointer).and_then(Value::as_object_mut).ok_or(pointer)?;
        properties.values_mut().for_each(drop_descriptions);
    }
    let versions =
        crd.pointer_mut("/spec/versions").and_then(Value::as_array_mut).ok_or("the CRD has no versions")?;
    versions.push(first_version(versions.first().cloned().unwrap_or_default())?);
    Ok(crd)
}

/// v1alpha1 has a subset of the fields, under the same names, so it needs no conversion.
fn first_version(mut version: Value) -> Result<Value, Box<dyn Error>> {
    drop_descriptions(&mut version);
    // A second schema of the pod would also be too large. The controller checks it instead.
    let pod = version.pointer_mut("/schema/openAPIV3Schema/properties/spec/properties/runnerPodTemplate");
    *pod.ok_or("the CRD has no pod template")? =
        json!({ "type": "object", "x-kubernetes-preserve-unknown-fields": true });
    let fields = version.as_object_mut().ok_or("a version is no object")?;
    for (name, value) in [("name", json!("v1alpha1")), ("storage", json!(false)), ("deprecated", json!(true))]
    {
        fields.insert(name.to_owned(), value);
    }
    Ok(version)
}

fn drop_descriptions(schema: &mut Value) {
    if let Value::Object(fields) = schema {
        fields.retain(|name, value| !(name == "description" && value.is_string()));
        fields.values_mut().for_each(drop_descriptions);
    }
}
