"""Finds import cycles between the top-level modules of a Rust crate."""

from collections import deque
from pathlib import Path

from . import rust

Graph = dict[str, dict[str, Path]]
"""For each top-level module, the others that it uses, each with the first file that does so."""


def violations(source: Path) -> list[str]:
    """Describes a shortest cycle through each module that is in one."""
    graph = import_graph(source)
    found = []
    reported: set[str] = set()
    for module in sorted(graph):
        cycle = shortest_cycle(graph, module)
        if cycle and module not in reported:
            reported.update(cycle)
            edges = zip(cycle, [*cycle[1:], module], strict=True)
            steps = [f"{graph[user][used].relative_to(source)} uses {used}" for user, used in edges]
            found.append(f"import cycle: {', '.join(steps)}")
    return found


def import_graph(source: Path) -> Graph:
    root = source / "lib.rs" if (source / "lib.rs").exists() else source / "main.rs"
    reexports = rust.root_imports(root)
    graph: Graph = {}
    for use in rust.uses(root):
        if not use.module or not use.target:
            continue
        user = use.module[0]
        used = reexports.get(use.target[0], use.target[0])
        if user != used:
            graph.setdefault(user, {}).setdefault(used, use.file)
    return graph


def shortest_cycle(graph: Graph, start: str) -> list[str]:
    """Returns an empty list if `start` is in no cycle."""
    paths = deque([[start]])
    seen = {start}
    while paths:
        path = paths.popleft()
        for used in sorted(graph.get(path[-1], {})):
            if used == start:
                return path
            if used not in seen:
                seen.add(used)
                paths.append([*path, used])
    return []
