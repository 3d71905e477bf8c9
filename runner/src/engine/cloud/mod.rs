//! HCP Terraform and servers like it, behind a `cloud` or `backend "remote"` block.
//!
//! The workspace's execution mode, which only a plan reveals, says where the engine runs. With local execution the
//! server is an ordinary backend, except that workspaces are chosen differently and its lock names no holder.
//! `execution` handles remote execution.

mod block;
mod execution;
pub mod remote_log;

use belay_proto::failure::Kind;
use belay_proto::run_spec::{Backend, Readable, Review};
use belay_proto::{Failure, RunSpec};
use belay_tfstate::StateFile;

use self::block::Block;
pub(super) use self::execution::{
    PlanLocation, expect_remote_apply, plan_unsaved, refuses_to_save, show_unsaved, summarize_remote_plan,
    write_unsaved_plan,
};
pub(super) use self::remote_log::{RemoteLog, without_colors};
use super::{Engine, lock};
use crate::data_dir::DEFAULT_WORKSPACE;
use crate::failure;
use crate::module::Module;

/// The errors with which `init` says that it found no workspace to use.
const NO_WORKSPACE: [&str; 3] =
    ["Invalid workspace selection", "Currently selected workspace", "No existing workspaces"];

pub struct Cloud {
    block: Block,
    /// The value for `TF_WORKSPACE`. Without it, `init` selects the block's workspace, or the only one that matches.
    pub(super) workspace: Option<String>,
    /// If false, the server makes a speculative plan, which needs fewer permissions and leaves no run waiting.
    pub(super) needs_plan_file: bool,
    needs_approval: bool,
}

impl Cloud {
    pub fn of(spec: &RunSpec, module: &Module) -> Option<Self> {
        let Some(Backend::Own(_)) = spec.backend else { return None };
        let block = Block::find(module)?;
        let picks = !block.names_workspace && spec.workspace != DEFAULT_WORKSPACE;
        Some(Self {
            block,
            workspace: picks.then(|| spec.workspace.clone()),
            needs_plan_file: !spec.plan_only
                || spec.confirm_saved
                || spec.readable() != Readable::Unspecified
                || spec.review() != Review::Unspecified,
            needs_approval: spec.portable_plan && !spec.accepts_unsaved_plan,
        })
    }

    pub(super) fn is_backend(&self) -> bool {
        self.block.is_backend
    }

    /// Call this after `init`. Ignoring the requested workspace would apply one environment's values to another.
    pub fn check_workspace(&self, wanted: &str, selected: &str) -> Result<(), Failure> {
        if self.workspace.is_some() || [DEFAULT_WORKSPACE, selected].contains(&wanted) {
            return Ok(());
        }
        let message = format!(
            "spec.workspace is {wanted:?}, but the module names its one workspace itself. Leave spec.workspace out, or \
             let the module choose its workspaces by tags or by a prefix."
        );
        Err(failure(Kind::Workspace, message))
    }
}

/// Adds advice that fits a pod. The engine's own advice is to run commands, which nobody can do there.
pub(super) fn with_workspace_remedy(engine: &Engine, init: Failure) -> Failure {
    let words = lock::unwrapped(&init.message);
    if engine.commands.cloud.is_none() || !NO_WORKSPACE.iter().any(|sign| words.contains(sign)) {
        return init;
    }
    let message = format!(
        "spec.workspace, which is {:?}, must name a workspace that exists on the server and has the block's tags or \
         prefix. Create it there, or name another.\n\n{}",
        engine.commands.workspace, init.message
    );
    failure(Kind::Workspace, message)
}

/// True if the workspace has never had a state. The server then answers a request for outputs with "not found".
pub(super) async fn lacks_cloud_state(engine: &Engine) -> bool {
    let is_missing = |state: String| {
        StateFile::parse_pulled(state.as_bytes())
            .is_ok_and(|state| state.serial == 0 && state.outputs.is_empty())
    };
    engine.commands.cloud.is_some() && engine.pull().await.is_ok_and(is_missing)
}
