//! The list of commands, and the arguments that several commands share. A command's own arguments are beside it,
//! in [`crate::commands`]. Commands and flags have tfctl's names where they mean the same.

use std::path::PathBuf;
use std::time::Duration;

use belay_api::GoDuration;
use clap::{Parser, Subcommand};

use crate::commands::break_glass::BreakGlassArgs;
use crate::commands::control::SuspendArgs;
use crate::commands::create::CreateArgs;
use crate::commands::delete::{AbandonArgs, DeleteArgs};
use crate::commands::doctor::DoctorArgs;
use crate::commands::get::GetArgs;
use crate::commands::graph::GraphArgs;
use crate::commands::logs::LogsArgs;
use crate::commands::plan::{ApproveArgs, ShowCommand};
use crate::commands::require_approval::RequireApprovalArgs;
use crate::commands::state::StateCommand;
use crate::commands::uncertain::UncertainArgs;
use crate::commands::unlock::ForceUnlockArgs;
use crate::commands::version::VersionArgs;
use crate::connection::Connection;
use crate::output::Format;

/// Manage the Terraform objects that Belay runs
#[derive(Parser)]
#[command(name = "belay", version, after_help = "Start with `belay get`, and then `belay status NAME`.")]
pub struct Args {
    #[command(subcommand)]
    pub command: Command,
    /// Stop waiting after this long, such as 90s or 10m
    #[arg(long, global = true, value_parser = duration, value_name = "DURATION")]
    pub timeout: Option<Duration>,
    /// Accepted for compatibility with tfctl, and ignored
    #[arg(long, global = true, hide = true)]
    terraform: Option<PathBuf>,
    #[command(flatten, next_help_heading = "Connection options (as in kubectl)")]
    pub connection: Connection,
}

#[derive(Subcommand)]
pub enum Command {
    /// List objects with their state, pending changes and lock
    Get(GetArgs),
    /// Show what an object is doing or waiting for, and which command to run next
    Status(OutputArgs),
    /// Show the log of a run, even after its pod is deleted
    Logs(LogsArgs),
    /// List an object's runs
    Runs(OutputArgs),
    /// Start a run
    Reconcile(WaitArgs),
    /// Show the pending plan, or the latest plan with changes if none is pending
    #[command(subcommand)]
    Show(ShowCommand),
    /// Show the pending plan, and approve it after confirmation
    Approve(ApproveArgs),
    /// Discard the pending plan, make a new one and show it
    Replan(NameArgs),
    /// Make the next plan with changes wait for approval, as is needed after a restore of the cluster
    RequireApproval(RequireApprovalArgs),
    /// Stop the current run, and save the changes that it has made
    Cancel(WaitArgs),
    /// Suspend an object, so that no new run starts
    Suspend(SuspendArgs),
    /// Resume a suspended object
    Resume(SuspendArgs),
    /// Create an object for a Flux source
    Create(CreateArgs),
    /// Delete an object, and destroy its resources if it has destroyResourcesOnDeletion
    Delete(DeleteArgs),
    /// Finish the deletion of an object without destroying its resources
    Abandon(AbandonArgs),
    /// Show who holds the state lock, and release it after confirmation
    ForceUnlock(ForceUnlockArgs),
    /// List the changes that may be missing from the state
    Uncertain(UncertainArgs),
    /// Read and write the state
    #[command(subcommand)]
    State(StateCommand),
    /// Show which objects depend on which
    Graph(GraphArgs),
    /// Check the installation, and look for what tofu-controller left behind
    Doctor(DoctorArgs),
    /// Open a shell in a runner that is paused after init
    #[command(aliases = ["break-the-glass", "bg", "btg"])]
    BreakGlass(BreakGlassArgs),
    /// Show the versions of the CLI and the controller
    Version(VersionArgs),
    /// Print a shell completion script
    Completion { shell: clap_complete::Shell },
    #[command(hide = true, alias = "uninstall")]
    Install {
        #[arg(allow_hyphen_values = true)]
        ignored: Vec<String>,
    },
}

#[derive(clap::Args)]
pub struct NameArgs {
    /// The name of the Terraform object
    #[arg(value_parser = name)]
    pub name: String,
}

#[derive(clap::Args)]
pub struct OutputArgs {
    /// The name of the Terraform object
    #[arg(value_parser = name)]
    pub name: String,
    /// Print machine-readable output in this format
    #[arg(short, long)]
    pub output: Option<Format>,
}

#[derive(clap::Args)]
pub struct WaitArgs {
    /// The name of the Terraform object
    #[arg(value_parser = name)]
    pub name: String,
    /// Wait for the result, and show the progress
    #[arg(long)]
    pub wait: bool,
}

/// Validates a Kubernetes name. Other characters could change the URL path of a request.
pub fn name(text: &str) -> Result<String, String> {
    let legal = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-' || c == '.';
    let starts_well = text.starts_with(|c: char| c.is_ascii_alphanumeric());
    if text.len() > 253 || !starts_well || !text.chars().all(legal) {
        return Err("a name has up to 253 lower-case letters, digits, dashes and dots".to_owned());
    }
    Ok(text.to_owned())
}

/// Zero means no limit, as in kubectl.
pub fn duration(text: &str) -> Result<Duration, String> {
    if ["0", "0s"].contains(&text) { Ok(Duration::ZERO) } else { GoDuration(text.to_owned()).parse() }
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
    fn a_name_cannot_change_the_path_of_a_request() {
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
