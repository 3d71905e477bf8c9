//! `logs`: prints or follows the log of a run.

use std::time::Duration;

use anyhow::Result;
use jiff::Timestamp;
use kube::ResourceExt;

use crate::args;
use crate::cluster::Cluster;
use crate::exit::Exit;
use crate::follow::{self, Follower};
use crate::log::{Filter, Reader};
use crate::output::err;

#[derive(clap::Args)]
pub struct LogsArgs {
    /// The name of the Terraform object
    #[arg(value_parser = args::name)]
    pub name: Option<String>,
    #[arg(long = "name", id = "name_flag", hide = true, value_parser = args::name, conflicts_with = "name")]
    pub name_flag: Option<String>,
    /// Stream this run's log and the logs of later runs. With --run, stop when that run ends
    #[arg(short, long)]
    pub follow: bool,
    /// The run to show, from `belay runs`. The default is the latest
    #[arg(long, value_parser = args::name)]
    pub run: Option<String>,
    /// Show only this many of the last lines. A negative number shows all lines
    #[arg(long, allow_negative_numbers = true, value_name = "LINES")]
    pub tail: Option<i64>,
    /// Show only lines newer than this, such as 5m
    #[arg(long, value_parser = args::duration, value_name = "DURATION")]
    pub since: Option<Duration>,
    /// Show only lines after this time, such as 2026-01-02T03:04:05Z
    #[arg(long, conflicts_with = "since", value_name = "TIME")]
    pub since_time: Option<Timestamp>,
    /// Prefix each line with its timestamp
    #[arg(long)]
    pub timestamps: bool,
    /// Accepted for compatibility with tfctl. The runner's log is always the one shown
    #[arg(long, hide = true)]
    runner: bool,
}

pub async fn run(cluster: &Cluster, args: LogsArgs) -> Result<()> {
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
                "{name} has no run {wanted}. `{}` lists its stored runs.",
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
            err!(format!("{name} has been deleted."));
        }
        return Ok(());
    }

    let no_log =
        |why: String| Exit::NotFound.because(format!("{why}. `{}` says why.", object.command("status")));
    let run = run.ok_or_else(|| no_log(format!("{name} has not run yet")))?;
    let run_name = run.name_any();
    let mut reader = Reader::new(cluster, &run_name, filter);
    if reader.read_stored().await? {
        return Ok(());
    }
    reader.read_pod(false).await?;
    // The stored log is tried again, because the run may have ended between the two reads.
    if reader.has_begun() || reader.read_stored().await? || filter.tail.is_some() || filter.since.is_some() {
        return Ok(());
    }
    let status = run.status.clone().unwrap_or_default();
    Err(Exit::NotFound.because(match (status.finished_at, status.message) {
        (None, _) => format!("the pod of run {run_name} has not started. Add -f to wait for it."),
        (_, message) => format!("run {run_name} left no log. {}", message.unwrap_or_default()),
    }))
}
