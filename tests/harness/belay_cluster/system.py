"""The programs that conda-forge lacks, taken from the distribution."""

import importlib.util
import shutil
import sys
import tempfile
from pathlib import Path

from . import paths
from .shell import HarnessError, as_root, run, say, which

# Program -> Debian package.
INSTALLED = {
    "conntrack": "conntrack",
    "git": "git",
    "ip": "iproute2",
    "iptables": "iptables",
    "mount": "mount",
    "nsenter": "util-linux",
    "openssl": "openssl",
    "setpriv": "util-linux",
    "ssh": "openssh-client",
    "unshare": "util-linux",
}
# Unpacked into .tools instead. Installing containerd would start a service and remove Docker's own
# containerd.io; busybox-static would remove the busybox that builds the initramfs.
UNPACKED = {
    "busybox": "busybox-static",
    "containerd": "containerd",
    "containerd-shim-runc-v2": "containerd",
    "ctr": "containerd",
}


def install_missing() -> None:
    missing = {program: package for program, package in INSTALLED.items() if which(program) is None}
    if importlib.util.find_spec("ensurepip") is None and not (paths.VENV / "bin/pip").exists():
        missing["Python's ensurepip"] = f"python3.{sys.version_info.minor}-venv"
    if which("apt-get") is None:
        lacking = [*missing, *(program for program in UNPACKED if which(program) is None)]
        if lacking:
            raise HarnessError(f"install these with your package manager, then try again: {', '.join(lacking)}")
    elif missing:
        packages = sorted(set(missing.values()))
        say(f"installing {', '.join(packages)} with apt-get")
        _apt_get("update")
        _apt_get("install", "--yes", "--no-install-recommends", "--no-remove", *packages)


def fill_libexec() -> None:
    shutil.rmtree(paths.LIBEXEC, ignore_errors=True)
    paths.LIBEXEC.mkdir()
    if which("apt-get") is None:
        for program in UNPACKED:
            (paths.LIBEXEC / program).symlink_to(str(which(program)))
        return
    _apt_get("update")
    with tempfile.TemporaryDirectory(dir=paths.TOOLS) as name:
        scratch = Path(name)
        run("apt-get", "download", *sorted(set(UNPACKED.values())), cwd=scratch)
        for package in list(scratch.glob("*.deb")):
            run("dpkg-deb", "--extract", package, scratch)
        for program in UNPACKED:
            found = shutil.which(program, path=f"{scratch}/usr/bin:{scratch}/usr/sbin:{scratch}/bin")
            if found is None:
                raise HarnessError(f"the package {UNPACKED[program]} has no {program}")
            shutil.copy(found, paths.LIBEXEC)


def _apt_get(*args: str) -> None:
    run(*as_root(), "env", "DEBIAN_FRONTEND=noninteractive", "apt-get", "-o", "DPkg::Lock::Timeout=120", *args)
