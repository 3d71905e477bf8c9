"""One network namespace per host, joined by a bridge in the control plane's. Nothing links them to the machine.

A node's port on the bridge has the node's name, so setting that link down is a partition.
"""

from .layout import Cluster, Host
from .shell import run


def enter(host: Host) -> list[str]:
    """The prefix that runs a command in the host's network namespace."""
    return ["nsenter", f"--net={host.netns}", "--"]


def create(cluster: Cluster) -> None:
    settings = " && ".join(["cd /proc/sys/net", *cluster.family.sysctls])
    for host in cluster.hosts():
        host.netns.touch()
        run("unshare", f"--net={host.netns}", "sh", "-c", settings)
    hub, nodes = cluster.control_plane, cluster.nodes()
    _ip(hub, "link add eth0 type bridge", *_addressing(hub, nodes))
    for node in nodes:
        _ip(hub, f"link add {node.name} up master eth0 type veth peer eth0 netns {node.netns}")
        # Services need some route to match. The control plane has none further, and answers "unreachable".
        _ip(node, *_addressing(node, nodes), f"route add default via {hub.ip}")


def remove(host: Host) -> None:
    # A bound namespace is on a file system of its own.
    if host.netns.exists() and host.netns.stat().st_dev != host.dir.stat().st_dev:
        run("umount", "--no-mtab", "--lazy", host.netns)


def _addressing(host: Host, nodes: list[Host]) -> list[str]:
    return [
        "link set lo up",
        # A bridge would otherwise change its hardware address as ports come and go.
        f"link set eth0 address 02:00:00:00:00:{host.number + 1:02x} up",
        f"address add {host.ip}/{host.cluster.family.host_prefix_length} dev eth0",
        *(f"route add {node.pod_network} via {node.ip}" for node in nodes if node != host),
    ]


def _ip(host: Host, *commands: str) -> None:
    run(*enter(host), "ip", "-batch", "-", stdin="\n".join(commands) + "\n")
