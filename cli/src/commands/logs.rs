use anyhow::Result;
use jiff::Timestamp;
use kube::ResourceExt;

use crate::args::Logs;
use crate::cluster::Cluster;
use crate::exit::Exit;
use crate::follow::{self, Follower};
use crate::log::{Filter, Reader};
use crate::output::tell;

pub async fn run(cluster: &Cluster, args: Logs) -> Result<()> {
    let Some(name) = args.name.as_ref().or(args.name_flag.as_ref()) else {
        let advice = "name an object. The controller's own log is `kubectl logs deployment/belay-controller` in its namespace.";
        return Err(Exit::Usage.because(advice));
    };
    let recently = args
        .since
        .filter(|since| !since.is_zero())
        .and_then(|since| Timestamp::now().checked_sub(since).ok());
    let filter = Filter {
        tail: args.tail.and_then(|lines| lines.try_into().ok()),
        since: args.since_time.or(recently),
        timestamps: args.timestamps,
    };
    let object = cluster.object(name).await?;
    let mut follower = Follower::new(cluster, &object).await?;
    let runs = cluster.runs(&object).await?;
    let run = match &args.run {
        Some(wanted) => Some(runs.iter().find(|run| run.name_any() == *wanted).ok_or_else(|| {
            Exit::NotFound.because(format!(
                "{name} has no run {wanted}. `{}` lists those that are kept.",
                object.command("runs")
            ))
        })?),
        None => follow::latest(&runs),
    };
    if args.follow {
        if let Some(run) = run {
            follower.show(run, filter).await?;
        }
        if args.run.is_none() {
            follower.follow(Filter { tail: None, ..filter }, |_| false).await?;
            tell!(format!("{name} has been deleted."));
        }
        return Ok(());
    }

    let no_log =
        |why: String| Exit::NotFound.because(format!("{why}. `{}` says why.", object.command("status")));
    let run = run.ok_or_else(|| no_log(format!("{name} has not run yet")))?;
    let run_name = run.name_any();
    let mut reader = Reader::new(cluster, &run_name, filter);
    if reader.read_kept().await? {
        return Ok(());
    }
    reader.read_pod(false).await?;
    // The run may have ended in between.
    if reader.has_begun() || reader.read_kept().await? || filter.tail.is_some() || filter.since.is_some() {
        return Ok(());
    }
    let status = run.status.clone().unwrap_or_default();
    Err(Exit::NotFound.because(match (status.finished_at, status.message) {
        (None, _) => format!("the pod of run {run_name} has not started. Add -f to wait for it."),
        (_, message) => format!("run {run_name} left no log. {}", message.unwrap_or_default()),
    }))
}
