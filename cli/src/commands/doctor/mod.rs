//! `doctor`: reads what the user is permitted to, runs the checks on it, and tries to reach a runner.

mod installation;
mod migration;

use std::time::Duration;

use anyhow::Result;
use belay_api::request::RequestKind;
use serde::Serialize;
use serde_json::{Value, json};
use tokio::time::timeout;

use crate::args;
use crate::cluster::{Cluster, DEPLOYMENT, Kind, POD, RUN, TERRAFORM, text};
use crate::exit::Exit;
use crate::object::{Object, State};
use crate::output::{self, Format, Style, out};
use crate::request::PendingRequest;

const CRD: Kind = Kind("apis/apiextensions.k8s.io/v1", "customresourcedefinitions");
const LEASE: Kind = Kind("apis/coordination.k8s.io/v1", "leases");
const SERVICE_ACCOUNT: Kind = Kind("api/v1", "serviceaccounts");
const RBAC: &str = "apis/rbac.authorization.k8s.io/v1";
/// A little longer than a pod may take to start, by default.
const PROBE_TIMEOUT: Duration = Duration::from_mins(6);
const MAX_LINES: usize = 20;

/// The listed objects, or the reason why they could not be listed.
type Listing = Result<Vec<Value>, String>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
enum Level {
    Ok,
    Skipped,
    Warning,
    Problem,
}

type CheckResult = (Level, String);

#[derive(Serialize)]
struct Check {
    name: &'static str,
    level: Level,
    details: Vec<String>,
}

impl Check {
    fn new(name: &'static str, results: Result<Vec<CheckResult>, String>) -> Self {
        let mut results = results.unwrap_or_else(|why| vec![(Level::Skipped, why)]);
        results.sort_by_key(|(level, _)| std::cmp::Reverse(*level));
        let level = results.first().map_or(Level::Ok, |(level, _)| *level);
        Self { name, level, details: results.into_iter().map(|(_, detail)| detail).collect() }
    }
}

#[derive(clap::Args)]
pub struct DoctorArgs {
    /// The object to start a test runner for. The default is the first healthy object
    #[arg(value_parser = args::name, conflicts_with = "no_runner")]
    pub name: Option<String>,
    /// Check the objects of all namespaces
    #[arg(short = 'A', long)]
    pub all_namespaces: bool,
    /// Do not start a test runner, so that nothing in the cluster changes
    #[arg(long)]
    pub no_runner: bool,
    /// Print machine-readable output in this format
    #[arg(short, long)]
    pub output: Option<Format>,
}

pub async fn run(cluster: &Cluster, args: DoctorArgs) -> Result<Exit> {
    let scope = cluster.scope(args.all_namespaces);
    let objects: Result<Vec<_>, _> =
        try_list(cluster, TERRAFORM, scope, "").await?.map(|all| all.into_iter().map(Object::new).collect());
    let mut checks = inspect(cluster, scope, &objects).await?;
    if args.output.is_none() {
        checks.iter().try_for_each(print)?;
    }
    let is_broken = checks.iter().take(3).any(|check| check.level == Level::Problem);
    let runner = Check::new("A runner can be reached", probe(cluster, &args, &objects, is_broken).await?);
    if args.output.is_none() {
        print(&runner)?;
    }
    checks.push(runner);
    args.output.map_or(Ok(()), |format| output::data(format, &json!(checks)))?;
    Ok(if checks.iter().any(|check| check.level == Level::Problem) { Exit::Failed } else { Exit::Done })
}

/// The first three checks say whether Belay is running and tofu-controller is not. The probe depends on them.
async fn inspect(
    cluster: &Cluster,
    scope: Option<&str>,
    objects: &Result<Vec<Object>, String>,
) -> Result<Vec<Check>> {
    let deployments = try_list(cluster, DEPLOYMENT, None, "").await?;
    let system_namespace = deployments
        .iter()
        .flatten()
        .find(|it| installation::is_belay(it))
        .map(|it| text(it, "/metadata/namespace"));
    let crds = crds(cluster).await?;
    let pods = try_list(cluster, POD, scope, "app.kubernetes.io/name=tf-runner").await?;
    let leases = try_list(cluster, LEASE, scope, "tfstate=true").await?;
    let accounts = try_list(cluster, SERVICE_ACCOUNT, scope, "").await?;
    let mut access = Ok(Vec::new());
    for (resource, namespace) in [
        ("clusterroles", None),
        ("clusterrolebindings", None),
        ("roles", system_namespace),
        ("rolebindings", system_namespace),
    ] {
        if namespace.is_some() || resource.starts_with("cluster") {
            let more = try_list(cluster, Kind(RBAC, resource), namespace, "").await?;
            access = access.and_then(|all| Ok([all, more?].concat()));
        }
    }
    let system_objects = match system_namespace {
        Some(system_namespace) => try_list(cluster, TERRAFORM, Some(system_namespace), "").await?,
        None => Err("Belay's namespace is not known.".to_owned()),
    };
    let objects = || objects.as_deref().map_err(String::clone);
    let run_check = |listing: &Listing, check: fn(&[Value]) -> Vec<CheckResult>| {
        listing.as_deref().map(check).map_err(String::clone)
    };
    Ok(vec![
        Check::new("The CRDs are Belay's", run_check(&crds, installation::crds)),
        Check::new("The controller runs", run_check(&deployments, installation::controller)),
        Check::new("tofu-controller is stopped", run_check(&deployments, migration::running_tofu_controller)),
        Check::new("Helm would not delete the CRDs", run_check(&crds, migration::helm_owned_crds)),
        Check::new(
            "No runner can read Belay's Secrets",
            access.map(|all| migration::bindings(&all, objects().unwrap_or_default())),
        ),
        Check::new(
            "No object is in Belay's namespace",
            run_check(&system_objects, installation::objects_in_system_namespace),
        ),
        Check::new("No pod of tofu-controller is left", run_check(&pods, migration::tofu_controller_pods)),
        Check::new("Nobody else holds a lock", run_check(&leases, migration::locks)),
        Check::new(
            "The service accounts exist",
            objects().and_then(|all| Ok(installation::accounts(all, &accounts?))),
        ),
        Check::new("No deletion destroys by surprise", objects().map(migration::destroys)),
        Check::new("Dependency lock files are used", objects().map(migration::ignored_lock_files)),
        Check::new("The objects can run", objects().map(migration::objects)),
    ])
}

