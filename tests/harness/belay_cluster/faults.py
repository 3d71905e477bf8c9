"""Faults for tests to inject, run as root. Each acts on one cluster's own hosts, found through their records."""

import os
import signal
from pathlib import Path

from . import machine, network, paths, process
from .layout import Cluster, Host
from .shell import HarnessError, run

KINDS = ("power-off", "power-on", "cut", "heal", "deny", "allow", "kill-container", "kill-api-server")
RUNNER_PORT = 30000


def inject(cluster: Cluster, kind: str, targets: list[str]) -> None:
    match kind, targets:
        case "power-off", [name]:
            machine.halt(_node(cluster, name))
        case "power-on", [name]:
            if not process.is_alive(_node(cluster, name).process_record):
                machine.boot(_node(cluster, name))
        case (("cut" | "heal"), [name]):
            state = "down" if kind == "cut" else "up"
            run(*network.enter(cluster.control_plane), "ip", "link", "set", _node(cluster, name).name, state)
        case (("deny" | "allow"), [name]):
            _filter_ingress(_node(cluster, name), deny=kind == "deny")
        case "kill-container", [name, container]:
            ctr = (paths.TOOLS / "libexec/ctr", "--address", _node(cluster, name).containerd_socket)
            run(*ctr, "--namespace=k8s.io", "task", "kill", "--signal=SIGKILL", container)
        case "kill-api-server", []:
            os.kill(_daemon(cluster.control_plane, "kube-apiserver"), signal.SIGKILL)
        case _:
            raise HarnessError("give a node for a node's fault, and a node and a container id for kill-container")


def _filter_ingress(node: Host, *, deny: bool) -> None:
    """Drops TCP to the runners' port of the node's pods, as a policy engine would. The node itself stays Ready."""
    rule = f"-A FORWARD -d {node.pod_network} -p tcp --dport {RUNNER_PORT} -j DROP\n" if deny else ""
    # Nothing else uses this chain, so it can be replaced whole, and either fault can be repeated.
    table = f"*mangle\n:FORWARD ACCEPT [0:0]\n-F FORWARD\n{rule}COMMIT\n"
    run(*network.enter(node), f"{node.cluster.family.iptables}-restore", "--noflush", stdin=table)


def _node(cluster: Cluster, name: str) -> Host:
    for node in cluster.nodes():
        if node.name == name:
            return node
    raise HarnessError(f"{cluster.name} has no node {name}")


def _daemon(host: Host, program: str) -> int:
    """The recorded process is the parent of the host's init, whose children are the daemons."""
    recorded = process.live_pid(host.process_record)
    for init in _children(recorded) if recorded else []:
        for pid in _children(init):
            if Path(f"/proc/{pid}/comm").read_text().strip() == program:
                return pid
    raise HarnessError(f"{program} is not running on {host.name}")


def _children(pid: int) -> list[int]:
    pids = [int(entry.name) for entry in Path("/proc").iterdir() if entry.name.isdigit()]
    return [child for child in pids if process.parent(child) == pid]
