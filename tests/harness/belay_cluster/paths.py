"""Paths in the checkout."""

import sys
from pathlib import Path

HARNESS = Path(__file__).resolve().parent.parent
ENTRY_POINT = HARNESS / "cluster"
CHECKOUT = HARNESS.parent.parent
CHART = CHECKOUT / "deploy/chart"

# Resolved, because the tools' venv may be first on PATH and may be about to be replaced.
PYTHON = Path(sys.executable).resolve()
# Starts the harness again, in another namespace or as another user.
SELF = [str(PYTHON), "-E", "-s", str(ENTRY_POINT)]

# Resolved, so that several checkouts can link to one copy.
TOOLS = (CHECKOUT / ".tools").resolve()
BIN = TOOLS / "bin"
CONDA = TOOLS / "conda"
VENV = TOOLS / "venv"
MIRROR = TOOLS / "providers"
ENGINE_CONFIG = TOOLS / "engine.tfrc"
# Kept apart from BIN, which goes on people's PATH, so that it never hides their own containerd.
LIBEXEC = TOOLS / "libexec"
