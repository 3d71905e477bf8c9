//! One file for each command, or for a few that belong together.

mod advice;
pub mod break_glass;
pub mod control;
pub mod create;
pub mod delete;
pub mod doctor;
pub mod get;
pub mod graph;
pub mod logs;
pub mod plan;
pub mod require_approval;
pub mod state;
mod status;
pub mod uncertain;
pub mod unlock;
pub mod version;

use anyhow::Result;
use clap::CommandFactory;

use self::plan::ShowCommand;
use crate::args::{Args, Command};
use crate::cluster::Cluster;
use crate::exit::Exit;
use crate::output;

/// Runs a command that needs no cluster. Returns `None` for any other command.
pub fn offline(args: &Args) -> Option<Result<Exit>> {
    let done = match &args.command {
        Command::Completion { shell } => {
            // Buffered, because clap_complete panics if it writes to a closed pipe.
            let mut script = Vec::new();
            clap_complete::generate(*shell, &mut Args::command(), "belay", &mut script);
            output::raw(&script)
        }
        Command::Install { .. } => Err(Exit::Usage
            .because("Belay is installed and removed with Helm or kubectl, as docs/install.md describes.")),
        Command::Create(create) if create.export => {
            create::export(create, args.connection.namespace.as_deref())
        }
        Command::Version(version) if version.client => version::print(version, None),
        _ => return None,
    };
    Some(done.map(|()| Exit::Done))
}

pub async fn run(cluster: &Cluster, command: Command) -> Result<Exit> {
    let done = match command {
        Command::Status(args) => return status::status(cluster, args).await,
        Command::Reconcile(args) => return control::reconcile(cluster, args).await,
        Command::Approve(args) => return plan::approve(cluster, args).await,
        Command::Replan(args) => return plan::replan(cluster, args).await,
        Command::Doctor(args) => return doctor::run(cluster, args).await,
        Command::Get(args) => get::run(cluster, args).await,
        Command::Logs(args) => logs::run(cluster, args).await,
        Command::Runs(args) => status::runs(cluster, args).await,
        Command::Show(ShowCommand::Plan(args)) => plan::show(cluster, args).await,
        Command::RequireApproval(args) => require_approval::run(cluster, args).await,
        Command::Cancel(args) => control::cancel(cluster, args).await,
        Command::Suspend(args) => control::set_suspended(cluster, args, true).await,
        Command::Resume(args) => control::set_suspended(cluster, args, false).await,
        Command::Create(args) => create::run(cluster, args).await,
        Command::Delete(args) => delete::delete(cluster, args).await,
        Command::Abandon(args) => delete::abandon(cluster, args).await,
        Command::ForceUnlock(args) => unlock::run(cluster, args).await,
        Command::Uncertain(args) => uncertain::run(cluster, args).await,
        Command::State(args) => state::run(cluster, args).await,
        Command::Graph(args) => graph::run(cluster, args).await,
        Command::BreakGlass(args) => break_glass::run(cluster, args).await,
        Command::Version(args) => version::run(cluster, args).await,
        Command::Completion { .. } | Command::Install { .. } => Ok(()),
    };
    done.map(|()| Exit::Done)
}
