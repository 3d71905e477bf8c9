//! `create`: makes an object for a Flux source, or prints its manifest.

use anyhow::Result;
use belay_api::{GoDuration, SourceKind, Terraform};
use kube::Resource;
use serde_json::{Map, Value, json};

use crate::args;
use crate::cluster::{Cluster, TERRAFORM};
use crate::exit::Exit;
use crate::object::Object;
use crate::output::{self, Format, out};

#[derive(clap::Args)]
pub struct CreateArgs {
    /// The name of the Terraform object
    #[arg(value_parser = args::name)]
    pub name: String,
    /// The Flux source, such as GitRepository/infra
    #[arg(long, value_name = "KIND/NAME")]
    pub source: String,
    /// The root module's directory within the source
    #[arg(long, default_value = "./")]
    pub path: String,
    /// The time between drift checks
    #[arg(long, default_value = "10m", value_parser = interval, value_name = "DURATION")]
    pub interval: String,
    /// Which plans are applied automatically. By default each plan waits for `belay approve`
    #[arg(long, value_parser = ["auto", "non-destructive", "disable"])]
    pub approve_plan: Option<String>,
    /// Print the manifest without creating the object
    #[arg(long)]
    pub export: bool,
}

pub async fn run(cluster: &Cluster, args: CreateArgs) -> Result<()> {
    let object = Object::new(
        cluster.create(TERRAFORM, &cluster.namespace, &manifest(&args, Some(&cluster.namespace))?).await?,
    );
    out!(format!("Created {}. `{}` follows its first run.", object.full_name(), object.command("logs -f")))
}

pub fn export(args: &CreateArgs, namespace: Option<&str>) -> Result<()> {
    output::data(Format::Yaml, &manifest(args, namespace)?)
}

fn manifest(args: &CreateArgs, namespace: Option<&str>) -> Result<Value> {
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

/// Validates a duration, and keeps its spelling for the manifest.
fn interval(text: &str) -> Result<String, String> {
    GoDuration(text.to_owned()).parse().map(|_| text.to_owned())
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
    let (Some(kind), Ok(name)) = (known, args::name(name)) else {
        let usage = "--source is KIND/NAME, of a GitRepository, OCIRepository, Bucket or ExternalArtifact.";
        return Err(Exit::Usage.because(usage));
    };
    Ok(json!({"kind": kind, "name": name}))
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
