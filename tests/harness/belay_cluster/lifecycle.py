"""`up` and `down`, run as root. `up` records in the cluster's directory everything that `down` must undo."""

import os
import shutil
import signal
import stat
from collections.abc import Callable
from functools import partial
from typing import NoReturn

from . import cgroups, clients, machine, network, oci, pki, process, relay
from .images import Images
from .layout import Cluster, Family, Host
from .shell import HarnessError, say, wait_for

STOP_SIGNALS = (signal.SIGHUP, signal.SIGINT, signal.SIGTERM)
LOG_TAIL_LINES = 8


def is_running(cluster: Cluster) -> bool:
    return cluster.ready_marker.exists() and all(process.is_alive(host.process_record) for host in cluster.hosts())


def up(cluster: Cluster, nodes: int, family: Family, domain: str, uid: int, gid: int) -> None:
    if _exists(cluster):
        if is_running(cluster) or process.is_alive(cluster.starter_record):
            raise HarnessError(f"{cluster.name} is already up: take it down first, or choose another name")
        say(f"removing what is left of an earlier {cluster.name}")
        down(cluster)
    for number in STOP_SIGNALS:
        signal.signal(number, _interrupt_once)
    cluster.dir.mkdir()
    try:
        process.record(cluster.starter_record, os.getpid())
        cluster.record_network(family, domain)
        _start(cluster, nodes)
        for path in (cluster.user_dir, *cluster.user_dir.rglob("*")):
            os.chown(path, uid, gid, follow_symlinks=False)
        cluster.ready_marker.touch()
    except BaseException as error:
        try:
            if isinstance(error, Exception):
                _show_logs(cluster)
        finally:
            down(cluster)
        raise
    say(f"{cluster.name} is up; its logs are in {cluster.logs}")


def down(cluster: Cluster) -> None:
    if not _exists(cluster):
        return
    _ignore_stop_signals()
    cluster.ready_marker.unlink(missing_ok=True)
    for host in cluster.hosts():
        machine.halt(host)
    for host in cluster.hosts():
        cgroups.remove(host)
        network.remove(host)
    for path in list(cluster.dir.iterdir()):
        if path.is_dir():
            shutil.rmtree(path)
    shutil.rmtree(cluster.dir)


def _interrupt_once(*_: object) -> NoReturn:
    """sudo passes on a signal that also comes directly, and the second must not break off the clean-up."""
    _ignore_stop_signals()
    raise KeyboardInterrupt


def _ignore_stop_signals() -> None:
    for number in STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)


def _exists(cluster: Cluster) -> bool:
    """Also checks the owner: anyone can write to /var/tmp, and root kills and deletes what the directory lists."""
    try:
        found = cluster.dir.lstat()
    except FileNotFoundError:
        return False
    is_roots = stat.S_ISDIR(found.st_mode) and found.st_uid == 0
    if not is_roots or (any(cluster.dir.iterdir()) and not cluster.starter_record.exists()):
        raise HarnessError(f"{cluster.dir} was not made by this harness: move it away, or choose another name")
    return True


def _start(cluster: Cluster, nodes: int) -> None:
    cluster.logs.mkdir()
    cluster.user_dir.mkdir(mode=0o700)
    for host in (Host(cluster, number) for number in range(nodes + 1)):
        host.dir.mkdir(parents=True)
    network.create(cluster)
    pki.create(cluster)
    pki.write_kubeconfig(cluster, cluster.inner_kubeconfig, cluster.api_server_url)

    say("starting the control plane")
    with relay.listen() as listener:
        pki.write_kubeconfig(cluster, cluster.kubeconfig, f"https://127.0.0.1:{listener.getsockname()[1]}")
        machine.boot(cluster.control_plane, listener.fileno())
    kubectl = partial(clients.kubectl, cluster, "--request-timeout=10s")
    _await(cluster.control_plane, "kube-apiserver", partial(kubectl, "get", "--raw=/readyz"))

    say("starting the nodes")
    for node in cluster.nodes():
        machine.boot(node)
    pause = Images(cluster).pause()
    for node in cluster.nodes():
        _await(node, "containerd", node.containerd_socket.stat)
        oci.load(node, [pause])
    for node in cluster.nodes():
        _await(node, "kubelet", partial(kubectl, "wait", "--for=condition=Ready", "--timeout=5s", f"node/{node.name}"))
    _await(cluster.control_plane, "kube-controller-manager", partial(kubectl, "get", "serviceaccount/default"))


def _await(host: Host, program: str, probe: Callable[[], object]) -> None:
    def attempt() -> None:
        if process.is_alive(host.process_record):
            probe()

    wait_for(f"{program} on {host.name} (see {host.log(program).name})", attempt)
    if not process.is_alive(host.process_record):
        raise HarnessError(f"{host.name} stopped (see {host.log('init').name})")


def _show_logs(cluster: Cluster) -> None:
    """Prints the end of each log, before the logs are deleted with the cluster."""
    for log in sorted(cluster.logs.glob("*.log")):
        if tail := log.read_text(errors="replace").splitlines()[-LOG_TAIL_LINES:]:
            say("\n    ".join([f"the end of {log.name}:", *tail]))
