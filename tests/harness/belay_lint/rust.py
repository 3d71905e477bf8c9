"""Reads just enough of a Rust crate to list the paths that it uses outside test code."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

TOKEN = re.compile(
    r"""
      (?P<ignored>
          //[^\n]* | /\*.*?\*/                      # comments
        | [bc]?r(?P<hashes>\#*)".*?"(?P=hashes)     # raw strings
        | "(?:\\.|[^"\\])*"                         # strings
        | '(?:\\.[^']*|[^'\\])'                     # characters, but not lifetimes
      )
    | \w+ | :: | \S
    """,
    re.VERBOSE | re.DOTALL,
)
CFG_TEST = ["#", "[", "cfg", "(", "test", ")", "]"]
OPENING = ("(", "[", "{")
CLOSING = (")", "]", "}")
ITEM_KEYWORDS = ("fn", "impl", "struct", "enum", "trait")

ModulePath = tuple[str, ...]


@dataclass(frozen=True)
class Use:
    file: Path
    module: ModulePath
    target: ModulePath
    """The path that `module` uses, from the root of the crate."""


def uses(file: Path, module: ModulePath = ()) -> Iterator[Use]:
    """Lists the `crate::` and `super::` paths in `file` and in the modules that it declares."""
    directory = file.parent if file.name in ("lib.rs", "main.rs", "mod.rs") else file.with_suffix("")
    return uses_in(without_test_code(tokenize(file.read_text(encoding="utf-8"))), file, directory, module)


def root_imports(file: Path) -> dict[str, str]:
    """Maps each name that the root of a crate imports to the first segment of its path."""
    tokens = without_test_code(tokenize(file.read_text(encoding="utf-8")))
    starts = [index + 1 for index, token in enumerate(tokens) if token == "use"]
    paths = [resolve((), path) for start in starts for path in parse_paths(tokens, start)[0]]
    return {path[-1]: path[0] for path in paths if path}


def uses_in(tokens: list[str], file: Path, directory: Path, module: ModulePath) -> Iterator[Use]:
    index = 0
    while index < len(tokens):
        if tokens[index] == "mod":
            name = tokens[index + 1]
            end = end_of_item(tokens, index)
            if tokens[index + 2] == ";":
                child = directory / f"{name}.rs"
                yield from uses(child if child.exists() else directory / name / "mod.rs", (*module, name))
            else:
                yield from uses_in(tokens[index + 3 : end - 1], file, directory / name, (*module, name))
            index = end
        elif tokens[index : index + 2] in (["crate", "::"], ["super", "::"]):
            paths, index = parse_paths(tokens, index)
            yield from (Use(file, module, resolve(module, path)) for path in paths)
        else:
            index += 1


def tokenize(text: str) -> list[str]:
    return [match.group() for match in TOKEN.finditer(text) if not match.group("ignored")]


def without_test_code(tokens: list[str]) -> list[str]:
    kept = []
    index = 0
    while index < len(tokens):
        if tokens[index : index + len(CFG_TEST)] == CFG_TEST:
            index = end_of_item(tokens, index)
        else:
            kept.append(tokens[index])
            index += 1
    return kept


def end_of_item(tokens: list[str], start: int) -> int:
    """The index just after the item, statement or field that begins at `start`."""
    depth = 0
    may_be_field = True
    for index in range(start, len(tokens)):
        token = tokens[index]
        if token in ITEM_KEYWORDS:
            may_be_field = False
        elif token in OPENING:
            depth += 1
        elif token in CLOSING:
            depth -= 1
        if depth < 0:
            return index
        if depth == 0 and (token in (";", "}") or (token == "," and may_be_field)):
            return index + 1
    return len(tokens)


def parse_paths(tokens: list[str], index: int) -> tuple[list[ModulePath], int]:
    """Expands a path such as `a::{b, c::d}`. Also returns the index just after it."""
    if tokens[index] == "{":
        paths = []
        index += 1
        while tokens[index] != "}":
            if tokens[index] == ",":
                index += 1
                continue
            inner, index = parse_paths(tokens, index)
            paths += inner
        return paths, index + 1
    head = tokens[index]
    following = tokens[index + 1 : index + 2]
    if following == ["::"]:
        tails, index = parse_paths(tokens, index + 2)
        return [(head, *tail) for tail in tails], index
    return [(head,)], index + (3 if following == ["as"] else 1)


def resolve(module: ModulePath, path: ModulePath) -> ModulePath:
    for segment in path:
        if segment == "crate":
            module = ()
        elif segment == "super":
            module = module[:-1]
        elif segment != "self":
            module = (*module, segment)
    return module
