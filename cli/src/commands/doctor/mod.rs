//! Gathers what the user may read, has it judged, and tries to reach a runner.

mod installation;
mod migration;

use std::time::Duration;

use anyhow::Result;
use belay_api::request::Ask;
use serde::Serialize;
use serde_json::{Value, json};
use tokio::time::timeout;

use crate::args::Doctor;
use crate::cluster::{Cluster, DEPLOYMENT, Kind, POD, RUN, TERRAFORM, text};
use crate::exit::Exit;
use crate::object::{Object, State};
use crate::output::{self, Tone, say};
use crate::request::Inquiry;

const CRD: Kind = Kind("apis/apiextensions.k8s.io/v1", "customresourcedefinitions");
const LEASE: Kind = Kind("apis/coordination.k8s.io/v1", "leases");
const SERVICE_ACCOUNT: Kind = Kind("api/v1", "serviceaccounts");
const RBAC: &str = "apis/rbac.authorization.k8s.io/v1";
/// A little longer than a pod may take to start, by default.
const PROBE_PATIENCE: Duration = Duration::from_mins(6);
const MAX_LINES: usize = 20;

/// An error is why it could not be read.
type Seen = Result<Vec<Value>, String>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
enum Level {
    Ok,
    Skipped,
    Warning,
    Problem,
}

type Finding = (Level, String);

#[derive(Serialize)]
struct Check {
    name: &'static str,
    level: Level,
    details: Vec<String>,
}

impl Check {
    fn new(name: &'static str, findings: Result<Vec<Finding>, String>) -> Self {
        let mut findings = findings.unwrap_or_else(|why| vec![(Level::Skipped, why)]);
        findings.sort_by_key(|(level, _)| std::cmp::Reverse(*level));
        let level = findings.first().map_or(Level::Ok, |(level, _)| *level);
        Self { name, level, details: findings.into_iter().map(|(_, detail)| detail).collect() }
    }
}

pub async fn run(cluster: &Cluster, args: Doctor) -> Result<Exit> {
    let scope = cluster.scope(args.all_namespaces);
    let objects: Result<Vec<_>, _> =
        see(cluster, TERRAFORM, scope, "").await?.map(|all| all.into_iter().map(Object::new).collect());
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

/// The first three say whether Belay is at work, and alone.
async fn inspect(
    cluster: &Cluster,
    scope: Option<&str>,
    objects: &Result<Vec<Object>, String>,
) -> Result<Vec<Check>> {
    let deployments = see(cluster, DEPLOYMENT, None, "").await?;
    let home = deployments
        .iter()
        .flatten()
        .find(|it| installation::is_belay(it))
        .map(|it| text(it, "/metadata/namespace"));
    let crds = crds(cluster).await?;
    let (pods, leases) = (
        see(cluster, POD, scope, "app.kubernetes.io/name=tf-runner").await?,
        see(cluster, LEASE, scope, "tfstate=true").await?,
    );
    let accounts = see(cluster, SERVICE_ACCOUNT, scope, "").await?;
    let mut access = Ok(Vec::new());
    for (resource, namespace) in
        [("clusterroles", None), ("clusterrolebindings", None), ("roles", home), ("rolebindings", home)]
    {
        if namespace.is_some() || resource.starts_with("cluster") {
            let more = see(cluster, Kind(RBAC, resource), namespace, "").await?;
            access = access.and_then(|all| Ok([all, more?].concat()));
        }
    }
    let at_home = match home {
        Some(home) => see(cluster, TERRAFORM, Some(home), "").await?,
        None => Err("Belay's namespace is not known.".to_owned()),
    };
    let objects = || objects.as_deref().map_err(String::clone);
    let judge =
        |seen: &Seen, check: fn(&[Value]) -> Vec<Finding>| seen.as_deref().map(check).map_err(String::clone);
    Ok(vec![
        Check::new("The CRDs are Belay's", judge(&crds, installation::crds)),
        Check::new("The controller runs", judge(&deployments, installation::controller)),
        Check::new("tofu-controller is stopped", judge(&deployments, migration::old_controller)),
        Check::new("Helm would not delete the CRDs", judge(&crds, migration::crd_keepers)),
        Check::new(
            "No runner can read Belay's Secrets",
            access.map(|all| migration::bindings(&all, objects().unwrap_or_default())),
        ),
        Check::new("No object is in Belay's namespace", judge(&at_home, installation::intruders)),
        Check::new("No pod of tofu-controller is left", judge(&pods, migration::old_pods)),
        Check::new("Nobody else holds a lock", judge(&leases, migration::locks)),
        Check::new(
            "The service accounts exist",
            objects().and_then(|all| Ok(installation::accounts(all, &accounts?))),
        ),
        Check::new("No deletion destroys by surprise", objects().map(migration::destroys)),
        Check::new("The objects can run", objects().map(migration::objects)),
    ])
}

/// Fails only if the cluster cannot be reached.
async fn see(cluster: &Cluster, kind: Kind, namespace: Option<&str>, selector: &str) -> Result<Seen> {
    let place = namespace.map_or("across the cluster".to_owned(), |namespace| format!("in {namespace}"));
    match cluster.list(kind, namespace, selector).await {
        Err(error) if Exit::of(&error) == Exit::Forbidden => {
            Ok(Err(format!("You lack the right to list {} {place}.", kind.1)))
        }
        Err(error) if Exit::of(&error) == Exit::NotFound => {
            Ok(Err(format!("The cluster has no CRD for {}.", kind.1)))
        }
        listed => {
            // A list's items do not say what they are.
            let tag = |mut item: Value| {
                item.as_object_mut().map(|fields| fields.insert("resource".to_owned(), kind.1.into()));
                item
            };
            Ok(Ok(listed?.into_iter().map(tag).collect()))
        }
    }
}

async fn crds(cluster: &Cluster) -> Result<Seen> {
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
    args: &Doctor,
    objects: &Result<Vec<Object>, String>,
    is_broken: bool,
) -> Result<Result<Vec<Finding>, String>> {
    let is_fit = |object: &&Object| [State::Ready, State::Running, State::Planned].contains(&object.state());
    let object = match (&args.name, objects.iter().flatten().find(is_fit)) {
        _ if args.no_runner => return Ok(Err("--no-runner was given.".to_owned())),
        _ if is_broken => return Ok(Err("Mend the installation first.".to_owned())),
        (Some(name), _) => cluster.object(name).await?,
        (None, Some(object)) => object.clone(),
        (None, None) => {
            return Ok(Err("No object here is in good order. Name one to start a runner for.".to_owned()));
        }
    };
    let answer = timeout(PROBE_PATIENCE, Inquiry::new(cluster, &object).ask(Ask::Probe)).await;
    let (level, detail) = match answer {
        Ok(Ok(answer)) => (Level::Ok, answer.message),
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
        Level::Ok => Tone::Good.on("ok       "),
        Level::Skipped => Tone::Faint.on("skipped  "),
        Level::Warning => Tone::Warn.on("warning  "),
        Level::Problem => Tone::Bad.on("problem  "),
    };
    say!(mark, check.name)?;
    let rest = check
        .details
        .len()
        .checked_sub(MAX_LINES + 1)
        .map(|more| format!("... and {} more, in -o json", more + 1));
    check
        .details
        .iter()
        .take(MAX_LINES)
        .chain(&rest)
        .try_for_each(|detail| say!("           ", detail.replace('\n', " ")))
}

fn full_name(item: &Value) -> String {
    format!("{}/{}", text(item, "/metadata/namespace"), text(item, "/metadata/name"))
}
