"""Installs the AWS and Kubernetes providers in .tools/aws. They take 1.4 GB, so `make test` does not ask for them."""

import fcntl
import os
import shutil
import sys
import zipfile
from pathlib import Path

from . import paths, tools
from .shell import HarnessError, run, say

PACKAGES = ("terraform-provider-aws==6.46.0", "terraform-provider-kubernetes==3.1.0")
DIRECTORY = paths.TOOLS / "aws"


def install() -> None:
    # The configuration holds an absolute path, so a moved checkout starts again.
    wanted = f"{DIRECTORY}\n{PACKAGES}\naws.zip"
    stamp = DIRECTORY / "done"
    with (paths.TOOLS / "aws.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if stamp.exists() and stamp.read_text() == wanted:
            return
        say(f"installing {' '.join(PACKAGES)}")
        shutil.rmtree(DIRECTORY, ignore_errors=True)
        installer = Path(__file__).with_name("conda_install.py")
        run(paths.VENV / "bin/python", "-I", installer, DIRECTORY / "conda", *PACKAGES)
        _make_mirror()
        stamp.write_text(wanted)


def _make_mirror() -> None:
    # A module names a provider under belay.test, so one copy serves both engines.
    (packaged,) = (DIRECTORY / "conda/plugins").iterdir()
    shutil.copytree(packaged, DIRECTORY / "providers/belay.test", copy_function=os.link)
    (program,) = packaged.glob("hashicorp/aws/*/*/terraform-provider-*")
    # What a registry would serve.
    with zipfile.ZipFile(DIRECTORY / "aws.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.write(program, program.name)
    (DIRECTORY / "engine.tfrc").write_text(tools.engine_config(DIRECTORY / "providers"))


if __name__ == "__main__":
    try:
        install()
    except (HarnessError, OSError) as error:
        sys.exit(f"aws: {error}")
