"""Each boot of a host has a cgroup of its own, which a node's kubelet sees as the root."""

import ctypes
import os
from dataclasses import dataclass
from pathlib import Path

from .layout import Host
from .shell import HarnessError, mount, run, wait_for

ROOT = Path("/sys/fs/cgroup")
KUBELET_CONTROLLERS = ("cpu", "cpuset", "memory", "pids")
CLONE_NEWCGROUP = 0x02000000


@dataclass(frozen=True)
class Hierarchy:
    """A mounted cgroup v1 hierarchy."""

    controllers: list[str]
    mount_point: Path
    own_cgroup: Path


def renew(host: Host) -> None:
    """Replaces the cgroup of the host's last boot with a new one.

    On v2, a node enables controllers for the children of its cgroup, which can then be joined by no process.
    """
    if not host.cgroup_record.exists():
        name = f"belay-{host.cluster.name}.{host.name}"
        host.cgroup_record.write_text("".join(f"{parent / name}\n" for parent in _parents()))
    remove(host)
    for group in _recorded(host):
        group.mkdir()
        # A new v1 cpuset is empty, and admits no process until it is filled.
        if (group / "cpuset.effective_cpus").exists():
            for setting in ("cpuset.cpus", "cpuset.mems"):
                (group / setting).write_text((group.parent / setting).read_text())


def join(host: Host) -> None:
    for group in _recorded(host):
        _move_self(group)


def remove(host: Host) -> None:
    """Returns only when all the host's processes have ended, since a cgroup in use cannot be removed."""

    def attempt() -> None:
        for group in _recorded(host):
            for directory, _, _ in os.walk(group, topdown=False):
                Path(directory).rmdir()

    wait_for(f"the processes of {host.name} to end", attempt, seconds=60)


def remount_sys() -> None:
    """Gives this mount namespace a /sys that shows its own network, with this process's cgroup as the root."""
    hierarchies = None if _is_v2() else _v1_hierarchies()
    if ctypes.CDLL(None, use_errno=True).unshare(CLONE_NEWCGROUP) != 0:
        raise HarnessError(f"cannot make a cgroup namespace: {os.strerror(ctypes.get_errno())}")
    run("umount", "--no-mtab", "--lazy", "/sys")
    mount("-t", "sysfs", "sysfs", "/sys")
    if hierarchies is None:
        _mount_v2()
    else:
        _mount_v1(hierarchies)


def _parents() -> list[Path]:
    if _is_v2():
        # The caller's cgroup holds processes, and so may not hand controllers down. Only the root is exempt.
        _delegate(ROOT)
        return [ROOT]
    return [hierarchy.own_cgroup for hierarchy in _v1_hierarchies()]


def _mount_v2() -> None:
    mount("-t", "cgroup2", "cgroup2", ROOT)
    # This is not the real root cgroup, so it must have no processes before it can delegate controllers to pods.
    daemons = ROOT / "daemons"
    daemons.mkdir(exist_ok=True)
    _move_self(daemons)
    _delegate(ROOT, *(ROOT / "cgroup.controllers").read_text().split())


def _mount_v1(hierarchies: list[Hierarchy]) -> None:
    mount("-t", "tmpfs", "tmpfs", ROOT)
    for hierarchy in hierarchies:
        target = ROOT / hierarchy.mount_point.name
        target.mkdir()
        only_named = all(controller.startswith("name=") for controller in hierarchy.controllers)
        options = ["none", *hierarchy.controllers] if only_named else hierarchy.controllers
        mount("-t", "cgroup", "-o", ",".join(options), "cgroup", target)
        if len(hierarchy.controllers) > 1:
            for controller in set(hierarchy.controllers) - {target.name}:
                (ROOT / controller).symlink_to(target.name)


def _delegate(group: Path, *others: str) -> None:
    control = group / "cgroup.subtree_control"
    for controller in sorted({*KUBELET_CONTROLLERS, *others} - set(control.read_text().split())):
        try:
            control.write_text(f"+{controller}")
        except OSError as error:
            raise HarnessError(f"cannot enable the {controller} controller in {control}: {error.strerror}") from error


def _v1_hierarchies() -> list[Hierarchy]:
    mounts = [line.split() for line in Path("/proc/self/mountinfo").read_text().splitlines()]
    hierarchies = []
    for line in Path("/proc/self/cgroup").read_text().splitlines():
        _, names, own = line.split(":", 2)
        controllers = names.split(",")
        for _, _, _, root, mount_point, *_, kind, _, options in mounts:
            if kind == "cgroup" and controllers[0] in options.split(",") and Path(own).is_relative_to(root):
                hierarchies.append(Hierarchy(controllers, Path(mount_point), mount_point / Path(own).relative_to(root)))
                break
    if not hierarchies:
        raise HarnessError(f"no cgroup file system is mounted at {ROOT}")
    return hierarchies


def _is_v2() -> bool:
    return (ROOT / "cgroup.controllers").exists()


def _move_self(group: Path) -> None:
    (group / "cgroup.procs").write_text("0")


def _recorded(host: Host) -> list[Path]:
    return [Path(line) for line in host.cgroup_record.read_text().splitlines()] if host.cgroup_record.exists() else []
