//! The command line. Verbs and flags have tfctl's names where they mean the same.

use std::path::PathBuf;
use std::time::Duration;

use belay_api::GoDuration;
use clap::{Parser, Subcommand, ValueEnum};
use jiff::Timestamp;

use crate::connection::Connection;
use crate::output::Format;

/// Look after the Terraform objects that Belay runs
#[derive(Parser)]
#[command(name = "belay", version, after_help = "Start with `belay get`, and then `belay status NAME`.")]
pub struct Args {
    #[command(subcommand)]
    pub command: Command,
    /// Give up waiting after this long, such as 90s or 10m
    #[arg(long, global = true, value_parser = duration, value_name = "DURATION")]
    pub timeout: Option<Duration>,
    /// tfctl's path of an engine. Belay needs none
    #[arg(long, global = true, hide = true)]
    terraform: Option<PathBuf>,
    #[command(flatten, next_help_heading = "Connection, as in kubectl")]
    pub connection: Connection,
}

#[derive(Subcommand)]
pub enum Command {
    /// List objects with their state, pending changes and lock
    Get(Get),
    /// Say what one object is doing or waits for, and what to type next
    Status(Shown),
    /// Show the log of a run, also after its pod has gone
    Logs(Logs),
    /// List an object's runs
    Runs(Shown),
    /// Start a run
    Reconcile(Awaited),
    /// Show the pending plan, or else the latest that had changes
    #[command(subcommand)]
    Show(Show),
    /// Show the pending plan, ask, and approve it
    Approve(Approve),
    /// Drop the pending plan, make a new one and show it
    Replan(Named),
    /// Stop the run that is under way, without losing its changes
    Cancel(Awaited),
    /// Start no more runs
    Suspend(Selection),
    /// Start runs again
    Resume(Selection),
    /// Create an object for a Flux source
    Create(Create),
    /// Delete an object, which destroys its resources if it says so
    Delete(Delete),
    /// Let an object that is being deleted go without a destroy
    Abandon(Abandon),
    /// Show who holds the state's lock, ask, and free it
    ForceUnlock(ForceUnlock),
    /// List the changes that may be missing from the state
    Uncertain(Uncertain),
    /// Read and write the state
    #[command(subcommand)]
    State(State),
    /// Show which objects depend on which
    Graph(Graph),
    /// Check the installation, and look for what tofu-controller left behind
    Doctor(Doctor),
    /// Open a shell in a runner that is held after init
    #[command(aliases = ["break-the-glass", "bg", "btg"])]
    BreakGlass(BreakGlass),
    /// Show the versions of this program and of the controller
    Version(Version),
    /// Print a script that completes commands in your shell
    Completion { shell: clap_complete::Shell },
    #[command(hide = true, alias = "uninstall")]
    Install {
        #[arg(allow_hyphen_values = true)]
        ignored: Vec<String>,
    },
}

#[derive(clap::Args)]
pub struct Named {
    /// Of the Terraform object
    #[arg(value_parser = name)]
    pub name: String,
}

#[derive(clap::Args)]
pub struct Shown {
    /// Of the Terraform object
    #[arg(value_parser = name)]
    pub name: String,
    /// Print data for scripts
    #[arg(short, long)]
    pub output: Option<Format>,
}

#[derive(clap::Args)]
pub struct Awaited {
    /// Of the Terraform object
    #[arg(value_parser = name)]
    pub name: String,
    /// Show the progress until it is over
    #[arg(long)]
    pub wait: bool,
}

#[derive(clap::Args)]
pub struct Get {
    /// Only this object
    #[arg(value_parser = name, conflicts_with_all = ["all_namespaces", "selector"])]
    pub name: Option<String>,
    /// In every namespace
    #[arg(short = 'A', long)]
    pub all_namespaces: bool,
    /// Only objects with these labels
    #[arg(short = 'l', long)]
    pub selector: Option<String>,
    /// Go on to print each change
    #[arg(short, long)]
    pub watch: bool,
    /// Print the objects themselves
    #[arg(short, long)]
    pub output: Option<Format>,
}

