"""Prints each violation, and exits with 1 if there is any."""

import sys
from pathlib import Path

from . import cycles, dependencies

ROOT = Path(__file__).resolve().parents[3]
ACYCLIC_CRATES = ["controller/src", "controller/core/src", "controller/store/src", "runner/src"]


def main() -> int:
    violations = dependencies.violations(dependencies.read_workspace(ROOT))
    for source in ACYCLIC_CRATES:
        violations += [f"{source}: {violation}" for violation in cycles.violations(ROOT / source)]
    for violation in violations:
        print(violation, file=sys.stderr)
    return 1 if violations else 0


if __name__ == "__main__":
    sys.exit(main())
