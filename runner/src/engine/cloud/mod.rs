//! HCP Terraform and servers like it, behind a `cloud` or `backend "remote"` block.
//!
//! A setting of the workspace, which only a plan reveals, says where the engine runs. If here, the server is a backend
//! like any other, but for how a workspace is chosen and a lock that names no holder. Else see `execution`.

mod block;
mod execution;
mod remote_log;

use belay_proto::failure::Kind;
use belay_proto::run_spec::{Backend, Readable, Review};
use belay_proto::{Failure, RunSpec};
use belay_tfstate::StateFile;

use self::block::Block;
pub(super) use self::execution::{Saved, refuses_to_save};
pub(super) use self::remote_log::{RemoteLog, without_colors};
use super::DEFAULT_WORKSPACE;
use super::{Engine, lock};
use crate::failure;
use crate::module::Module;

/// How `init` says that it found no workspace to use.
const NO_WORKSPACE: [&str; 3] =
    ["Invalid workspace selection", "Currently selected workspace", "No existing workspaces"];

pub struct Cloud {
    block: Block,
    /// For `TF_WORKSPACE`. Without it `init` selects the block's workspace, or the only one that fits.
    pub(super) workspace: Option<String>,
    /// If not, the server makes a speculative plan, which takes fewer rights and leaves no run waiting.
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
                || spec.readable() != Readable::Unspecified
                || spec.review() != Review::Unspecified,
            needs_approval: spec.portable_plan,
        })
    }

    pub(super) fn is_backend(&self) -> bool {
        self.block.is_backend
    }

    /// After `init`. Ignoring a workspace that was asked for would apply one environment's values to another.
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

impl Engine {
    /// The engine's own advice is to run commands, which nobody can do in a runner's pod.
    pub(super) fn with_workspace_remedy(&self, init: Failure) -> Failure {
        let words = lock::unwrapped(&init.message);
        if self.commands.cloud.is_none() || !NO_WORKSPACE.iter().any(|sign| words.contains(sign)) {
            return init;
        }
        let message = format!(
            "spec.workspace, which is {:?}, must name a workspace that exists on the server and has the block's tags or \
             prefix. Create it there, or name another.\n\n{}",
            self.commands.workspace, init.message
        );
        failure(Kind::Workspace, message)
    }

    /// To the server, the outputs of a workspace that has never had a state are not found.
    pub(super) async fn lacks_cloud_state(&self) -> bool {
        let is_missing = |state: String| {
            StateFile::parse_pulled(state.as_bytes())
                .is_ok_and(|state| state.serial == 0 && state.outputs.is_empty())
        };
        self.commands.cloud.is_some() && self.pull(&self.commands.workspace).await.is_ok_and(is_missing)
    }
}