#[derive(clap::Args)]
pub struct Logs {
    /// Of the Terraform object
    #[arg(value_parser = name)]
    pub name: Option<String>,
    #[arg(long = "name", id = "name_flag", hide = true, value_parser = name, conflicts_with = "name")]
    pub name_flag: Option<String>,
    /// Go on with each later run, or with --run until that one ends
    #[arg(short, long)]
    pub follow: bool,
    /// A run from `belay runs`, in place of the latest
    #[arg(long, value_parser = name)]
    pub run: Option<String>,
    /// Only this many of the last lines. All if negative
    #[arg(long, allow_negative_numbers = true, value_name = "LINES")]
    pub tail: Option<i64>,
    /// Only lines newer than this, such as 5m
    #[arg(long, value_parser = duration, value_name = "DURATION")]
    pub since: Option<Duration>,
    /// Only lines after this time, such as 2026-01-02T03:04:05Z
    #[arg(long, conflicts_with = "since", value_name = "TIME")]
    pub since_time: Option<Timestamp>,
    /// Begin each line with its time
    #[arg(long)]
    pub timestamps: bool,
    /// tfctl's way to ask for what is the default here
    #[arg(long, hide = true)]
    runner: bool,
}

#[derive(Subcommand)]
pub enum Show {
    /// Show the pending plan, or else the latest that had changes
    Plan(Shown),
}

#[derive(clap::Args)]
pub struct Approve {
    #[command(flatten)]
    pub target: Awaited,
    /// Write the approval into this manifest, for a commit, and leave the cluster alone
    #[arg(short, long, conflicts_with = "wait", value_name = "FILE")]
    pub filename: Option<PathBuf>,
    /// Fail unless this is the pending plan
    #[arg(long, value_name = "ID")]
    pub plan: Option<String>,
    /// Do not ask
    #[arg(short, long)]
    pub yes: bool,
}

#[derive(clap::Args)]
pub struct Selection {
    /// Of the Terraform object
    #[arg(value_parser = name, required_unless_present = "all", conflicts_with = "all")]
    pub name: Option<String>,
    /// Every object in the namespace
    #[arg(short = 'A', long)]
    pub all: bool,
}

#[derive(clap::Args)]
pub struct Create {
    /// Of the Terraform object
    #[arg(value_parser = name)]
    pub name: String,
    /// The Flux source, such as GitRepository/infra
    #[arg(long, value_name = "KIND/NAME")]
    pub source: String,
    /// The root module's folder within the source
    #[arg(long, default_value = "./")]
    pub path: String,
    /// The time between drift checks
    #[arg(long, default_value = "10m", value_parser = interval, value_name = "DURATION")]
    pub interval: String,
    /// Without this, each plan waits for `belay approve`
    #[arg(long, value_parser = ["auto", "non-destructive", "disable"])]
    pub approve_plan: Option<String>,
    /// Print the manifest, and leave the cluster alone
    #[arg(long)]
    pub export: bool,
}

#[derive(clap::Args)]
pub struct Abandon {
    #[command(flatten)]
    pub target: Awaited,
    /// Do not ask
    #[arg(short, long)]
    pub yes: bool,
}

#[derive(clap::Args)]
pub struct Delete {
    #[command(flatten)]
    pub target: Awaited,
    /// Keep the resources and the state, whatever the object says
    #[arg(long)]
    pub abandon: bool,
    /// Destroy even if other objects use the state, or may be about to
    #[arg(long, conflicts_with = "abandon")]
    pub destroy_anyway: bool,
    /// Do not ask
    #[arg(short, long)]
    pub yes: bool,
}

#[derive(clap::Args)]
pub struct ForceUnlock {
    /// Of the Terraform object
    #[arg(value_parser = name)]
    pub name: String,
    /// Free the lock only if it has this id, and do not ask
    #[arg(long, value_name = "ID")]
    pub lock_id: Option<String>,
    /// Even if its holder is running
    #[arg(long)]
    pub force: bool,
    /// Do not ask
    #[arg(short, long)]
    pub yes: bool,
}

#[derive(clap::Args)]
pub struct Uncertain {
    #[command(flatten)]
    pub target: Shown,
    /// Print an import block to fill in for each that was a create
    #[arg(long, conflicts_with_all = ["acknowledge", "output"])]
    pub imports: bool,
    /// Say that they are dealt with, which removes them from the list
    #[arg(long, alias = "ack", conflicts_with = "output")]
    pub acknowledge: bool,
    /// Only those of this run
    #[arg(long)]
    pub run: Option<String>,
    /// Do not ask
    #[arg(short, long)]
    pub yes: bool,
}

