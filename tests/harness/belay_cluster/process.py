"""Records of processes that outlive the command that started them.

A record holds the boot and the start time beside the id, so that a reused id is never taken for the process.
"""

import contextlib
import os
import signal
from pathlib import Path


def record(path: Path, pid: int) -> None:
    path.write_text(_identity(pid) or "")


def is_alive(path: Path) -> bool:
    return live_pid(path) is not None


def kill(path: Path) -> None:
    if (pid := live_pid(path)) is not None:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)


def live_pid(path: Path) -> int | None:
    recorded = path.read_text() if path.exists() else ""
    if not recorded:
        return None
    pid = int(recorded.split()[0])
    return pid if _identity(pid) == recorded else None


def parent(pid: int) -> int | None:
    fields = _stat(pid)
    return int(fields[1]) if fields else None


def _stat(pid: int) -> list[str]:
    """The fields after the command's name, which may itself hold spaces and brackets. See proc(5)."""
    try:
        return Path(f"/proc/{pid}/stat").read_text(errors="replace").rpartition(")")[2].split()
    except (FileNotFoundError, ProcessLookupError):
        return []


def _identity(pid: int) -> str | None:
    if not (fields := _stat(pid)):
        return None
    state, start_time = fields[0], fields[19]
    boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    return None if state == "Z" else f"{pid} {start_time} {boot}"
