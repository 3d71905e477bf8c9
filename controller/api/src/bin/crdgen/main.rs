//! Writes the CRDs into a directory, and prints the field reference as Markdown: `crdgen DIR`.

mod reference;

use std::error::Error;
use std::path::PathBuf;

use belay_api::{Terraform, TerraformRun};
use kube::CustomResourceExt;
use serde_json::{Value, json};

const FIELDS: &str = "/spec/versions/0/schema/openAPIV3Schema/properties";
const POD_FIELDS: &str = "/spec/properties/runnerPodTemplate/properties/spec/properties";
const VALUE_FROM: &str = "/spec/properties/vars/items/properties/valueFrom";
/// A client-side `kubectl apply` stores the whole CRD in an annotation, and annotations are limited to this size.
const MAX_CRD_BYTES: usize = 256 * 1024;

fn main() -> Result<(), Box<dyn Error>> {
    let dir = PathBuf::from(std::env::args_os().nth(1).ok_or("usage: crdgen DIR")?);
    std::fs::create_dir_all(&dir)?;
    for (name, crd) in
        [(Terraform::crd_name(), terraform()?), (TerraformRun::crd_name(), json!(TerraformRun::crd()))]
    {
        if crd.to_string().len() > MAX_CRD_BYTES {
            return Err(format!("the CRD {name} is too large for a client-side `kubectl apply`").into());
        }
        let yaml = format!(
            "# Generated from controller/api by `make generate`.\n{}",
            serde_saphyr::to_string(&crd)?
        );
        std::fs::write(dir.join(format!("{name}.yaml")), yaml)?;
    }
    for (kind, crd) in [("Terraform", json!(Terraform::crd())), ("TerraformRun", json!(TerraformRun::crd()))]
    {
        let fields = crd.pointer(FIELDS).ok_or("the CRD has no schema")?;
        print!("{}", reference::render(kind, fields)?);
    }
    Ok(())
}

fn terraform() -> Result<Value, Box<dyn Error>> {
    let mut crd = json!(Terraform::crd());
    let fields = crd.pointer_mut(FIELDS).ok_or("the CRD has no schema")?;
    // Until the controller has seen an object, kstatus must not report it as up to date.
    let status = fields.get_mut("status").and_then(Value::as_object_mut).ok_or("the CRD has no status")?;
    status.insert("default".to_owned(), json!({ "observedGeneration": -1 }));
    // These fields hold Kubernetes' own types, whose documentation would push the CRD past MAX_CRD_BYTES.
    let pod = fields.pointer_mut(POD_FIELDS).and_then(Value::as_object_mut).ok_or(POD_FIELDS)?;
    pod.values_mut().for_each(drop_nested_descriptions);
    drop_nested_descriptions(fields.pointer_mut(VALUE_FROM).ok_or(VALUE_FROM)?);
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
    let fields = version.as_object_mut().ok_or("a version is not an object")?;
    for (name, value) in [("name", json!("v1alpha1")), ("storage", json!(false)), ("deprecated", json!(true))]
    {
        fields.insert(name.to_owned(), value);
    }
    Ok(version)
}

fn drop_nested_descriptions(schema: &mut Value) {
    if let Value::Object(fields) = schema {
        fields.values_mut().for_each(drop_descriptions);
    }
}

fn drop_descriptions(schema: &mut Value) {
    if let Value::Object(fields) = schema {
        fields.retain(|name, value| !(name == "description" && value.is_string()));
        fields.values_mut().for_each(drop_descriptions);
    }
}
