//! The command line of `once`.

use std::path::PathBuf;

use belay_proto::RunSpec;

use crate::log::console;

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Verb {
    Plan,
    Apply,
    Destroy,
}

impl Verb {
    pub fn spec(self) -> RunSpec {
        RunSpec { destroy: self == Self::Destroy, plan_only: self == Self::Plan, ..RunSpec::default() }
    }
}

#[derive(clap::Args)]
pub struct Options {
    pub verb: Verb,
    /// The root module
    #[arg(long)]
    pub dir: PathBuf,
    /// Where to keep the journal. It must outlive a kill, and serve this module and its state alone
    #[arg(long)]
    pub journal_dir: PathBuf,
    /// [default: terraform if it is on the PATH, else tofu]
    #[arg(long, value_parser = ["tofu", "terraform"])]
    pub engine: Option<String>,
    /// Created if it does not exist [default: the selected one]
    #[arg(long, env = "TF_WORKSPACE")]
    pub workspace: Option<String>,
    /// Make a plan that has changes exit with 2
    #[arg(long)]
    pub detailed_exitcode: bool,
    /// Run without the tap: a killed run's changes are then named, but not rebuilt
    #[arg(long)]
    pub no_tap: bool,
    /// Ask each provider for its schemas, and keep none in the journal folder
    #[arg(long)]
    pub no_schema_cache: bool,
    /// Promise that nothing else ever runs an engine under this hostname, as in the pod of a Job
    #[arg(long)]
    pub private_hostname: bool,
    /// The time between SIGTERM and the SIGKILL that follows it
    #[arg(long, default_value_t = 600)]
    pub grace_seconds: u32,
    /// Where to write how the run ended [default: /dev/termination-log if it exists]
    #[arg(long)]
    pub termination_log: Option<PathBuf>,
    /// The form of the log on standard output
    #[arg(long, env = "BELAY_LOG_FORMAT", value_enum, ignore_case = true, default_value = "text")]
    pub log_format: console::Format,
}
