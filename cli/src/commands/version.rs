//! `version`: prints the versions of the CLI and the controller.

use anyhow::Result;
use serde_json::{Value, json};

use crate::cluster::{Cluster, DEPLOYMENT, text};
use crate::exit::Exit;
use crate::output::{self, Format, out};

/// The label that the chart puts on the controller's Deployment.
pub const CONTROLLER_SELECTOR: &str = "app.kubernetes.io/name=belay";

#[derive(clap::Args)]
pub struct VersionArgs {
    /// Show only the CLI's version, without contacting the cluster
    #[arg(long)]
    pub client: bool,
    /// Print machine-readable output in this format
    #[arg(short, long)]
    pub output: Option<Format>,
}

pub async fn run(cluster: &Cluster, args: VersionArgs) -> Result<()> {
    let controller = match Exit::Forbidden.allow(cluster.list(DEPLOYMENT, None, CONTROLLER_SELECTOR).await) {
        Ok(Some(found)) => found.first().map(version_of).ok_or("not installed"),
        Ok(None) => Err("not known, as you may not list Deployments in all namespaces"),
        Err(error) => return print(&args, None).and(Err(error)),
    };
    print(&args, Some(controller))
}

pub fn version_of(deployment: &Value) -> String {
    text(deployment, "/metadata/labels/app.kubernetes.io~1version").to_owned()
}

pub fn print(args: &VersionArgs, controller: Option<Result<String, &str>>) -> Result<()> {
    let client = env!("CARGO_PKG_VERSION");
    if let Some(format) = args.output {
        return output::data(
            format,
            &json!({"client": client, "controller": controller.and_then(Result::ok)}),
        );
    }
    out!(format!("client: {client}"))?;
    let Some(version) = controller else { return Ok(()) };
    out!(format!("controller: {}", version.unwrap_or_else(str::to_owned)))
}
