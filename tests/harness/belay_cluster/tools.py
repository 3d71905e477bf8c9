"""Installs pinned tools into .tools. A step is repeated only when its inputs change."""

import fcntl
import json
import os
import shutil
from collections.abc import Callable
from pathlib import Path

from . import paths, system
from .shell import run, say

PYTHON_PACKAGES = [
    "py-rattler==0.30.0",
    "moto[s3,dynamodb]==5.2.7",
    # All that moto_server needs of moto's large `server` extra.
    "flask~=3.1",
    "flask-cors~=6.0",
    "mypy==2.5.0",
    "ruff==0.17.8",
]
CONDA_PACKAGES = [
    "actionlint==1.7.12",
    "ca-certificates",
    "cni-plugins==1.3.0",
    "coredns==1.8.4",
    "etcd==3.4.16",
    "kubernetes-client==1.34.3",
    "kubernetes-helm==4.2.0",
    "kubernetes-node==1.34.3",
    "kubernetes-server==1.34.3",
    "opentofu==1.11.5",
    "postgresql==18.6",
    "runc==1.4.1",
    "shellcheck==0.11.0",
    "terraform==1.15.5",
    "terraform-provider-local==2.9.0",
    "terraform-provider-null==3.3.0",
    "terraform-provider-random==3.9.0",
    "terraform-provider-time==0.14.0",
]
# The tests' SSH server. Debian's would start a service. It has a directory of its own, so that its client never hides
# the user's.
SSHD_PACKAGES = ["openssh==10.5p1"]
SSHD = paths.TOOLS / "sshd"
# The recovery is tested on these too. Each has a directory of its own, such as engines/terraform-1.3.9.
OLDER_ENGINES = ["opentofu==1.9.1", "terraform==1.3.9", "terraform==1.5.7"]

# Without these, the engines look for updates and for a cloud's metadata service.
OFFLINE_ENGINE_ENV = {"CHECKPOINT_DISABLE": "1", "AWS_EC2_METADATA_DISABLED": "true"}


def install() -> None:
    paths.TOOLS.mkdir(exist_ok=True)
    with (paths.TOOLS / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        system.install_missing()
        _step("python", PYTHON_PACKAGES, _make_venv)
        _step("conda", CONDA_PACKAGES, _install_conda_packages)
        _step("providers", CONDA_PACKAGES, _make_mirror)
        _step("sshd", SSHD_PACKAGES, lambda: _conda_install(SSHD, SSHD_PACKAGES))
        _step("engines", OLDER_ENGINES, _install_older_engines)
        _step("containerd", list(system.UNPACKED), system.fill_libexec)


def engine_config(mirror: Path) -> str:
    """A CLI configuration under which providers come from `mirror` and nowhere else."""
    path = json.dumps(str(mirror), ensure_ascii=False)
    return f"provider_installation {{\n  filesystem_mirror {{\n    path = {path}\n  }}\n}}\n"


def _step(name: str, pins: list[str], action: Callable[[], None]) -> None:
    # What is installed holds absolute paths, so a moved checkout starts again.
    wanted = "\n".join([str(paths.TOOLS), *pins])
    stamp = paths.TOOLS / f"{name}.done"
    if stamp.exists() and stamp.read_text() == wanted:
        return
    say(f"installing tools: {name}")
    stamp.unlink(missing_ok=True)
    action()
    stamp.write_text(wanted)


def _make_venv() -> None:
    run(paths.PYTHON, "-m", "venv", "--clear", paths.VENV)
    run(paths.VENV / "bin/python", "-m", "pip", "install", "--no-compile", *PYTHON_PACKAGES)


def _conda_install(prefix: Path, packages: list[str]) -> None:
    shutil.rmtree(prefix, ignore_errors=True)
    run(paths.VENV / "bin/python", "-I", Path(__file__).with_name("conda_install.py"), prefix, *packages)


def _install_conda_packages() -> None:
    _conda_install(paths.CONDA, CONDA_PACKAGES)
    paths.BIN.unlink(missing_ok=True)
    paths.BIN.symlink_to("conda/bin")


def _install_older_engines() -> None:
    engines = paths.TOOLS / "engines"
    shutil.rmtree(engines, ignore_errors=True)
    for package in OLDER_ENGINES:
        _conda_install(engines / package.replace("==", "-"), [package])


def _make_mirror() -> None:
    # Each engine expands `hashicorp/random` to an address of its own, and OpenTofu does not follow a linked directory.
    shutil.rmtree(paths.MIRROR, ignore_errors=True)
    (packaged,) = (paths.CONDA / "plugins").iterdir()
    for prefix in (packaged.name, "registry.opentofu.org"):
        shutil.copytree(packaged, paths.MIRROR / prefix, copy_function=os.link)
    paths.ENGINE_CONFIG.write_text(engine_config(paths.MIRROR))
