"""Finds the loader and the shared libraries that a program needs in an image."""

import re
import struct
from pathlib import Path

from .shell import run

ELF_64_LITTLE_ENDIAN = b"\x7fELF\x02\x01"
PT_INTERP = 3


def loader(program: Path) -> Path | None:
    """None for a static program. ldd cannot tell: it calls Go's programs static even when they name a loader."""
    with program.open("rb") as file:
        header = file.read(64)
        if not header.startswith(ELF_64_LITTLE_ENDIAN):
            return None
        table, entry_size, count = struct.unpack_from("<32xQ14xHH", header)
        file.seek(table)
        segments = file.read(entry_size * count)
        for index in range(count):
            kind, offset, size = struct.unpack_from("<I4xQ16xQ", segments, index * entry_size)
            if kind == PT_INTERP:
                file.seek(offset)
                return Path(file.read(size).rstrip(b"\0").decode())
    return None


def dependencies(program: Path) -> list[Path]:
    interpreter = loader(program)
    if interpreter is None:
        return []
    return [interpreter, *map(Path, re.findall(r"=> (/.*) \(0x", run("ldd", program)))]