/// Fails only if the cluster cannot be reached.
async fn try_list(cluster: &Cluster, kind: Kind, namespace: Option<&str>, selector: &str) -> Result<Listing> {
    let place = namespace.map_or("across the cluster".to_owned(), |namespace| format!("in {namespace}"));
    match cluster.list(kind, namespace, selector).await {
        Err(error) if Exit::of(&error) == Exit::Forbidden => {
            Ok(Err(format!("You lack the right to list {} {place}.", kind.1)))
        }
        Err(error) if Exit::of(&error) == Exit::NotFound => {
            Ok(Err(format!("The cluster has no CRD for {}.", kind.1)))
        }
        listed => {
            // The items of a list have no kind, so each is tagged with its resource.
            let tag = |mut item: Value| {
                item.as_object_mut().map(|fields| fields.insert("resource".to_owned(), kind.1.into()));
                item
            };
            Ok(Ok(listed?.into_iter().map(tag).collect()))
        }
    }
}

async fn crds(cluster: &Cluster) -> Result<Listing> {
    let mut found = Vec::new();
    for Kind(path, resource) in [TERRAFORM, RUN] {
        let name = format!("{resource}.{}", path.split('/').nth(1).unwrap_or_default());
        match Exit::Forbidden.allow(cluster.get(CRD, None, &name).await)? {
            Some(crd) => found.extend(crd),
            None => return Ok(Err("You lack the right to get customresourcedefinitions.".to_owned())),
        }
    }
    Ok(Ok(found))
}

async fn probe(
    cluster: &Cluster,
    args: &DoctorArgs,
    objects: &Result<Vec<Object>, String>,
    is_broken: bool,
) -> Result<Result<Vec<CheckResult>, String>> {
    let is_healthy =
        |object: &&Object| [State::Ready, State::Running, State::Planned].contains(&object.state());
    let object = match (&args.name, objects.iter().flatten().find(is_healthy)) {
        _ if args.no_runner => return Ok(Err("--no-runner was given.".to_owned())),
        _ if is_broken => return Ok(Err("Fix the installation first.".to_owned())),
        (Some(name), _) => cluster.object(name).await?,
        (None, Some(object)) => object.clone(),
        (None, None) => {
            return Ok(Err("No object here is healthy. Name one to start a runner for.".to_owned()));
        }
    };
    let response =
        timeout(PROBE_TIMEOUT, PendingRequest::new(cluster, &object).send(RequestKind::Probe)).await;
    let (level, detail) = match response {
        Ok(Ok(response)) => (Level::Ok, response.message),
        Ok(Err(error)) if Exit::of(&error) == Exit::Forbidden => {
            return Ok(Err("You lack the right to patch terraforms.".to_owned()));
        }
        Ok(Err(error)) => (Level::Problem, error.to_string()),
        Err(_) => (Level::Problem, format!("No answer came. See `{}`.", object.command("status"))),
    };
    Ok(Ok(vec![(level, format!("{}: {detail}", object.full_name()))]))
}

fn print(check: &Check) -> Result<()> {
    let mark = match check.level {
        Level::Ok => Style::Good.on("ok       "),
        Level::Skipped => Style::Faint.on("skipped  "),
        Level::Warning => Style::Warn.on("warning  "),
        Level::Problem => Style::Bad.on("problem  "),
    };
    out!(mark, check.name)?;
    for detail in check.details.iter().take(MAX_LINES) {
        out!("           ", detail.replace('\n', " "))?;
    }
    if check.details.len() > MAX_LINES {
        out!("           ", format!("... and {} more, in -o json", check.details.len() - MAX_LINES))?;
    }
    Ok(())
}

fn full_name(item: &Value) -> String {
    format!("{}/{}", text(item, "/metadata/namespace"), text(item, "/metadata/name"))
}
