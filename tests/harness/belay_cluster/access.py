"""`exec` and `env`: how tests and people reach the cluster."""

import json
import os
import shlex
import tempfile
from pathlib import Path
from typing import NoReturn

from . import clients, network, paths, tools
from .layout import Cluster
from .shell import as_root, become


def execute(cluster: Cluster, command: list[str]) -> NoReturn:
    """Enters the control plane's network as root, then becomes the invoking user again."""
    env = {
        **clients.environment(cluster, cluster.inner_kubeconfig),
        **tools.OFFLINE_ENGINE_ENV,
        "TF_CLI_CONFIG_FILE": str(paths.ENGINE_CONFIG),
        "BELAY_TEST_CLUSTER": cluster.name,
        "BELAY_TEST_HOST": cluster.control_plane.ip,
    }
    # sudo drops the environment, and would log any of it that came as arguments.
    with tempfile.NamedTemporaryFile("w", dir=cluster.user_dir, delete=False) as handover:
        json.dump({"command": command, "env": env}, handover)
    groups = f"--groups={','.join(map(str, os.getgroups()))}" if os.getgroups() else "--clear-groups"
    as_user = ["setpriv", f"--reuid={os.getuid()}", f"--regid={os.getgid()}", groups, "--"]
    become(*as_root(), *network.enter(cluster.control_plane), *as_user, *paths.SELF, "_resume", handover.name)


def resume(handover: Path) -> NoReturn:
    saved = json.loads(handover.read_text())
    handover.unlink()
    become(*saved["command"], env=saved["env"])


def shell_exports(cluster: Cluster) -> str:
    # Helm's own variables could otherwise send it to another cluster.
    lines = [f"unset {shlex.quote(name)}" for name in os.environ if name.startswith(clients.INHERITED_PREFIXES)]
    for name, value in clients.settings(cluster, cluster.kubeconfig).items():
        lines.append(f"export {name}={shlex.quote(value)}")
    lines.append(f'export PATH={shlex.quote(str(paths.BIN))}:"$PATH"')
    return "\n".join(lines)
