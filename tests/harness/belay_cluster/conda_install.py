"""Usage: conda_install.py PREFIX SPEC...

Run by the tools' own Python, the only one that has py-rattler.
"""

import asyncio
import os
import sys

import rattler


async def install(prefix: str, specs: list[str]) -> None:
    records = await rattler.solve(["conda-forge"], specs, virtual_packages=rattler.VirtualPackage.detect())
    await rattler.install(records, prefix, show_progress=False)


if __name__ == "__main__":
    asyncio.run(install(sys.argv[1], sys.argv[2:]))
    # One of rattler's threads may still be leaving the interpreter, which aborts if it shuts down meanwhile.
    os._exit(0)