#[derive(Subcommand)]
pub enum State {
    /// List the addresses in the state
    List {
        #[command(flatten)]
        target: Shown,
        /// A version from `belay state history`
        #[arg(long, value_name = "ID")]
        version: Option<String>,
    },
    /// Print the state, with its sensitive values
    Pull {
        #[command(flatten)]
        target: Named,
        /// A version from `belay state history`
        #[arg(long, value_name = "ID")]
        version: Option<String>,
    },
    /// Replace the state with a file of the same lineage and a higher serial
    Push {
        #[command(flatten)]
        target: Named,
        /// The state file, or - for standard input
        file: PathBuf,
        #[command(flatten)]
        consent: Consent,
    },
    /// Copy the state to the workspace or backend that the object now names
    Migrate(Named),
    /// List the versions that Belay keeps
    History(Shown),
    /// Replace the state with one of those versions
    Restore {
        #[command(flatten)]
        target: Named,
        /// Its id in `belay state history`
        version: String,
        #[command(flatten)]
        consent: Consent,
    },
}

#[derive(clap::Args)]
pub struct Consent {
    /// Whatever its lineage and serial
    #[arg(long)]
    pub force: bool,
    /// Do not ask
    #[arg(short, long)]
    pub yes: bool,
}

#[derive(clap::Args)]
pub struct Graph {
    /// In every namespace
    #[arg(short = 'A', long)]
    pub all_namespaces: bool,
    /// The form to print
    #[arg(short, long, default_value = "tree")]
    pub output: GraphFormat,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum GraphFormat {
    Tree,
    Dot,
    Json,
    Yaml,
}

#[derive(clap::Args)]
pub struct Doctor {
    /// The object for which a runner is started. By default the first that is fit
    #[arg(value_parser = name, conflicts_with = "no_runner")]
    pub name: Option<String>,
    /// Look at the objects of every namespace
    #[arg(short = 'A', long)]
    pub all_namespaces: bool,
    /// Start no runner, and so change nothing
    #[arg(long)]
    pub no_runner: bool,
    /// Print data for scripts
    #[arg(short, long)]
    pub output: Option<Format>,
}

#[derive(clap::Args)]
pub struct BreakGlass {
    /// Of the Terraform object
    #[arg(value_parser = name)]
    pub name: String,
    /// A command to run in place of a shell
    #[arg(last = true)]
    pub command: Vec<String>,
}

#[derive(clap::Args)]
pub struct Version {
    /// Do not ask the cluster
    #[arg(long)]
    pub client: bool,
    /// Print data for scripts
    #[arg(short, long)]
    pub output: Option<Format>,
}

/// Anything else could change the path of a request.
pub fn name(text: &str) -> Result<String, String> {
    let legal = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-' || c == '.';
    match text.len() <= 253
        && text.starts_with(|c: char| c.is_ascii_alphanumeric())
        && text.chars().all(legal)
    {
        true => Ok(text.to_owned()),
        false => Err("a name has up to 253 lower-case letters, digits, dashes and dots".to_owned()),
    }
}

/// Zero means no limit, as in kubectl.
pub fn duration(text: &str) -> Result<Duration, String> {
    if ["0", "0s"].contains(&text) { Ok(Duration::ZERO) } else { GoDuration(text.to_owned()).parse() }
}

fn interval(text: &str) -> Result<String, String> {
    GoDuration(text.to_owned()).parse().map(|_| text.to_owned())
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::*;

    fn parses(line: &str) -> bool {
        Args::try_parse_from(["belay"].into_iter().chain(line.split(' '))).is_ok()
    }

    #[test]
    fn the_command_lines_of_tfctl_are_accepted() {
        Args::command().debug_assert();
        for line in [
            "-n team --terraform /bin/terraform get",
            "get app --context prod",
            "create app --source GitRepository/infra --path ./app --interval 1m --export",
            "suspend -A",
            "resume --all",
            "show plan app",
            "approve app -f app.yaml",
            "force-unlock app --lock-id 123",
            "btg app",
            "logs --runner --name app -f --tail -1 --since 5m",
            "install --version v0.16.0 --export",
        ] {
            assert!(parses(line), "{line}");
        }
    }

    #[test]
    fn a_name_cannot_lead_to_another_path() {
        for line in ["status ../secrets/x", "status app?watch=1", "get -n a/b", "logs app --run a/b"] {
            assert!(!parses(line), "{line}");
        }
    }

    #[test]
    fn the_manual_names_every_command() {
        let page = include_str!("../../docs/cli.md");
        for command in Args::command().get_subcommands().filter(|command| !command.is_hide_set()) {
            assert!(page.contains(&format!("`{}", command.get_name())), "{}", command.get_name());
        }
    }
}
