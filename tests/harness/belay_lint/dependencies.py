"""Checks which crates each crate of the workspace depends on. Dev-dependencies are exempt."""

import json
import subprocess
from dataclasses import dataclass
from pathlib import Path

# The core may use kube and tonic for their types. Its clippy.toml bans their clients.
BANNED_IN_CORE = {
    "an async runtime": {"async-std", "backon", "futures", "smol", "tokio", "tokio-stream", "tokio-util"},
    "HTTP or gRPC": {"axum", "h2", "hyper", "hyper-util", "kube-client", "kube-runtime", "reqwest", "tower", "ureq"},
    "random numbers": {"fastrand", "getrandom", "rand", "rand_core", "uuid"},
}


@dataclass(frozen=True)
class Crate:
    directory: Path
    """Relative to the root of the workspace."""
    dependencies: frozenset[str]
    """The direct dependencies, from the workspace and from outside it."""


Workspace = dict[str, Crate]


def read_workspace(root: Path) -> Workspace:
    command = ["cargo", "metadata", "--format-version=1", "--no-deps", "--locked"]
    metadata = json.loads(subprocess.run(command, cwd=root, check=True, stdout=subprocess.PIPE).stdout)
    return {
        package["name"]: Crate(
            directory=Path(package["manifest_path"]).parent.relative_to(metadata["workspace_root"]),
            dependencies=frozenset(it["name"] for it in package["dependencies"] if it["kind"] != "dev"),
        )
        for package in metadata["packages"]
    }


def violations(workspace: Workspace) -> list[str]:
    found = [
        f"belay-core must not depend on {name}, which provides {purpose}"
        for purpose, names in BANNED_IN_CORE.items()
        for name in sorted(names & workspace["belay-core"].dependencies)
    ]
    for crate, banned in banned_workspace_crates(workspace).items():
        found += [f"{crate} must not depend on {name}" for name in sorted(banned & reachable(workspace, crate))]
    return found


def banned_workspace_crates(workspace: Workspace) -> dict[str, set[str]]:
    """For each crate with a rule, the crates of the workspace that it must not use, even indirectly."""

    def under(directory: str) -> set[str]:
        return {name for name, crate in workspace.items() if crate.directory.is_relative_to(directory)}

    libraries = under("lib")
    return {
        "belay-core": {"belay-store", "belay-controller"},
        "belay-store": {"belay-controller"},
        "belay-cli": under("controller") - {"belay-api"},
        **{name: set(workspace) - libraries - {"belay-proto"} for name in sorted(libraries)},
    }


def reachable(workspace: Workspace, crate: str) -> set[str]:
    """The crates of the workspace that `crate` depends on. Cargo rules out cycles."""
    direct = {name for name in workspace[crate].dependencies if name in workspace}
    return direct.union(*(reachable(workspace, name) for name in direct))
