//! `require-approval`.

use anyhow::Result;
use belay_api::names::REQUIRE_APPROVAL_ANNOTATION;
use jiff::Timestamp;

use crate::args;
use crate::cluster::Cluster;
use crate::exit::Exit;
use crate::output::{Style, err, out};

#[derive(clap::Args)]
#[group(required = true, multiple = false)]
pub struct RequireApprovalArgs {
    /// The name of the Terraform object
    #[arg(value_parser = args::name)]
    pub name: Option<String>,
    /// Act on every object in the namespace
    #[arg(long)]
    pub all: bool,
    /// Act on every object in the cluster
    #[arg(short = 'A', long)]
    pub all_namespaces: bool,
}

pub async fn run(cluster: &Cluster, args: RequireApprovalArgs) -> Result<()> {
    let objects = match &args.name {
        Some(name) => vec![cluster.object(name).await?],
        None => cluster.objects(cluster.scope(args.all_namespaces), "").await?,
    };
    if objects.is_empty() {
        return Err(Exit::NotFound.because("there are no Terraform objects there"));
    }
    // All objects are patched before anything is printed, so that a closed pipe cannot stop the command halfway.
    let token = Timestamp::now().to_string();
    let mut results = Vec::new();
    for object in &objects {
        results
            .push((object.full_name(), cluster.annotate(object, REQUIRE_APPROVAL_ANNOTATION, &token).await));
    }
    let mut failures = 0;
    for (name, result) in results {
        match result {
            Ok(_) => out!(format!("The next plan of {name} that has changes waits for approval."))?,
            Err(error) => {
                failures += 1;
                err!(Style::Bad.on("error: "), format!("{name}: {error:#}"));
            }
        }
    }
    anyhow::ensure!(
        failures == 0,
        "{failures} of {} objects may still apply without approval. Run this again.",
        objects.len()
    );
    Ok(())
}
