"""Running programs, and waiting for what they do."""

import os
import shlex
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NoReturn

Arg = str | Path
Env = Mapping[str, str]

# Debian leaves the sbin directories off an ordinary user's PATH.
SYSTEM_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"


class HarnessError(Exception):
    """A failure that its message explains, with no need for a traceback."""


def say(message: str) -> None:
    print(f"cluster: {message}", file=sys.stderr, flush=True)


def run(*argv: Arg, env: Env | None = None, stdin: str = "", cwd: Path | None = None) -> str:
    """Returns the program's output, which is shown only if it fails."""
    try:
        done = subprocess.run(argv, env=env, input=stdin, cwd=cwd, capture_output=True, text=True, check=False)
    except OSError as error:
        raise HarnessError(f"cannot run {argv[0]}: {error.strerror}") from error
    if done.returncode != 0:
        raise HarnessError(f"`{shlex.join(map(str, argv))}` failed:\n{done.stdout}{done.stderr}".rstrip())
    return done.stdout


def mount(*args: Arg) -> None:
    run("mount", "--no-mtab", *args)


def become(*argv: Arg, env: Env | None = None) -> NoReturn:
    """Replaces this process."""
    # Python ignores these two, and the new program would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execvpe(argv[0], argv, os.environ if env is None else env)
    except OSError as error:
        raise HarnessError(f"cannot run {argv[0]}: {error.strerror}") from error


def wait_for(what: str, attempt: Callable[[], object], seconds: float = 120) -> None:
    """Repeats `attempt` until it stops raising."""
    deadline = time.monotonic() + seconds
    while True:
        try:
            attempt()
        except (HarnessError, OSError) as error:
            if time.monotonic() > deadline:
                raise HarnessError(f"waited {seconds:.0f} s for {what}: {error}") from error
            time.sleep(0.25)
        else:
            return


def which(program: str) -> str | None:
    return shutil.which(program, path=SYSTEM_PATH)


def as_root() -> list[str]:
    """The prefix for a command that needs root."""
    if os.geteuid() == 0:
        return []
    if shutil.which("sudo") is None:
        raise HarnessError("this step needs root, and sudo is not installed")
    return ["sudo", "--"]
