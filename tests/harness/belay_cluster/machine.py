"""Boots a host, and is its init.

Init is PID 1 of the host's PID namespace, so ending it ends all that the host runs at once, like a power cut.
"""

import os
import signal
import subprocess
import time
from pathlib import Path
from typing import NoReturn

from . import cgroups, network, paths, process
from .layout import Host
from .shell import SYSTEM_PATH, Arg, mount, say

# Where a host sees .tools. The checkout itself may be under a directory that the host covers.
TOOLS = Path("/run/tools")
RESTART_DELAY = 1


def boot(host: Host, listener_fd: int | None = None) -> None:
    cgroups.renew(host)
    isolate = ["unshare", "--pid", "--mount", "--uts", "--ipc", "--mount-proc", "--kill-child", "--"]
    init = [*paths.SELF, "--name", host.cluster.name, "_init", str(host.number)]
    inherited = [] if listener_fd is None else [listener_fd]
    with host.log("init").open("a") as log:
        started = subprocess.Popen(
            [*network.enter(host), *isolate, *init, *map(str, inherited)],
            env={"PATH": SYSTEM_PATH},
            cwd="/",
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            pass_fds=inherited,
            start_new_session=True,
        )
    process.record(host.process_record, started.pid)


def halt(host: Host) -> None:
    process.kill(host.process_record)


class Init:
    """Starts a host's daemons, starts them again when they end, and reaps orphans."""

    def __init__(self, host: Host) -> None:
        self._host = host
        self._daemons: dict[int, list[str]] = {}
        cgroups.join(host)
        Path("/proc/sys/kernel/hostname").write_text(host.name)
        os.chdir(paths.TOOLS)
        mount("-t", "tmpfs", "-o", "mode=755", "tmpfs", "/run")
        TOOLS.mkdir()
        mount("--no-canonicalize", "--bind", ".", TOOLS)
        os.chdir(host.dir)
        os.environ.update(PATH=f"{TOOLS}/libexec:{TOOLS}/bin:{SYSTEM_PATH}", HOME=str(host.dir))
        # By default, collecting garbage takes a large share of the API server's time.
        os.environ.update(GOGC="400", GOMEMLIMIT="1500MiB")

    def start(self, *argv: Arg) -> None:
        command = [str(arg) for arg in argv]
        log = str(self._host.log(command[0]))
        pid = os.posix_spawnp(
            command[0],
            command,
            os.environ,
            file_actions=[
                (os.POSIX_SPAWN_OPEN, 1, log, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o644),
                (os.POSIX_SPAWN_DUP2, 1, 2),
            ],
            # A signal that whoever ran `up` ignored would stay ignored all the way into the pods.
            setsigdef=signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP},
        )
        self._daemons[pid] = command

    def supervise(self) -> NoReturn:
        while True:
            pid, status = os.wait()
            if command := self._daemons.pop(pid, None):
                say(f"{command[0]} ended with status {os.waitstatus_to_exitcode(status)}; starting it again")
                time.sleep(RESTART_DELAY)
                self.start(*command)
