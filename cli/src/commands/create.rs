use anyhow::Result;
use belay_api::{SourceKind, Terraform};
use kube::Resource;
use serde_json::{Map, Value, json};

use crate::args::{self, Create};
use crate::cluster::{Cluster, TERRAFORM};
use crate::exit::Exit;
use crate::object::Object;
use crate::output::{self, Format, say};

pub async fn run(cluster: &Cluster, args: Create) -> Result<()> {
    let object = Object::new(
        cluster.create(TERRAFORM, &cluster.namespace, &manifest(&args, Some(&cluster.namespace))?).await?,
    );
    say!(format!("Created {}. `{}` follows its first run.", object.full_name(), object.command("logs -f")))
}

pub fn export(args: &Create, namespace: Option<&str>) -> Result<()> {
    output::data(Format::Yaml, &manifest(args, namespace)?)
}

fn manifest(args: &Create, namespace: Option<&str>) -> Result<Value> {
    let present = |fields: Vec<(&str, Value)>| {
        fields
            .into_iter()
            .filter(|(_, value)| !value.is_null())
            .map(|(key, value)| (key.to_owned(), value))
            .collect::<Map<_, _>>()
    };
    let spec = present(vec![
        ("sourceRef", source(&args.source)?),
        ("path", json!(args.path)),
        ("interval", json!(args.interval)),
        ("approvePlan", json!(args.approve_plan)),
    ]);
    let metadata = present(vec![("name", json!(args.name)), ("namespace", json!(namespace))]);
    Ok(
        json!({"apiVersion": Terraform::api_version(&()), "kind": Terraform::kind(&()), "metadata": metadata, "spec": spec}),
    )
}

fn source(text: &str) -> Result<Value> {
    let (kind, name) = text.split_once('/').unwrap_or_default();
    let kinds = [
        SourceKind::GitRepository,
        SourceKind::OciRepository,
        SourceKind::Bucket,
        SourceKind::ExternalArtifact,
    ];
    let known = kinds.into_iter().find(|known| format!("{known:?}").eq_ignore_ascii_case(kind));
    known.zip(args::name(name).ok()).map(|(kind, name)| json!({"kind": kind, "name": name})).ok_or_else(
        || {
            Exit::Usage.because(
                "--source is KIND/NAME, of a GitRepository, OCIRepository, Bucket or ExternalArtifact.",
            )
        },
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_source_is_a_known_kind_in_any_case_and_a_name() {
        assert_eq!(source("ocirepository/a.b").unwrap(), json!({"kind": "OCIRepository", "name": "a.b"}));
        for text in ["infra", "HelmChart/x", "Bucket/", "Bucket/a/b"] {
            assert_eq!(Exit::of(&source(text).unwrap_err()), Exit::Usage, "{text}");
        }
    }
}
